"""Timers and signals: waits that hold no process.

A wait's deadline is recorded when the run first gets there. Each signal is received once, in the order sent.
"""

from __future__ import annotations

import asyncio
import inspect
import sys
import time
from collections.abc import Awaitable, Callable
from functools import partial
from types import FrameType
from typing import Any

from msgspec import Raw

from durable._engine import context, live, outcomes, seams
from durable._engine.attempt import Attempt
from durable._engine.calls import Call, Frame
from durable._engine.live import Result
from durable._errors import UsageError, Waiting
from durable._format import identity
from durable._format.durations import Duration, moment, seconds, stamp
from durable._format.records import Wait
from durable._journal import names, signals
from durable._ops.inbox import Inbox
from durable._scheduler.barrier import Risk
from durable._scheduler.callers import Caller, caller
from durable._scheduler.drivers import SYNC, AsyncDriver, Driver, drive

_LONGEST_PAUSE = 5.0
Rule = Callable[[Call, Any], Awaitable[Result]]


def sleep(duration: Duration) -> Any:
    """Wait until `duration` after this point was first reached. In an `async def`, await it.

    With more than five seconds left the run suspends with `Waiting`. Outside a run it is a plain sleep.
    """
    length, is_awaited = seconds(duration), _is_called_from_async_def()
    frame = context.active("durable.sleep")
    if frame is None:
        return asyncio.sleep(length) if is_awaited else time.sleep(length)
    return _wait(frame, is_awaited, "durable.sleep", "sleep", length, _sleep)


def wait_for_signal(name: str, timeout: Duration | None = None) -> Any:
    """Return the payload of the next signal called `name`, suspending with `Waiting` until there is one.

    In an `async def`, await it.

    Raises:
        TimeoutError: No signal was sent within `timeout` of when this point was first reached.
    """
    names.checked(name, "name of a signal")
    length = None if timeout is None else seconds(timeout, "timeout")
    frame = context.required("durable.wait_for_signal")
    return _wait(frame, _is_called_from_async_def(), name, "signal", length, _receive)


def close_signals(name: str) -> Any:
    """Take no more signals called `name`, and return the payloads of those not yet received, in the order sent.

    From then on a sender gets `AlreadyDecided`, so each signal is either received by this run or reported to its
    sender. In an `async def`, await it.
    """
    names.checked(name, "name of a signal")
    frame = context.required("durable.close_signals")
    return _wait(frame, _is_called_from_async_def(), name, "signal", None, _close_and_receive, purpose="close")


def _wait(
    frame: Frame, is_awaited: bool, name: str, kind: str, length: float | None, rule: Rule, *, purpose: str = ""
) -> Any:
    live.require_may_suspend(frame, f"The wait for {name}")

    async def wait(io: Driver) -> Any:
        inside = context.active(name) or frame
        # The deadline is on record, so an edited duration need not diverge. Out of order, it tells waits apart.
        duration = {} if inside.in_lane(caller()) else {"seconds": identity.digest(length)}
        call = Call(io, inside, name, kind, {"wait": purpose or kind} | duration)
        try:
            if call.past and call.past.outcome:
                value = await outcomes.replay(call, call.past)
                if value is not outcomes.NOT_REPLAYED:
                    return value
            await live.go_live(call, Risk.NAMED, may_park=True)
            return await live.run(call, partial(_with_deadline, call, length, rule))
        except asyncio.CancelledError:
            if kind == "signal":
                Inbox.of(call.attempt).give_back(call)
            raise

    return _Unawaited.of(frame.attempt).expect(name, wait) if is_awaited else drive(wait(SYNC))


async def _with_deadline(call: Call, length: float | None, rule: Rule) -> Result:
    if call.started and call.keeps_its_deadline(length):
        deadline, call.since = call.started.deadline, call.started.at
    else:
        deadline = None if length is None else call.attempt.now() + length
        await call.start(deadline=deadline)
    return await rule(call, deadline)


