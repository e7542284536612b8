"""All that differs on Windows. Each name here has a plain meaning on POSIX, or is used on Windows alone.

A lock there belongs to one opening of a file, and the kernel drops it when its process dies, as on Linux. So leases
keep their protocol, and a free byte still proves that its holder has let go or died. Three things are new:

- A lock keeps others from reading its bytes, so only bytes that no file reaches are locked.
- There is no way to ask about a lock but to take it. An asker takes it shared, for an instant.
- An open file cannot be deleted, replaced or renamed. That guards a SQLite journal, and rules out the file store.
"""

from __future__ import annotations

import errno
import io
import ntpath
import os
import re
import select
import signal
import sys
import time
from collections.abc import Callable
from concurrent import futures
from contextlib import suppress
from pathlib import Path
from typing import Any

from durable._errors import StoreError

WINDOWS = sys.platform == "win32"
ABSOLUTE_URL = "sqlite:///C:/data/absolute.db" if WINDOWS else "sqlite:////absolute.db"
_CTRL_C_LOOK = 0.1
_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


def not_on_windows(what: str, needs: str, instead: str) -> str:
    return f"{what} does not work on Windows, since it needs {needs}. {instead}."


def windows_path(typed: str) -> str:
    """The path of a `sqlite:` URL, parted by `/`. One whose meaning depends on the current drive is refused."""
    path = re.sub(r"^(?://\?)?/(?=[A-Za-z]:/)", "", typed.replace("\\", "/"))
    drive, rest = ntpath.splitdrive(path)
    if drive.startswith("//"):
        cause = "is on a network share, where SQLite's log is not safe"
    elif bool(drive) != rest.startswith("/"):
        cause = "depends on the current drive, or on that drive's current folder"
    elif re.search(r"[:*|]", rest) or _DEVICE.fullmatch(ntpath.basename(rest)):
        cause = "names no ordinary file on Windows"
    else:
        return path
    raise StoreError(f"The journal's path {cause}. Give a file on a local disk, as in sqlite:///C:/data/journal.db.")


def windows_word(text: str, shows: Callable[[str], bool] = str.isprintable) -> str:
    """`text` as one word for both cmd and PowerShell.

    What either would obey inside double quotes, or a terminal would hide, gets PowerShell's escape. In cmd such a word
    names nothing, and runs nothing.
    """
    if re.fullmatch(r"\w[\w:./=+-]*", text, re.ASCII):
        return text
    # A backslash before the closing quote would escape it.
    spelt = re.sub(r'["$`%!\u201c-\u201e]|\\\Z', lambda found: _escaped(found[0]), text)
    return '"' + "".join(each if shows(each) else _escaped(each) for each in spelt) + '"'


def _escaped(character: str) -> str:
    return f"`u{{{ord(character):x}}}"


def interruptibly(wait: Callable[[float | None], object], seconds: float | None = None) -> None:
    """Call `wait`, which says whether it is over. On Windows, Ctrl-C is heard only between two waits on a lock."""
    if not WINDOWS:
        wait(seconds)
        return
    deadline = time.monotonic() + (float("inf") if seconds is None else seconds)
    while (left := deadline - time.monotonic()) > 0 and not wait(min(left, _CTRL_C_LOOK)):
        pass


def wait_for(future: futures.Future[Any], seconds: float | None = None) -> None:
    interruptibly(lambda at_most: futures.wait([future], at_most).done, seconds)


