"""Leases for stores on one host: byte-range locks, which the kernel drops the moment their process dies."""

from __future__ import annotations

import errno
import fcntl
import hashlib
import os
import secrets
import threading
import time
from contextlib import suppress
from itertools import takewhile

from durable._errors import StoreError
from durable._stores import privacy
from durable.store import Lease, Liveness

_ISSUER = "lock:"
_mutex = threading.RLock()  # The garbage collector can release a lease in a thread that is taking another.
# Closing any descriptor of a file drops all of the process's locks on it, so each file is opened once and is closed
# only by its last user, with nothing held.
_files: dict[tuple[int, int], _LockFile] = {}


class _LockFile:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.users = 0
        self.held: set[int] = set()  # The kernel lets a process lock a byte twice, so its own holds are kept here.

    def lock(self, offset: int, kind: int) -> bool:
        try:
            fcntl.lockf(self.descriptor, kind if kind == fcntl.LOCK_UN else kind | fcntl.LOCK_NB, 1, offset)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):
                return False
            raise StoreError(
                f"Cannot lock the journal: {error}. Keep it on a local disk that you can write to."
            ) from error
        return True

    def taken(self, offset: int) -> bool:
        return offset in self.held or not (self.lock(offset, fcntl.LOCK_SH) and self.lock(offset, fcntl.LOCK_UN))

    def take(self, offset: int) -> bool:
        # Someone who only asks holds a shared lock for an instant, and is waited out.
        for _ in range(1000):
            if offset not in self.held and self.lock(offset, fcntl.LOCK_EX):
                self.held.add(offset)
                return True
            if self.taken(offset):
                break
            time.sleep(0.001)
        return False

    def drop(self, offset: int) -> None:
        if offset in self.held:
            self.held.remove(offset)
            with suppress(StoreError):
                self.lock(offset, fcntl.LOCK_UN)

    def leave(self) -> None:
        self.users -= 1
        if not self.users:
            del _files[_identity(os.fstat(self.descriptor))]
            os.close(self.descriptor)


class _LocalLease(Lease):
    def __init__(self, file: _LockFile, holder: str, offsets: tuple[int, int]) -> None:
        self.holder = holder
        self._file = file
        self._offsets = offsets
        self._held = True

    def held(self) -> bool:
        return self._held and self._offsets[1] in self._file.held

    def release(self) -> None:
        with _mutex:
            if self.held():
                self._held = False
                for offset in self._offsets:
                    self._file.drop(offset)
                self._file.leave()


class LocalLeases:
    """The leases of one namespace, as locks on the empty file at `path`."""

    def __init__(self, path: str, namespace: str) -> None:
        self._path = path
        self._namespace = namespace

    def hold(self, name: str) -> Lease | None:
        holder = _ISSUER + secrets.token_hex(8)
        offsets = (self._offset(name), self._offset(holder))
        with _mutex:
            file = self._enter()
            taken: list[int] = []
            try:
                taken.extend(takewhile(file.take, offsets))
            finally:
                if len(taken) < len(offsets):
                    for offset in taken:
                        file.drop(offset)
                    file.leave()
            return _LocalLease(file, holder, offsets) if len(taken) == len(offsets) else None

    def is_held(self, name: str) -> bool:
        with _mutex:
            if not os.path.exists(self._path):
                return False
            file = self._enter()
            try:
                return file.taken(self._offset(name))
            finally:
                file.leave()

    def liveness(self, holder: str) -> Liveness:
        if not holder.startswith(_ISSUER):
            return Liveness.LAPSED
        return Liveness.ALIVE if self.is_held(holder) else Liveness.STOPPED

    def _offset(self, name: str) -> int:
        return int.from_bytes(hashlib.sha256(repr((self._namespace, name)).encode()).digest()[:7])

    def _enter(self) -> _LockFile:
        try:
            file = _files.get(_identity(os.stat(self._path))) if os.path.exists(self._path) else None
            if file is None:
                # Asking needs no right to write, so a read-only journal can be inspected and imported.
                only_read = os.path.exists(self._path) and not os.access(self._path, os.W_OK)
                descriptor = os.open(self._path, os.O_RDONLY if only_read else os.O_RDWR | os.O_CREAT, privacy.FILE)
                file = _files[_identity(os.fstat(descriptor))] = _LockFile(descriptor)
        except OSError as error:
            raise StoreError(f"Cannot open {self._path}: {error.strerror}. Make its folder writable.") from error
        file.users += 1
        return file


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _forget_holds() -> None:
    """A forked child inherits no lock."""
    global _mutex
    _mutex = threading.RLock()
    for file in _files.values():
        file.held.clear()


os.register_at_fork(after_in_child=_forget_holds)