async def _sleep(call: Call, deadline: float) -> Result:
    while (left := deadline - call.attempt.now()) > _LONGEST_PAUSE:
        error = Waiting(f"Run {call.attempt.run_id!r} sleeps until {stamp(deadline)}. `durable recover` then wakes it.")
        error.until = moment(deadline)
        await call.park(error, Wait("timer", until=deadline))
    if left > 0:
        await call.pause(left)
        await live.wait_out_deadlines(call, call.frame)  # A test's clock skips the pause, and so passes them unseen.
    return Result()


async def _receive(call: Call, deadline: float | None) -> Result:
    run_id, inbox = call.attempt.run_id, Inbox.of(call.attempt)
    while True:
        is_overdue = deadline is not None and call.attempt.now() >= deadline  # Asked first, so none in time is missed.
        await inbox.collect(call)
        call.io.deliver()
        if signal := inbox.take(call, deadline):
            return Result(call.decode(signal.payload, "signal"), signal.payload, signal.id)
        if is_overdue or inbox.has_any(call.name):
            raise TimeoutError(f"Run {run_id!r} got no signal {call.name!r} in time.")
        if inbox.is_closed(call.name):
            raise UsageError(f"Run {run_id!r} waits for the signal {call.name!r}, which it has closed.")
        command = f"durable signal {names.shell(run_id)} {names.shell(call.name)} JSON"
        error = Waiting(f"Run {run_id!r} waits for the signal {call.name!r}. Send it with: {command}")
        error.until = None if deadline is None else moment(deadline)
        await call.park(error, Wait("signal", call.name, deadline, passed=inbox.lines_read(call.name)))


async def _close_and_receive(call: Call, deadline: None) -> Result:
    """One record receives them all, so that a cancellation leaves the caller with all of them or none."""
    attempt, inbox = call.attempt, Inbox.of(call.attempt)
    if not inbox.is_closed(call.name):
        await call.ask(signals.close, attempt.backend, attempt.run_id, call.name)
    await inbox.collect(call, to_the_end=True)
    call.io.deliver()
    taken = inbox.take_all(call)
    payloads = [call.decode(signal.payload, "signal") for signal in taken]
    stored = Raw(b"[%s]" % b",".join(bytes(signal.payload) for signal in taken))
    return Result(payloads, stored, [signal.id for signal in taken])


# A forgotten `await`


def _is_called_from_async_def() -> bool:
    """Not whether a loop is running: a plain function that async code calls must still get a plain wait."""
    frame: FrameType | None = sys._getframe(2)
    while frame and frame.f_code.co_name in ("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>"):
        frame = frame.f_back
    return bool(frame and frame.f_code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR))


class _Unawaited:
    """Waits that async code has asked for and not yet awaited. Skipping one in silence would run what follows it."""

    def __init__(self) -> None:
        self.by_caller: dict[Caller, dict[object, str]] = {}

    @staticmethod
    def of(attempt: Attempt) -> _Unawaited:
        unawaited, admissions = attempt.state(_Unawaited), attempt.admissions
        if unawaited.admit not in admissions:
            admissions.append(unawaited.admit)
        return unawaited

    def expect(self, name: str, wait: Callable[[Driver], Awaitable[Any]]) -> Awaitable[Any]:
        who = caller()
        self.by_caller.setdefault(who, {})[wait] = name

        async def awaited() -> Any:
            del self.by_caller[who][wait]
            if not self.by_caller[who]:
                del self.by_caller[who]
            return await wait(AsyncDriver())

        return awaited()

    async def admit(self, call: Call, terms: None) -> seams.Go[None]:
        if call.who in self.by_caller and call.kind not in ("sleep", "signal"):
            await call.io.pause(0)  # One that was handed to a task starts in a turn of the loop.
            for name in self.by_caller.get(call.who, {}).values():
                problem = f"{call} did not run: the wait for {name} before it was not awaited."
                raise call.attempt.halt(UsageError(problem))
        return seams.Go(terms)


def require_all_awaited(attempt: Attempt) -> None:
    for waits in list(attempt.state(_Unawaited).by_caller.values()):
        for name in waits.values():
            raise attempt.halt(UsageError(f"Run {attempt.run_id!r} never awaited its wait for {name}."))
