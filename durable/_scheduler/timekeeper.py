"""When an attempt has waited long enough: a replay has stalled, or a run with a parked branch has gone quiet.

These are judgements by the clock, so they may be wrong. None of them ever lets an effect pass the barrier.
"""

from __future__ import annotations

from durable._scheduler import host
from durable._scheduler.order import Order
from durable._scheduler.waiting import For, Room

STALL = 10.0
"""Seconds without the next record before order is given up, and as many again before the run has diverged."""
QUIET = 0.5
"""Seconds with no call before a run that has a parked branch suspends."""


class Timekeeper:
    def __init__(self, order: Order, room: Room) -> None:
        self._order = order
        self._room = room
        self._last_call = self._last_progress = host.monotonic()

    @property
    def holds_calls_up(self) -> bool:
        """Whether any call waits for the replay to get further."""
        return any(self._room.waiting[reason] for reason in (For.TURN, For.BARRIER, For.CUT, For.FAILURE))

    def note_call(self) -> None:
        self._last_call = host.monotonic()

    def note_progress(self) -> None:
        self._last_progress = self._last_call = host.monotonic()

    def begin_waiting(self) -> None:
        """A stall is counted only while it holds a call up."""
        if not self.holds_calls_up:
            self._last_progress = host.monotonic()

    def find_quiet(self) -> bool:
        """Look at the calls in flight, and say whether there has been no work for `QUIET` seconds."""
        if self._is_working():
            self.note_call()
            return False
        return host.monotonic() - self._last_call >= QUIET

    def find_stall(self) -> bool:
        """Look at the replay, and say whether it has stood still for `STALL` seconds. Each stall is found once."""
        now = host.monotonic()
        if self._is_making_progress():
            self._last_progress = now
            return False
        if now - self._last_progress < STALL:
            return False
        self._last_progress = now
        return True

    def _is_working(self) -> bool:
        room = self._room
        return bool(room.waiting[For.CUT]) or any(ticket.can_go_on() for ticket in room.in_flight())

    def _is_making_progress(self) -> bool:
        if self._order.given_up:
            return self._is_working()
        # The next outcome is being written, or waits for a cut, which has a patience of its own.
        return any(
            not turn.recorded or turn.ticket in self._room.waiting[For.CUT] for turn in self._order.first_unready()
        )
