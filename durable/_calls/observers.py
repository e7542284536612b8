"""The one seam for tracing. While nothing is installed it costs one attribute read."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

from durable._calls.attempt import Attempt
from durable._calls.call import Call

End = Callable[[BaseException | None], None]


class Watch(Protocol):
    trace: str
    """Recorded with the attempt's start, for the next attempt to link to."""

    def end(self, attempt: Attempt | None, error: BaseException | None) -> None: ...


class Observer(Protocol):
    def attempt(self, run_id: str) -> Watch:
        """Called before an attempt begins."""

    def call(self, call: Call) -> End:
        """Called as a call goes live."""


current: Observer | None = None
