"""One stream's file: locking it, counting and finding its lines, and adding one."""

from __future__ import annotations

import fcntl
import os
import sys
from bisect import bisect_left
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

from durable._stores import privacy, ranges
from durable.store import UNTERMINATED

assert sys.platform != "win32"  # `open_store` refuses this store there.

_CHUNK = 1 << 16
_PAGE = 1 << 20
_TAIL = 256
_locked: set[int] = set()


@dataclass(slots=True)
class Count:
    """What a file held when it was last seen. Only the holder of the file's exclusive lock changes a shared one."""

    inode: int = 0
    changed: int = 0
    size: int = 0
    feeds: int = 0
    torn: bool = False
    tail: bytes = b""
    marks: tuple[tuple[int, int], ...] = ((0, 0),)
    """How many line feeds come before each of some offsets."""
    inferred: bool = False
    """The file grew, and only its tail was checked for edits."""

    @property
    def lines(self) -> int:
        return self.feeds + self.torn

    def describes(self, status: os.stat_result) -> bool:
        return self.size == status.st_size and self.changed == status.st_ctime_ns and self.inode == status.st_ino

    def add(self, data: bytes, changed: int) -> None:
        self.inode, inode = 0, self.inode  # If a signal handler raises part of the way, the count matches no file.
        if self.size - self.marks[-1][1] >= _CHUNK:
            self.marks += ((self.feeds, self.size),)
        self.size += len(data)
        self.feeds += data.count(b"\n")
        self.torn = data[-1] != 10
        self.tail = (self.tail + data[-_TAIL:])[-_TAIL:]
        self.changed = changed
        self.inode = inode


def lock(path: str, flags: int) -> tuple[int, os.stat_result]:
    """Open a file with a lock, shared if it is only to be read. No descriptor outlives one call to the store."""
    kind = (fcntl.LOCK_SH if flags == os.O_RDONLY else fcntl.LOCK_EX) | fcntl.LOCK_NB
    while True:
        descriptor = os.open(path, flags, privacy.FILE)
        _locked.add(descriptor)
        try:
            try:
                fcntl.flock(descriptor, kind)
            except BlockingIOError:
                ranges.wait_for_whole(descriptor, kind, path)
            status = os.fstat(descriptor)
        except BaseException:
            unlock(descriptor)
            raise
        if status.st_nlink:  # Otherwise it was deleted or replaced while we waited.
            return descriptor, status
        unlock(descriptor)


def unlock(descriptor: int) -> None:
    fcntl.flock(descriptor, fcntl.LOCK_UN)  # A child that was forked a moment ago may still share the lock.
    close(descriptor)


def close(descriptor: int) -> None:
    """A `finally` unlocks by itself and then calls this, since an interrupt could land as `unlock` begins."""
    _locked.discard(descriptor)
    os.close(descriptor)


def recount(descriptor: int, status: os.stat_result, known: Count) -> Count:
    """Bring a count up to date. What others appended is read alone, and an edited file is read again whole."""
    if known.describes(status):
        return known
    grew = known.inode == status.st_ino and 0 < known.size < status.st_size
    if grew and os.pread(descriptor, len(known.tail), known.size - len(known.tail)) == known.tail:
        count = replace(known, inferred=True)
    else:
        count = Count(status.st_ino, status.st_ctime_ns)
    while count.size < status.st_size and (data := os.pread(descriptor, _CHUNK, count.size)):
        count.add(data, status.st_ctime_ns)
    return count


def read(descriptor: int, count: Count, start: int, limit: int | None) -> list[bytes]:
    feeds, offset = count.marks[max(bisect_left(count.marks, (start, 0)) - 1, 0)]
    with open(descriptor, "rb", closefd=False) as file:
        file.seek(offset)
        lines = islice(file, start - feeds, None if limit is None else start - feeds + limit)
        return list(map(unframed, lines))


def read_some(descriptor: int, offset: int) -> list[bytes]:
    """About a megabyte of lines from `offset`, each with its line feed."""
    with open(descriptor, "rb", closefd=False) as file:
        file.seek(offset)
        return file.readlines(_PAGE)


def unframed(line: bytes) -> bytes:
    return line[:-1] if line.endswith(b"\n") else line + UNTERMINATED


def framed(count: Count, line: bytes) -> bytes:
    """The bytes that add `line`. A torn tail is sealed first, so that it reads the same for ever after."""
    return UNTERMINATED + b"\n" + line + b"\n" if count.torn else line + b"\n"


def write(descriptor: int, size: int, data: bytes) -> None:
    """Add to a locked file of `size` bytes. A write that fails part of the way is taken back."""
    try:
        done = os.write(descriptor, data)
        while done < len(data):
            done += os.write(descriptor, memoryview(data)[done:])
    except OSError:
        with suppress(OSError):
            os.ftruncate(descriptor, size)
        raise


def write_again(path: str) -> None:
    """After a failed flush, Linux counts the pages as written, and the next flush would succeed without them."""
    with suppress(OSError), open(path, "r+b", buffering=0) as file:
        offset = 0
        while data := os.pread(file.fileno(), _PAGE, offset):
            offset += os.pwrite(file.fileno(), data, offset)


def _close_inherited() -> None:
    """A child that kept these open would keep their locks alive after its parent's death."""
    while _locked:
        os.close(_locked.pop())


os.register_at_fork(after_in_child=_close_inherited)
