"""The PostgreSQL store: a row for each line, unique in (stream, position), and a row for each stream and its tag.

A write is one SELECT of the functions in `schema.sql`, and so one round trip and one transaction. Their plans are kept
by the server, which spares the client prepared statements. A line is added only after the very line that was seen
before it, so a stream never gets a hole when a crash drops its end. It carries an id that the writer chose. When the
answer is lost, the statement is sent again: it then finds its own line and succeeds, or another's and conflicts.

The server has one log. So a Host commit makes all that came before it durable too, if it is still there.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import count

from durable._errors import StoreError
from durable._stores.known_lines import KnownLines, Line
from durable._stores.leases import LeaseKeeper
from durable._stores.postgres import schema
from durable._stores.postgres.address import Address
from durable._stores.postgres.connection import Rows
from durable._stores.postgres.leases import PostgresLeases
from durable._stores.postgres.pool import Pool, Rejected
from durable._stores.postgres.schema import HOST, PROCESS, decoded, encoded
from durable.store import Append, Durability, Lease, Listed, Liveness, Store

_BATCH = 200
_PAGE = 2000
_PAGE_BYTES = 8 << 20
_END = 2**63 - 1
_ABOVE_ANY_TEXT = b"\xff"
_READ = "SELECT position, id, line FROM durable.lines WHERE stream = $1 AND position >= $2 AND position < $3"
_READ_PAGE = f"""
    SELECT position, id, line FROM (
        SELECT *, sum(length(line)) OVER (ORDER BY position) - length(line) AS before
        FROM ({_READ} ORDER BY position LIMIT {_PAGE}) AS candidates
    ) AS sized WHERE before < {_PAGE_BYTES} ORDER BY position
"""
_NAMESPACES = """
    WITH RECURSIVE found (namespace) AS (
        (SELECT namespace FROM durable.streams ORDER BY 1 LIMIT 1)
        UNION ALL
        SELECT (SELECT namespace FROM durable.streams WHERE namespace > found.namespace ORDER BY 1 LIMIT 1)
        FROM found WHERE namespace IS NOT NULL
    ) SELECT namespace FROM found WHERE namespace IS NOT NULL ORDER BY 1
