"""One follower's way through a feed, and the cursors that let another carry on from there.

Two processes may interleave a run and its children differently, so a cursor counts the entries that have been given of
each run, and ends with a checksum of their lines. A child drops out of it once its parent has its result.

    12_3-5_3.7-2_9f3a61c0       12 of the run, 5 of the child called at its line 3, and 2 of a grandchild

The rule is one generator, which does no I/O and says when to wait. Only the waiting is written twice.
"""

from __future__ import annotations

import asyncio
import copy
import re
import time
from collections.abc import AsyncGenerator, Generator, Iterator
from concurrent import futures
from contextlib import suppress
from typing import NamedTuple
from zlib import crc32

from durable._errors import UsageError
from durable._format import codec
from durable._format.chunks import Stored, Unpacker
from durable._format.durations import Duration, seconds
from durable._journal import names
from durable._journal.backend import Backend
from durable._journal.feed import Entry, Path, feed_of
from durable._journal.stream import log
from durable._journal.views import Update
from durable._platform import wait_for

_CURSOR = re.compile(r"\d{1,12}(_\d{1,12}(\.\d{1,12})*-\d{1,12})*_[0-9a-f]{8}", re.ASCII)
_UPDATES_IN_A_TURN = 50


class _Wait(NamedTuple):
    look: futures.Future[None]
    at_most: float | None


class _Place:
    """What a follower has been given."""

    def __init__(self) -> None:
        self._last: dict[Path, Entry] = {}
        self._closed: set[Path] = set()
        self._unpackers: dict[str, Unpacker] = {}

    @classmethod
    def at(cls, cursor: str, entries: list[Entry]) -> _Place | None:
        """`None` if the cursor's lines are not among these."""
        own, *children, _ = cursor.split("_")
        counts: dict[Path, int] = {(): int(own)}
        for path, _, count in (child.partition("-") for child in children):
            counts[tuple(map(int, path.split(".")))] = int(count)
        place = cls()
        for entry in entries:
            if entry.number <= counts.get(entry.path, 0):
                place._move_past(entry)
        return place if place.cursor() == cursor else None

    def cursor(self) -> str:
        last = [self._last[path] for path in sorted(self._last)]
        own = self._last[()].number if () in self._last else 0
        children = "".join(f"_{'.'.join(map(str, entry.path))}-{entry.number}" for entry in last if entry.path)
        checksum = crc32(f"{own}{children}{[entry.checksum for entry in last]}".encode())
        return f"{own}{children}_{checksum:08x}"

    def take(self, entry: Entry) -> Update | None:
        """Move past the entry. Returns its update, unless it has none or has been given already."""
        path, (kind, call, name, value) = entry.path, entry.news
        if path in self._last and entry.number <= self._last[path].number:
            return None
        if any(path[:depth] in self._closed for depth in range(1, len(path) + 1)):
            return None
        self._move_past(entry)
        source = entry.run_id if not call else f"{entry.run_id}/{call}" if path else call
        if kind in ("reset", "last value"):
            self._unpackers.pop(source, None)
        if kind == "last value" or kind == "child returned":
            return None
        if isinstance(value, Stored):
            chunk = self._unpackers.setdefault(source, Unpacker()).whole(value)
            if chunk is None:
                log.warning("A chunk of %s in run %r builds on a lost line, and is left out", name, entry.run_id)
                return None
            value = codec.plain(chunk)
        return Update(self.cursor(), kind, source, name, value)

    def _move_past(self, entry: Entry) -> None:
        self._last[entry.path] = entry
        if child := entry.closes:
            self._closed.add(child)
            self._last = {path: last for path, last in self._last.items() if path[: len(child)] != child}


class Follower:
    def __init__(self, backend: Backend, run_id: str, after: str | None, timeout: Duration | None) -> None:
        self._backend = backend
        self._run_id = names.checked(run_id, "run id")
        self._timeout = None if timeout is None else seconds(timeout, "timeout")
        self._after = "" if after is None else str(after).strip()  # A browser that has seen no event sends no id.
        if self._after and not _CURSOR.fullmatch(self._after):
            raise UsageError(f"{after!r:.80} is not a cursor. Pass the `cursor` of the last update, or nothing.")

    def updates(self) -> Generator[Update, None, None]:
        for item in self._rule():
            if isinstance(item, Update):
                yield item
            else:
                wait_for(item.look, item.at_most)

    async def async_updates(self) -> AsyncGenerator[Update, None]:
        for count, item in enumerate(self._rule(), 1):
            if isinstance(item, Update):
                yield item
            else:
                with suppress(TimeoutError):
                    async with asyncio.timeout(item.at_most):
                        await asyncio.wrap_future(item.look)
            if count % _UPDATES_IN_A_TURN == 0:  # A long past must not keep the loop to itself.
                await asyncio.sleep(0)

    def _rule(self) -> Iterator[Update | _Wait]:
        feed = feed_of(self._backend, self._run_id)
        # An earlier look may lack the cursor's line, or show an end that has since been retried.
        too_early = feed.looks_begun
        place, cursor = _Place(), self._after
        entries: list[Entry] | None = None
        taken, quiet_since = 0, time.monotonic()
        while True:
            next_look, look = feed.next_look, feed.latest
            if look.number <= too_early:
                yield _Wait(next_look, feed.look_if_due(soon=True))
                continue
            if look.error:
                raise copy.copy(look.error) from look.error.__cause__
            if look.entries is not entries:
                entries, taken, quiet_since = look.entries, 0, time.monotonic()
                found = _Place.at(cursor, entries) if cursor else None
                place = found or _Place()
                if cursor and not found:
                    cursor = place.cursor()
                    yield Update(cursor, "reset", "", "", None)
            if taken < len(entries):
                new = entries[taken:]
                taken += len(new)
                for update in filter(None, map(place.take, new)):
                    cursor = update.cursor
                    yield update
                    quiet_since = time.monotonic()
                continue
            left = None if self._timeout is None else quiet_since + self._timeout - time.monotonic()
            if look.has_ended or (left is not None and left <= 0):
                return
            limits = (left, feed.look_if_due(soon=False))
            yield _Wait(next_look, min((limit for limit in limits if limit is not None), default=None))
