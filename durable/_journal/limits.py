"""What a limit keeps in the store: a lease for each slot, and a line for each start.

Time is cut into *periods* a little longer than the rate's window, and each period of each key has a stream. A start
counts for one period's length, so only this stream and the one before hold starts that count. One more is allowed if
the nth from the end no longer counts, and the conditional append makes that hold against every other process.

A stream's tag says when it stops mattering. Whoever begins a stream deletes a few that have stopped, of any key. So
storage follows the keys in use, and not all that there have ever been.
"""

from __future__ import annotations

from collections.abc import Container, Iterator
from itertools import count, repeat

from durable._format.lines import to_line, whole
from durable._format.records import Bounds, Counted
from durable._journal import names
from durable._journal.access import Access
from durable.store import Append

_STARTS = names.INDEX + "starts/"
_EXPIRIES = "starts/"
_DELETED_AT_ONCE = 4
_KEPT_FOR_SLOW_WRITERS = 2.0


def slot_name(key: str, number: int) -> str:
    return f"limit/{number}/{key}"


def free_slots(journal: Access, key: str, slots: int, *, taken: Container[int] = ()) -> Iterator[int]:
    """`taken` are those that need no asking."""
    return (each for each in range(slots) if each not in taken and not journal.store.is_held(slot_name(key, each)))


def room(journal: Access, key: str, bounds: Bounds) -> Iterator[object]:
    """Yields once for each that could start now, and reads no further than it is asked to."""
    starts = Starts(journal, key, bounds).left() if bounds.starts else repeat(None)
    return zip(starts, free_slots(journal, key, bounds.slots) if bounds.slots else count(), strict=False)


def has_room(journal: Access, key: str, bounds: Bounds) -> bool:
    return next(room(journal, key, bounds), None) is not None


class Starts:
    """One reader's count of a key's starts. It serves one thread at a time."""

    def __init__(self, journal: Access, key: str, bounds: Bounds) -> None:
        self._journal = journal
        self._most = bounds.starts
        self.slack = min(bounds.window / 20, 0.25)
        """The seconds that may pass between counting a start and making it."""
        self._length = bounds.window + self.slack
        self._prefix = f"{_STARTS}{names.short_hash(key, repr(bounds.window))}/"
        self._period: int | None = None
        self._before = self._during = 0

    def take(self, *, regardless: bool = False) -> tuple[bool, float]:
        """Count a start. Gives `True` and the time by which it must be made, or `False` and when to ask again."""
        while True:
            now = self._look()
            if not regardless and (free_at := self._free_at(0)) > now:
                return False, free_at
            period = self._period
            assert period is not None
            if not self._append(period, now):
                self._period = None
            # Whoever began the next period meanwhile has missed this line, so it is counted there too.
            elif regardless or self._period_of(self._journal.clock.time()) <= period:
                return True, now + self.slack

    def left(self) -> Iterator[int]:
        now = self._look()
        for ahead in range(self._most):
            if self._free_at(ahead) > now:
                return
            yield ahead

    def _period_of(self, moment: float) -> int:
        return int(moment // self._length)

    def _look(self) -> float:
        """The time is read after the lengths, so that a stream's lines are in the order of their times."""
        while (period := self._period_of(now := self._journal.clock.time())) != self._period:
            length = self._journal.store.length
            self._before, self._during = length(f"{self._prefix}{period - 1}"), length(f"{self._prefix}{period}")
            self._period = period
        return now

    def _free_at(self, ahead: int) -> float:
        """When there is room for one more start after `ahead` others."""
        assert self._period is not None
        period, position = self._period - 1, self._before + self._during + ahead - self._most
        if position < 0:
            return 0.0
        if position >= self._before:
            period, position = self._period, position - self._before
        lines = self._journal.store.read(f"{self._prefix}{period}", position, 1)
        record = whole(lines[0]) if lines else None
        # A line that is damaged counts as the latest that it could have been.
        return (record.at if record else (period + 1) * self._length) + self._length

    def _append(self, period: int, now: float) -> bool:
        is_first = not self._during
        tag = _expiry_tag((period + 2) * self._length + _KEPT_FOR_SLOW_WRITERS) if is_first else None
        append = Append(f"{self._prefix}{period}", self._during, to_line(Counted(at=now)), tag=tag)
        if not self._journal.store.append(append):
            return False
        self._during += 1
        if is_first:
            forget_old_starts(self._journal, _DELETED_AT_ONCE)
        return True


def forget_old_starts(journal: Access, most: int | None = None) -> None:
    now = _expiry_tag(journal.clock.time())
    for entry in journal.store.tagged(_EXPIRIES, limit=most):
        if entry.tag < now:
            journal.store.delete(entry.stream)


def _expiry_tag(moment: float) -> str:
    return f"{_EXPIRIES}{int(moment * 1e6):018d}"
