"""The store port: what the journal needs from a place that keeps lines.

A store keeps opaque lines in named streams and never learns what a record is. One `Store` object serves one
namespace, is safe across threads, and raises `durable.StoreError` for every failure of its backend.
"""

from __future__ import annotations

import enum
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

from durable._errors import StoreError

__all__ = ["UNTERMINATED", "Append", "Durability", "Lease", "Listed", "Liveness", "Store"]

UNTERMINATED = b"\t \t"
"""Ends a line whose write was cut short, in a store where that can happen. It is white space to a JSON reader."""
_FEW = 8


class Durability(enum.Enum):
    """What an acknowledged append must survive."""

    PROCESS = "process"
    """The death of the writing process."""
    HOST = "host"
    """The loss of the machine. It covers the stream's earlier lines and its tag too."""


class Liveness(enum.Enum):
    """What a store knows of the holder of a lease."""

    ALIVE = "alive"
    """It still holds its lease."""
    STOPPED = "stopped"
    """It is known to have let go or died."""
    LAPSED = "lapsed"
    """It holds nothing, but may be frozen and not dead."""


class Append(NamedTuple):
    """One line for the end of a stream."""

    stream: str
    """Any text, up to 2,000 characters."""
    position: int
    """How many lines the writer believes that the stream has."""
    line: bytes
    """Any bytes but a line feed."""
    durability: Durability = Durability.PROCESS
    tag: str | None = None
    """The stream's new tag: up to 100 of `a-z0-9/`. `None` keeps the tag, and `""` removes it."""
    after: Sequence[str] = ()
    """Streams that must survive the loss of the machine before this Host line does. If lines that this process wrote
    to one of them have been rolled back since, the append raises `StoreError`."""


class Listed(NamedTuple):
    """A stream and its tag, which is empty if it has none."""

    tag: str
    stream: str


class Lease(ABC):
    """The exclusive hold on a name."""

    holder: str
    """Unique to this hold. Any process can pass it to `Store.liveness`."""

    @abstractmethod
    def held(self) -> bool:
        """Whether the hold is certain to stand. This is asked before every write, so it does no I/O."""

    @abstractmethod
    def release(self) -> None:
        """Let go. This never raises, and may be repeated."""


class Store(ABC):
    """One namespace of a backend.

    A class registered under the `durable.stores` entry point is built as `cls(url, namespace=..., create=...)`.
    With `create=False` it refuses a backend that holds no journal, and creates nothing.
    """

    location: str
    """The resolved URL, without credentials."""
    shared: bool = False
    """Whether processes on other hosts can use the store. Set it on the class, where it is read before a journal is
    opened: a shared one is created and upgraded only when someone asks for that."""
    batches: bool = False
    """Whether `append_many` is so much cheaper than separate appends that all streams should queue for it."""

    @abstractmethod
    def append(self, append: Append) -> bool:
        """Add the line if the stream has exactly `position` lines; otherwise change nothing and return `False`.

        A store that finds lines gone which it had read or written may raise `StoreError` instead. After any
        `StoreError`, the line may or may not be there.
        """

    def append_at_once(self, append: Append) -> bool | None:
        """As `append`, if that needs no wait for a lock, a flush or a network. Otherwise do nothing and return `None`.

        This is the one method that is called on an event loop. It spares an async step the trip to a thread and back.
        """
        return None

    def append_many(self, appends: Sequence[Append]) -> list[bool]:
        """Append each in order. Once one conflicts, the later ones for its stream conflict too."""
        conflicted: set[str] = set()
        written = []
        for append in appends:
            if append.stream in conflicted or not self.append(append):
                conflicted.add(append.stream)
            written.append(append.stream not in conflicted)
        return written

    def flush(self, stream: str, length: int) -> None:
        """Make the stream's first `length` lines and its tag survive the loss of the machine, whoever wrote them.

        A line that can be read may not be durable: its writer may have died or failed before its flush ended. This
        raises `StoreError` if the stream no longer has that many lines. By default it names the stream in the `after`
        of a Host line, which it then deletes.
        """
        scratch = f"index/flush/{os.urandom(8).hex()}"
        try:
            written = self.append(Append(scratch, 0, b"", Durability.HOST, after=[stream]))
        finally:
            self.delete(scratch)
        if not written or self.length(stream) < length:
            raise StoreError(f"Lines of the stream {stream!r} in {self.location} have gone. Try again.")

    @abstractmethod
    def read(self, stream: str, start: int = 0, limit: int | None = None) -> list[bytes]:
        """The lines from position `start`, byte for byte and in order. A missing stream has none."""

    def walk(self, stream: str) -> Iterator[bytes]:
        """Every line in order, with only a few lines or megabytes in memory, and with no lock held between lines."""
        start = 0
        while len(lines := self.read(stream, start, _FEW)) == _FEW:
            yield from lines
            start += _FEW
        yield from lines

    @abstractmethod
    def length(self, stream: str) -> int:
        """How many lines the stream has."""

    @abstractmethod
    def streams(self, prefix: str = "", *, after: str = "", limit: int | None = None) -> list[Listed]:
        """The streams whose names start with `prefix` and sort after `after`, by code point of name."""

    @abstractmethod
    def tagged(self, prefix: str, *, after: Listed | None = None, limit: int | None = None) -> list[Listed]:
        """The streams whose tags start with `prefix`, by tag and then name, without a scan of the others.

        After a crash in an append, a stream may be listed under its old tag and its new one, but never under neither.
        """

    @abstractmethod
    def delete(self, stream: str) -> None:
        """Remove the stream and its tag, if it exists."""

    @abstractmethod
    def hold(self, name: str, *, ttl: float, heartbeat: float) -> Lease | None:
        """Take the lease on `name`, or return `None` if it is held, by this process too.

        A holder's death on this host frees it at once. Where a death cannot be seen, the store renews the lease every
        `heartbeat` seconds, from a thread of its own, and it lapses `ttl` seconds after the last renewal.
        """

    @abstractmethod
    def is_held(self, name: str) -> bool:
        """Whether anyone holds the lease on `name`. Asking never makes `hold` fail."""

    @abstractmethod
    def liveness(self, holder: str) -> Liveness:
        """What is known of a `Lease.holder`. One that another kind of store issued is `LAPSED`."""

    @abstractmethod
    def namespaces(self) -> list[str]:
        """Every namespace of the backend that has a stream, sorted."""

    def bulk(self) -> AbstractContextManager[None]:
        """Wrap an import. A store with transactions makes this thread's appends and deletes inside it one."""
        return nullcontext()

    @abstractmethod
    def close(self) -> None:
        """Free connections and files."""
