"""A timeout that a replay can repeat.

Its start records its deadline. Its firing is an outcome like any other: written first, and handed out in its turn. So a
replay cuts the same code after the same outcomes, without waiting. If the firing is on record the block raises
`TimeoutError`, however far its code gets, and if its end is on record it never fires.
"""

from __future__ import annotations

import asyncio
from contextlib import suppress
from types import TracebackType
from typing import Literal

from msgspec import structs

from durable._declare.misuse import NoDecorator
from durable._engine import context, live, outcomes
from durable._engine.calls import Call, Frame
from durable._errors import UsageError, Waiting
from durable._format import identity
from durable._format.durations import Duration, moment, seconds, stamp
from durable._format.records import Failed, Returned, Started, Wait
from durable._scheduler.barrier import Risk
from durable._scheduler.callers import caller
from durable._scheduler.deadlines import DEADLINES, Deadline
from durable._scheduler.drivers import AsyncDriver
from durable._scheduler.order import Turn
from durable._scheduler.stops import Stop, Suspension
from durable._scheduler.tickets import Bystander
from durable._scheduler.waiting import For


class Timeout(NoDecorator):
    _instead = "Write `async with durable.timeout(duration):` inside the function."

    def __init__(self, length: float) -> None:
        self._length = length
        self._open: _Recorded | asyncio.Timeout | None = None

    def __enter__(self) -> None:
        raise UsageError("durable.timeout cancels a task, so it needs async code. Write `async with`.")

    def __exit__(self, *error: object) -> None:
        """Never reached. Without it, Python would not call `__enter__`."""

    async def __aenter__(self) -> None:
        if self._open:
            raise UsageError("This timeout is already open. Make a new one for each `async with`.")
        frame = context.active("durable.timeout")
        opening = _Recorded(frame, self._length) if frame else asyncio.timeout(self._length)
        await opening.__aenter__()
        self._open = opening

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        closing, self._open = self._open, None
        if closing:
            await closing.__aexit__(kind, error, traceback)


def timeout(duration: Duration) -> Timeout:
    """An `async with` block that is cancelled, and raises `TimeoutError`, `duration` after the run first got there.

    Unlike `asyncio.timeout`, it replays exactly and with no wait, outlasts a suspension and then wakes the run, and
    cuts an effect at once. Outside a run it is `asyncio.timeout`.
    """
    return Timeout(seconds(duration, "timeout"))


