"""Leases across hosts: a row on the server for each hold, which expires by the server's clock.

A holder stops trusting its lease before the server would give it to another. Releasing deletes the row. Taking over an
expired lease only strips the row of its name, so that a holder which may still wake is never mistaken for one that let
go.
"""

from __future__ import annotations

import logging
import secrets
import threading
import weakref
from contextlib import suppress
from typing import NamedTuple, Protocol

from durable._errors import StoreError
from durable._platform import at_fork, lease_clock
from durable._stores.processes import is_dead, this_process
from durable.store import Lease, Liveness

log = logging.getLogger("durable")
_TRUSTED_SHARE = 0.9  # Of the ttl. The rest allows for clocks that run at different rates.
_RETRY = 0.25
_unreleased: set[str] = set()
_all: weakref.WeakSet[LeaseKeeper] = weakref.WeakSet()


def now() -> float:
    return lease_clock()


class Row(NamedTuple):
    holder: str
    stands: bool
    """Whether it has its name and has not expired."""


class LeaseTable(Protocol):
    """The rows of one namespace. What `insert` and `renew` confirm must survive a crash or failover of the server."""

    issuer: str
    """`kind:identity:`, which no other journal has."""

    def insert(self, holder: str, name: str, ttl: float) -> float | None:
        """`None` if a row has the name. Otherwise `now()` as it was just before the request that succeeded."""

    def renew(self, holders: list[str], timeout: float) -> set[str]:
        """Start the ttl again for those that stand, and return them."""

    def by_name(self, name: str) -> Row | None: ...

    def by_holder(self, holder: str) -> Row | None: ...

    def strip_if_expired(self, holder: str) -> None: ...

    def remove(self, holder: str) -> None: ...


class _KeptLease(Lease):
    def __init__(self, keeper: LeaseKeeper, name: str, holder: str, ttl: float, heartbeat: float) -> None:
        self.holder = holder
        self.name = name
        self.ttl = ttl
        self.heartbeat = heartbeat
        self.deadline = self.due = 0.0
        self._keeper = keeper

    def confirmed(self, asked: float) -> None:
        """The server's countdown cannot have begun before we asked."""
        self.deadline = asked + self.ttl * _TRUSTED_SHARE
        self.due = asked + self.heartbeat

    def held(self) -> bool:
        return now() < self.deadline and self.holder in _unreleased

    def release(self) -> None:
        self._keeper.release(self)


class LeaseKeeper:
    _wake_at: float | None
    """`None` while there is no heartbeat thread."""

    def __init__(self, table: LeaseTable) -> None:
        self._table = table
        self._reset()
        _all.add(self)

    def hold(self, name: str, ttl: float, heartbeat: float) -> Lease | None:
        lease = _KeptLease(self, name, f"{self._table.issuer}{this_process()}:{secrets.token_hex(8)}", ttl, heartbeat)
        try:
            _unreleased.add(lease.holder)
            if self._take(lease):
                self._keep_renewed(lease)
                return lease
        except Exception:
            _unreleased.discard(lease.holder)
            raise
        except BaseException:  # An interrupt, so the server is there to be told.
            self.release(lease)
            raise
        _unreleased.discard(lease.holder)
        return None

    def release(self, lease: _KeptLease) -> None:
        if lease.holder not in _unreleased:
            return
        lease.deadline = 0.0
        with self._lock:
            self._renewed.discard(lease)
        with suppress(StoreError):  # It then lapses, which only makes other processes wait.
            self._table.remove(lease.holder)
        _unreleased.discard(lease.holder)  # Last, so that a repeat finishes a release that was interrupted.

    def is_held(self, name: str) -> bool:
        found = self._table.by_name(name)
        return found is not None and found.stands and not _has_stopped(found.holder)

    def liveness(self, holder: str) -> Liveness:
        if not holder.startswith(self._table.issuer):
            return Liveness.LAPSED
        if _has_stopped(holder):
            return Liveness.STOPPED
        found = self._table.by_holder(holder)
        if found is None:
            return Liveness.STOPPED
        return Liveness.ALIVE if found.stands else Liveness.LAPSED

    def names(self) -> set[str]:
        """What this store holds."""
        with self._lock:
            return {lease.name for lease in self._renewed}

    def _reset(self) -> None:
        self._lock = threading.RLock()  # An interrupt can leave `with` on a condition locked, and not on a lock.
        self._changed = threading.Condition(self._lock)
        self._renewed: set[_KeptLease] = set()
        self._wake_at = None

    def _take(self, lease: _KeptLease) -> bool:
        while (asked := self._table.insert(lease.holder, lease.name, lease.ttl)) is None:
            rival = self._table.by_name(lease.name)
            if rival is None or rival.holder == lease.holder:  # Ours is from a request whose answer was lost.
                continue
            if _has_stopped(rival.holder):
                self._table.remove(rival.holder)
            elif rival.stands:
                return False
            else:
                self._table.strip_if_expired(rival.holder)
        lease.confirmed(asked)
        return True

    def _keep_renewed(self, lease: _KeptLease) -> None:
        with self._lock:
            self._renewed.add(lease)
            if self._wake_at is None:
                threading.Thread(target=self._beat, name="durable-heartbeat", daemon=True).start()
                self._wake_at = 0.0
            elif lease.due < self._wake_at:
                self._changed.notify()

    def _beat(self) -> None:
        while leases := self._when_due():
            asked = now()
            timeout = max(min(lease.ttl for lease in leases) / 3, 1.0)  # One hung connection must not use up a lease.
            try:
                standing = self._table.renew([lease.holder for lease in leases], timeout)
            except StoreError as error:
                log.debug("Leases were not renewed: %s", error)
                for lease in leases:
                    lease.due = now() + min(_RETRY, lease.heartbeat)
                continue
            for lease in leases:
                if lease.holder in standing and lease.held():
                    lease.confirmed(asked)
                else:
                    lease.deadline = 0.0

    def _when_due(self) -> list[_KeptLease]:
        """Every lease, as soon as one is due, so that any number cost one write."""
        with self._changed:
            while True:
                self._renewed = {lease for lease in self._renewed if lease.held()}
                self._wake_at = min((lease.due for lease in self._renewed), default=None)
                if self._wake_at is None or self._wake_at <= now():
                    return list(self._renewed)
                self._changed.wait(self._wake_at - now())


def _has_stopped(holder: str) -> bool:
    """What this host knows without the server, which may have missed or lost a release."""
    process = holder.split(":")[2]
    return holder not in _unreleased if process == this_process() else is_dead(process)


def _forget_holds() -> None:
    """A forked child holds none of its parent's leases, and must not release them."""
    _unreleased.clear()
    for keeper in _all:
        keeper._reset()


at_fork(after_in_child=_forget_holds)
