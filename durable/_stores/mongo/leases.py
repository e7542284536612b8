"""The lease keeper's table, as a document for each hold."""

from __future__ import annotations

import hashlib

import pymongo
from pymongo.database import Database

from durable._stores.leases import Row, now
from durable._stores.mongo.database import (
    DUPLICATE_KEY,
    HOST,
    LEASES,
    PROCESS,
    Connection,
    Document,
    stopped_at,
    update,
)

_STANDS: Document = {"$and": [{"$gt": ["$lease", None]}, {"$gt": ["$expires", "$$NOW"]}]}
_RENEW: Document = {"$set": {"expires": {"$add": ["$$NOW", "$ttl"]}}}


class MongoLeases:
    def __init__(self, connection: Connection, namespace: str) -> None:
        self.issuer = f"mongo:{connection.identity[:16]}:"
        self._call = connection.call
        self._namespace = namespace

    def insert(self, holder: str, name: str, ttl: float) -> float | None:
        fields = {"lease": self._key(name), "namespace": self._namespace, "name": name, "ttl": round(ttl * 1000)}
        changes = [{"$set": {field: {"$literal": value} for field, value in fields.items()}}, _RENEW]

        def upsert(database: Database[Document]) -> float | None:
            asked = now()
            reply = update(database, LEASES, [{"q": {"_id": holder}, "u": changes, "upsert": True}], HOST)
            return asked if stopped_at(reply, DUPLICATE_KEY) is None else None

        return self._call(upsert)

    def renew(self, holders: list[str], timeout: float) -> set[str]:
        standing = {"_id": {"$in": holders}, "$expr": _STANDS}

        def renew(database: Database[Document]) -> set[str]:
            with pymongo.timeout(timeout):
                reply = update(database, LEASES, [{"q": standing, "u": [_RENEW], "multi": True}], HOST)
                stopped_at(reply)
                return set(holders if reply["n"] == len(holders) else database[LEASES].distinct("_id", standing))

        return self._call(renew)

    def by_name(self, name: str) -> Row | None:
        return self._find({"lease": self._key(name)})

    def by_holder(self, holder: str) -> Row | None:
        return self._find({"_id": holder})

    def strip_if_expired(self, holder: str) -> None:
        strip = {"q": {"_id": holder, "$expr": {"$not": [_STANDS]}}, "u": {"$unset": {"lease": ""}}}
        self._call(lambda database: stopped_at(update(database, LEASES, [strip], PROCESS)))

    def remove(self, holder: str) -> None:
        command = {"delete": LEASES, "deletes": [{"q": {"_id": holder}, "limit": 1}], "writeConcern": PROCESS}
        self._call(lambda database: database.command(command))

    def _find(self, query: Document) -> Row | None:
        found = self._call(lambda database: database[LEASES].find_one(query, {"stands": _STANDS}))
        return None if found is None else Row(found["_id"], found["stands"])

    def _key(self, name: str) -> str:
        return hashlib.sha256(repr((self._namespace, name)).encode()).hexdigest()
