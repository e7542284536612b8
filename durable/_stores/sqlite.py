"""The SQLite store. A Process append commits under `synchronous=NORMAL`, and a Host append under `FULL`.

Flushing the write-ahead log flushes every earlier commit with it, so `Append.after` costs nothing here.
"""

from __future__ import annotations

import os
import sqlite3
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from durable._errors import StoreError
from durable._stores.flushing import flush
from durable._stores.locks import LocalLeases
from durable._stores.sqlite_file import PACKED, connect, packed, path_of, set_waiting, unpacked
from durable.store import Append, Durability, Lease, Listed, Liveness, Store

# A line's rowid is its stream's id and then its position, so an append touches one b-tree and a read is one range.
_SPAN = 1 << 28
_LONGEST = _SPAN - 1
_PROCESS, _HOST = Durability.PROCESS, Durability.HOST
_LAST = "\U0010ffff"
_CACHED_IDS = 10_000
_LONGEST_AT_ONCE = 16_384
# With no line before it, the new one is NULL and so ignored. `INSERT ... SELECT` would build a temporary table.
_APPEND = "INSERT OR IGNORE INTO lines VALUES (?1 + 1, (SELECT ?2 FROM lines WHERE id = ?1))"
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
        self._cursor: sqlite3.Cursor | None = connect(self._path, create=create).cursor()
        self._level: Durability | None = None
        self._may_wait: bool | None = True
        self._in_bulk = False
        self._ids: dict[str, int] = {}  # Ids are never reused, so a stale one can only cause a conflict.
        self._leases = LocalLeases(f"{self._path}-leases", namespace)
        _open.add(self)

    def append(self, append: Append) -> bool:
        with self._lock:
            try:
                if self._is_plain(append) and self._insert_plain(append, may_wait=True):
                    return True
            except sqlite3.Error as error:
                raise self._failure(error) from error
            return self.append_many([append])[0]

    def append_at_once(self, append: Append) -> bool | None:
        if append.durability is _HOST or len(append.line) > _LONGEST_AT_ONCE or not self._lock.acquire(False):
            return None
        try:
            return (self._is_plain(append) and self._insert_plain(append, may_wait=False)) or None
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY:
                return None
            raise self._failure(error) from error
        finally:
            self._lock.release()

    def append_many(self, appends: Sequence[Append]) -> list[bool]:
        conflicted: set[str] = set()
        written = []
        with self._transaction(_HOST if _HOST in [append.durability for append in appends] else _PROCESS) as cursor:
            for append in appends:
                if append.stream in conflicted or not self._insert(cursor, append):
                    conflicted.add(append.stream)
                written.append(append.stream not in conflicted)
        return written

    def flush(self, stream: str, length: int) -> None:
        """A commit that is not yet durable is in the log. SQLite keeps no lock there that closing it could drop."""
        with self._lock:
            if self.length(stream) < length:
                raise StoreError(f"Lines of the stream {stream!r} in {self._path} have gone. Try again.")
            try:
                with open(f"{self._path}-wal", "rb") as log:
                    flush(log.fileno())
            except OSError as error:
                raise StoreError(f"The journal at {self._path} failed: {error}. Check its disk, then retry.") from error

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
        )
        return [Listed(*row) for row in rows]

    def tagged(self, prefix: str, *, after: Listed | None = None, limit: int | None = None) -> list[Listed]:
        tag, name = max(after or ("", ""), (prefix, ""))
        rows = self._query(
            "SELECT tag, name FROM streams INDEXED BY streams_by_tag"
            " WHERE namespace = ? AND (tag, name) > (?, ?) AND tag < ? ORDER BY tag, name LIMIT ?",
            (self._namespace, tag, name, prefix + _LAST, -1 if limit is None else limit),
        )
        return [Listed(*row) for row in rows]

    def delete(self, stream: str) -> None:
        with self._transaction(Durability.PROCESS) as cursor:
            for (found,) in cursor.execute(_STREAM_ID, (self._namespace, stream)).fetchall():
                newest = cursor.execute(_NEXT_ID).fetchall() == [(found + 1,)]
                cursor.execute("DELETE FROM lines WHERE id >= ? AND id < ?", (found * _SPAN, (found + 1) * _SPAN))
                cursor.execute("DELETE FROM streams WHERE namespace = ? AND name = ?", (self._namespace, stream))
                if newest:  # An empty line in its last place keeps its id from being given out again.
                    cursor.execute("INSERT INTO lines VALUES (?, x'')", (found * _SPAN + _LONGEST,))

    def hold(self, name: str, *, ttl: float, heartbeat: float) -> Lease | None:
        return self._leases.hold(name)

    def is_held(self, name: str) -> bool:
        return self._leases.is_held(name)

    def liveness(self, holder: str) -> Liveness:
        return self._leases.liveness(holder)

    def namespaces(self) -> list[str]:
        return [row[0] for row in self._query("SELECT DISTINCT namespace FROM streams ORDER BY namespace", ())]

    @contextmanager
    def bulk(self) -> Iterator[None]:
        with self._transaction(Durability.HOST):
            self._in_bulk = True
            try:
                yield
            finally:
                self._in_bulk = False

    def close(self) -> None:
        with self._lock:
            if self._cursor:
                self._cursor.connection.close()
            self._cursor = self._level = None

    def _is_plain(self, append: Append) -> bool:
        """Whether one statement can add it, with no transaction around it."""
        is_known = self._cursor is not None and append.stream in self._ids
        return is_known and append.tag is None and 0 < append.position < _LONGEST and append.durability is self._level

    def _insert_plain(self, append: Append, *, may_wait: bool) -> bool:
        before = self._ids[append.stream] * _SPAN + append.position - 1
        return bool(self._connected(may_wait).execute(_APPEND, (before, packed(append.line))).rowcount)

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
        if not (found and cursor.execute(_APPEND, (found * _SPAN + position - 1, line)).rowcount):
            rows = cursor.execute(_STREAM_ID, (self._namespace, stream)).fetchall()
            if not rows:
                return False
            found = self._remember(stream, rows[0][0])
            if not cursor.execute(_APPEND, (found * _SPAN + position - 1, line)).rowcount:
                return False
        if tag is not None:
            cursor.execute(_RETAG, (tag or None, self._namespace, stream))
        return True

    def _remember(self, stream: str, found: int) -> int:
        if len(self._ids) >= _CACHED_IDS:
            self._ids.clear()
        self._ids[stream] = found
        return found

    def _connected(self, may_wait: bool = True) -> sqlite3.Cursor:
        if self._in_bulk and not (self._cursor and self._cursor.connection.in_transaction):
            # Carrying on in a new transaction would put a receipt after half a copy.
            raise StoreError(f"The import into {self._path} was rolled back by a fork or a failure. Start it again.")
        if self._cursor is None:
            self._cursor, self._may_wait = connect(self._path, create=False).cursor(), True
        if may_wait is not self._may_wait:
            self._may_wait = None
            set_waiting(self._cursor, may_wait)
            self._may_wait = may_wait
        return self._cursor

    def _query(self, sql: str, parameters: tuple[Any, ...]) -> list[Any]:
        with self._lock:
            try:
                return self._connected().execute(sql, parameters).fetchall()
            except sqlite3.Error as error:
                raise self._failure(error) from error

    @contextmanager
    def _transaction(self, durability: Durability) -> Iterator[sqlite3.Cursor]:
        with self._lock:
            cursor = self._connected()
            outermost = not cursor.connection.in_transaction
            try:
                if outermost:
                    if durability is not self._level:  # SQLite refuses the switch inside a transaction.
                        self._level = None
                        cursor.execute(_SYNCHRONOUS[durability])
                        self._level = durability
                    cursor.execute("BEGIN IMMEDIATE")
                yield cursor
                if outermost:
                    cursor.execute("COMMIT")
            except BaseException as error:
                self._ids.clear()  # An id that is rolled back will be given to another stream.
                if outermost:
                    with suppress(sqlite3.Error):
                        cursor.connection.rollback()
                if isinstance(error, sqlite3.Error):
                    raise self._failure(error) from error
                raise

    def _failure(self, error: sqlite3.Error) -> StoreError:
        return StoreError(f"The journal at {self._path} failed: {error}. Check its disk and permissions, then retry.")


def _before_fork() -> None:
    """SQLite's locks do not survive a fork, so no connection may cross one. Each side reconnects on next use."""
    for store in sorted(_open, key=id):
        store._lock.acquire()
        _forking.append(store)
        store.close()


def _after_fork() -> None:
    for store in [_forking.pop() for _ in range(len(_forking))]:
        store._lock.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
