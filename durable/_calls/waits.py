"""Timers and signals: waits that hold no process."""

from __future__ import annotations

import inspect
import sys
import time
from asyncio import sleep as plain_sleep
from collections.abc import Awaitable, Callable
from types import FrameType
from typing import Any

from durable._calls import branches, order, steps
from durable._calls.call import Call
from durable._calls.driver import SYNC, AsyncDriver, Driver, drive
from durable._calls.frames import Frame, active, caller, required
from durable._errors import JournalCorrupt, Waiting
from durable._format import identity
from durable._format.durations import Duration, moment, seconds, stamp
from durable._format.records import NULL, Signalled, Wait
from durable._journal import names

_LONGEST_PAUSE = 5.0


def sleep(duration: Duration) -> Any:
    """Wait until `duration` after this point was first reached. In an `async def`, await it.

    With more than five seconds left the run suspends with `Waiting`. Outside a run it is a plain sleep.
    """
    length, awaited = seconds(duration), _called_from_async_def()
    frame = active()
    if frame is None:
        return plain_sleep(length) if awaited else time.sleep(length)
    return _either_way(frame, awaited, "durable.sleep", "sleep", length, _sleep)


def wait_for_signal(name: str, timeout: Duration | None = None) -> Any:
    """Return the payload of the next signal called `name`, suspending with `Waiting` until there is one.

    In an `async def`, await it.

    Raises:
        TimeoutError: No signal was sent within `timeout` of when this point was first reached.
    """
    names.checked(name, "name of a signal")
    length = None if timeout is None else seconds(timeout, "timeout")
    return _either_way(required("durable.wait_for_signal"), _called_from_async_def(), name, "signal", length, _receive)


def _called_from_async_def() -> bool:
    """Not whether a loop is running: a plain function that async code calls must still get a plain wait."""
    frame: FrameType | None = sys._getframe(2)
    while frame and frame.f_code.co_name in ("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>"):
        frame = frame.f_back
    return bool(frame and frame.f_code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR))


def _either_way(
    frame: Frame, awaited: bool, name: str, kind: str, length: float | None, rule: Callable[..., Awaitable[Any]]
) -> Any:
    steps.require_may_suspend(frame, f"The wait for {name}")

    async def wait(io: Driver) -> Any:
        frame.attempt.unawaited.pop(wait, None)
        inside = active() or frame
        # The deadline is on record, so an edited duration need not diverge. Out of order, it tells waits apart.
        digests = {"wait": kind} | ({} if inside.in_lane(caller()) else {"seconds": identity.digest(length)})
        call = Call(io, inside, name, kind, digests)
        if call.past and (value := await steps.replay(call, call.past)) is not steps.NOT_REPLAYED:
            return value
        call.tracked = True
        await order.go_live(call, may_park=True)
        return await steps.live(call, _with_deadline, length, rule)

    if not awaited:
        return drive(wait(SYNC))
    frame.attempt.unawaited[wait] = (caller(), name)
    return wait(AsyncDriver())


async def _with_deadline(call: Call, length: float | None, rule: Callable[..., Awaitable[Any]]) -> Any:
    if call.past and call.past.started and not call.past.reopened:
        deadline, call.since = call.past.started.deadline, call.past.started.at
    else:
        deadline = None if length is None else call.attempt.clock.time() + length
        await call.start(deadline=deadline)
    return await rule(call, deadline)


async def _sleep(call: Call, deadline: float) -> None:
    left = deadline - call.attempt.clock.time()
    if left > _LONGEST_PAUSE:
        error = Waiting(f"Run {call.attempt.run_id!r} sleeps until {stamp(deadline)}. `durable recover` then wakes it.")
        error.until = moment(deadline)
        await branches.let_others_work(call)
        raise call.suspend(error, Wait("timer", until=deadline))
    if left > 0:
        await call.pause(left)
    await call.returned(NULL)


async def _receive(call: Call, deadline: float | None) -> Any:
    attempt, run_id = call.attempt, call.attempt.run_id
    overdue = deadline is not None and attempt.clock.time() >= deadline  # Asked first, so no timely signal is missed.
    stream, signals = await call.ask(attempt.backend.signals, run_id, call.name)
    if stream.losses:
        advice = f"Restore it, or accept the loss: durable verify --accept {names.shell(stream.name)}"
        raise attempt.halt(JournalCorrupt(f"A signal {call.name!r} to run {run_id!r} is damaged. {advice}"))
    with attempt.lock:
        seen = [signal for name, signal in attempt.history.received.values() if name == call.name]
        found = _first_new(signals, set(seen))
        if found and (deadline is None or found.at <= deadline):
            attempt.history.received[call.id] = (call.name, found.id)
    if found and call.id in attempt.history.received:
        payload = call.decode(found.payload, "signal")
        await call.returned(found.payload, signal=found.id)
        return payload
    if overdue or found:
        raise TimeoutError(f"Run {run_id!r} got no signal {call.name!r} in time.")
    command = f"durable signal {names.shell(run_id)} {names.shell(call.name)} JSON"
    error = Waiting(f"Run {run_id!r} waits for the signal {call.name!r}. Send it with: {command}")
    error.until = None if deadline is None else moment(deadline)
    await branches.let_others_work(call)
    raise call.suspend(error, Wait("signal", call.name, deadline, tuple(seen)))


def _first_new(signals: list[Signalled], seen: set[str]) -> Signalled | None:
    return next((signal for signal in signals if signal.id not in seen), None)
