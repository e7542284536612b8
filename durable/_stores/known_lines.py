"""What a process remembers of a server's lines, so that it can tell when the server has lost some.

A crash or a failover can drop Process lines while their writer lives on, and another writer can then fill the same
positions. So each line has a random id, and an append names the ids of the lines that it builds on.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from durable._errors import StoreError
from durable.store import Append, Durability

_REMEMBERED = 20_000


class Line(NamedTuple):
    position: int
    id: bytes


_ROLLED_BACK = Line(0, b"")
"""No line has this id, so whatever builds on it fails."""


class KnownLines:
    def __init__(self, location: str, held: Callable[[], set[str]]) -> None:
        self._location = location
        self._held = held
        self._seen: dict[str, Line] = {}  # The line of each stream that was last read or written.
        self._unconfirmed: dict[str, Line] = {}  # Our last line in each stream, if the server could still lose it.

    def id_at(self, stream: str, position: int) -> bytes | None:
        seen = self._seen.get(stream)
        return seen.id if seen and seen.position == position else None

    def needed_by(self, append: Append) -> Iterator[tuple[str, Line]]:
        """The lines of other streams that must still be there. A server confirms them along with any later line."""
        if append.durability is Durability.HOST:
            for other in append.after:
                if other != append.stream and (last := self._unconfirmed.get(other)):
                    yield other, last

    def saw(self, stream: str, line: Line) -> None:
        if len(self._seen) > _REMEMBERED:
            self._seen.clear()
        self._seen[stream] = line

    def saw_empty(self, stream: str) -> None:
        self._seen.pop(stream, None)

    def read_from_start(self, stream: str) -> None:
        """The reader goes on from what survived."""
        if self._unconfirmed.get(stream) is _ROLLED_BACK:
            self._unconfirmed.pop(stream, None)

    def wrote(self, stream: str, line: Line, *, confirmed: bool) -> None:
        self.saw(stream, line)
        self._unconfirmed.pop(stream, None)
        if confirmed:
            return
        self._unconfirmed[stream] = line
        if len(self._unconfirmed) > _REMEMBERED:
            in_use = self._held()
            for old in list(self._unconfirmed)[: _REMEMBERED // 2]:
                if old not in in_use:
                    self._unconfirmed.pop(old, None)

    def deleted(self, stream: str) -> None:
        self._seen.pop(stream, None)
        self._unconfirmed.pop(stream, None)

    def lost(self, stream: str) -> StoreError:
        """Note that lines have gone, and return the error to raise."""
        if stream in self._unconfirmed:
            self._unconfirmed[stream] = _ROLLED_BACK
        return self.gone(stream)

    def gone(self, stream: str) -> StoreError:
        return StoreError(
            f"Lines of the stream {stream!r} in {self._location} have gone: a crash or a failover rolled them back, "
            "or they were deleted. Nothing was built on them. Run it again, and it resumes from what is there."
        )
