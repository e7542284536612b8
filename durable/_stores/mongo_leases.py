"""Leases across hosts: a document for each hold, which expires by the server's clock.

Releasing deletes the document. Taking over an expired lease only strips the document of its name, so that a holder
which may still wake is never mistaken for one that let go.
"""

from __future__ import annotations

import hashlib
import logging
import os
import secrets
import threading
import time
import weakref
from contextlib import suppress

import pymongo
from pymongo.database import Database

from durable._errors import StoreError
from durable._stores.mongo_database import DUPLICATE_KEY, HOST, LEASES, Connection, Document, stopped_at, update
from durable._stores.processes import is_dead, this_process
from durable.store import Lease, Liveness

log = logging.getLogger("durable")
_TRUSTED_SHARE = 0.9  # Of the ttl. The rest allows for clocks that run at different rates.
_RETRY = 0.25
_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)  # It must run on while the machine sleeps.
_STANDS: Document = {"$and": [{"$gt": ["$lease", None]}, {"$gt": ["$expires", "$$NOW"]}]}
_RENEW: Document = {"$set": {"expires": {"$add": ["$$NOW", "$ttl"]}}}
_unreleased: set[str] = set()
_all: weakref.WeakSet[MongoLeases] = weakref.WeakSet()


def _now() -> float:
    return time.clock_gettime(_CLOCK)


class _MongoLease(Lease):
    def __init__(self, leases: MongoLeases, name: str, holder: str, ttl: float, heartbeat: float) -> None:
        self.holder = holder
        self.name = name
        self.ttl = ttl
        self.heartbeat = heartbeat
        self.deadline = self.due = 0.0
        self._leases = leases

    def confirmed(self, asked: float) -> None:
        """The server's countdown cannot have begun before we asked."""
        self.deadline = asked + self.ttl * _TRUSTED_SHARE
        self.due = asked + self.heartbeat

    def held(self) -> bool:
        return _now() < self.deadline and self.holder in _unreleased

    def release(self) -> None:
        self._leases.release(self)