"""


class PostgresStore(Store):
    shared = True

    def __init__(self, url: str, *, namespace: str, create: bool) -> None:
        address = Address(url)
        self.location = address.location
        self._namespace = encoded(namespace)
        self._pool = Pool(address, address.pool_size - 1)
        self._renewals = Pool(address, 1)  # Apart, so that a busy pool cannot cost a lease.
        try:
            identity = schema.prepare(self._pool, self.location, create=create)
        except BaseException:
            self.close()
            raise
        self._leases = LeaseKeeper(PostgresLeases(self._pool, self._renewals, identity, self._namespace))
        self._known = KnownLines(self.location, self._leases.names)

    def append(self, append: Append) -> bool:
        return self._write([append])[0]

    def append_many(self, appends: Sequence[Append]) -> list[bool]:
        written = [False] * len(appends)
        conflicted: set[str] = set()
        for batch in _batches(appends):
            if numbers := [number for number in batch if appends[number].stream not in conflicted]:
                for number, answer in zip(numbers, self._write([appends[at] for at in numbers]), strict=True):
                    written[number] = answer
                conflicted.update(appends[number].stream for number in numbers if not written[number])
        return written

    def flush(self, stream: str, length: int) -> None:
        if length:
            values = [self._key(stream), length - 1, self._known.id_at(stream, length - 1)]
            try:
                self._pool.run(_statement(HOST, needed=1, appends=0), values)
            except Rejected as error:
                if error.sqlstate == schema.LINE_HAS_GONE:
                    raise self._known.gone(stream) from None
                raise

    def read(self, stream: str, start: int = 0, limit: int | None = None) -> list[bytes]:
        rows = self._read(f"{_READ} ORDER BY position", stream, start, _END if limit is None else start + limit)
        if not start:
            self._known.read_from_start(stream)
        if rows:
            self._known.saw(stream, Line(*rows[-1][:2]))
        elif not start and limit != 0:
            self._known.saw_empty(stream)
        return [line for _, _, line in rows]

    def walk(self, stream: str) -> Iterator[bytes]:
        start, has_more = 0, True
        while has_more:
            lines = [line for _, _, line in self._read(_READ_PAGE, stream, start, _END)]
            yield from lines
            start += len(lines)
            has_more = len(lines) == _PAGE or sum(map(len, lines)) >= _PAGE_BYTES

    def length(self, stream: str) -> int:
        statement = "SELECT position, id FROM durable.lines WHERE stream = $1 ORDER BY position DESC LIMIT 1"
        if not (rows := self._pool.run(statement, [self._key(stream)])):
            self._known.saw_empty(stream)
            return 0
        last = Line(*rows[0])
        self._known.saw(stream, last)
        return last.position + 1

    def streams(self, prefix: str = "", *, after: str = "", limit: int | None = None) -> list[Listed]:
        first = max(encoded(prefix), _next_after(after))
        return self._list("list_names($1, $2, $3, $4)", first, encoded(prefix) + _ABOVE_ANY_TEXT, limit)

    def tagged(self, prefix: str, *, after: Listed | None = None, limit: int | None = None) -> list[Listed]:
        first = (encoded(prefix), b"")
        if after:
            first = max(first, (encoded(after.tag), _next_after(after.stream)))
        return self._list("list_tags($1, $2, $3, $4, $5)", *first, encoded(prefix) + _ABOVE_ANY_TEXT, limit)

    def delete(self, stream: str) -> None:
        # Under a stricter default, the function would not see a line that was added while it waited.
        self._pool.run(
            "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; "
            f"SELECT {PROCESS}, durable.delete_stream(decode('{self._key(stream).hex()}', 'hex'))"
        )
        self._known.deleted(stream)

    def hold(self, name: str, *, ttl: float, heartbeat: float) -> Lease | None:
        return self._leases.hold(name, ttl, heartbeat)

    def is_held(self, name: str) -> bool:
        return self._leases.is_held(name)

    def liveness(self, holder: str) -> Liveness:
        return self._leases.liveness(holder)

    def namespaces(self) -> list[str]:
        return [decoded(namespace) for (namespace,) in self._pool.run(_NAMESPACES)]

    def close(self) -> None:
        self._pool.close()
        self._renewals.close()

    def _write(self, appends: Sequence[Append]) -> list[bool]:
        """One transaction, in which the lines of each stream have consecutive positions."""
        is_host = any(append.durability is Durability.HOST for append in appends)
        needed = {stream: line for append in appends for stream, line in self._known.needed_by(append)}
        values: list[object] = [value for stream, line in needed.items() for value in (self._key(stream), *line)]
        sent: list[tuple[str, Line, bool]] = []
        latest: dict[str, bytes] = {}
        for stream, position, line, _, tag, _ in appends:
            # Following our own line in this batch makes the rest of a stream conflict once one has.
            seen = None if stream in latest else self._known.id_at(stream, position - 1)
            follows = latest.get(stream, seen)
            latest[stream] = line_id = os.urandom(12)
            values += self._key(stream), position, line_id, line, follows, None if tag is None else encoded(tag)
            values += (None, None) if position else (self._namespace, encoded(stream))
            sent.append((stream, Line(position, line_id), seen is not None))
        try:
            [row] = self._pool.run(_statement(HOST if is_host else PROCESS, len(needed), len(appends)), values)
        except Rejected as error:
            if error.sqlstate == schema.LINE_HAS_GONE:
                raise self._known.lost(next(one for one in needed if self._key(one).hex() == error.detail)) from None
            raise
        answers = row[-len(appends) :]
        for (stream, written, follows_a_seen_line), answer in zip(sent, answers, strict=True):
            if answer:
                self._known.wrote(stream, written, confirmed=is_host)
            elif answer is None and follows_a_seen_line:
                raise self._known.lost(stream)
        return [bool(answer) for answer in answers]

    def _read(self, statement: str, stream: str, start: int, end: int) -> Rows:
        rows = self._pool.run(statement, [self._key(stream), start, end])
        if rows and rows[-1][0] != start + len(rows) - 1:
            raise StoreError(f"The stream {stream!r} in {self.location} lacks some of its rows. Restore them.")
        return rows

    def _list(self, call: str, *values: object) -> list[Listed]:
        rows = self._pool.run(f"SELECT tag, name FROM durable.{call}", [self._namespace, *values])
        return [Listed(decoded(tag), decoded(name)) for tag, name in rows]

    def _key(self, stream: str) -> bytes:
        return schema.key(self._namespace, stream)


@lru_cache(64)
def _statement(level: str, needed: int, appends: int) -> str:
    """The server makes the calls from left to right."""
    numbers = count(1)

    def call(function: str, arguments: int) -> str:
        return f"durable.{function}({', '.join(f'${next(numbers)}' for _ in range(arguments))})"

    columns = [level]
    if needed:  # In one column, since there can be more of them than a row may have.
        columns.append(f"ARRAY[{', '.join(call('require_line', 3) for _ in range(needed))}]")
    columns += (call("append", 8) for _ in range(appends))
    return f"SELECT {', '.join(columns)}"


def _batches(appends: Sequence[Append]) -> Iterator[list[int]]:
    """The numbers of the appends, in runs that each suit one transaction."""
    batch: list[int] = []
    ends: dict[str, int] = {}
    size = 0
    for number, append in enumerate(appends):
        if len(batch) == _BATCH or size > _PAGE_BYTES or ends.get(append.stream, append.position) != append.position:
            yield batch
            batch, ends, size = [], {}, 0
        batch.append(number)
        ends[append.stream] = append.position + 1
        size += len(append.line)
    yield batch


def _next_after(name: str) -> bytes:
    return encoded(name) + b"\0"
