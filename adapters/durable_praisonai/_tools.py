"""The places where an agent finds and runs a tool, each made to go through the recorded call."""

from __future__ import annotations

from typing import Any

from praisonaiagents.tools.registry import get_registry

from durable_praisonai._asked import Arguments, StandIn, asked_of, asking, function_of, is_guarded
from durable_praisonai._cover import Cover
from durable_praisonai._handoffs import delegates
from durable_praisonai._tool_forms import mcp_names, name_of, names


class _McpTimeout(TimeoutError):
    """PraisonAI returns this as text. As an error it leaves an effect's key unknown, which is the truth."""


class RecordedTools:
    """Overrides the methods of an `Agent` that find and run a tool."""

    @property
    def tools(self) -> Any:
        tools, asked = vars(self)["tools"], asked_of(self)
        if asked is None:
            return tools
        if getattr(self, "_allow_global_tools", False) and isinstance(tools, list | tuple):
            tools = [*tools, *filter(None, [get_registry().get(asked.name)])]
        return asked.stand_ins(tools)

    @tools.setter
    def tools(self, tools: Any) -> None:
        if isinstance(tools, list):
            tools = [tool.__wrapped__ if isinstance(tool, StandIn) else tool for tool in tools]
        vars(self)["tools"] = tools

    @property
    def _tool_timeout(self) -> Any:
        """A thread cannot be stopped. Told of a timeout, the model would ask again for an effect that still lands."""
        timeout, asked = vars(self).get("_tool_timeout"), asked_of(self)
        if timeout and asked:
            known = [*(tool for _, tool in _base(self)._iter_active_named_tools()), *asked.offered]
            tools = {name: tool for tool in known for name in names(tool)}
            tool = tools.get(asked.name) or _base(self)._self_repair_tool_name(asked.name)
            if delegates(tool) or is_guarded(
                asked.cover, name_of(self, tool) if tool else asked.name, function_of(tool)
            ):
                return None
        return timeout

    @_tool_timeout.setter
    def _tool_timeout(self, timeout: Any) -> None:
        vars(self)["_tool_timeout"] = timeout

    def execute_tool(self, function_name: str, arguments: Arguments, tool_call_id: str | None = None) -> Any:
        with asking(self, function_name):
            return _base(self).execute_tool(function_name, arguments, tool_call_id)

    async def execute_tool_async(
        self, function_name: str, arguments: Arguments, tool_call_id: str | None = None, tools_override: Any = None
    ) -> Any:
        with asking(self, function_name) as asked:
            if asked:
                asked.offered = tools_override or ()
            return await _base(self).execute_tool_async(function_name, arguments, tool_call_id, tools_override)

    def _execute_tool_impl(self, function_name: str, arguments: Arguments) -> Any:
        with asking(self, function_name, again=True):  # A middleware may have renamed the call.
            return _base(self)._execute_tool_impl(function_name, arguments)

    async def _execute_tool_async_impl(
        self, function_name: str, arguments: Arguments, tool_call_id: str | None = None, tools_override: Any = None
    ) -> Any:
        with asking(self, function_name, again=True) as asked:
            tools = asked.stand_ins(tools_override) if asked else tools_override
            return await _base(self)._execute_tool_async_impl(function_name, arguments, tool_call_id, tools)

    def _self_repair_tool_name(self, function_name: str) -> Any:
        """A model that misspells a tool must still meet its gate."""
        tool, asked = _base(self)._self_repair_tool_name(function_name), asked_of(self)
        return asked.stand_in(tool) if asked and tool is not None else tool

    def _resolve_mcp_tool_result(self, function_name: str, arguments: Arguments) -> tuple[bool, Any]:
        asked, base = asked_of(self), _base(self)
        if asked is None or function_name not in mcp_names(vars(self)["tools"]):
            return base._resolve_mcp_tool_result(function_name, arguments)  # type: ignore[no-any-return]

        def run(arguments: Arguments) -> Any:
            value = base._resolve_mcp_tool_result(function_name, arguments)[1]
            if base._normalize_mcp_result(value) is not value:
                raise _McpTimeout(value)
            return value

        try:
            return True, asked.call(function_name, None, run, arguments)
        except _McpTimeout as timeout:
            return True, str(timeout)


def functions(agent: Any) -> dict[str, object]:
    return {name: function_of(tool) for name, tool in agent._iter_active_named_tools()}


def has_guarded(agent: Any, cover: Cover) -> bool:
    return any(is_guarded(cover, name, function) for name, function in functions(agent).items())


def _base(agent: RecordedTools) -> Any:
    return super(RecordedTools, agent)
