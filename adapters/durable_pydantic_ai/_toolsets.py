"""Finding each tool call, beneath whatever renames, filters or retries it.

`AgentTools` stands over all of an agent's toolsets, where a tool has the name that the model sees. A `Source` stands
directly over each toolset that runs tools, and records the calls.
"""

from __future__ import annotations

from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

from pydantic_ai import RunContext, ToolDefinition
from pydantic_ai.toolsets import AbstractToolset, FunctionToolset, ToolsetTool, WrapperToolset

from durable.tools import Siblings, stop_on_refusal
from durable_pydantic_ai._calls import record, tool_calls_in
from durable_pydantic_ai._conversation import Conversation

_OWN_NAME = "durable_name"
"""The key in a tool's metadata of the name that its source gave it."""
_ASKED: ContextVar[str] = ContextVar("durable_pydantic_ai_asked", default="")
"""The name under which the model asked for this call."""


@dataclass
class Offered:
    """What one run of an agent has been offered so far."""

    conversation: Conversation
    names: set[str] = field(default_factory=set)
    """Each name that a tool has had, at its source or for the model."""
    aliases: dict[str, dict[str, None]] = field(default_factory=dict)
    """The names that the model sees, by the name at the source."""
    siblings: dict[int, Siblings] = field(default_factory=dict)

    def names_of(self, own: str) -> list[str]:
        """A tool that another tool calls may be known under several names, and then a rule for any of them holds."""
        aliases = self.aliases.get(own, {})
        return [_ASKED.get(), own] if _ASKED.get() in aliases else [*aliases, own]


def recorded(toolset: AbstractToolset[Any], conversation: Conversation) -> AbstractToolset[Any]:
    offered = Offered(conversation)
    return AgentTools(toolset.visit_and_replace(partial(Source, offered=offered)), offered)


@dataclass
class AgentTools(WrapperToolset[Any]):
    offered: Offered

    async def for_run(self, ctx: RunContext[Any]) -> AbstractToolset[Any]:
        self.offered.conversation.note_capabilities(ctx)
        return await super().for_run(ctx)

    async def __aenter__(self) -> Self:
        """No other hook runs in the task that called the agent, at both the start and the end of its run."""
        await self.offered.conversation.open()
        try:
            return await super().__aenter__()
        except BaseException as error:
            self.offered.conversation.close(error)
            raise

    async def __aexit__(self, *args: Any) -> bool | None:
        try:
            return await super().__aexit__(*args)
        finally:
            self.offered.conversation.close(args[1])

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        tools = await super().get_tools(ctx)
        self.offered.names.update(tools)
        for name, tool in tools.items():
            if own := _own_name(tool.tool_def):
                self.offered.aliases.setdefault(own, {})[name] = None
        return tools

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        offered, token = self.offered, _ASKED.set(name)
        try:
            async with self._siblings(ctx).member(ctx.tool_call_id):
                with stop_on_refusal():
                    offered.conversation.options.toolbox.require_tools(dict.fromkeys(offered.names))
                if _own_name(tool.tool_def):
                    return await super().call_tool(name, tool_args, ctx, tool)
                # A wrapper has added this tool, and answers it without any source.
                return await record(offered.conversation, [name], self.wrapped, name, tool_args, ctx, tool)
        finally:
            _ASKED.reset(token)

    def _siblings(self, ctx: RunContext[Any]) -> Siblings:
        if ctx.run_step not in self.offered.siblings:
            tools = ctx.tools
            asked = [tools[call.tool_name] for call in tool_calls_in(ctx) if call.tool_name in tools]
            self.offered.siblings = {ctx.run_step: Siblings(sum(each.kind == "function" for each in asked))}
        return self.offered.siblings[ctx.run_step]


@dataclass
class Source(WrapperToolset[Any]):
    offered: Offered
    _resolved: AbstractToolset[Any] | None = field(default=None, init=False)
    """If `wrapped` is a dynamic toolset: what it holds at this step, with sources of its own."""

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        own = self.wrapped
        resolved = own.visit_and_replace(lambda each: each if each is own else Source(each, self.offered))
        self._resolved = None if resolved is own else resolved
        if self._resolved:
            return await self._resolved.get_tools(ctx)
        if isinstance(own, FunctionToolset):  # These include any that `prepare=` hides for now.
            self.offered.names.update(own.tools)
        tools = await own.get_tools(ctx)
        self.offered.names.update(tools)
        return {name: replace(tool, tool_def=_marked(tool.tool_def)) for name, tool in tools.items()}

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        if self._resolved:
            return await self._resolved.call_tool(name, tool_args, ctx, tool)
        names = self.offered.names_of(name)
        return await record(self.offered.conversation, names, self.wrapped, name, tool_args, ctx, tool)


def _marked(definition: ToolDefinition) -> ToolDefinition:
    return replace(definition, metadata={**(definition.metadata or {}), _OWN_NAME: definition.name})


def _own_name(definition: ToolDefinition) -> str | None:
    return (definition.metadata or {}).get(_OWN_NAME)