class MongoLeases:
    _wake_at: float | None
    """`None` while there is no heartbeat thread."""

    def __init__(self, connection: Connection, namespace: str) -> None:
        self._connection = connection
        self._namespace = namespace
        self._issuer = f"mongo:{connection.identity[:16]}:"
        self._reset()
        _all.add(self)

    def hold(self, name: str, ttl: float, heartbeat: float) -> Lease | None:
        lease = _MongoLease(self, name, f"{self._issuer}{this_process()}:{secrets.token_hex(8)}", ttl, heartbeat)
        try:
            _unreleased.add(lease.holder)
            if self._connection.call(lambda database: self._take(database, lease)):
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

    def _keep_renewed(self, lease: _MongoLease) -> None:
        with self._lock:
            self._renewed.add(lease)
            if self._wake_at is None:
                threading.Thread(target=self._beat, name="durable-heartbeat", daemon=True).start()
                self._wake_at = 0.0
            elif lease.due < self._wake_at:
                self._changed.notify()

    def release(self, lease: _MongoLease) -> None:
        if lease.holder not in _unreleased:
            return
        lease.deadline = 0.0
        with self._lock:
            self._renewed.discard(lease)
        with suppress(StoreError):  # It then lapses, which only makes other processes wait.
            self._connection.call(lambda database: _remove(database, lease.holder))
        _unreleased.discard(lease.holder)  # Last, so that a repeat finishes a release that was interrupted.

    def is_held(self, name: str) -> bool:
        found = self._connection.call(lambda database: _find(database, {"lease": self._key(name)}))
        return found is not None and found["stands"] and not _has_stopped(found["_id"])

    def liveness(self, holder: str) -> Liveness:
        if not holder.startswith(self._issuer):
            return Liveness.LAPSED
        if _has_stopped(holder):
            return Liveness.STOPPED
        found = self._connection.call(lambda database: _find(database, {"_id": holder}))
        if found is None:
            return Liveness.STOPPED
        return Liveness.ALIVE if found["stands"] else Liveness.LAPSED

    def names(self) -> set[str]:
        """What this store holds."""
        with self._lock:
            return {lease.name for lease in self._renewed}

    def _reset(self) -> None:
        self._lock = threading.RLock()  # An interrupt can leave `with` on a condition locked, and not on a lock.
        self._changed = threading.Condition(self._lock)
        self._renewed: set[_MongoLease] = set()
        self._wake_at = None

    def _key(self, name: str) -> str:
        return hashlib.sha256(repr((self._namespace, name)).encode()).hexdigest()

    def _take(self, database: Database[Document], lease: _MongoLease) -> bool:
        key = self._key(lease.name)
        fields = {"lease": key, "namespace": self._namespace, "name": lease.name, "ttl": round(lease.ttl * 1000)}
        changes = [{"$set": {field: {"$literal": value} for field, value in fields.items()}}, _RENEW]
        while True:
            asked = _now()
            reply = update(database, LEASES, [{"q": {"_id": lease.holder}, "u": changes, "upsert": True}], HOST)
            if stopped_at(reply, DUPLICATE_KEY) is None:
                lease.confirmed(asked)
                return True
            rival = _find(database, {"lease": key})
            if rival is None:
                continue
            if _has_stopped(rival["_id"]):
                _remove(database, rival["_id"])
            elif rival["stands"]:
                return False
            else:
                expired = {"_id": rival["_id"], "$expr": {"$not": [_STANDS]}}
                stopped_at(update(database, LEASES, [{"q": expired, "u": {"$unset": {"lease": ""}}}], {"w": 1}))

    def _beat(self) -> None:
        while leases := self._when_due():
            asked = _now()
            try:
                standing = self._renew(leases)
            except StoreError as error:
                log.debug("Leases were not renewed: %s", error)
                for lease in leases:
                    lease.due = _now() + min(_RETRY, lease.heartbeat)
                continue
            for lease in leases:
                if lease.holder in standing and lease.held():
                    lease.confirmed(asked)
                else:
                    lease.deadline = 0.0

    def _when_due(self) -> list[_MongoLease]:
        """Every lease, as soon as one is due, so that any number cost one write."""
        with self._changed:
            while True:
                self._renewed = {lease for lease in self._renewed if lease.held()}
                self._wake_at = min((lease.due for lease in self._renewed), default=None)
                if self._wake_at is None or self._wake_at <= _now():
                    return list(self._renewed)
                self._changed.wait(self._wake_at - _now())

    def _renew(self, leases: list[_MongoLease]) -> set[str]:
        holders = [lease.holder for lease in leases]
        standing = {"_id": {"$in": holders}, "$expr": _STANDS}

        def renew(database: Database[Document]) -> set[str]:
            # One hung connection must not use up the whole lease.
            with pymongo.timeout(max(min(lease.ttl for lease in leases) / 3, 1.0)):
                reply = update(database, LEASES, [{"q": standing, "u": [_RENEW], "multi": True}], HOST)
                stopped_at(reply)
                return set(holders if reply["n"] == len(holders) else database[LEASES].distinct("_id", standing))

        return self._connection.call(renew)


def _find(database: Database[Document], query: Document) -> Document | None:
    return database[LEASES].find_one(query, {"stands": _STANDS})


def _remove(database: Database[Document], holder: str) -> None:
    database.command({"delete": LEASES, "deletes": [{"q": {"_id": holder}, "limit": 1}], "writeConcern": {"w": 1}})


def _has_stopped(holder: str) -> bool:
    """What this host knows without the server, which may have missed or lost a release."""
    process = holder.split(":")[2]
    return holder not in _unreleased if process == this_process() else is_dead(process)


def _forget_holds() -> None:
    """A forked child holds none of its parent's leases, and must not release them."""
    _unreleased.clear()
    for leases in _all:
        leases._reset()


os.register_at_fork(after_in_child=_forget_holds)
