"""Naming a process so that another can tell whether it is certainly dead."""

from __future__ import annotations

import hashlib
import os
import secrets
import socket
import sys
import uuid
from functools import cache
from pathlib import Path

from durable import _platform


@cache
def this_process() -> str:
    """`space/pid/start`. A pid means the same process only to those in the same space."""
    try:
        start = _status(os.getpid())[1] if sys.platform in ("linux", "win32") else secrets.token_hex(4)
        return f"{_space()}/{os.getpid()}/{start}"
    except OSError:  # With no way to tell who shares our pids, nobody may judge us, nor we them.
        return f"{secrets.token_hex(8)}/{os.getpid()}/0"


def is_dead(process: str) -> bool:
    """`False` for a process that is running, frozen, elsewhere or hidden from us."""
    space, pid, start = process.split("/")
    if space != this_process().partition("/")[0]:
        return False
    if sys.platform != "win32":
        try:
            os.kill(int(pid), 0)
        except ProcessLookupError:
            return True
        except PermissionError:
            pass
    try:
        ended, started = _status(int(pid))
    except OSError:
        return False
    return ended or started != start


def _space() -> str:
    parts = [socket.gethostname()]
    if sys.platform == "linux":
        if os.readlink("/proc/self") != str(os.getpid()):
            raise OSError("/proc belongs to another pid namespace")
        parts.append(Path("/proc/sys/kernel/random/boot_id").read_text())
        parts.append(os.readlink("/proc/self/ns/pid"))
        parts += map(os.readlink, Path("/proc/self/ns").glob("time"))  # A time namespace shifts start times.
    else:
        parts.append(str(uuid.getnode()))
    if sys.platform == "win32":
        parts.append(_platform.installation())
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _status(pid: int) -> tuple[bool, str]:
    """Whether it only waits to be reaped, and the tick at which it started."""
    if sys.platform == "win32":
        return _platform.process_status(pid)
    fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
    state, threads, start = fields[0], fields[17], fields[19]
    # A process whose main thread has exited shows as a zombie while its other threads still run.
    return state in "ZX" and int(threads) <= 1, start


_platform.at_fork(after_in_child=this_process.cache_clear)
