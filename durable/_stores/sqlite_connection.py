"""One connection to a journal's SQLite file, and the turn that each write takes.

Writers take turns by a `flock` on the log, which they keep through the checkpoint that may follow a commit. SQLite's
own lock for writers is not enough, for two reasons:

- It ends before the checkpoint. In SQLite 3.7.0 to 3.51.2, a write that restarts the log just as another connection
  begins a checkpoint makes a later checkpoint skip commits (the WAL-reset race).
- It is lost if another thread of the process reads the `-shm` file in the middle of a write.

SQLite locks nothing in the log, so opening and closing that file takes nothing from it.
"""

from __future__ import annotations

import os
import sqlite3
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from durable._errors import StoreError
from durable._platform import LEAVE_TURN, TAKE_TURN, TO_FLUSH, UNLOCKED_VFS, WINDOWS, flock, flush, is_writable
from durable._stores import NoJournal, privacy, ranges, sqlite_file, sqlite_guard
from durable._stores.flushing import make_folder

_CHECKPOINT_PAGES = 1000  # SQLite's own default.
_BESIDE = ("-wal", "-shm")


class Connection:
    """Any thread may use it, but only one at a time."""

    cursor: sqlite3.Cursor

    def __init__(self, path: str) -> None:
        self._path = path
        self._user = object()
        self._connection: sqlite3.Connection | None = None
        self._guard: sqlite_guard.Guard | None = None
        self._log: int | None = None
        self._may_wait: bool | None = True
        self._snapshot: object = None
        """How the files stood when they were opened with no locks, if they were."""

    def query(self, sql: str, parameters: Sequence[Any]) -> list[Any]:
        if self._may_wait is not True:
            self._set_waiting(True)
        try:
            return self.cursor.execute(sql, parameters).fetchall()
        except BaseException:
            with suppress(sqlite3.Error):
                self.cursor.execute("")  # A query that is left half read would keep the log from ever restarting.
            raise

    def change(self, sql: str, parameters: Sequence[Any], *, may_wait: bool) -> int:
        """Run one statement as a transaction of its own, and count the rows that it changed."""
        log = self._log
        if log is None:
            raise self._read_only()
        try:
            self._take_turn(log, may_wait)
            changed = self.cursor.execute(sql, parameters).rowcount
            flock(log, LEAVE_TURN)  # Reached twice, since on Windows it is not one C call.
        except BaseException:
            flock(log, LEAVE_TURN)
            raise
        return changed

    def begin(self) -> None:
        """Take the turn and begin a transaction. `end` must follow, even if this raises."""
        if self._log is None:
            raise self._read_only()
        self._take_turn(self._log, True)
        self.cursor.execute("BEGIN IMMEDIATE")

    def end(self) -> None:
        """Roll back whatever was not committed, and give up the turn. This may be repeated."""
        if self._connection and self._log is not None:
            if self._connection.in_transaction:
                with suppress(sqlite3.Error):
                    self.cursor.execute("ROLLBACK")
            flock(self._log, LEAVE_TURN)

    def confirm(self) -> None:
        """After a flushed commit: return only if it is on the disk, in the files that the next process will open."""
        if sys.platform == "darwin" and self._log is not None:
            # A plain fsync stops at the drive's cache, and Apple's SQLite takes `PRAGMA fullfsync` for a barrier.
            flush(self._log)
        self.require_in_place()

    def flush_log(self) -> None:
        """As `confirm`, for commits that any process may have left unflushed."""
        if self._log is None:
            raise self._read_only()
        flush(self._log)
        self.require_in_place()

    def require_in_place(self) -> None:
        if self._guard:
            self._guard.require_in_place()

    def is_out_of_date(self) -> bool:
        """Whether someone has written to files that were opened with no locks. What was read is then void."""
        return self._snapshot is not None and self._snapshot != _snapshot(self._path)

    def close(self) -> None:
        """This may be repeated."""
        if self._guard:
            self._guard.leave(self._user, self._disconnect)
        else:
            self._disconnect()
        self._guard = None

    def __del__(self) -> None:
        try:
            self.close()
        except Exception:  # The interpreter may be half shut down, with even the name `suppress` gone.
            return

    def open(self, *, create: bool) -> None:
        path = self._path
        if os.path.isfile(path) and not _can_write(path):
            self._open_to_read()
            return
        self._guard = sqlite_guard.join(path, self._user, create=create)
        try:
            blank = self._connect("mode=rw", may_be_blank=create)
            self.query("PRAGMA journal_mode = WAL", ())
            self.query("PRAGMA checkpoint_fullfsync = ON", ())  # For macOS. `confirm` does the same for a commit.
            self.query(f"PRAGMA journal_size_limit = {64 << 20}", ())  # An import fills the log.
            self.query("PRAGMA user_version", ())  # The first read of a new database makes its log.
        except sqlite3.Error as error:
            if _code(error) == sqlite3.SQLITE_IOERR:
                with suppress(OSError):
                    self._guard.stand()  # If the index is another log's, this says so.
            raise
        self._guard.stand()
        self._log = os.open(f"{path}-wal", TO_FLUSH)
        if blank:
            self.begin()
            sqlite_file.create_schema(self.cursor, path)
            self.cursor.execute("COMMIT")
            self.end()

    def _open_to_read(self) -> None:
        """SQLite reads a log through an index in a file beside it, which we could not create."""
        snapshot = _snapshot(self._path)
        if "-wal" in snapshot and "-shm" in snapshot:  # A writer may be at work, and SQLite can follow it.
            self._connect("mode=ro")
            return
        self._snapshot = snapshot
        if "-wal" in snapshot:  # A connection that is told it is alone keeps the index in memory.
            self._connect(f"mode=ro&vfs={UNLOCKED_VFS}", first="PRAGMA locking_mode = EXCLUSIVE")
        else:
            self._connect("immutable=1")

    def _connect(self, options: str, *, first: str = "", may_be_blank: bool = False) -> bool:
        """Says whether the file is blank. One that is something else is refused, and left as it was."""
        path = self._path
        self._connection = sqlite3.connect(
            f"{Path(path).as_uri()}?{options}",
            uri=True,
            timeout=ranges.PATIENCE,
            isolation_level=None,
            check_same_thread=False,
        )
        self.cursor = self._connection.cursor()
        self.query(first, ())
        blank = sqlite_file.is_blank(self.cursor, path)
        if blank and not may_be_blank:
            raise sqlite_file.not_a_journal(path)
        privacy.make_private(path, f"{path}-wal", f"{path}-shm", f"{path}-leases")
        return blank

    def _disconnect(self) -> None:
        if WINDOWS:  # SQLite could not delete a log that we still had open.
            self._close_log()
        if self._connection:
            with suppress(AttributeError, sqlite3.ProgrammingError):
                self.cursor.close()  # SQLite puts off closing for as long as a statement lives.
            self._connection.close()
        self._connection = None
        self._close_log()

    def _close_log(self) -> None:
        log, self._log = self._log, None
        if log is not None:
            os.close(log)

    def _take_turn(self, log: int, may_wait: bool) -> None:
        if may_wait is not self._may_wait:
            self._set_waiting(may_wait)
        try:
            flock(log, TAKE_TURN)
        except BlockingIOError:
            if not may_wait:
                raise
            ranges.wait_for_whole(log, TAKE_TURN, self._path)

    def _set_waiting(self, may_wait: bool) -> None:
        """A write on an event loop waits neither for another process's lock nor for a checkpoint's flushes."""
        self._may_wait = None
        self.cursor.execute(f"PRAGMA busy_timeout = {ranges.PATIENCE * 1000 if may_wait else 0:.0f}").fetchall()
        self.cursor.execute(f"PRAGMA wal_autocheckpoint = {_CHECKPOINT_PAGES if may_wait else 0}").fetchall()
        self._may_wait = may_wait

    def _read_only(self) -> StoreError:
        return StoreError(
            f"The journal at {self._path} can be read and not written. Make the file and its folder writable, or copy "
            "it with `durable migrate`."
        )


