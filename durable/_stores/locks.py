"""Leases for stores on one host: locks on bytes of an empty file, which the kernel drops when their process dies.

A free byte proves that its holder has stopped only in the file that it locked. So a holder's name says which file that
was, and one whose file has been deleted or replaced is judged by its process.
"""

from __future__ import annotations

import errno
import hashlib
import os
import secrets
import threading
import time
from contextlib import suppress

from durable._errors import StoreError
from durable._platform import WINDOWS, at_fork, is_writable
from durable._stores import privacy, ranges
from durable._stores.processes import is_dead, this_process
from durable.store import Lease, Liveness

_ISSUER = "lock:"
_mutex = threading.RLock()  # The garbage collector can release a lease in a thread that is taking another.
# A process opens each file once, so that ten thousand runs need one descriptor. The last user closes it.
_files: dict[tuple[int, tuple[int, int] | None], _LockFile] = {}


class _LockFile:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.inode = os.fstat(descriptor).st_ino
        self.key = (os.getpid(), ranges.identity(descriptor))  # A server may fork without Python's hooks.
        self.users: set[_LocalLease] = set()
        self.held: dict[int, _LocalLease] = {}  # The kernel lets one descriptor lock a byte twice.

    def taken(self, offset: int) -> bool:
        return offset in self.held or ranges.in_the_way(self.descriptor, ranges.SHARED, offset) is not None

    def take(self, offset: int, user: _LocalLease) -> bool:
        """The byte is noted before it is locked, so that `leave` finds it whatever interrupts this."""
        if self.held.setdefault(offset, user) is not user:
            return False
        # An older release, and any process on Windows, asks by holding a shared lock for an instant, and is waited out.
        for _ in range(1000):
            if ranges.lock(self.descriptor, ranges.EXCLUSIVE, offset):
                return True
            if ranges.in_the_way(self.descriptor, ranges.SHARED, offset) is not None:
                break
            time.sleep(0.001)
        return False

    def leave(self, user: _LocalLease) -> None:
        """This may be repeated, and finishes what an interrupt cut short."""
        for offset in user.offsets:
            if self.held.get(offset) is user:
                with suppress(OSError):
                    ranges.lock(self.descriptor, ranges.FREE, offset)
                del self.held[offset]
        self.users.discard(user)
        if not self.users and _files.get(self.key) is self:
            del _files[self.key]
            os.close(self.descriptor)


class _LocalLease(Lease):
    file: _LockFile | None = None
    offsets: tuple[int, ...] = ()
    stands = False

    def held(self) -> bool:
        return self.stands

    def release(self) -> None:
        with _mutex:
            self.stands = False
            if self.file:
                self.file.leave(self)
            self.file = None


class LocalLeases:
    """The leases of one namespace, as locks on the empty file at `path`."""

    def __init__(self, path: str, namespace: str) -> None:
        self._path = path
        self._namespace = namespace

    def hold(self, name: str) -> Lease | None:
        lease = _LocalLease()
        try:
            with _mutex:
                file = self._enter(lease)
                lease.holder = f"{_ISSUER}{secrets.token_hex(8)}:{file.inode}:{this_process()}"
                lease.offsets = (self._offset(name), self._offset(lease.holder))
                lease.stands = all(file.take(offset, lease) for offset in lease.offsets)
                if not lease.stands:
                    lease.release()
        except BaseException as error:
            lease.release()
            if isinstance(error, OSError):
                raise self._failure(error) from error
            raise
        return lease if lease.stands else None

    def is_held(self, name: str) -> bool:
        return self._look(name)[0]

    def liveness(self, holder: str) -> Liveness:
        if not holder.startswith(_ISSUER):
            return Liveness.LAPSED
        is_held, inode = self._look(holder)
        if is_held:
            return Liveness.ALIVE
        _, _, *place = holder.split(":")  # A holder of the first release has no place.
        if not place or place[0] == str(inode):
            return Liveness.STOPPED
        if place[-1] == this_process():
            with _mutex:
                stands = any(self._offset(holder) in file.held for file in list(_files.values()))
            return Liveness.ALIVE if stands else Liveness.STOPPED
        return Liveness.STOPPED if is_dead(place[-1]) else Liveness.LAPSED

    def _look(self, name: str) -> tuple[bool, int | None]:
        """Whether the name is held, and the inode of the file that says so."""
        asker = _LocalLease()
        with _mutex:
            if not os.path.exists(self._path):
                return False, None
            try:
                file = self._enter(asker)
                return file.taken(self._offset(name)), file.inode
            except OSError as error:
                raise self._failure(error) from error
            finally:
                asker.release()

    def _offset(self, name: str) -> int:
        return int.from_bytes(hashlib.sha256(repr((self._namespace, name)).encode()).digest()[:7])

    def _enter(self, user: _LocalLease) -> _LockFile:
        found = ranges.identity(self._path)
        file = _files.get((os.getpid(), found))
        if file is None:
            # Asking needs no right to write, so a read-only journal can be inspected and imported.
            only_read = found and not is_writable(self._path)
            file = _LockFile(os.open(self._path, os.O_RDONLY if only_read else os.O_RDWR | os.O_CREAT, privacy.FILE))
            if WINDOWS and not file.inode:  # It would be taken for every other lease file on its disk.
                os.close(file.descriptor)
                raise OSError(errno.ENOTSUP, "Its file system gives files no ids")
            _files[file.key] = file
        user.file = file
        file.users.add(user)
        return file

    def _failure(self, error: OSError) -> StoreError:
        return StoreError(
            f"Cannot lock {self._path}: {error.strerror}. Keep the journal on a local disk that you can write to."
        )


def _forget_holds() -> None:
    """A child that kept a descriptor would keep its parent's leases alive after the parent's death."""
    global _mutex
    _mutex = threading.RLock()
    while _files:
        file = _files.popitem()[1]
        for lease in file.users:
            lease.stands, lease.file = False, None
        os.close(file.descriptor)


# With the mutex held, no other thread has a descriptor that `_files` does not list.
at_fork(before=lambda: _mutex.acquire(), after_in_parent=lambda: _mutex.release(), after_in_child=_forget_holds)
