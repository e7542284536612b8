"""Holding a tool call's error until the other calls of its turn are through.

At the first error LangGraph cancels them. That would cut an async effect off with its outcome unknown, and would leave
a gated call that had yet to start without an approval.
"""

from __future__ import annotations

import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

from langchain.agents.middleware import ToolCallRequest
from langchain_core.messages import AIMessage

from durable_langchain._tools import position

_TO_START = 2.0
"""Seconds. A call may never start: other middleware can answer it, and `max_concurrency` can keep it waiting."""
_TO_FINISH = 30.0
_turns: dict[int, Turn] = {}


class Turn:
    """The tool calls that one reply asked for."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._running: dict[str, bool] = {}

    @classmethod
    def of(cls, request: ToolCallRequest) -> Turn:
        for answered, message in enumerate(reversed(request.state["messages"])):
            if isinstance(message, AIMessage):
                new = cls(len(message.tool_calls) - answered)
                if (turn := _turns.setdefault(id(message), new)) is new:
                    weakref.finalize(message, _turns.pop, id(message))
                return turn
        return cls(1)

    @contextmanager
    def running(self, request: ToolCallRequest) -> Iterator[None]:
        place = position(request.runtime.config)
        self._running[place] = True
        try:
            yield
        finally:
            self._running[place] = False

    def pauses(self, error: BaseException) -> Iterator[float]:
        """What to sleep before raising `error`. Only a stop, which is no `Exception`, waits for calls to start."""
        if not isinstance(error, Exception) and type(error).__module__.partition(".")[0] != "durable":
            return  # An interruption or a cancellation.
        began, to_start = time.monotonic(), 0 if isinstance(error, Exception) else _TO_START
        while (waited := time.monotonic() - began) < _TO_FINISH:
            if not (any(list(self._running.values())) or (len(self._running) < self._size and waited < to_start)):
                return
            yield 0.005
