"""What a limit keeps in the store: a lease for each slot, and a line for each start.

Time is cut into *periods* a little longer than the rate's window, and each period of each key has a stream. No start
counts for longer than a period, so only this stream and the one before hold starts that count. One more is allowed if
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
_LONGEST_DELAY = 2.0
"""The seconds by which a start may be counted ahead of its time."""


def slot_name(key: str, number: int) -> str:
    return f"limit/{number}/{key}"


def free_slots(journal: Access, key: str, slots: int, *, taken: Container[int] = ()) -> Iterator[int]:
    """`taken` are those that need no asking."""
    return (each for each in range(slots) if each not in taken and not journal.store.is_held(slot_name(key, each)))


def room(journal: Access, key: str, bounds: Bounds, starts: Starts | None = None) -> Iterator[object]:
    """Yields once for each that could start now, and reads no further than it is asked to.

    A caller that keeps a count of the `starts` passes it, and it is brought up to date.
    """
    left = (starts or Starts(journal, key, bounds)).left() if bounds.starts else repeat(None)
    return zip(left, free_slots(journal, key, bounds.slots) if bounds.slots else count(), strict=False)


def has_room(journal: Access, key: str, bounds: Bounds) -> bool:
    return next(room(journal, key, bounds), None) is not None


class Starts:
    """One reader's count of a key's starts. It serves one thread at a time."""

    def __init__(self, journal: Access, key: str, bounds: Bounds) -> None:
        self._journal = journal
        self._most = bounds.starts
        self.slack = min(bounds.window / 20, 0.25)
        """The seconds that may pass between counting a start and making it."""
        self._counts_for = bounds.window + self.slack
        self._length = self._counts_for + _LONGEST_DELAY
        self._prefix = f"{_STARTS}{names.short_hash(key, repr(bounds.window))}/"
        self._period: int | None = None
        self._before = self._during = 0
        self._last_read: tuple[tuple[int, int], float] | None = None

    def full_until(self) -> float | None:
        """By the starts that this reader knows of. Others may have added to them, so only `take` can say yes."""
        now = self._look()
        return free_at if (free_at := self._free_at(0)) > now else None

    def take(self, *, delay: float = 0.0, regardless: bool = False) -> tuple[bool, float]:
        """Count a start that is expected in `delay` seconds.

        Gives `True` and the time by which it must be made, or `False` and when to ask again.
        """
        ahead = min(max(delay - self.slack, 0.0), self._counts_for, _LONGEST_DELAY)
        while True:
            now = self._look()
            if not regardless and (free_at := self._free_at(0)) > now:
                return False, free_at
            period = self._period
            assert period is not None
            if not self._append(period, now + ahead):
                self._read_on()
            # Whoever began the next period meanwhile has missed this line, so it is counted there too.
            elif self._period_of(self._journal.clock.time()) <= period:
                return True, now + ahead + self.slack

    def left(self) -> Iterator[int]:
        self._read_on()
        now = self._look()
        for ahead in range(self._most):
            if self._free_at(ahead) > now:
                return
            yield ahead

    def _period_of(self, moment: float) -> int:
        return int(moment // self._length)

    def _read_on(self) -> None:
        if self._period is not None:
            self._during = self._journal.store.length(f"{self._prefix}{self._period}")

    def _look(self) -> float:
        """The time is read after the lengths, so that it is in the period that they are of."""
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
        if self._last_read is None or self._last_read[0] != (period, position):
            self._last_read = (period, position), self._end_of(period, position)
        return self._last_read[1]

    def _end_of(self, period: int, position: int) -> float:
        """When the start on that line stops counting."""
        lines = self._journal.store.read(f"{self._prefix}{period}", position, 1)
        record = whole(lines[0]) if lines else None
        # A line that is damaged counts as the latest that it could have been.
        return record.at + self._counts_for if record else (period + 2) * self._length

    def _append(self, period: int, at: float) -> bool:
        is_first = not self._during
        tag = _expiry_tag((period + 2) * self._length + _KEPT_FOR_SLOW_WRITERS) if is_first else None
        append = Append(f"{self._prefix}{period}", self._during, to_line(Counted(at=at)), tag=tag)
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
