"""A limit on a step or an effect. Each try waits in place for its slot, and gives it back before anything else waits.

A waiting call is in flight, so its run does not suspend around it. No wait here may depend on itself. So a limited call
inside another is refused, as is one that would block a loop. A holder whose inner calls all wait for an answer lends
its slot until one of them goes on or is cancelled.
"""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext

from durable._declare.invocation import Invocation
from durable._engine import context, seams
from durable._engine.attempt import Attempt
from durable._engine.calls import Call, Frame
from durable._engine.plan import Admitted
from durable._errors import UsageError
from durable._format.records import Bounds
from durable._journal import behind
from durable._ops import limit_lines
from durable._ops.limit_lines import Line, Share
from durable._scheduler import host
from durable._scheduler.drivers import Waker
from durable._scheduler.waiting import For

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.005, 0.1
_TICK, _TICK_FOR_EACH = 0.25, 0.01
"""The seconds between a waiter's looks at its own attempt. With many in line, each looks less often."""
_LOOK, _LOOK_FOR_EACH = 0.5, 0.05
"""The same for a run's looks at the store, for a cancel."""


# What could deadlock


def require_may_wait(call: Call, invocation: Invocation) -> None:
    limit = invocation.boundary.limit
    assert limit
    if not call.io.can_wait:
        raise UsageError(
            f"{call} has a limit and is sync, so its wait would block this event loop, and the calls that it waits "
            "for. Make it async, or call it through asyncio.to_thread."
        )
    require_not_nested(str(call), call.frame, _key(call, invocation), limit.bounds)


def require_not_nested(what: str, frame: Frame, key: str, bounds: Bounds) -> None:
    for around in _frames_around(frame):
        for outer in around.calls():
            if outer.slot:
                raise UsageError(
                    f"{what} has a limit, and is inside {outer}, which has one too. Each could wait for what the "
                    "other holds. Keep the limit on the inner one only, or put the outer limit on a workflow."
                )
        run = around.attempt.lease
        if bounds.slots and isinstance(run, Admitted) and run.slot_of == key:
            raise UsageError(
                f"{what} needs a slot of the limit {key!r}, and run {around.attempt.run_id!r} holds one while it "
                "waits. Give the two limits different keys."
            )


def _frames_around(frame: Frame | None) -> Iterator[Frame]:
    """This one, and the one in each run around it."""
    while frame:
        yield frame
        frame = context.entered_from(frame.attempt)


def _key(call: Call, invocation: Invocation) -> str:
    limit = invocation.boundary.limit
    assert limit
    if limit.fixed_key:
        return limit.fixed_key
    with context.outside_the_run(call):
        return limit.key(invocation.values, call.attempt.opened.root)


# One try


class _Limited(dict[Call, None]):
    """An attempt's calls that hold a slot, or wait for one."""


class Slot:
    """A try's part in its limit. `give_back` must follow, whatever happens."""

    has_waited = False
    _line: Line | None = None
    _is_lent = _is_regaining = _has_ended = False
    _idle_since: float | None = None

    def __init__(self, call: Call, invocation: Invocation) -> None:
        limit = invocation.boundary.limit
        assert limit
        self._call = call
        self._share = Share(call.attempt.backend, _key(call, invocation), limit.bounds)

    async def take(self, before_asking: Callable[[], None]) -> None:
        """`before_asking` may raise, to leave the line with nothing taken or counted."""
        call = self._call
        call.slot = self
        call.attempt.state(_Limited)[call] = None
        await self._wait_for(call, self._share, before_asking)
        if self.has_waited:
            await call.attempt.writer.look(call.io)
            _require_going(call)

    async def before_body(self) -> None:
        if not self._share.start():
            await self._call.ask(self._share.count_again)

    async def give_back(self) -> None:
        self._has_ended = True
        self._call.slot = None
        self._call.attempt.state(_Limited).pop(self._call, None)
        await self._let_go(self._call, self._share)

    async def _let_go(self, call: Call, share: Share) -> None:
        try:
            if (share.lease or share.claim_to_be_next) and not isinstance(sys.exception(), GeneratorExit):
                await call.io.blocking(share.give_back)
        finally:
            share.give_back()  # For an interrupt, or a task that the collector closes, which may not await.
            if self._line:
                self._line.leave(share)

    async def _wait_for(self, call: Call, share: Share, before_asking: Callable[[], None] = lambda: None) -> None:
        before_asking()
        line = self._line = limit_lines.join(share)
        free_at = await call.ask(line.ask, share) if line.is_first(share) else 0.0
        if free_at is not None:
            self.has_waited = True
            await _Wait(call, line, share, before_asking).until_taken(free_at)
        line.leave(share)

    # Lending

    async def lend_if_idle(self, waiter: Call) -> None:
        """Called by a waiter. The holder's run might otherwise never suspend, since that waiter is in flight."""
        call = self._call
        if self._is_lent or not (self._share.lease and _only_waits(call)):
            self._idle_since = None
        elif self._idle_since is None:
            self._idle_since = host.monotonic()
        elif host.monotonic() - self._idle_since >= _TICK / 2:
            if _regain not in call.attempt.admissions:
                call.attempt.admissions.append(_regain)
            self._is_lent = True
            await self._let_go(waiter, self._share)

    async def regain(self, inner: Call) -> None:
        """A call inside it is about to go on."""
        self._idle_since = None
        while self._is_regaining:
            _require_going(inner)
            await inner.io.pause(_LONGEST_PAUSE)
        if not self._is_lent:
            return
        self._is_regaining = True
        share = Share(self._share.backend, self._share.key, self._share.bounds, is_start=False)
        try:
            await self._wait_for(inner, share)
            if not self._has_ended:
                self._share, self._is_lent = share, False
        finally:
            self._is_regaining = False
            if self._share is not share:
                await self._let_go(inner, share)


