"""Stopping attempts between two calls, so that a deploy neither waits for whole runs nor kills them.

A drained attempt suspends on a timer that is already due. So its run is ready at once, and has not crashed. Nothing
inside an effect's body is stopped, since an effect is never entered again.
"""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import Context

from durable._engine import context, seams
from durable._engine.attempt import Attempt
from durable._engine.calls import Call
from durable._errors import Waiting
from durable._format.records import Wait
from durable._scheduler.drivers import Waker
from durable._scheduler.stops import Suspension

_UNWIND = 0.1
"""The seconds that a cancellation gets to come down from a run's own task to the bodies that it awaits."""


class Drain:
    """The admission of each attempt that one worker makes, and of its children."""

    def __init__(self) -> None:
        self.has_begun = False
        self._lock = threading.Lock()
        self._pausing: dict[Waker, None] = {}

    def begin(self) -> None:
        with self._lock:
            self.has_begun = True
            for waker in self._pausing:
                waker.wake()

    async def admit(self, call: Call, terms: None) -> seams.Go[None] | seams.Park:
        if self.has_begun and _may_be_stopped(call):
            return seams.Park(*_left_ready(call.attempt), at_once=True)
        return seams.Go(terms)

    def require_going(self, call: Call) -> None:
        if self.has_begun and _may_be_stopped(call):
            raise call.suspend(*_left_ready(call.attempt))

    async def pause(self, call: Call, seconds: float) -> None:
        if not _may_be_stopped(call):
            await call.io.pause(seconds)
            return
        waker = call.io.waker()
        with self.waking(waker):
            call.io.deliver()
            if not self.has_begun:
                await waker.wait(seconds)
            call.io.deliver()
            self.require_going(call)

    @contextmanager
    def waking(self, waker: Waker) -> Iterator[None]:
        with self._lock:
            self._pausing[waker] = None
        try:
            yield
        finally:
            with self._lock:
                del self._pausing[waker]


def cut(attempt: Attempt, task: asyncio.Task[object]) -> None:
    """The time has run out, so cancel the async bodies of an attempt and its children. Call it on `task`'s loop."""
    family = [each for each in list(context.attempts) if attempt.stream.name in each.lineage]
    family = [each for each in family if each.plan.drain is attempt.plan.drain]
    # Stopped first. Otherwise the cancellations would go on record, and a replay would wait for them to come again.
    for each in family:
        each.stops.has_cut_bodies = True
        if not each.stops.stopping:
            each.scheduler.suspend(_left_ready(each))
    task.cancel()
    task.get_loop().call_later(_UNWIND, _cancel_the_unawaited, family, context=Context())


def _cancel_the_unawaited(family: list[Attempt]) -> None:
    calls = [call for attempt in family for call in list(attempt.scheduler.room.live)]
    for call in calls:
        if isinstance(call, Call) and isinstance(task := call.who, asyncio.Task) and _may_be_stopped(call):
            is_here = task.get_loop() is asyncio.get_running_loop()
            if is_here and not task.cancelling():
                task.cancel()


def _may_be_stopped(call: Call) -> bool:
    return not call.frame.is_inside_an_effect


def _left_ready(attempt: Attempt) -> Suspension:
    error = Waiting(f"Run {attempt.run_id!r} was drained from its worker, and is ready for the next.")
    return Suspension(error, Wait("timer", until=0.0))
