"""Locks on ranges of a file that belong to one opening of it, and not to the process.

A classic POSIX lock is dropped when its process closes any descriptor of the file, as a tool that searches or copies
the folder does. These are not. The two kinds exclude each other, so SQLite and older releases see ours. A forked child
shares them until it closes the descriptor. The BSDs have only the classic kind, and Windows has its own.
"""

from __future__ import annotations

import errno
import os
import struct
import sys
import time

from durable import _platform

PATIENCE = 30.0

if sys.platform == "win32":
    SHARED, EXCLUSIVE, FREE = _platform.SHARED, _platform.EXCLUSIVE, _platform.FREE
    lock, in_the_way = _platform.lock, _platform.in_the_way
else:
    import fcntl

    SHARED, EXCLUSIVE, FREE = fcntl.F_RDLCK, fcntl.F_WRLCK, fcntl.F_UNLCK

    if sys.platform == "linux":
        _SET, _GET = fcntl.F_OFD_SETLK, fcntl.F_OFD_GETLK
        _FIELDS, _LAYOUT = ("kind", "whence", "start", "length", "pid"), struct.Struct("hhqqi4x")
    else:
        # Python has names for macOS's numbers only if it was built with a recent SDK.
        _SET, _GET = (90, 92) if sys.platform == "darwin" else (fcntl.F_SETLK, fcntl.F_GETLK)
        _FIELDS, _LAYOUT = ("start", "length", "pid", "kind", "whence"), struct.Struct("qqihh8x")

    def lock(descriptor: int, kind: int, start: int, length: int = 1) -> bool:
        """Take or free a range, with no wait. `False` if someone else's lock is in the way."""
        try:
            fcntl.fcntl(descriptor, _SET, _request(kind, start, length))
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):
                return False
            raise
        return True

    def in_the_way(descriptor: int, kind: int, start: int, length: int = 1) -> int | None:
        """The start of someone else's lock that would keep this one from being taken. Asking takes nothing."""
        answer = fcntl.fcntl(descriptor, _GET, _request(kind, start, length))
        found: dict[str, int] = dict(zip(_FIELDS, _LAYOUT.unpack(answer), strict=True))
        return None if found["kind"] == FREE else found["start"]

    def _request(kind: int, start: int, length: int) -> bytes:
        values = {"kind": kind, "whence": os.SEEK_SET, "start": start, "length": length, "pid": 0}
        return _LAYOUT.pack(*map(values.get, _FIELDS))


def wait_for_whole(descriptor: int, kind: int, path: str) -> None:
    """Repeat a `flock` that was refused. A blocking one would wait for ever on a frozen writer."""
    began = time.monotonic()
    while (waited := time.monotonic() - began) < PATIENCE:
        time.sleep(min(waited / 4, 0.01))
        try:
            return _platform.flock(descriptor, kind)
        except BlockingIOError:
            continue
    raise TimeoutError(errno.ETIMEDOUT, f"Another process has kept it locked for {PATIENCE:.0f} seconds", path)


def identity(file: str | int) -> tuple[int, int] | None:
    """Which file a path or a descriptor leads to, if any. No other file gets the same while this one is open."""
    try:
        status = os.stat(file)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_dev, status.st_ino
