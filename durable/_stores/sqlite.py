"""The SQLite store. A Process append commits under `synchronous=NORMAL`, and a Host append under `FULL`.

Flushing the write-ahead log flushes every earlier commit with it, so `Append.after` costs nothing here. A Host
append is acknowledged only if its files are still the journal's, so no effect runs on a key in a dead file.
"""

from __future__ import annotations

import sqlite3
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from durable._errors import StoreError
from durable._interrupts import block
from durable._platform import at_fork
from durable._stores.locks import LocalLeases
from durable._stores.sqlite_connection import Connection, connect, is_busy
from durable._stores.sqlite_file import PACKED, packed, path_of, unpacked
from durable.store import Append, Durability, Lease, Listed, Liveness, Store

T = TypeVar("T")
_FAILURES = (sqlite3.Error, OSError)
# A line's rowid is its stream's id and then its position, so an append touches one b-tree and a read is one range.
_SPAN = 1 << 28
_LONGEST = _SPAN - 1
_PROCESS, _HOST = Durability.PROCESS, Durability.HOST
_LAST = "\U0010ffff"
_CACHED_IDS = 10_000
_LONGEST_AT_ONCE = 16_384
# With no line before it, the new one is NULL and so ignored. `INSERT ... SELECT` would build a temporary table.
_APPEND = "INSERT OR IGNORE INTO lines VALUES (?, (SELECT ? FROM lines WHERE id = ?))"
_NEXT_ID = f"SELECT coalesce(max(id), 0) / {_SPAN} + 1 FROM lines"
_CREATE = f"INSERT OR IGNORE INTO streams VALUES (?, ?, ({_NEXT_ID}), ?)"
_FIRST_LINE = f"INSERT INTO lines VALUES (({_NEXT_ID}) * {_SPAN}, ?)"
_RETAG = "UPDATE streams SET tag = ? WHERE namespace = ? AND name = ?"
_SYNCHRONOUS = {Durability.PROCESS: "PRAGMA synchronous = NORMAL", Durability.HOST: "PRAGMA synchronous = FULL"}
_STREAM_ID = "SELECT id FROM streams WHERE namespace = ? AND name = ?"
_open: weakref.WeakSet[SqliteStore] = weakref.WeakSet()
_forking: list[SqliteStore] = []


