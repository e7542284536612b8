"""One reading of a run and its children, which every follower of that run in this process shares.

A *look* reads the lines that are new, and adds what they tell to one list of entries. The list only grows. If a line
that was read has gone, the next look makes a new list. Looks are timed by the feed and by this process's writes, never
by the number of followers, and no thread is kept between them.
"""

from __future__ import annotations

import heapq
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakSet, WeakValueDictionary
from zlib import crc32

from durable._format.lines import Damage, recover, whole
from durable._format.records import Record, Started
from durable._journal import names, runs, writes
from durable._journal.backend import Backend
from durable._journal.stream import log
from durable._model.updates import News, Teller
from durable._platform import at_fork

Path = tuple[int, ...]
"""Names a run of the family: for each generation, the line of the parent that first called the child."""
_PAGE = 2000
_LARGE_LINE = 64_000
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.05, 0.25


@dataclass(slots=True)
class Entry:
    path: Path
    run_id: str
    number: int
    """Its place among the entries of its own run, from 1."""
    checksum: int
    """Of that run's lines, up to the one that told this."""
    at: float
    news: News
    closes: Path | None = None
    """The child that has succeeded. All its entries come before this one."""


class Look(NamedTuple):
    number: int
    entries: list[Entry]
    has_ended: bool = False
    error: Exception | None = None


class _LineLost(Exception):
    pass


class _Reader:
    """A place in the stream of one run, with the readers of its children."""

    def __init__(self, backend: Backend, run_id: str, path: Path = (), parent: str | None = None) -> None:
        self.teller = Teller()
        self._backend, self._run_id, self._path, self._parent = backend, run_id, path, parent
        self._children: dict[str, _Reader] = {}
        self._open: dict[str, _Reader] = {}
        """The children that may have more to tell."""
        self._returned: set[str] = set()
        self._position = self._number = self._checksum = 0
        self._last_line = b""

    def read(self, listen: Callable[[str], None]) -> list[Entry]:
        """The new entries. A child is read after its parent, so it is never behind what the parent says of it."""
        listen(names.RUN + self._run_id)
        own = [entry for record in self._records() for entry in self._entries(record)]
        below = {child._path: child.read(listen) for child in self._open.values()}
        awaited = set(self.teller.awaited_children.values())
        for run_id, child in list(self._open.items()):
            is_at_rest = child.teller.has_ended and run_id not in awaited
            if is_at_rest or run_id in self._returned or child._belongs_to_another():
                del self._open[run_id]

        # Times only make the order natural. What must come after a child's entries does so whatever the clocks say.
        last_of = {path: entries[-1].at for path, entries in below.items() if entries}
        at = 0.0
        for entry in own:
            at = entry.at = max(at, entry.at, last_of.get(entry.closes or (), 0.0))
        if own and self.teller.has_ended:
            own[-1].at = max([at, *last_of.values()])
        return list(heapq.merge(*below.values(), own, key=lambda entry: entry.at))

    def _entries(self, record: Record) -> Iterator[Entry]:
        if isinstance(record, Started) and record.child and record.child not in self._returned:
            new = _Reader(self._backend, record.child, (*self._path, self._position), self._run_id)
            self._open[record.child] = self._children.setdefault(record.child, new)
        for news in self.teller.tell(record):
            if self._belongs_to_another():
                return
            self._number += 1
            entry = Entry(self._path, self._run_id, self._number, self._checksum, record.at, news)
            if news.kind == "child returned" and (child := self._children.pop(str(news.value), None)):
                self._returned.add(child._run_id)
                entry.closes = child._path
            yield entry

    def _belongs_to_another(self) -> bool:
        opened = self.teller.run.opened
        return bool(self._parent and opened and opened.ancestors[:1] != [self._parent])

    def _records(self) -> Iterator[Record]:
        """Each read begins at the last line that was seen, to find out whether it is still there."""
        store, name = self._backend.store, names.RUN + self._run_id
        if len(self._last_line) > _LARGE_LINE and store.length(name) == self._position:
            return
        while True:
            seen = min(self._position, 1)
            lines = store.read(name, self._position - seen, _PAGE)
            if seen and lines[:1] != [self._last_line]:
                raise _LineLost
            for line in lines[seen:]:
                if self._belongs_to_another():
                    return
                self._checksum = crc32(line, self._checksum)
                for item in [(record, line)] if (record := whole(line)) else recover(line, name, self._position):
                    if not isinstance(item, Damage):
                        yield item[0]
                    elif not item.torn:
                        log.warning("Line %d of stream %r is damaged, so its update is left out", item.line, name)
                self._position, self._last_line = self._position + 1, line
            if len(lines) < _PAGE:
                return


