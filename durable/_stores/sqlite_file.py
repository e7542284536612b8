"""Finding, checking and creating the SQLite file of a journal, and how a line is kept in it."""

from __future__ import annotations

import os
import sqlite3
import sys
import zlib

from durable import _platform
from durable._errors import StoreError
from durable._stores import locating, spelling

_APPLICATION_ID = 0x44555241  # "DURA"
_SCHEMA_VERSION = 1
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
            f"The URL names no file. Write sqlite:///relative.db, {_platform.ABSOLUTE_URL}, or memory:// for no file."
        )
    typed = os.path.expanduser(path)
    if sys.platform == "win32":
        typed = _platform.windows_path(typed)
    found = os.path.realpath(typed) if os.path.isabs(typed) else locating.relative_path(typed, url)
    if sys.platform == "win32":
        _platform.require_local(found)
    spelling.require_meant(typed, found, os.path.isfile)
    if create and not os.path.isabs(typed):
        locating.note_relative(typed, found)
    return found


def create_schema(cursor: sqlite3.Cursor, path: str) -> None:
    """Inside a transaction, since another process may have got there first."""
    if is_blank(cursor, path):
        for statement in _SCHEMA:
            cursor.execute(statement)


def is_blank(cursor: sqlite3.Cursor, path: str) -> bool:
    [(application, version, tables)] = cursor.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    ).fetchall()
    # SQLite takes a file of one byte for an empty database, and would write over it.
    if not (application or tables) and os.path.getsize(path) != 1:
        return True
    if application != _APPLICATION_ID:
        raise not_a_journal(path)
    if version > _SCHEMA_VERSION:
        raise StoreError(
            f"The journal at {path} has schema version {version}, from a newer release. Install that release."
        )
    return False


def not_a_journal(path: str) -> StoreError:
    return StoreError(f"{path} is not a durable journal. Point the URL at a journal, or at a path that is free.")