if sys.platform == "win32":
    import msvcrt
    import winreg

    import pywintypes
    import win32api
    import win32con
    import win32event
    import win32file
    import win32process
    import winerror

    STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGBREAK)
    SHARED = win32con.LOCKFILE_FAIL_IMMEDIATELY
    EXCLUSIVE = SHARED | win32con.LOCKFILE_EXCLUSIVE_LOCK
    FREE = 0
    TAKE_TURN, LEAVE_TURN = EXCLUSIVE, FREE
    _TURN = 1 << 62
    TO_FLUSH = os.O_RDWR
    UNLOCKED_VFS = "win32-none"
    lease_clock = time.monotonic  # It runs on while the machine sleeps.
    flush = os.fsync
    user_name = win32api.GetUserName

    def at_fork(**hooks: Callable[[], object]) -> None:
        """There is no fork, and a child inherits no descriptor."""

    def lock(descriptor: int, kind: int, start: int, length: int = 1) -> bool:
        """Take or free a range, with no wait. `False` if a lock is in the way, even one of this descriptor's."""
        handle, place = msvcrt.get_osfhandle(descriptor), pywintypes.OVERLAPPED()
        place.OffsetHigh, place.Offset = divmod(start, 1 << 32)
        try:
            if kind == FREE:
                win32file.UnlockFileEx(handle, length, 0, place)
            else:
                win32file.LockFileEx(handle, kind, length, 0, place)
        except pywintypes.error as error:
            if error.winerror not in (winerror.ERROR_LOCK_VIOLATION, winerror.ERROR_NOT_LOCKED):
                raise OSError(None, error.strerror, None, error.winerror) from error
            return kind == FREE  # To free what is not locked is no failure.
        return True

    def in_the_way(descriptor: int, kind: int, start: int, length: int = 1) -> int | None:
        """`start`, if someone else's lock would keep this one from being taken. The range must not be our own."""
        try:
            if not lock(descriptor, kind, start, length):
                return start
            lock(descriptor, FREE, start, length)
        except BaseException:
            lock(descriptor, FREE, start, length)
            raise
        return None

    def flock(descriptor: int, kind: int) -> None:
        if not lock(descriptor, kind, _TURN):
            raise BlockingIOError(errno.EAGAIN, "Another process has it locked")

    def is_writable(path: str) -> bool:
        return os.access(path, os.W_OK)

    def is_for_everyone(folder: Path) -> bool:
        """Any user may make a folder in a drive's root, and any program does in the others."""
        shared = (os.environ.get(name) for name in ("PUBLIC", "PROGRAMDATA", "TEMP"))
        return folder == folder.parent or folder in [Path(os.path.realpath(each)) for each in shared if each]

    def require_local(path: str) -> None:
        """`path` is a real path, in which a mapped drive or a link shows as the share that it is."""
        drive = ntpath.splitdrive(windows_path(path))[0]
        if not os.path.isdir(f"{drive}/"):
            raise StoreError(f"The journal's path is on the drive {drive}, and there is no such drive.")

    def installation() -> str:
        """What tells this installation of Windows from any other."""
        access = winreg.KEY_READ | winreg.KEY_WOW64_64KEY
        with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, r"SOFTWARE\Microsoft\Cryptography", access=access) as key:
            return str(winreg.QueryValueEx(key, "MachineGuid")[0])

    def process_status(pid: int) -> tuple[bool, str]:
        """Whether it has ended, and when it started. `os.kill(pid, 0)` would send it Ctrl-C, or end it."""
        try:
            process = win32api.OpenProcess(win32con.SYNCHRONIZE | win32con.PROCESS_QUERY_LIMITED_INFORMATION, 0, pid)
            has_ended = win32event.WaitForSingleObject(process, 0) == win32event.WAIT_OBJECT_0
            return has_ended, f"{win32process.GetProcessTimes(process)['CreationTime']:%Y%m%d%H%M%S%f}"
        except pywintypes.error as error:
            if (error.funcname, error.winerror) == ("OpenProcess", winerror.ERROR_INVALID_PARAMETER):
                return True, ""  # No process has this id.
            raise OSError(None, error.strerror, None, error.winerror) from error

    def is_ready(socket: int, writing: bool, timeout: float) -> bool:
        return any(select.select([socket], [socket] if writing else [], [socket], timeout))

    def set_up_output(stream: io.TextIOWrapper) -> None:
        """A pipe or a file would get the machine's old code page, which lacks most characters."""
        if "PYTHONIOENCODING" not in os.environ:
            stream.reconfigure(encoding="utf-8")

else:
    import fcntl
    import getpass
    import stat

    STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
    TAKE_TURN, LEAVE_TURN = fcntl.LOCK_EX | fcntl.LOCK_NB, fcntl.LOCK_UN
    TO_FLUSH = os.O_RDONLY
    """How a file is opened so that it can be flushed."""
    UNLOCKED_VFS = "unix-none"
    at_fork = os.register_at_fork
    flock = fcntl.flock
    _CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)  # It must run on while the machine sleeps.

    def lease_clock() -> float:
        return time.clock_gettime(_CLOCK)

    def flush(descriptor: int) -> None:
        if sys.platform == "darwin":  # There a plain fsync stops at the drive's cache.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        else:
            os.fdatasync(descriptor)

    def user_name() -> str:
        with suppress(KeyError, OSError):  # A container may run under a uid that has no name.
            return getpass.getuser()
        return f"uid {os.getuid()}"

    def is_writable(path: str) -> bool:
        return os.access(path, os.W_OK, effective_ids=True)

    def is_for_everyone(folder: Path) -> bool:
        """Like `/tmp`, where a journal may be anyone's."""
        with suppress(OSError):
            return bool(folder.stat().st_mode & stat.S_ISVTX)
        return False

    def is_ready(socket: int, writing: bool, timeout: float) -> bool:
        """Wait until the socket can be read or, if `writing`, written."""
        poller = select.poll()
        poller.register(socket, select.POLLIN | (select.POLLOUT if writing else 0))
        return bool(poller.poll(timeout * 1000))

    def set_up_output(stream: io.TextIOWrapper) -> None:
        """The locale says what the reader expects."""