class Feed:
    """It lives for as long as a follower holds it."""

    def __init__(self, backend: Backend, run_id: str) -> None:
        self.latest = Look(0, [])
        self.next_look = _uncancellable()
        """Done once `latest` has been replaced. Take it before reading `latest`, and no look is missed."""
        self.looks_begun = 0
        self._backend, self._run_id = backend, run_id
        self._reader: _Reader | None = None
        self._listening: dict[str, WeakSet[Feed]] = {}
        self._lock = threading.RLock()
        self._reading = threading.Lock()
        self._is_looking = self._must_look_again = False
        self._looked_at = self._news_at = float("-inf")

    def look_if_due(self, *, soon: bool) -> float | None:
        """Returns the seconds until a look is due, or `None` if one is under way. A quiet run is looked at less."""
        with self._lock:
            if self._is_looking:
                return None
            now = time.monotonic()
            pause = 0.0 if soon else min((now - self._news_at) / 20, _LONGEST_PAUSE)
            if (left := self._looked_at + max(pause, _SHORTEST_PAUSE) - now) > 0:
                return left
            self.look_now()
        return None

    def look_now(self) -> None:
        with self._lock:
            self._must_look_again = True
            if not self._is_looking:
                try:
                    self._is_looking = True
                    writes.offload(self._keep_looking)
                except BaseException:  # An interrupt must not leave the other followers waiting for no look.
                    self._is_looking = False
                    raise

    def _keep_looking(self) -> None:
        again = True
        while again:
            with self._reading:
                self._must_look_again = False
                self.looks_begun += 1
                try:
                    self.latest = self._look()
                except Exception as error:
                    self._reader, self.latest = None, Look(self.looks_begun, [], error=error)
            with self._lock:
                again = self._is_looking = self._must_look_again
                self._looked_at = time.monotonic()
                done, self.next_look = self.next_look, _uncancellable()
            done.set_result(None)

    def _look(self) -> Look:
        entries = self.latest.entries
        if self._reader is None:
            runs.existing(self._backend, self._run_id)
            self._reader, entries = _Reader(self._backend, self._run_id), []
        try:
            new = self._reader.read(self._listen)
        except _LineLost:
            self._reader = None
            return self._look()
        if new:
            self._news_at = time.monotonic()
        entries += new
        return Look(self.looks_begun, entries, self._reader.teller.has_ended)

    def _listen(self, stream: str) -> None:
        if stream not in self._listening:
            with _shared.lock:
                self._listening[stream] = _shared.listeners.setdefault(stream, WeakSet())
                self._listening[stream].add(self)


class _Shared:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lock = threading.Lock()
        self.feeds: WeakValueDictionary[tuple[Backend, str], Feed] = WeakValueDictionary()
        self.listeners: WeakValueDictionary[str, WeakSet[Feed]] = WeakValueDictionary()
        """By the stream's name alone, so that a write through another `Journal` object is heard too."""


_shared = _Shared()
at_fork(after_in_child=_shared.reset)


def feed_of(backend: Backend, run_id: str) -> Feed:
    with _shared.lock:
        writes.listener = _hear_of_write
        return _shared.feeds.setdefault((backend, run_id), Feed(backend, run_id))


def _hear_of_write(stream: str) -> None:
    if listeners := _shared.listeners.get(stream):
        with _shared.lock:
            feeds = list(listeners)
        for feed in feeds:
            feed.look_now()


def _uncancellable() -> Future[None]:
    """Many followers wait for it, and one that gives up must not cancel it for the others."""
    future: Future[None] = Future()
    future.set_running_or_notify_cancel()
    return future