class _Recorded:
    def __init__(self, frame: Frame, length: float) -> None:
        # The deadline is on record, so an edited duration need not diverge. Out of order, these tell timeouts apart.
        apart = {"seconds": identity.digest(length), "after": frame.previous_call()}
        self._call = Call(AsyncDriver(), frame, "durable.timeout", "timeout", {} if frame.in_lane(caller()) else apart)
        self._call.alone = False  # Its firing is a branch.
        self._length = length
        self._timer: asyncio.TimerHandle | None = None
        self._firing: asyncio.Task[None] | None = None
        self._turn: Turn | None = None
        self._fired: tuple[Failed, int] | None = None
        """The record of its firing, with its position."""

    async def __aenter__(self) -> None:
        call, attempt = self._call, self._call.attempt
        if not call.keeps_its_deadline(self._length):
            await live.go_live(call, Risk.NONE, may_park=True)
            call.post(call.record(Started, deadline=attempt.now() + self._length))
            attempt.writer.send()
        assert call.started and call.started.deadline is not None
        call.since, until = call.started.at, call.started.deadline
        self._task = asyncio.current_task()
        self._cancellations = call.io.cancellations()
        self._loop = asyncio.get_running_loop()
        error = Waiting(f"Run {attempt.run_id!r} has a timeout at {stamp(until)}. `durable recover` then wakes it.")
        error.until = moment(until)
        self._deadline = Deadline(Suspension(error, Wait("timer", until=until)), attempt.now, self._ring_soon)

        past, outcome = call.past, call.past and call.past.outcome
        if past and isinstance(outcome, Failed) and outcome.how == "raised":
            self._fired, self._deadline.state = (outcome, past.position), "firing"
            self._deadline.recorded_firing = (self._task, past.position)
            self._turn = attempt.scheduler.reserve(call, past.position, recorded=True, optional=past.optional)
            self._firing = self._loop.create_task(self._fire())
        elif attempt.lease and (outcome is None or (past and past.was_cut)):
            self._timer = self._loop.call_later(until - attempt.now(), self._ring)
        else:
            self._deadline.state = "closed"
        attempt.scheduler.deadlines[self._deadline] = None
        self._token = DEADLINES.set((*DEADLINES.get(), self._deadline))

    def _ring_soon(self) -> None:
        self._loop.call_soon_threadsafe(self._ring)

    def _ring(self) -> None:
        if self._firing is None and self._deadline.state == "armed":
            self._firing = self._loop.create_task(self._fire())

    async def _fire(self) -> None:
        try:
            if self._turn:
                await self._call.attempt.scheduler.take_turn(self._turn, keep_waiting=True, reason=For.FIRING)
            else:
                await self._record_firing()
        except Stop:
            self._fired = None  # The work in flight is still cut, or it could hold the stopping run for ever.
        except Exception:
            return  # The block around it has failed, and refuses its calls.
        if self._task and self._deadline.state != "closed":
            self._deadline.state = "fired"
            self._task.cancel()

    async def _record_firing(self) -> None:
        """A replay that has not ended may yet show that the block finished in time."""
        call = self._call
        await live.pass_barrier(call, Risk.NAMED, For.FIRING)
        if self._deadline.state == "armed":
            record = outcomes.failure(call, self._error(), "raised")
            position = call.post(record)
            self._fired, self._deadline.state = (record, position), "firing"
            await outcomes.hand_out(call, position, keep_waiting=True)

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        call, deadline = self._call, self._deadline
        try:
            if error is None and deadline.state == "firing":
                await live.wait_out_deadlines(Bystander(AsyncDriver(), call, call.attempt.stops), call.frame)
        except BaseException as cut:
            self._close(cut)
            raise
        self._close(error)

    def _close(self, error: BaseException | None) -> None:
        call, scheduler = self._call, self._call.attempt.scheduler
        state, self._deadline.state = self._deadline.state, "closed" if self._deadline.state != "fired" else "fired"
        with suppress(ValueError):  # The collector closes an abandoned generator from whatever context it runs in.
            DEADLINES.reset(self._token)
        del scheduler.deadlines[self._deadline]
        if self._turn:
            scheduler.order.withdraw(self._turn)
        for pending in (self._timer, self._firing):
            if pending:
                pending.cancel()
        if state == "fired":
            self._raise_timeout(error)
        if self._fired:  # Another exception came first. If that ends the run, the next try must not be cut at once.
            record, position = self._fired
            call.give(GeneratorExit(), structs.replace(record, how="closed"), position)
        elif state != "fired" and not (call.attempt.stops.stopping or call.attempt.closed):
            self._record_end(error)

    def _raise_timeout(self, error: BaseException | None) -> None:
        assert self._task
        is_only_ours = self._task.uncancel() <= self._cancellations
        if error is not None and not (isinstance(error, asyncio.CancelledError) and is_only_ours):
            return
        if self._fired is None:
            raise self._call.stop()
        timed_out = self._error()
        self._call.give(timed_out, *self._fired)
        raise timed_out from error

    def _record_end(self, error: BaseException | None) -> None:
        """An exception that goes on to end the run reopens the timeout, so that the next try has its time afresh."""
        call = self._call
        past, outcome = call.past, call.past and call.past.outcome
        how: Literal["cancelled", "closed"] = "closed" if isinstance(error, Exception) else "cancelled"
        if past and isinstance(outcome, Failed) and error:
            call.give(GeneratorExit(), outcome, past.position)
        elif call.attempt.lease and not isinstance(outcome, Returned):
            record = outcomes.failure(call, error, how) if error else outcomes.outcome(call, Returned)
            position = call.post(record)
            call.attempt.writer.send()
            if isinstance(record, Failed):
                call.give(GeneratorExit(), record, position)

    def _error(self) -> TimeoutError:
        return TimeoutError(f"A timeout of {self._length:g} seconds in run {self._call.attempt.run_id!r} has passed.")
