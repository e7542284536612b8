"""Reading and appending records. Damage is met here, once, for every store."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from durable._errors import StoreError
from durable._format.credentials import mask_log_record
from durable._format.lines import Damage, recover, to_line, whole
from durable._format.records import Accepted, Record
from durable._journal.writes import Write, WriteQueue
from durable.store import Durability, Listed, Store

log = logging.getLogger("durable")
log.addFilter(mask_log_record)
_PAGE = 2000
NAMES_PER_PAGE = 20_000
"""Large, since the file store reads a whole folder for each page."""


class Stream:
    """One reader's place in a stream. An append succeeds only if that reader has seen all that came before."""

    __slots__ = ("_accepted", "_damage", "_flushed", "failure", "name", "position", "queue", "store")

    def __init__(self, store: Store, name: str, queue: WriteQueue | None = None) -> None:
        self.store = store
        self.name = name
        self.position = 0
        self.failure: StoreError | None = None
        self.queue = queue or WriteQueue(store)
        self._damage: list[Damage] = []
        self._accepted: list[str] = []
        self._flushed = 0

    def scan(self) -> Iterator[tuple[Record, bytes] | Damage]:
        """The records not yet seen, each with its line, and any loss between them."""
        known = len(self._damage)
        while True:
            lines = self.store.read(self.name, self.position, _PAGE)
            yield from self._parse(lines)
            if len(lines) < _PAGE:
                break
        self._warn(self._damage[known:])

    def walk(self) -> Iterator[Record]:
        """The whole records of a stream that has not been read yet. However long it is, few are in memory at once."""
        assert not self.position
        yield from (item[0] for item in self._parse(self.store.walk(self.name)) if not isinstance(item, Damage))
        self._warn(self._damage)

    def records(self) -> list[Record]:
        return [item[0] for item in self.scan() if not isinstance(item, Damage)]

    def append(self, record: Record, tag: str | None = None, after: Sequence[str] = ()) -> bool:
        return self.finish(self.post(record, tag, after))

    def finish(self, write: Write) -> bool:
        """Wait for this reader's last write."""
        written = self.queue.finish(write)
        if written and write.durability is Durability.HOST:
            self._flushed = self.position
        return written

    def flush(self) -> None:
        """Make what has been read durable. Call it before reporting, or acting on, a Host record of another writer's.

        That writer may have failed or died after its line could be read, and before it was flushed.
        """
        if (seen := self.position) > self._flushed:
            self.store.flush(self.name, seen)
            self._flushed = seen

    def post(self, record: Record, tag: str | None = None, after: Sequence[str] = ()) -> Write:
        """Queue an append without waiting for it, so that it can share a commit with the next."""
        write = Write(self, to_line(record), record.durability(), tag, after)
        self.queue.add(write)
        return write

    @property
    def damage(self) -> list[Damage]:
        return [replace(damage, accepted=damage.fingerprint in self._accepted) for damage in self._damage]

    @property
    def losses(self) -> list[Damage]:
        """The damage that fails closed until an operator accepts it."""
        return [damage for damage in self.damage if not (damage.torn or damage.accepted)] if self._damage else []

    def accept(self, record: Accepted) -> None:
        self._accepted += record.damage

    def _parse(self, lines: Iterable[bytes]) -> Iterator[tuple[Record, bytes] | Damage]:
        for line in lines:
            record = whole(line)
            if record is None or type(record) is Accepted:
                yield from self._irregular(line)
            else:
                yield record, line
            self.position += 1

    def _warn(self, found: list[Damage]) -> None:
        for damage in found:
            if damage.fingerprint not in self._accepted:
                what = "a torn write, which is set aside" if damage.torn else "damage; see `durable verify`"
                log.warning("Line %d of stream %r holds %d bytes of %s", damage.line, self.name, damage.size, what)

    def _irregular(self, line: bytes) -> Iterator[tuple[Record, bytes] | Damage]:
        for item in recover(line, self.name, self.position):
            if isinstance(item, Damage):
                self._damage.append(item)
                if item.torn:
                    continue
            elif isinstance(item[0], Accepted):
                self.accept(item[0])
            yield item


def listing(store: Store, prefix: str = "") -> Iterator[Listed]:
    """Every stream under a prefix, a page at a time."""
    after = ""
    while True:
        page = store.streams(prefix, after=after, limit=NAMES_PER_PAGE)
        yield from page
        if len(page) < NAMES_PER_PAGE:
            return
        after = page[-1].stream


def backwards(store: Store, name: str) -> Iterator[Record]:
    """The whole records of a stream from its end, reading no more than is asked for."""
    for position in reversed(range(store.length(name))):
        for line in store.read(name, position, 1):
            yield from reversed(records_in(line, name, position))


def records_in(line: bytes, name: str, position: int) -> list[Record]:
    if record := whole(line):
        return [record]
    return [item[0] for item in recover(line, name, position) if not isinstance(item, Damage)]
