"""Finding, checking and creating the SQLite file of a journal, and how a line is kept in it."""

from __future__ import annotations

import os
import sqlite3
import threading
import time
import zlib

from durable._errors import StoreError
from durable._stores import NoJournal, locating, privacy, spelling
from durable._stores.flushing import make_folder

_APPLICATION_ID = 0x44555241  # "DURA"
_SCHEMA_VERSION = 1
_PATIENCE = 30.0
_CHECKPOINT_PAGES = 1000  # SQLite's own default.
_creating = threading.Lock()
_SCHEMA = (
    "CREATE TABLE streams (namespace TEXT NOT NULL, name TEXT NOT NULL, id INTEGER NOT NULL, tag TEXT,"
    " PRIMARY KEY (namespace, name)) WITHOUT ROWID",
    "CREATE INDEX streams_by_tag ON streams (namespace, tag, name) WHERE tag IS NOT NULL",
    "CREATE TABLE lines (id INTEGER PRIMARY KEY, line BLOB NOT NULL)",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {_SCHEMA_VERSION}",
)


PACKED = b"\n"
"""Starts a line that is stored deflated. No line holds one of its own."""


def packed(line: bytes) -> bytes:
    """A model's reply fills half a page or more, and would waste the rest. Huge values pack well as they are."""
    return PACKED + zlib.compress(line, 1, 12) if 1024 <= len(line) <= 65536 else line


def unpacked(blob: bytes) -> bytes:
    try:
        return zlib.decompress(blob[1:])
    except zlib.error:
        return blob[1:].replace(PACKED, b" ")  # The journal above sees that it is damaged.


def path_of(url: str, *, create: bool) -> str:
    """The real path that a `sqlite:` URL names, so that every spelling of one file shares its leases."""
    path = url.removeprefix("sqlite:///")
    if path in (url, "", ":memory:") or "\0" in path:
        raise StoreError(
            "The URL names no file. Write sqlite:///relative.db, sqlite:////absolute.db, or memory:// for no file."
        )
    typed = os.path.expanduser(path)
    found = os.path.realpath(typed) if os.path.isabs(typed) else locating.relative_path(typed, url)
    spelling.require_meant(typed, found, os.path.isfile)
    if create and not os.path.isabs(typed):
        locating.note_relative(typed, found)
    return found


def connect(path: str, *, create: bool) -> sqlite3.Connection:
    """Open the journal at `path`. A file that is something else is refused and left as it was."""
    if not create and not os.path.exists(path):
        raise NoJournal(path)
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            make_folder(os.path.dirname(path))
            if create:
                _create_private(path)
            return _prepared(path, create)
        except (sqlite3.Error, OSError) as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code == sqlite3.SQLITE_NOTADB:
                raise _not_a_journal(path) from error
            # Racing first opens fail at once in spite of the busy timeout, since each wants to switch to WAL.
            if code != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise StoreError(
                    f"Cannot open the journal at {path}: {error}. It must be a file in a folder that you can write to."
                ) from error
            time.sleep(0.005)


def set_waiting(cursor: sqlite3.Cursor, may_wait: bool) -> None:
    """A write on an event loop waits neither for another process's lock nor for a checkpoint's flushes."""
    cursor.execute(f"PRAGMA busy_timeout = {_PATIENCE * 1000 if may_wait else 0:.0f}").fetchall()
    cursor.execute(f"PRAGMA wal_autocheckpoint = {_CHECKPOINT_PAGES if may_wait else 0}").fetchall()


def _create_private(path: str) -> None:
    """SQLite would let every user read the file. It gives the file's mode to the -wal and -shm files."""
    # Closing a descriptor drops the process's locks on that file, so no other thread may connect until it is closed.
    with _creating:
        if not os.path.exists(path):
            os.close(os.open(path, os.O_WRONLY | os.O_CREAT, privacy.FILE))


def _prepared(path: str, create: bool) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=_PATIENCE, isolation_level=None, check_same_thread=False)
    try:
        blank = _is_blank(connection, path)
        if blank and not create:
            raise _not_a_journal(path)
        privacy.make_private(path, f"{path}-wal", f"{path}-shm", f"{path}-leases")
        connection.execute("PRAGMA journal_mode = WAL").fetchall()
        connection.execute("PRAGMA fullfsync = ON")  # On macOS a plain fsync stops at the drive's cache.
        connection.execute(f"PRAGMA journal_size_limit = {64 << 20}").fetchall()  # An import fills the log.
        if blank:
            connection.execute("BEGIN IMMEDIATE")
            if _is_blank(connection, path):
                for statement in _SCHEMA:
                    connection.execute(statement)
            connection.execute("COMMIT")
    except BaseException:
        connection.close()
        raise
    return connection


def _is_blank(connection: sqlite3.Connection, path: str) -> bool:
    [(application, version, tables)] = connection.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    ).fetchall()
    # SQLite takes a file of one byte for an empty database, and would write over it.
    if not (application or tables) and os.path.getsize(path) != 1:
        return True
    if application != _APPLICATION_ID:
        raise _not_a_journal(path)
    if version > _SCHEMA_VERSION:
        raise StoreError(
            f"The journal at {path} has schema version {version}, from a newer release. Upgrade durable-kit."
        )
    return False


def _not_a_journal(path: str) -> StoreError:
    return StoreError(f"{path} is not a durable journal. Point the URL at a journal, or at a path that is free.")


def _forget_lock() -> None:
    global _creating
    _creating = threading.Lock()


os.register_at_fork(after_in_child=_forget_lock)