def _only_waits(holder: Call) -> bool:
    if not holder.waits_inside:
        return False
    scheduler = holder.attempt.scheduler
    with scheduler.lock:
        held_up = [*scheduler.room.waiting[For.ANSWER], *scheduler.room.waiting[For.BARRIER]]
        working = list(scheduler.room.in_flight())
    return any(holder in each.outward() for each in held_up) and not any(holder in each.outward() for each in working)


async def _regain(call: Call, terms: None) -> seams.Go[None]:
    await call.regain_slots()
    return seams.Go(terms)


async def end_unread_streams(attempt: Attempt) -> None:
    """Nobody can read on once the run has ended, and the collector may be long in coming."""
    for call in list(attempt.state(_Limited)):
        if call.slot and call.yielded_at is not None:
            await call.slot.give_back()


# Waiting


class _Waits:
    """Those of one attempt."""

    def __init__(self) -> None:
        self.looked_at = host.monotonic()
        self.shown: Counter[str] = Counter()


class _Wait:
    def __init__(self, call: Call, line: Line, share: Share, before_asking: Callable[[], None]) -> None:
        self._call, self._line, self._share, self._before_asking = call, line, share, before_asking
        self._all = call.attempt.state(_Waits)
        self._began = self._ticked_at = host.monotonic()
        self._is_shown = False

    async def until_taken(self, free_at: float) -> None:
        call, share = self._call, self._share
        waker = share.waker = call.io.waker()
        try:
            with _woken_by_a_drain(call, waker):
                await self._ask_until_taken(waker, free_at)
        finally:
            if self._is_shown and not isinstance(sys.exception(), GeneratorExit):
                await self._show(-1)

    async def _ask_until_taken(self, waker: Waker, free_at: float | None) -> None:
        call, line, share = self._call, self._line, self._share
        cost = 0.0
        while free_at is not None:
            if not line.is_first(share):
                await self._doze(waker, self._tick)
            elif share.first_since is not None:
                await self._pause(waker, free_at, cost)
            if line.is_first(share):
                self._before_asking()
                asked_at = host.monotonic()
                free_at = await call.ask(line.ask, share)
                cost = host.monotonic() - asked_at

    async def _pause(self, waker: Waker, free_at: float, cost: float) -> None:
        """The first in line knows when a rate will allow it. For a slot it must keep asking."""
        clock = self._call.attempt.backend.clock
        if not free_at:
            waited = host.monotonic() - (self._share.first_since or 0.0)
            await self._doze(waker, max(min(waited / 10, _LONGEST_PAUSE), _SHORTEST_PAUSE, min(cost, 1)))
            return
        deadline = host.monotonic() + clock.wait(max(free_at - clock.time(), 0))
        while (left := min(deadline - host.monotonic(), free_at - clock.time())) > 1e-6:
            await self._doze(waker, min(left, _TICK))
        _require_going(self._call)

    @property
    def _tick(self) -> float:
        return max(_TICK, len(self._line.waiting) * _TICK_FOR_EACH)

    async def _doze(self, waker: Waker, seconds: float) -> None:
        call = self._call
        _require_going(call)
        await waker.wait(seconds)
        _require_going(call)
        now = host.monotonic()
        if now - self._ticked_at >= _TICK / 2:
            self._ticked_at = now
            await self._look_around(now)

    async def _look_around(self, now: float) -> None:
        call = self._call
        if self._line.is_first(self._share):  # Any run's, since it may be waiting for this call's run in turn.
            for attempt in list(context.attempts):
                for other in list(attempt.state(_Limited)) if attempt.scheduler.room.everyone else ():
                    if isinstance(other.slot, Slot):
                        await other.slot.lend_if_idle(call)
        if not self._is_shown and now - self._began >= _LOOK:
            await self._show(1)
        if now - self._all.looked_at >= max(_LOOK, len(self._line.waiting) * _LOOK_FOR_EACH):
            self._all.looked_at = now
            await call.attempt.writer.look(call.io)
            _require_going(call)

    async def _show(self, change: int) -> None:
        """Only the first and the last of an attempt's waits behind a key write anything."""
        attempt, shown, key = self._call.attempt, self._all.shown, self._share.key
        self._is_shown = change > 0
        with attempt.scheduler.lock:
            was_shown = key in shown
            shown[key] += change
            if not shown[key]:
                del shown[key]
            has_changed = was_shown != (key in shown)
        if has_changed and attempt.lease and not (attempt.stops.fault or attempt.closed):
            await self._call.ask(behind.note, attempt.backend, attempt.run_id, attempt.lease.holder, lambda: [*shown])


def _woken_by_a_drain(call: Call, waker: Waker) -> AbstractContextManager[None]:
    drain = call.attempt.plan.drain
    return drain.waking(waker) if drain else nullcontext()


def _require_going(call: Call) -> None:
    """A run that only suspends lets its calls in flight finish, and this is one of them."""
    attempt = call.attempt
    call.require_no_fault()
    call.io.deliver()
    call.require_wanted()
    attempt.writer.require_lease()
    if attempt.plan.drain:
        attempt.plan.drain.require_going(call)
    if not attempt.stops.suspensions:
        call.require_in_time()
