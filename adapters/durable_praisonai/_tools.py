"""Tool calls, recorded where the tool itself runs: beneath PraisonAI's retries, hooks and error handling."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy
from types import FunctionType
from typing import Any

import wrapt
from praisonaiagents.tools.base import BaseTool
from praisonaiagents.tools.registry import get_registry
from praisonaiagents.utils.async_bridge import run_coroutine_from_any_context

import durable
from durable.tools import Toolbox, ToolResult
from durable_praisonai import _conversation

Arguments = dict[str, Any]
_ASKED: ContextVar[Asked | None] = ContextVar("durable_praisonai_tool", default=None)


class Asked:
    """One tool call of the model's, across all the tries that PraisonAI gives it."""

    def __init__(self, agent: Any, name: str) -> None:
        self.agent = agent
        self.toolbox: Toolbox = agent._durable_toolbox
        self.conversation = _conversation.active()
        self.name = name
        self.offered: Any = ()
        """Tools that were passed for this one chat."""
        self._result: ToolResult | None = None

    def call(self, name: str, function: object, run: Callable[[Arguments], Any], arguments: Arguments) -> Any:
        result = self._result
        if result is None:
            with self._running(name, arguments) as lane:
                result = self.toolbox.call(name, arguments, run, lane=lane, function=function)
        return self._told(name, function, result)

    async def acall(self, name: str, function: object, run: Callable[[Arguments], Any], arguments: Arguments) -> Any:
        result = self._result
        if result is None:
            with self._running(name, arguments) as lane:
                result = await self.toolbox.acall(name, arguments, run, lane=lane, function=function)
        return self._told(name, function, result)

    def stand_ins(self, tools: Any) -> Any:
        """`tools`, with the one that was asked for replaced."""
        if not isinstance(tools, list | tuple):
            return tools
        agent = self.agent
        return [
            self.stand_in(tool) if self.name in _names(tool) and agent._is_plugin_tool_active(tool) else tool
            for tool in tools
        ]

    def stand_in(self, tool: Any, name: str = "") -> Any:
        return tool if isinstance(tool, _StandIn) else _StandIn(tool, self, name or self.name)

    def _told(self, name: str, function: object, result: ToolResult) -> Any:
        if _is_guarded(self.toolbox, name, function):
            self._result = result  # PraisonAI also retries a tool that returns {"error": "timeout"} or the like.
        return copy(result.for_model) if isinstance(result.value, dict) else result.for_model

    @contextmanager
    def _running(self, name: str, arguments: Arguments) -> Iterator[str]:
        conversation, token = self.conversation, _ASKED.set(None)
        try:
            with _conversation.within(None):  # A model that the tool calls is the tool's business.
                yield conversation.lane(name, arguments) if conversation else _conversation.short(arguments)
        except Exception as error:
            if conversation:
                conversation.failures.append((self.name, error))
            raise
        finally:
            _ASKED.reset(token)


class _StandIn(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """Looks like the tool to PraisonAI, which calls a function, an object's `run`, or a class for such an object."""

    def __init__(self, tool: Any, asked: Asked, name: str) -> None:
        super().__init__(tool)
        self._self_asked, self._self_name = asked, name

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.__wrapped__, name)
        return self._recorded(found) if name in ("run", "_run") and not inspect.isclass(self) else found

    def __call__(self, /, **arguments: Any) -> Any:
        tool = self.__wrapped__
        if inspect.isclass(tool) and (hasattr(tool, "run") or hasattr(tool, "_run")):
            return self._self_asked.stand_in(tool(**arguments), self._self_name)
        return self._recorded(tool)(**arguments)

    def _recorded(self, target: Callable[..., Any]) -> Any:
        asked, name, function = self._self_asked, self._self_name, _function_of(self.__wrapped__)

        def run(arguments: Arguments) -> Any:
            value = target(**arguments)
            return run_coroutine_from_any_context(value, timeout=None) if inspect.iscoroutine(value) else value

        def wrapper(wrapped: Any, instance: object, args: tuple[Any, ...], arguments: Arguments) -> Any:
            if _cannot_take(function, arguments) and not getattr(self.__wrapped__, "injected_params", None):
                return target(**arguments)  # Python refuses the call, so there is nothing to approve or to commit.
            if inspect.iscoroutinefunction(target):
                return asked.acall(name, function, lambda arguments: target(**arguments), arguments)
            return asked.call(name, function, run, arguments)

        return wrapt.FunctionWrapper(target, wrapper)


class _McpTimeout(TimeoutError):
    """PraisonAI returns this as text. As an error it leaves an effect's key unknown, which is the truth."""


