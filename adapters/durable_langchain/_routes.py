"""Every other route to a tool: a node, a sub-agent, another tool, or later middleware that swaps the tool.

A rule that was given by name must hold on each of them. So each call that no wrapper has met is judged here.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from langchain_core.tools import BaseTool

from durable import current
from durable_langchain._context import (
    ASKED,
    INSIDE,
    OPTIONS,
    answers_the_asked_call,
    enclosing_node,
    namespace,
    naming,
    options_for,
    own_node,
    refuse,
    ruling_name,
)
from durable_langchain._tools import ToolCall, is_recording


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
    call_id = keywords.get("tool_call_id")
    name, asked, here = ruling_name(tool.name, call_id), ASKED.get(), namespace()
    if INSIDE.get() == (name, here):
        return None  # Its rule has been applied, around a function that now calls the tool itself.
    if asked and asked.namespace != here and enclosing_node() is None and current():
        if naming(name) or asked.starts_a_sub_agent:
            refuse(
                f"The tool {name!r} was not run. It was called by an agent inside the tool {asked.name!r}, whose steps "
                "are not recorded, so a resume could repeat them. Wrap the outer agent in durable_graph(...)."
            )
        return None
    is_swapped_in = answers_the_asked_call(call_id) and (INSIDE.get() or ("", ""))[1] != here
    if naming(name) or own_node() or (is_swapped_in and around[0].effects):
        return ToolCall(tool, name, options_for(name, around[0]), given, keywords)
    return None
