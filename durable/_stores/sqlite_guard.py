"""Keeping a database, its `-wal` and its `-shm` together for as long as this process uses them.

SQLite tells other processes that it has them open by two classic POSIX locks, which the process loses if it so much as
reads one of the files. The next process to close the journal would then delete the log under us, and the next to open
it would empty the index that we have mapped. The guard holds the same two locks in a kind that is not lost.

The guard also marks the database and the index with the identity of all three files. A process that finds another mark
has opened some of those files and not the others. It is refused, since each would write over the other's keys.

Windows needs neither. There SQLite's locks are not lost, and its open files cannot be deleted or replaced.
"""

from __future__ import annotations

import errno
import os
import threading
import zlib
from collections.abc import Callable

from durable._errors import StoreError
from durable._platform import WINDOWS, at_fork
from durable._stores import privacy, ranges

# These are part of SQLite's file format: the range that a reader locks in the database, and the byte in the index.
_IN_USE = {"": (0x4000_0002, 510), "-shm": (128, 1)}
_MARKS = (1 << 40, 1 << 32)
_mutex = threading.RLock()
# Closing a descriptor drops SQLite's own locks, so a process has one guard for a file and closes it last of all.
_guards: dict[tuple[int, int] | None, Guard] = {}


class Guard:
    def __init__(self, path: str, database: tuple[int, int] | None) -> None:
        self._path = path
        self._users: set[object] = set()
        self._files = {"": database}
        self._descriptors: dict[str, int] = {}
        self._stands = False

    def stand(self) -> None:
        """Called once a connection has read the database, so that all three files are there."""
        with _mutex:
            if not self._stands:
                self._files |= {suffix: ranges.identity(self._path + suffix) for suffix in ("-wal", "-shm")}
                if not WINDOWS:
                    self._lock()
                self._stands = True
            self.require_in_place()

    def require_in_place(self) -> None:
        for suffix, known in self._files.items():
            if ranges.identity(self._path + suffix) != known:
                raise StoreError(
                    f"{self._path}{suffix} was deleted or replaced while this process had it open, so no other would "
                    "see what it writes. Stop every process that uses the journal, check its files, and start again."
                )

    def leave(self, user: object, disconnect: Callable[[], None]) -> None:
        """The last connection to close copies the log into the database and deletes it, unless the guard forbids."""
        with _mutex:
            self._users.discard(user)
            if not self._users and self._stands and self._has_the_only_log():
                self._stands = False
                for descriptor in self._descriptors.values():
                    ranges.lock(descriptor, ranges.FREE, 0, 0)
            disconnect()
            if not self._users:
                if _guards.get(self._files[""]) is self:
                    del _guards[self._files[""]]
                while self._descriptors:
                    os.close(self._descriptors.popitem()[1])

    def _lock(self) -> None:
        inodes = [known and known[1] for known in self._files.values()]
        mark = _MARKS[0] + zlib.crc32(repr(inodes).encode())
        for suffix, in_use in _IN_USE.items():
            if suffix not in self._descriptors:
                self._descriptors[suffix] = os.open(self._path + suffix, os.O_RDONLY)
            if not ranges.lock(self._descriptors[suffix], ranges.SHARED, *in_use):
                raise BlockingIOError(errno.EAGAIN, "Another program has it locked")
        for descriptor in self._descriptors.values():
            if ranges.in_the_way(descriptor, ranges.EXCLUSIVE, *_MARKS) not in (None, mark):
                raise StoreError(
                    f"{self._path}, or its -wal or -shm file, was deleted or replaced under a process that still has "
                    "it open. Stop every process that uses the journal, check its files, and start again."
                )
        for descriptor in self._descriptors.values():
            ranges.lock(descriptor, ranges.SHARED, mark)

    def _has_the_only_log(self) -> bool:
        """If ours was deleted, copying it saves its keys. That must not cost the keys in a log that took its place."""
        log = f"{self._path}-wal"
        try:
            return ranges.identity(log) in (None, self._files["-wal"]) or not os.path.getsize(log)
        except OSError:
            return False


def join(path: str, user: object, *, create: bool) -> Guard:
    """The guard of the file at `path`. Join it before connecting, so that it is not closed under the connection."""
    with _mutex:
        if create and not os.path.exists(path):
            # SQLite would let every user read the file. It gives the file's mode to the -wal and -shm files.
            os.close(os.open(path, os.O_WRONLY | os.O_CREAT, privacy.FILE))
        database = ranges.identity(path)
        guard = _guards.setdefault(database, Guard(path, database))
        if guard._stands:
            guard.require_in_place()
        guard._users.add(user)
        return guard


def _forget_mutex() -> None:
    global _mutex
    _mutex = threading.RLock()


at_fork(after_in_child=_forget_mutex)
