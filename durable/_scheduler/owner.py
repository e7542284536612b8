"""The task or thread that runs the run's own code.

A stop reaches the calls, and from them whoever awaits them. The owner may be waiting on something else, such as a queue
that a parked task was to fill. It is then cancelled, since it would otherwise hold the run for ever.
"""

from __future__ import annotations

import asyncio
import contextvars
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from durable._scheduler import host
from durable._scheduler.callers import Caller, main_task

UNWIND = 5.0
"""The seconds that a stop gets to reach the owner by itself."""


class Owner:
    def __init__(self, who: Caller | None) -> None:
        """With `None`, the owner is not ours to cancel."""
        self._who = who
        self._cancelled: asyncio.Task[Any] | None = None
        self._timer: asyncio.TimerHandle | None = None

    @property
    def is_cancelled(self) -> bool:
        return isinstance(self._who, asyncio.Task) and self._who.cancelling() > 0

    def cancel_unless(self, is_busy: Callable[[], bool]) -> None:
        """Called from any thread, once the attempt has stopped."""
        task = main_task() if self._who == host.get_ident() else self._who
        if not isinstance(task, asyncio.Task):
            return
        loop, context = task.get_loop(), contextvars.Context()

        def look(*, is_due: bool = False) -> None:
            if self._who is None:
                return
            if is_due and not is_busy():
                self._cancelled = task if task.cancel() else None
            else:
                self._timer = loop.call_later(UNWIND, lambda: look(is_due=True), context=context)

        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(look, context=context)

    def let_go(self) -> bool:
        """The run's code has ended. Says whether the only cancellation that it had was ours."""
        self._who = None
        if self._timer:
            self._timer.cancel()
        task, self._cancelled = self._cancelled, None
        return task is not None and (task.done() or task.uncancel() == 0)