class RecordedTools:
    """Overrides the methods of an `Agent` that find and run a tool."""

    _durable_toolbox: Toolbox

    @property
    def tools(self) -> Any:
        tools, asked = vars(self)["tools"], _asked_of(self)
        if asked is None:
            return tools
        if getattr(self, "_allow_global_tools", False) and isinstance(tools, list | tuple):
            tools = [*tools, *filter(None, [get_registry().get(asked.name)])]
        return asked.stand_ins(tools)

    @tools.setter
    def tools(self, tools: Any) -> None:
        if isinstance(tools, list):
            tools = [tool.__wrapped__ if isinstance(tool, _StandIn) else tool for tool in tools]
        vars(self)["tools"] = tools

    @property
    def _tool_timeout(self) -> Any:
        """A thread cannot be stopped. Told of a timeout, the model would ask again for an effect that still lands."""
        timeout, asked = vars(self).get("_tool_timeout"), _asked_of(self)
        if timeout and asked:
            offered = [(name, tool) for tool in asked.offered for name in _names(tool)]
            tools = dict([*_base(self)._iter_active_named_tools(), *offered])
            tool = tools.get(asked.name) or _base(self)._self_repair_tool_name(asked.name)
            if _is_guarded(asked.toolbox, next(iter(_names(tool)), asked.name), _function_of(tool)):
                return None
        return timeout

    @_tool_timeout.setter
    def _tool_timeout(self, timeout: Any) -> None:
        vars(self)["_tool_timeout"] = timeout

    def execute_tool(self, function_name: str, arguments: Arguments, tool_call_id: str | None = None) -> Any:
        with _asking(self, function_name):
            return _base(self).execute_tool(function_name, arguments, tool_call_id)

    async def execute_tool_async(
        self, function_name: str, arguments: Arguments, tool_call_id: str | None = None, tools_override: Any = None
    ) -> Any:
        with _asking(self, function_name) as asked:
            asked.offered = tools_override or ()
            return await _base(self).execute_tool_async(function_name, arguments, tool_call_id, tools_override)

    def _execute_tool_impl(self, function_name: str, arguments: Arguments) -> Any:
        with _asking(self, function_name, again=True):  # A middleware may have renamed the call.
            return _base(self)._execute_tool_impl(function_name, arguments)

    async def _execute_tool_async_impl(
        self, function_name: str, arguments: Arguments, tool_call_id: str | None = None, tools_override: Any = None
    ) -> Any:
        with _asking(self, function_name, again=True) as asked:
            tools = asked.stand_ins(tools_override)
            return await _base(self)._execute_tool_async_impl(function_name, arguments, tool_call_id, tools)

    def _self_repair_tool_name(self, function_name: str) -> Any:
        """A model that misspells a tool must still meet its gate."""
        tool, asked = _base(self)._self_repair_tool_name(function_name), _asked_of(self)
        return asked.stand_in(tool, _names(tool)[0]) if asked and tool is not None else tool

    def _resolve_mcp_tool_result(self, function_name: str, arguments: Arguments) -> tuple[bool, Any]:
        asked, base = _asked_of(self), _base(self)
        if asked is None or function_name not in _mcp_names(vars(self)["tools"]):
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


def has_guarded(agent: Any, toolbox: Toolbox) -> bool:
    return any(_is_guarded(toolbox, name, _function_of(tool)) for name, tool in agent._iter_active_named_tools())


def _is_guarded(toolbox: Toolbox, name: str, function: object) -> bool:
    found = durable.describe(function)
    return toolbox.protects(name) or bool(found and (found.effect or found.gate))


def _base(agent: RecordedTools) -> Any:
    return super(RecordedTools, agent)


def _asked_of(agent: object) -> Asked | None:
    asked = _ASKED.get()
    return asked if asked and asked.agent is agent else None


@contextmanager
def _asking(agent: object, name: str, *, again: bool = False) -> Iterator[Asked]:
    asked = _asked_of(agent) if again else None
    asked = asked or Asked(agent, name)
    asked.name = name
    token = _ASKED.set(asked)
    try:
        yield asked
    finally:
        _ASKED.reset(token)


def _names(tool: object) -> list[str]:
    return [name for name in (getattr(tool, "name", None), getattr(tool, "__name__", None)) if isinstance(name, str)]


def _mcp_names(tools: Any) -> set[str]:
    kind = getattr(sys.modules.get("praisonaiagents.mcp.mcp"), "MCP", ())
    servers = [tool for tool in (tools if isinstance(tools, list | tuple) else [tools]) if isinstance(tool, kind)]
    return {name for server in servers for tool in server for name in _names(tool)}


def _function_of(tool: Any) -> Any:
    """What the kit's decorators would be on."""
    tool = tool.__wrapped__ if isinstance(tool, _StandIn) else tool
    if isinstance(tool, BaseTool):
        return getattr(tool, "_func", tool.run)
    return tool if inspect.isroutine(tool) else getattr(tool, "_run", None) or getattr(tool, "run", tool)


def _cannot_take(function: object, arguments: Arguments) -> bool:
    """Only a plain function's own parameters prove it: a decorator may supply what the model left out."""
    if type(function) is not FunctionType or hasattr(function, "__signature__"):
        return False
    try:
        inspect.signature(function, follow_wrapped=False).bind(**arguments)
    except TypeError:
        return True
    return False
