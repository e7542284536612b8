"""Finding the other tool calls of a turn, which LangGraph cancels at the first error."""

from __future__ import annotations

import weakref
from typing import Any

from langchain.agents.middleware import ToolCallRequest
from langchain_core.messages import AIMessage

from durable.tools import Siblings
from durable_langchain._tools import position

_by_reply: dict[int, Siblings] = {}


def among_siblings(request: ToolCallRequest) -> Any:
    """A `with` or `async with` block that holds this call's error until the others are through."""
    return _siblings_of(request).member(position(request.runtime.config))


def _siblings_of(request: ToolCallRequest) -> Siblings:
    for answered, message in enumerate(reversed(request.state["messages"])):
        if isinstance(message, AIMessage):
            new = Siblings(len(message.tool_calls) - answered)
            if (siblings := _by_reply.setdefault(id(message), new)) is new:
                weakref.finalize(message, _by_reply.pop, id(message))
            return siblings
    return Siblings(1)
