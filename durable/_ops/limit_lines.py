"""The calls of one process that want a limit stand in a line, and only the first asks the store.

Between processes there is no line. One that has had to wait holds a lease that says so, and the others leave it the
room for a moment. Otherwise a process that frees a slot would always be the first to take it again. That lease is
a courtesy: only the slots and the count of starts decide what may run.
"""

from __future__ import annotations

import math
import threading
from collections import OrderedDict
from itertools import islice
from weakref import WeakKeyDictionary

from durable._format.records import Bounds
from durable._journal import limits
from durable._journal.access import Access
from durable._journal.backend import Backend
from durable._platform import at_fork
from durable._scheduler import host
from durable._scheduler.drivers import Waker
from durable.store import Lease

_COURTESY = 0.25
"""The seconds for which room is left to a process that waits. It asks at least twice in that time, unless frozen."""
_TURN = 0.5
"""The seconds after a line was served before it claims to be next. Any other that waits has asked by then."""
_TRUSTED = 0.02
"""The seconds for which it is taken as known that no other process waits."""
_IDLE_LINES = 256
_delays: WeakKeyDictionary[Backend, float] = WeakKeyDictionary()
"""The seconds to allow between counting a start and making it, from how long that has lately taken on this store."""


class Share:
    """What one try of a call, or one attempt at a run, has of a limit. Whoever makes one calls `give_back`."""

    number = 0
    lease: Lease | None = None
    _counted: tuple[float, float] | None = None
    """When its start was counted, and the time after which that no longer covers it. By the journal's clock."""
    _has_started = False
    waker: Waker | None = None
    first_since: float | None = None
    """When it came to the front of its line."""
    room_since: float | None = None
    """Since when it has been leaving room to another process."""
    claim_to_be_next: Lease | None = None

    def __init__(self, backend: Backend, key: str, bounds: Bounds, *, is_start: bool = True) -> None:
        """A call that takes back the slot that it has lent is no start."""
        self.backend, self.key, self.bounds, self.is_start = backend, key, bounds, is_start

    def take(self, starts: limits.Starts | None, taken: set[int]) -> float | None:
        """Take a slot and count a start, or do neither and say when the rate allows one. This uses the store.

        Args:
            starts: The count to add to, if any.
            taken: The slots that this process is known to hold.
        """
        if starts and (free_at := starts.full_until()):  # Asked first, since a server flushes for each slot taken.
            return free_at
        if self.bounds.slots and self.lease is None and not self._take_slot(taken):
            return 0.0
        if starts:
            counted_at = self.backend.clock.time()
            is_counted, moment = starts.take(delay=_delays.get(self.backend, 0.0))
            if not is_counted:
                self._free_slot()
                return moment
            self._counted = counted_at, moment
        return None

    def start(self) -> bool:
        """The body is about to run. Says whether its count covers that, which it does not late or a second time."""
        if self._counted is None:
            return True
        if self._has_started:
            return False
        self._has_started = True
        now, (counted_at, start_by) = self.backend.clock.time(), self._counted
        _delays[self.backend] = max(1.5 * (now - counted_at), 0.8 * _delays.get(self.backend, 0.0))
        return now <= start_by

    def count_again(self) -> None:
        """This cannot be refused, since an effect's key is claimed by now."""
        limits.Starts(self.backend, self.key, self.bounds).take(delay=_delays.get(self.backend, 0.0), regardless=True)

    def give_back(self) -> None:
        """This never raises, and may be repeated."""
        self._free_slot()
        self.stop_claiming()

    def stop_claiming(self) -> None:
        if lease := self.claim_to_be_next:
            lease.release()
        self.claim_to_be_next = None

    def _take_slot(self, taken: set[int]) -> bool:
        """Asking is cheaper than failing to take, so only a newcomer's first choice is taken unasked."""
        slots = self.bounds.slots
        first = next((each for each in range(slots) if each not in taken), None)
        if first is None:
            return False
        if self.waker is None and self._hold(first):
            return True
        return any(map(self._hold, limits.free_slots(self.backend, self.key, slots, taken=taken)))

    def _hold(self, number: int) -> bool:
        self.number = number
        self.lease = self.backend.hold_name(limits.slot_name(self.key, number))
        return self.lease is not None

    def _free_slot(self) -> None:
        if lease := self.lease:
            lease.release()
        self.lease = None


class Line:
    def __init__(self, backend: Backend, key: str, bounds: Bounds) -> None:
        self.waiting: OrderedDict[Share, None] = OrderedDict()
        self.holding: dict[Share, int] = {}
        self._starts = limits.Starts(Access(backend.store, backend.clock), key, bounds) if bounds.starts else None
        self._next = f"limit/next/{key}"
        self._nobody_waited_at = self._served_at = -math.inf

    def is_first(self, share: Share) -> bool:
        with _lock:
            return next(iter(self.waiting)) is share

    def ask(self, share: Share) -> float | None:
        """As `Share.take`, for the first in line."""
        now = host.monotonic()
        if share.first_since is None:
            share.first_since = now
        starts = self._starts if share.is_start else None
        if self._must_stand_back(share, starts, now):
            return (starts and starts.full_until()) or 0.0
        with _lock:
            taken = set(self.holding.values())
        free_at = share.take(starts, taken)
        if free_at is None:
            self._served_at = now
            share.stop_claiming()
        elif share.claim_to_be_next is None and now - self._served_at >= _TURN:
            share.claim_to_be_next = share.backend.hold_name(self._next)
        return free_at

    def leave(self, share: Share) -> None:
        """Leave the line or, once its slot is given back, the holders. This may be repeated."""
        with _lock:
            self.waiting.pop(share, None)
            self.holding.pop(share, None)
            if share.lease:
                self.holding[share] = share.number
            waker = next(iter(self.waiting)).waker if self.waiting else None
        if waker:
            waker.wake()

    def _must_stand_back(self, share: Share, starts: limits.Starts | None, now: float) -> bool:
        if share.claim_to_be_next or now - self._nobody_waited_at < _TRUSTED:
            return False
        if not share.backend.store.is_held(self._next):
            self._nobody_waited_at, share.room_since = now, None
            return False
        bounds = share.bounds if share.is_start else Bounds(slots=share.bounds.slots)
        room = len(list(islice(limits.room(share.backend, share.key, bounds, starts), 2)))
        if room != 1:  # With room for two, it takes nothing from the other.
            share.room_since = None
            return room == 0
        share.room_since = now if share.room_since is None else share.room_since
        return now - share.room_since < _COURTESY


_lock = threading.RLock()
_lines: WeakKeyDictionary[Backend, dict[tuple[str, Bounds], Line]] = WeakKeyDictionary()


def join(share: Share) -> Line:
    with _lock:
        lines = _lines.get(share.backend) or _lines.setdefault(share.backend, {})
        line = lines.get((share.key, share.bounds))
        if line is None:
            if len(lines) % _IDLE_LINES == 0:
                for idle in [name for name, each in lines.items() if not (each.waiting or each.holding)]:
                    del lines[idle]
            line = lines[share.key, share.bounds] = Line(share.backend, share.key, share.bounds)
        line.waiting[share] = None
        if not share.is_start:  # The others came later, and may be waiting for the rate, which this one does not need.
            line.waiting.move_to_end(share, last=False)
        return line


def _forget_lines() -> None:
    """A forked child has none of its parent's waiters or slots."""
    global _lock
    _lock = threading.RLock()
    _lines.clear()


at_fork(after_in_child=_forget_lines)