class SqliteStore(Store):
    batches = True

    def __init__(self, url: str, *, namespace: str, create: bool) -> None:
        self._path = path_of(url, create=create)
        self.location = f"sqlite:///{self._path}"
        self._namespace = namespace
        self._lock = threading.RLock()
        self._connection: Connection | None = None
        self._level: Durability | None = None
        self._in_bulk = False
        self._ids: dict[str, int] = {}  # Ids are never reused, so a stale one can only cause a conflict.
        self._leases = LocalLeases(f"{self._path}-leases", namespace)
        _open.add(self)
        with self._lock:  # A fork in another thread waits for this.
            self._connection = connect(self._path, create=create)

    def append(self, append: Append) -> bool:
        with self._lock:
            try:
                if self._is_plain(append) and self._insert_plain(append, may_wait=True):
                    return True
            except _FAILURES as error:
                raise self._failure(error) from error
            return self.append_many([append])[0]

    def append_at_once(self, append: Append) -> bool | None:
        if append.durability is _HOST or len(append.line) > _LONGEST_AT_ONCE:
            return None
        try:
            if not self._lock.acquire(False):
                return None
            return (self._is_plain(append) and self._insert_plain(append, may_wait=False)) or None
        except _FAILURES as error:
            if is_busy(error):
                return None
            raise self._failure(error) from error
        finally:
            try:  # noqa: SIM105 - An interrupt could land as `suppress` begins.
                self._lock.release()
            except RuntimeError:  # It is another thread's.
                pass

    def append_many(self, appends: Sequence[Append]) -> list[bool]:
        def insert_all(cursor: sqlite3.Cursor) -> list[bool]:
            conflicted: set[str] = set()
            written = []
            for append in appends:
                if append.stream in conflicted or not self._insert(cursor, append):
                    conflicted.add(append.stream)
                written.append(append.stream not in conflicted)
            return written

        return self._transact(_HOST if _HOST in [append.durability for append in appends] else _PROCESS, insert_all)

    def flush(self, stream: str, length: int) -> None:
        """A commit that is not yet durable is in the log."""
        with self._lock:
            if self.length(stream) < length:
                raise StoreError(f"Lines of the stream {stream!r} in {self._path} have gone. Try again.")
            try:
                self._connected().flush_log()
            except OSError as error:
                raise self._failure(error) from error

    def read(self, stream: str, start: int = 0, limit: int | None = None) -> list[bytes]:
        end = _SPAN if limit is None else min(_SPAN, start + limit)
        rows = self._query(
            "SELECT CAST(line AS BLOB) FROM streams JOIN lines"
            f" ON lines.id >= streams.id * {_SPAN} + ? AND lines.id < streams.id * {_SPAN} + ?"
            " WHERE namespace = ? AND name = ? ORDER BY lines.id",
            (start, end, self._namespace, stream),
        )
        return [unpacked(line) if line.startswith(PACKED) else line for (line,) in rows]

    def length(self, stream: str) -> int:
        rows = self._query(
            f"SELECT (SELECT max(id) FROM lines WHERE id < (streams.id + 1) * {_SPAN}) - id * {_SPAN} + 1"
            " FROM streams WHERE namespace = ? AND name = ?",
            (self._namespace, stream),
        )
        return max(rows[0][0] or 0, 0) if rows else 0

    def streams(self, prefix: str = "", *, after: str = "", limit: int | None = None) -> list[Listed]:
        rows = self._query(
            "SELECT coalesce(tag, ''), name FROM streams WHERE namespace = ? AND name >= ? AND name != ?"
            " AND name < ? || CAST(x'ff' AS TEXT) ORDER BY name LIMIT ?",
            (self._namespace, max(prefix, after), after, prefix, -1 if limit is None else limit),
            is_listing=True,
        )
        return [Listed(*row) for row in rows]

    def tagged(self, prefix: str, *, after: Listed | None = None, limit: int | None = None) -> list[Listed]:
        tag, name = max(after or ("", ""), (prefix, ""))
        rows = self._query(
            "SELECT tag, name FROM streams INDEXED BY streams_by_tag"
            " WHERE namespace = ? AND (tag, name) > (?, ?) AND tag < ? ORDER BY tag, name LIMIT ?",
            (self._namespace, tag, name, prefix + _LAST, -1 if limit is None else limit),
            is_listing=True,
        )
        return [Listed(*row) for row in rows]

    def delete(self, stream: str) -> None:
        def remove(cursor: sqlite3.Cursor) -> None:
            for (found,) in cursor.execute(_STREAM_ID, (self._namespace, stream)).fetchall():
                newest = cursor.execute(_NEXT_ID).fetchall() == [(found + 1,)]
                cursor.execute("DELETE FROM lines WHERE id >= ? AND id < ?", (found * _SPAN, (found + 1) * _SPAN))
                cursor.execute("DELETE FROM streams WHERE namespace = ? AND name = ?", (self._namespace, stream))
                if newest:  # An empty line in its last place keeps its id from being given out again.
                    cursor.execute("INSERT INTO lines VALUES (?, x'')", (found * _SPAN + _LONGEST,))

        self._transact(_PROCESS, remove)

    def hold(self, name: str, *, ttl: float, heartbeat: float) -> Lease | None:
        return self._leases.hold(name)

    def is_held(self, name: str) -> bool:
        return self._leases.is_held(name)

    def liveness(self, holder: str) -> Liveness:
        return self._leases.liveness(holder)

    def namespaces(self) -> list[str]:
        return [row[0] for row in self._query("SELECT DISTINCT namespace FROM streams ORDER BY namespace", ())]

    @block
    def bulk(self) -> Iterator[None]:
        with self._lock:
            connection = self._connected()
            try:
                self._begin(connection, _HOST)
                self._in_bulk = True
                yield
                self._commit(self._connected(), _HOST)
            except BaseException as error:
                self._roll_back(connection)
                if isinstance(error, sqlite3.Error | TimeoutError):
                    raise self._failure(error) from error
                raise
            finally:
                self._in_bulk = False

    def close(self) -> None:
        with self._lock:
            connection, self._connection, self._level = self._connection, None, None
            if connection:
                connection.close()

    def _is_plain(self, append: Append) -> bool:
        """Whether one statement can add it, with no transaction around it."""
        is_known = append.durability is self._level and append.stream in self._ids and not self._in_bulk
        return is_known and append.tag is None and 0 < append.position < _LONGEST

    def _insert_plain(self, append: Append, *, may_wait: bool) -> bool:
        connection = self._connection
        assert connection  # Only an open one has a level.
        place = self._ids[append.stream] * _SPAN + append.position
        if not connection.change(_APPEND, (place, packed(append.line), place - 1), may_wait=may_wait):
            return False
        if append.durability is _HOST:
            connection.confirm()
        return True

    def _insert(self, cursor: sqlite3.Cursor, append: Append) -> bool:
        stream, position, line, tag = append.stream, append.position, packed(append.line), append.tag
        if position >= _LONGEST:
            raise StoreError(f"A stream holds at most {_LONGEST:,} lines. Split the work over several runs.")
        if not position:
            if not cursor.execute(_CREATE, (self._namespace, stream, tag or None)).rowcount:
                return False
            self._remember(stream, (cursor.execute(_FIRST_LINE, (line,)).lastrowid or 0) // _SPAN)
            return True
        found = self._ids.get(stream, 0)
        if not (found and _add(cursor, found * _SPAN + position, line)):
            rows = cursor.execute(_STREAM_ID, (self._namespace, stream)).fetchall()
            if not rows:
                return False
            found = self._remember(stream, rows[0][0])
            if not _add(cursor, found * _SPAN + position, line):
                return False
        if tag is not None:
            cursor.execute(_RETAG, (tag or None, self._namespace, stream))
        return True

    def _remember(self, stream: str, found: int) -> int:
        if len(self._ids) >= _CACHED_IDS:
            self._ids.clear()
        self._ids[stream] = found
        return found

    def _connected(self) -> Connection:
        connection = self._connection
        if self._in_bulk and not (connection and connection.cursor.connection.in_transaction):
            # Carrying on in a new transaction would put a receipt after half a copy.
            raise StoreError(f"The import into {self._path} was rolled back by a fork or a failure. Start it again.")
        if connection is None:
            self._ids.clear()  # They may be those of a file that has been replaced since.
            connection = self._connection = connect(self._path, create=False)
        return connection

    def _query(self, sql: str, parameters: tuple[Any, ...], *, is_listing: bool = False) -> list[Any]:
        """A listing checks its files, or a worker would poll a deleted journal for ever."""
        with self._lock:
            while True:
                connection = self._connected()
                try:
                    if is_listing:
                        connection.require_in_place()
                    rows = connection.query(sql, parameters)
                    if not connection.is_out_of_date():
                        return rows
                except _FAILURES as error:
                    if not connection.is_out_of_date():
                        raise self._failure(error) from error
                self.close()

    def _transact(self, durability: Durability, work: Callable[[sqlite3.Cursor], T]) -> T:
        with self._lock:
            connection = self._connected()
            try:
                if self._in_bulk:
                    return work(connection.cursor)
                try:
                    self._begin(connection, durability)
                    result = work(connection.cursor)
                    self._commit(connection, durability)
                except BaseException:
                    self._roll_back(connection)
                    raise
            except _FAILURES as error:
                raise self._failure(error) from error
            return result

    def _begin(self, connection: Connection, durability: Durability) -> None:
        if durability is not self._level:  # SQLite refuses the switch inside a transaction.
            self._level = None
            connection.cursor.execute(_SYNCHRONOUS[durability])
            self._level = durability
        connection.begin()

    def _commit(self, connection: Connection, durability: Durability) -> None:
        connection.cursor.execute("COMMIT")
        connection.end()
        if durability is _HOST:
            connection.confirm()

    def _roll_back(self, connection: Connection) -> None:
        self._ids.clear()  # An id that is rolled back will be given to another stream.
        connection.end()

    def _failure(self, error: Exception) -> StoreError:
        return StoreError(f"The journal at {self._path} failed: {error}. Check its disk and permissions, then retry.")


def _add(cursor: sqlite3.Cursor, place: int, line: bytes) -> bool:
    return bool(cursor.execute(_APPEND, (place, line, place - 1)).rowcount)


def _before_fork() -> None:
    """SQLite's locks do not survive a fork, so no connection may cross one. Each side reconnects on next use."""
    for store in sorted(_open, key=id):
        store._lock.acquire()
        _forking.append(store)
        store.close()


def _after_fork() -> None:
    for store in [_forking.pop() for _ in range(len(_forking))]:
        store._lock.release()


at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
