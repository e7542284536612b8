"""A scope while it is open, and which thread or task is in its ordered lane."""

from __future__ import annotations

import asyncio
import sys
import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import current_thread, get_ident, main_thread
from types import FrameType
from typing import TYPE_CHECKING, Any

from durable._calls.attempt import Attempt
from durable._errors import NoActiveRun, RunBusy
from durable._journal.history import Entry

if TYPE_CHECKING:
    from durable._calls.call import Call
    from durable._calls.failures import Mark

Caller = asyncio.Task[Any] | int
FRAME: ContextVar[Frame | None] = ContextVar("durable_frame", default=None)
ASIDE: ContextVar[Call | None] = ContextVar("durable_aside", default=None)
"""The call whose callback is running. Nothing that a callback does is journalled."""

CONSUMING: ContextVar[tuple[Call, ...]] = ContextVar("durable_consuming", default=())
"""The streams that this code is reading, or whose reader started this thread or task."""

attempts: set[Attempt] = set()
_warned: set[str] = set()
_running_loop = asyncio._get_running_loop


def caller() -> Caller:
    loop = _running_loop()
    return (loop and asyncio.current_task(loop)) or get_ident()


class Frame:
    """The run itself, the body of a call, or a `scope` or compensating block within one of those."""

    # fmt: off
    __slots__ = (
        "ambient", "amendments", "attempt", "by_name", "call", "callers", "counts", "id", "main_task", "open_scopes",
        "order", "outer_body", "owner", "pending", "sealed", "stopped", "trail", "went_live",
    )
    # fmt: on

    def __init__(self, attempt: Attempt, call: Call | None, *, is_body: bool = True) -> None:
        self.attempt = attempt
        self.call = call
        self.id: str = call.id if call else ""
        self.outer_body: Frame | None = None if is_body or call is None else call.frame.body
        self.owner = call.who if call else caller()
        self.stopped = False
        """A stop has passed through it, so whatever its code does next rests on a result that never came."""
        self.went_live = False
        self.sealed: BaseException | None = None
        """The failure of a block that compensated."""
        self.main_task: asyncio.Task[Any] | None = None
        self.by_name: dict[str, list[str]] | None = None
        self.ambient = sys.exception()
        """What was already being handled when it opened."""
        self.callers: dict[str, Caller] = {}
        self.open_scopes: dict[str, None] = {}
        self.trail: list[Mark] = self.outer_body.trail if self.outer_body else []
        self.amendments: tuple[Any, ...] = ()
        lane = attempt.history.lanes.get(self.id)
        self.counts: dict[str, int] = dict.fromkeys(lane, 0) if lane else {}
        """How often each call was made. Starting from the recorded ids spares a replay a second copy of each."""
        self.pending: dict[str, Entry] = dict(lane) if lane else {}
        self.order: deque[str] | tuple[()] = deque(lane) if lane else ()

    @property
    def body(self) -> Frame:
        """The run or the call that it is part of. Stored, this would make each frame a cycle for the collector."""
        return self.outer_body or self

    def in_lane(self, who: Caller) -> bool:
        if who == self.owner or who is self.main_task:
            return True
        if isinstance(who, int) or self.owner != get_ident() or not _is_main(who):
            return False
        self.main_task = who
        return True

    def outward(self) -> Iterator[Frame]:
        frame: Frame | None = self
        while frame:
            yield frame
            frame = frame.call.frame if frame.call else None

    def amended(self, amendment: object) -> None:
        for frame in self.outward():
            if frame.body is self.body:
                frame.amendments += (amendment,)

    def calls(self) -> Iterator[Call]:
        """The calls and scopes that are open around this one, the nearest first."""
        return (frame.call for frame in self.outward() if frame.call)


def _is_main(task: asyncio.Task[Any]) -> bool:
    """Whether this is the task that `asyncio.run` was given. Only the stack below the loop knows."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_globals.get("__name__") in ("asyncio.runners", "asyncio.base_events"):
            local = {"run": "task", "run_until_complete": "future"}.get(frame.f_code.co_name)
            if local and local in frame.f_locals:
                return frame.f_locals[local] is task
        frame = frame.f_back
    return False


def active() -> Frame | None:
    """The caller's scope, if it is in a run."""
    frame = FRAME.get()
    if frame is None or not frame.attempt.closed:
        return frame
    if frame.attempt.fault or frame.attempt.suspensions:
        raise RunBusy(
            f"Run {frame.attempt.run_id!r} has stopped, and this thread or task was left behind by it. "
            "The call will be made when the run is resumed."
        )
    return None


def running() -> Frame | None:
    """As `active`, for a workflow. In a task that an ended run left behind, it starts a run of its own."""
    frame = FRAME.get()
    return None if frame is None or frame.attempt.closed else frame


def required(name: str) -> Frame:
    frame = active()
    if frame is None:
        raise NoActiveRun(
            f"{name} needs a run, and was not called. Call it inside a @workflow or `with journal.run(...)`; "
            "to carry a run into a thread, pass the function through durable.bind."
        )
    return frame


def warn_if_lost(name: str) -> None:
    """A step outside a run is a plain call. In a bare thread beside a live run, that is probably a mistake."""
    lost = FRAME.get() is not None or (attempts and current_thread() is not main_thread())
    if lost and name not in _warned and ASIDE.get() is None:
        _warned.add(name)
        warnings.warn(
            f"The step {name} was called in a thread or task that has no run, so it is not recorded. "
            "Pass the function through durable.bind, and wait for it before the run ends.",
            RuntimeWarning,
            stacklevel=3,
        )


@contextmanager
def aside(call: Call | None) -> Iterator[None]:
    """Run a callback outside the run: it is called only when its call is live, so a replay would miss its records."""
    frame, token = FRAME.set(None), ASIDE.set(call)
    try:
        yield
    finally:
        ASIDE.reset(token)
        FRAME.reset(frame)
