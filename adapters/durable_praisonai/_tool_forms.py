"""Reading the names and parameters of a tool, in any of the forms that PraisonAI takes."""

from __future__ import annotations

import sys
from collections.abc import Collection
from types import FunctionType, NoneType
from typing import Any

from durable.tools import signature


def names(tool: object) -> list[str]:
    return [name for name in (getattr(tool, "name", None), getattr(tool, "__name__", None)) if isinstance(name, str)]


def name_of(agent: Any, tool: object) -> str:
    return str(agent._get_tool_display_name(tool))


def mcp_names(tools: Any) -> set[str]:
    kind = getattr(sys.modules.get("praisonaiagents.mcp.mcp"), "MCP", ())
    servers = [tool for tool in (tools if isinstance(tools, list | tuple) else [tools]) if isinstance(tool, kind)]
    return {name for server in servers for tool in server for name in names(tool)}


def defaults(function: Any, injected: Collection[str]) -> dict[str, Any]:
    """What the model may leave out, and a gate or a key by name must still see."""
    try:
        parameters = signature(function).parameters.values()
    except (TypeError, ValueError):
        return {}
    plain = (str, int, float, bool, list, tuple, dict, NoneType)
    named = [each for each in parameters if each.kind is not each.POSITIONAL_ONLY and each.name not in injected]
    return {each.name: each.default for each in named if type(each.default) in plain}


def cannot_take(function: object, arguments: dict[str, Any]) -> bool:
    """Only a plain function's own parameters prove it: a decorator may supply what the model left out."""
    if type(function) is not FunctionType or hasattr(function, "__signature__"):
        return False
    try:
        signature(function, follow_wrapped=False).bind(**arguments)
    except TypeError:
        return True
    return False