def connect(path: str, *, create: bool) -> Connection:
    """Open the journal at `path`. One that this user cannot write to is opened to be read."""
    if not create and not os.path.exists(path):
        raise NoJournal(path)
    deadline = time.monotonic() + ranges.PATIENCE
    while True:
        connection = Connection(path)
        try:
            make_folder(os.path.dirname(path))
            connection.open(create=create)
            return connection
        except BaseException as error:
            connection.close()
            if not isinstance(error, sqlite3.Error | OSError):
                raise
            if _code(error) == sqlite3.SQLITE_NOTADB:
                raise sqlite_file.not_a_journal(path) from error
            # Racing first opens fail at once in spite of the busy timeout, since each wants to switch to WAL.
            if not is_busy(error) or time.monotonic() > deadline:
                raise StoreError(
                    f"Cannot open the journal at {path}: {error}. It must be a file in a folder that you can write to."
                ) from error
        time.sleep(0.005)


def is_busy(error: Exception) -> bool:
    return isinstance(error, BlockingIOError) or _code(error) == sqlite3.SQLITE_BUSY


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _can_write(path: str) -> bool:
    """The log and the index must be made, or else be there to write to."""
    has_room = is_writable(os.path.dirname(path)) or all(is_writable(path + each) for each in _BESIDE)
    return has_room and is_writable(path)


def _snapshot(path: str) -> dict[str, tuple[int, int, int]]:
    """Those of the three files that exist, by suffix."""
    found = {}
    for suffix in ("", *_BESIDE):
        with suppress(OSError):
            status = os.stat(path + suffix)
            found[suffix] = (status.st_ino, status.st_size, status.st_mtime_ns)
    return found
