"""The MongoDB store: a document for each line, unique in (namespace, stream, position).

An append is one ordered `update` command. It opens with guards: upserts that change nothing if a line exists, and
fail if it does not. They stop the command when a failover has rolled back what the new line builds on, so a stream
never gets a hole. The line itself is an upsert on an id that the writer chose. When the answer is lost, the command is
sent again: it then finds its own line and succeeds, or another writer's and conflicts.

The first line of a stream, and each that changes its tag, has a `tag` field, which the next such line removes.
"""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from operator import itemgetter
from typing import NamedTuple

from pymongo.cursor import Cursor
from pymongo.database import Database

from durable._errors import StoreError
from durable._stores.known_lines import KnownLines, Line
from durable._stores.leases import LeaseKeeper
from durable._stores.mongo.database import (
    DUPLICATE_KEY,
    HAS_TAG,
    HOST,
    LINES,
    PROCESS,
    Connection,
    Document,
    stopped_at,
    update,
)
from durable._stores.mongo.leases import MongoLeases
from durable.store import Append, Durability, Lease, Listed, Liveness, Store

_PART = 4 << 20  # A command stops at 16 MB. Longer lines go ahead of it in parts, whose positions are text.
_GUARD_CODES = (28, 66)  # PathNotViable and ImmutableField: what the two kinds of guard fail with.
_PAGE = 2000
_PAGE_BYTES = 11 << 20  # With one more part, this is within the 16 MB of one reply.


class _Step(NamedTuple):
    """One update of a command, for the append at `number`. A guard that stands for known lines names their stream."""

    update: Document
    number: int
    vouches_for: str | None = None


