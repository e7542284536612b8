"""Which run, and which frame of it, the calling code is in."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Iterator
from contextvars import ContextVar
from threading import current_thread, main_thread
from types import FrameType
from typing import NamedTuple

from durable._engine import generators
from durable._engine.attempt import Attempt
from durable._engine.calls import Call, Frame
from durable._errors import NoActiveRun, RunBusy, UsageError
from durable._interrupts import block
from durable._journal.stream import log
from durable._platform import at_fork
from durable._scheduler.callers import caller, weakly

FRAME: ContextVar[Frame | None] = ContextVar("durable_frame", default=None)
CALLBACK_OF: ContextVar[tuple[Call | None] | None] = ContextVar("durable_callback", default=None)
"""The call whose callback is running. Nothing that a callback does is journalled."""

attempts: dict[Attempt, None] = {}
"""Those that are open in this process."""
_generator_runs: dict[FrameType, Attempt] = {}
_warned: set[str] = set()


class Entered(NamedTuple):
    """How the calling code came to be in an attempt."""

    outside: Frame | None
    process: int
    generator: FrameType | None
    who: object


def enter(root: Frame, generator: FrameType | None) -> None:
    attempt = root.attempt
    attempt.state(_Entry).entered = Entered(FRAME.get(), os.getpid(), generator, weakly(caller()))
    attempts[attempt] = None
    if generator:
        _generator_runs[generator] = attempt
    FRAME.set(root)


def leave(attempt: Attempt) -> bool:
    """Says whether the caller's context was in the attempt. A generator may be closed from any other."""
    entered, frame = _entered(attempt), FRAME.get()
    if entered.generator:
        attempt.state(_Entry).has_leaked = entered.who != weakly(caller()) or not (frame and frame.attempt is attempt)
        outer = entered.outside and entered.outside.attempt
        _generator_runs.pop(entered.generator, None)
        if outer and not outer.closed and _entered(outer).generator is entered.generator:
            _generator_runs[entered.generator] = outer
    if frame is None or frame.attempt is not attempt:
        return False
    FRAME.set(entered.outside)
    return True


def forget(attempt: Attempt) -> bool:
    """As `leave`, for an attempt whose entry or end was cut short at any point."""
    if attempt not in attempts:
        return False
    was_inside = leave(attempt)
    del attempts[attempt]
    return was_inside


def is_inside_another(attempt: Attempt) -> bool:
    return _entered(attempt).outside is not None


def entered_from(attempt: Attempt) -> Frame | None:
    """The frame of the run around this one."""
    return _entered(attempt).outside


def leaked() -> Attempt | None:
    """The open run of a generator that the calling code is consuming."""
    frame = FRAME.get()
    is_leak = frame and _generator_runs and _is_consuming(frame.attempt)
    return frame.attempt if frame and is_leak and frame.attempt in _generator_runs.values() else None


def running() -> Frame | None:
    """The caller's frame, if its attempt is open. In a task that an ended run left behind, there is none."""
    frame = _frame()
    return None if frame is None or frame.attempt.closed else frame


def active(name: str) -> Frame | None:
    """The frame for a call to `name`, or `None` outside a run. A task that a run left behind is refused."""
    frame = _frame()
    if frame is None or not frame.attempt.closed:
        return frame
    attempt = frame.attempt
    if _entered(attempt).process != os.getpid():
        return None  # A forked child holds none of its parent's runs.
    if attempt.stops.public_error():
        raise RunBusy(
            f"Run {attempt.run_id!r} has stopped, and this thread or task was left behind by it. "
            "The call will be made when the run is resumed."
        )
    problem = f"{name} was refused: run {attempt.run_id!r} has ended, and had not waited for this thread or task"
    log.warning("%s", problem)
    raise NoActiveRun(f"{problem}. Await it inside the run or, if it outlives the run, start it outside.")


def required(name: str) -> Frame:
    frame = active(name)
    if frame is None:
        raise NoActiveRun(
            f"{name} needs a run, and was not called. Call it inside a @workflow or `with journal.run(...)`; "
            "to carry a run into a thread that it did not start, pass the function through durable.bind. "
            "A test can call it with durable.testing.in_a_run."
        )
    return frame


def warn_if_lost(name: str) -> None:
    """A step outside a run is a plain call. In another thread, beside a live run, that may be a mistake."""
    lost = attempts and current_thread() is not main_thread() and FRAME.get() is None
    if lost and name not in _warned and CALLBACK_OF.get() is None:
        _warned.add(name)
        warnings.warn(
            f"The step {name} was called in a thread or task that has no run, so it is not recorded. "
            "If it works for a run, pass the function through durable.bind, and wait for it before the run ends.",
            RuntimeWarning,
            stacklevel=3,
        )


@block
def outside_the_run(call: Call | None) -> Iterator[None]:
    """For a callback: it is called only when its call is live, so a replay would miss its records."""
    frame, token = FRAME.set(FRAME.get()), CALLBACK_OF.set(CALLBACK_OF.get())  # Nothing changes outside the `try`.
    try:
        FRAME.set(None)
        CALLBACK_OF.set((call,))
        yield
    finally:
        try:
            CALLBACK_OF.reset(token)
        finally:
            FRAME.reset(frame)


class _Entry:
    entered: Entered
    has_leaked = False
    """Its generator was closed from elsewhere, so the consumer's context still has it."""


def _entered(attempt: Attempt) -> Entered:
    return attempt.state(_Entry).entered


def _frame() -> Frame | None:
    frame = FRAME.get()
    if _generator_runs or (frame and frame.attempt.closed):
        while frame and (frame.attempt.state(_Entry).has_leaked or _is_consuming(frame.attempt)):
            frame = _entered(frame.attempt).outside
        if CALLBACK_OF.get() is None:
            _require_not_lost(frame)
    return frame


def _is_consuming(attempt: Attempt) -> bool:
    entered = _entered(attempt)
    return bool(entered.generator and entered.who == weakly(caller()) and not generators.is_running(entered.generator))


def _require_not_lost(frame: Frame | None) -> None:
    on_stack: FrameType | None = sys._getframe()
    while on_stack and on_stack not in _generator_runs:
        on_stack = on_stack.f_back
    held = _generator_runs.get(on_stack) if on_stack else None
    while frame and frame.attempt is not held:
        frame = _entered(frame.attempt).outside
    if held and frame is None:
        raise held.halt(
            UsageError(
                f"A generator holds run {held.run_id!r} open, and was resumed in a thread or context that does not "
                "have it. Open the run around the loop that consumes the generator, or make it an async generator "
                "that one task reads."
            )
        )


def _disown() -> None:
    for attempt in attempts:
        attempt.close()
    attempts.clear()
    _generator_runs.clear()


at_fork(after_in_child=_disown)
