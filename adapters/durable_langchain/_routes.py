"""Every other route to a tool: a node, a sub-agent, another tool, or later middleware that swaps the tool.

A rule that was given by name must hold on each of them. So each call that no wrapper has met is judged here.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

from langchain_core.tools import BaseTool

from durable import current
from durable_langchain._context import NODE, OPTIONS, namespace, own_node, refuse
from durable_langchain._tools import INSIDE, ToolCall, is_recording, naming, options_for


class Asked(NamedTuple):
    """The call that `DurableMiddleware` is handling."""

    name: str
    id: str | None
    namespace: str
    starts_a_sub_agent: bool


ASKED: ContextVar[Asked | None] = ContextVar("durable_langchain_asked", default=None)


def run(original: Callable[..., Any], tool: BaseTool, tool_input: Any, *args: Any, **kwargs: Any) -> Any:
    """Stands in for `BaseTool.run`."""
    if (call := _recorded_call(tool, tool_input, kwargs)) is None:
        return original(tool, tool_input, *args, **kwargs)
    return call.finish(original(call.tool, tool_input, *args, **call.keywords))


async def arun(original: Callable[..., Any], tool: BaseTool, tool_input: Any, *args: Any, **kwargs: Any) -> Any:
    if (call := _recorded_call(tool, tool_input, kwargs)) is None:
        return await original(tool, tool_input, *args, **kwargs)
    return call.finish(await original(call.tool, tool_input, *args, **call.keywords))


def _recorded_call(tool: BaseTool, given: Any, keywords: dict[str, Any]) -> ToolCall | None:
    around = OPTIONS.get()
    if not around or is_recording(tool):
        return None
    name, asked, here = tool.name, ASKED.get(), namespace()
    is_stand_in = asked is not None and (asked.id, asked.namespace) == (keywords.get("tool_call_id"), here)
    if asked and is_stand_in and not naming(name) and naming(asked.name):
        name = asked.name
    if INSIDE.get() == (name, here):
        return None  # Its rule has been applied, around a function that now calls the tool itself.
    if asked and asked.namespace != here and NODE.get() is None and current():
        if naming(name) or asked.starts_a_sub_agent:
            refuse(
                f"The tool {name!r} was not run. It was called by an agent inside the tool {asked.name!r}, whose steps "
                "are not recorded, so a resume could repeat them. Wrap the outer agent in durable_graph(...)."
            )
        return None
    if naming(name) or own_node() or (is_stand_in and around[0].effects and INSIDE.get() != ("", here)):
        return ToolCall(tool, name, options_for(name, around[0]), given, keywords)
    return None