class MongoStore(Store):
    shared = True

    def __init__(self, url: str, *, namespace: str, create: bool) -> None:
        self._connection = Connection(url, create=create)
        self._call = self._connection.call
        self.location = self._connection.location
        self._namespace = namespace
        self._leases = LeaseKeeper(MongoLeases(self._connection, namespace))
        self._known = KnownLines(self.location, self._leases.names)

    def append(self, append: Append) -> bool:
        stream, position, line, durability, tag, _ = append
        plain = durability is Durability.PROCESS and tag is None and len(line) <= _PART
        if plain and (seen := self._known.id_at(stream, position - 1)):  # A step. If it fails, the long way says why.
            line_id = _new_id()
            document = {"namespace": self._namespace, "stream": stream, "position": position, "line": line}
            if self._send([_guard(seen), _insert(line_id, document)], PROCESS) is None:
                self._wrote(append, line_id, PROCESS)
                return True
        return self._write([append], set())[0]

    def append_many(self, appends: Sequence[Append]) -> list[bool]:
        conflicted: set[str] = set()
        return [written for batch in _batches(appends) for written in self._write(batch, conflicted)]

    def flush(self, stream: str, length: int) -> None:
        """A majority write that changes nothing still waits for all that the primary held before it."""
        if length and self._send([self._guard_for(stream, length - 1)[0]], HOST) is not None:
            raise self._known.gone(stream)

    def walk(self, stream: str) -> Iterator[bytes]:
        start, has_more = 0, True

        def page(database: Database[Document]) -> tuple[list[Document], bool]:
            """No cursor stays open between pages, since the server would drop it while a slow reader works."""
            found, size = [], 0
            with self._find(database, stream, {"$gte": start}).limit(_PAGE) as cursor:
                for one in cursor:
                    found.append(one)
                    if (size := size + len(one["line"])) > _PAGE_BYTES:
                        return found, True
            return found, len(found) == _PAGE

        while has_more:
            found, has_more = self._call(page)
            if found and found[-1]["position"] != start + len(found) - 1:
                raise self._incomplete(stream)
            yield from (self._line_of(stream, one) for one in found)
            start += len(found)

    def read(self, stream: str, start: int = 0, limit: int | None = None) -> list[bytes]:
        span = {"$gte": start} if limit is None else {"$gte": start, "$lt": start + limit}
        found = self._call(lambda database: list(self._find(database, stream, span)))
        if not start:
            self._known.read_from_start(stream)
        if not found:
            if not start and limit != 0:
                self._known.saw_empty(stream)
            return []
        if found[-1]["position"] != start + len(found) - 1:
            raise self._incomplete(stream)
        self._known.saw(stream, Line(found[-1]["position"], found[-1]["_id"]))
        return [self._line_of(stream, one) for one in found]

    def length(self, stream: str) -> int:
        query = {**self._of(stream), "position": {"$gte": 0}}
        last = self._call(lambda db: db[LINES].find_one(query, ["position"], sort=[("position", -1)], hint="position"))
        if last is None:
            self._known.saw_empty(stream)
            return 0
        self._known.saw(stream, Line(last["position"], last["_id"]))
        return int(last["position"]) + 1

    def streams(self, prefix: str = "", *, after: str = "", limit: int | None = None) -> list[Listed]:
        span = {"$gt": after} if after >= prefix else {"$gte": prefix}
        query = {"stream": span | _below_next(prefix), **HAS_TAG}
        return self._list(query, "streams", [("stream", 1), ("position", -1)], ("stream",), limit)

    def tagged(self, prefix: str, *, after: Listed | None = None, limit: int | None = None) -> list[Listed]:
        order, same = [("tag", 1), ("stream", 1)], ("tag", "stream")
        found: list[Listed] = []
        if after and after.tag and after.tag.startswith(prefix):
            query = {"tag": {"$eq": after.tag, "$exists": True}, "stream": {"$gt": after.stream}}
            found = self._list(query, "tags", order, same, limit)
        span = {"$gt": after.tag if after else "", "$gte": prefix, "$exists": True, **_below_next(prefix)}
        return found + self._list({"tag": span}, "tags", order, same, None if limit is None else limit - len(found))

    def delete(self, stream: str) -> None:
        # The tagged line goes last, so that a delete which is cut short leaves the stream listed, to be deleted again.
        for query in ({**self._of(stream), "tag": {"$exists": False}}, self._of(stream)):
            command = {"delete": LINES, "deletes": [{"q": query, "limit": 0}], "writeConcern": PROCESS}
            self._call(lambda database: stopped_at(database.command(command)))  # noqa: B023
        self._known.deleted(stream)

    def hold(self, name: str, *, ttl: float, heartbeat: float) -> Lease | None:
        return self._leases.hold(name, ttl, heartbeat)

    def is_held(self, name: str) -> bool:
        return self._leases.is_held(name)

    def liveness(self, holder: str) -> Liveness:
        return self._leases.liveness(holder)

    def namespaces(self) -> list[str]:
        return sorted(self._call(lambda database: database[LINES].distinct("namespace")))

    def close(self) -> None:
        self._connection.close()

    def _write(self, appends: Sequence[Append], conflicted: set[str]) -> list[bool]:
        ids = [_new_id() for _ in appends]
        written = [False] * len(appends)
        concern = HOST if any(append.durability is Durability.HOST for append in appends) else PROCESS
        start = 0
        while numbers := [at for at in range(start, len(appends)) if appends[at].stream not in conflicted]:
            steps = list(self._steps(appends, ids, numbers))
            failed = self._send([step.update for step in steps], concern)
            end = len(appends) if failed is None else steps[failed].number
            for number in numbers:
                if number < end:
                    written[number] = True
                    self._wrote(appends[number], ids[number], concern)
            if failed is None:
                break
            if len(appends[end].line) > _PART:
                parts = {"_id": {"$in": _part_ids(ids[end], -(-len(appends[end].line) // _PART))}}
                self._call(lambda database: database[LINES].delete_many(parts))  # noqa: B023
            if (stream := steps[failed].vouches_for) is not None:
                raise self._known.lost(stream)
            conflicted.add(appends[end].stream)
            start = end + 1
        return written

    def _send(self, updates: list[Document], concern: Document) -> int | None:
        return self._call(lambda db: stopped_at(update(db, LINES, updates, concern), DUPLICATE_KEY, *_GUARD_CODES))

    def _steps(self, appends: Sequence[Append], ids: list[bytes], numbers: list[int]) -> Iterator[_Step]:
        ahead: dict[str, int] = {}
        for number in numbers:
            stream, position, line, _, tag, _ = appends[number]
            place = self._of(stream)
            yield from (_Step(_guard(last.id), number, other) for other, last in self._known.needed_by(appends[number]))
            if position and ahead.get(stream) != position:
                guard, is_known = self._guard_for(stream, position - 1)
                yield _Step(guard, number, stream if is_known else None)
            ahead[stream] = position + 1
            document: Document = {**place, "position": position, "line": line}
            if len(line) > _PART:
                parts = self._send_parts(stream, line, ids[number])
                yield from (_Step(_guard(part), number, stream) for part in parts)
                document |= {"line": b"", "parts": len(parts)}
            if tag is not None or not position:
                document["tag"] = tag or ""
            yield _Step(_insert(ids[number], document), number)
            if tag is not None and position:
                older = {**place, "position": {"$lt": position}, **HAS_TAG}
                yield _Step({"q": older, "u": {"$unset": {"tag": ""}}, "multi": True, "hint": "streams"}, number)

    def _guard_for(self, stream: str, position: int) -> tuple[Document, bool]:
        """A guard for the line at `position`, and whether it is for the very line that was seen there."""
        if seen := self._known.id_at(stream, position):
            return _guard(seen), True
        any_line = {**self._of(stream), "position": position}
        return {"q": any_line, "u": {"$setOnInsert": {"position.x": 0}}, "upsert": True}, False

    def _find(self, database: Database[Document], stream: str, span: Document) -> Cursor[Document]:
        query, fields = {**self._of(stream), "position": span}, ["position", "line", "parts"]
        return database[LINES].find(query, fields, sort=["position"], hint="position", batch_size=10_000)

    def _send_parts(self, stream: str, line: bytes, line_id: bytes) -> list[bytes]:
        parts = _part_ids(line_id, -(-len(line) // _PART))
        for at, part in enumerate(parts):
            document = {**self._of(stream), "position": part.hex(), "line": line[at * _PART : (at + 1) * _PART]}
            self._send([_insert(part, document)], PROCESS)
        return parts

    def _line_of(self, stream: str, document: Document) -> bytes:
        if "parts" not in document:
            return bytes(document["line"])
        query = {"_id": {"$in": _part_ids(document["_id"], document["parts"])}}
        parts = self._call(lambda database: [part["line"] for part in database[LINES].find(query, sort=["_id"])])
        if len(parts) != document["parts"]:
            raise self._incomplete(stream)
        return b"".join(parts)

    def _wrote(self, append: Append, line_id: bytes, concern: Document) -> None:
        self._known.wrote(append.stream, Line(append.position, line_id), confirmed=concern is HOST)

    def _list(
        self, query: Document, index: str, order: list[tuple[str, int]], same: tuple[str, ...], limit: int | None
    ) -> list[Listed]:
        """An append that is cut short leaves its stream two tagged lines, so neighbours can be the `same`."""

        def scan(database: Database[Document]) -> list[Listed]:
            with database[LINES].find(
                {"namespace": self._namespace, **query},
                {"_id": False, "tag": True, "stream": True},
                sort=order,
                hint=index,
                batch_size=10_000 if limit is None else limit + 2,
            ) as cursor:
                firsts = (next(group) for _, group in groupby(cursor, itemgetter(*same)))
                return [Listed(one["tag"], one["stream"]) for one in islice(firsts, limit)]

        return self._call(scan)

    def _of(self, stream: str) -> Document:
        return {"namespace": self._namespace, "stream": stream}

    def _incomplete(self, stream: str) -> StoreError:
        return StoreError(
            f"The stream {stream!r} in {self.location} lacks some of its documents. If it was being pruned, prune "
            "again. Otherwise restore them from a backup."
        )


def _new_id() -> bytes:
    return time.time_ns().to_bytes(8)[:5] + os.urandom(11)  # In time order, so that the index grows at one end.


def _guard(line_id: bytes) -> Document:
    return {"q": {"_id": line_id}, "u": {"$setOnInsert": {"_id": 0}}, "upsert": True}


def _insert(line_id: bytes, document: Document) -> Document:
    return {"q": {"_id": line_id}, "u": {"$setOnInsert": document}, "upsert": True}


def _part_ids(line_id: bytes, count: int) -> list[bytes]:
    return [line_id + at.to_bytes(2) for at in range(count)]


def _batches(appends: Sequence[Append]) -> Iterator[list[Append]]:
    """Runs of appends that each fit one command, whatever their names and guards add."""
    batch: list[Append] = []
    size = 0
    for append in appends:
        batch.append(append)
        size += min(len(append.line), _PART) + 12 * len(append.stream) + 100 * len(append.after) + 2000
        if size > _PART:
            yield batch
            batch, size = [], 0
    yield batch


def _below_next(prefix: str) -> Document:
    """The upper bound of the texts that start with `prefix`."""
    stem = prefix.rstrip("\U0010ffff")
    if not stem:
        return {}
    return {"$lt": stem[:-1] + ("\ue000" if stem[-1] == "\ud7ff" else chr(ord(stem[-1]) + 1))}
