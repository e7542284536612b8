"""Reaching, checking and creating the MongoDB database of a journal."""

from __future__ import annotations

import re
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import parse_qsl, unquote

from pymongo import IndexModel, MongoClient, uri_parser
from pymongo.database import Database
from pymongo.errors import ConnectionFailure, OperationFailure, PyMongoError, ServerSelectionTimeoutError, WTimeoutError
from pymongo.read_concern import ReadConcern
from pymongo.read_preferences import Primary
from pymongo.write_concern import WriteConcern

from durable._errors import StoreError
from durable._platform import at_fork

T = TypeVar("T")
Document = dict[str, Any]

LINES = "durable_lines"
LEASES = "durable_leases"
DUPLICATE_KEY = 11000
PROCESS: Document = {"w": 1}
HOST: Document = {"w": "majority", "j": True, "wtimeout": 20_000}
HAS_TAG: Document = {"tag": {"$exists": True}}

_INDEXES = {
    LEASES: [IndexModel(["lease"], name="lease", unique=True, sparse=True)],
    LINES: [
        IndexModel(["namespace", "stream", "position"], name="position", unique=True),
        IndexModel(["namespace", "stream", ("position", -1)], name="streams", partialFilterExpression=HAS_TAG),
        IndexModel(["namespace", "tag", "stream"], name="tags", partialFilterExpression=HAS_TAG),
    ],
}
_UNFIT = {
    "capped": "is capped, which drops old keys",
    "expireAfterSeconds": "has a TTL, which expires keys",
    "timeseries": "is a time series, which cannot keep positions unique",
    "viewOn": "is a view",
    "collation": "has a collation, which makes different keys equal",
}
_TIMEOUTS = {"serverSelectionTimeoutMS": 4000, "connectTimeoutMS": 4000, "socketTimeoutMS": 30_000}
_ELECTION = 30.0
# The server's codes for a state that passes by itself. We send bare commands, which the driver does not retry.
_PASSING = {
    *(6, 7, 89, 202, 262, 407, 9001),  # It could not reach another member, or not in time.
    *(91, 134, 189, 10058, 10107, 11600, 11602, 13435, 13436),  # It is starting, stopping or changing its role.
    *(24, 112, 365, 402, 433, 449, 450),  # It is too busy.
    *(43, 175),  # It lost a cursor, as it does in a restart.
}
_PASSING_LABELS = ("RetryableWriteError", "RetryableError")
_URL = re.compile(r"(?P<scheme>[^:]+)://(?:(?P<user>[^@/?]*)@)?(?P<path>[^@/?]+/[^@/?]+)/?(?:\?(?P<options>.*))?")
_SECRET_OPTIONS = ("tlscertificatekeyfilepassword", "authmechanismproperties", "proxypassword")
_connections: weakref.WeakSet[Connection] = weakref.WeakSet()
_inherited: list[Database[Document] | None] = []


class Connection:
    """A database that is reached on first use, and again after `close` or a fork."""

    def __init__(self, url: str, *, create: bool) -> None:
        parts = _URL.fullmatch(url)
        if not parts:
            raise StoreError(
                "The MongoDB URL must name a database, as in mongodb://user:password@host:27017/database. "
                "In a user name or password, write @ as %40, / as %2F, ? as %3F, : as %3A and % as %25."
            )
        self.location = f"{parts['scheme']}://{parts['path']}"
        self._url = url
        options = {name.lower(): value for name, value in parse_qsl((parts["options"] or "").replace(";", "&"))}
        self._timeouts: Document = {name: ms for name, ms in _TIMEOUTS.items() if name.lower() not in options}
        secrets = [*(parts["user"] or "").split(":"), *(options.get(name, "") for name in _SECRET_OPTIONS)]
        self._secrets = sorted({*secrets, *map(unquote, secrets)} - {""}, key=len, reverse=True)
        self._lock = threading.Lock()
        self._database: Database[Document] | None = None
        _connections.add(self)
        try:
            self.identity = self.call(lambda database: self._prepare(database, create))
        except BaseException:
            self.close()
            raise

    def call(self, operation: Callable[[Database[Document]], T]) -> T:
        """Run an operation that is safe to repeat: once more if its answer is lost, and while trouble may pass."""
        deadline = time.monotonic() + _ELECTION
        repeated, pause = False, 0.02
        while True:
            database = self._database if self._database is not None else self._connect()
            try:
                return operation(database)
            except ConnectionFailure as error:
                servers = database.client.topology_description.server_descriptions().values()
                electing = any(server.replica_set_name for server in servers)
                once = not repeated and not isinstance(error, ServerSelectionTimeoutError)
                if not (once or electing) or time.monotonic() > deadline:
                    raise self._failure("cannot be reached", error, "Check the server and the URL") from None
                time.sleep(0.1 * repeated)
                repeated = True
            except PyMongoError as error:
                if not _is_passing(error):
                    raise self._failure("failed", error, "Check the server and the user's rights") from None
                if time.monotonic() > deadline:
                    raise self._failure("keeps failing", error, "Check the server") from None
                time.sleep(pause)
                pause = min(pause * 2, 1.0)

    def close(self) -> None:
        with self._lock:
            database, self._database = self._database, None
        if database is not None:
            database.client.close()

    def _connect(self) -> Database[Document]:
        with self._lock:
            if self._database is None:
                try:
                    # The client only warns of a misspelt option, and would connect without, say, TLS.
                    uri_parser.parse_uri(self._url, connect_timeout=_TIMEOUTS["connectTimeoutMS"] / 1000)
                    client = MongoClient[Document](self._url, uuidRepresentation="unspecified", **self._timeouts)
                    self._database = client.get_default_database(
                        read_preference=Primary(), read_concern=ReadConcern("local"), write_concern=WriteConcern(**HOST)
                    )
                except (PyMongoError, ValueError, OSError) as error:
                    raise self._failure("cannot be opened", error, "Check the URL") from None
            return self._database

    def _prepare(self, database: Database[Document], create: bool) -> str:
        """Check the collections, and return what tells this journal from any other, a restored copy included."""
        found = {entry["name"]: entry for entry in database.list_collections(filter={"name": {"$in": [*_INDEXES]}})}
        ready = {name for name, entry in found.items() if self._is_ready(database, name, entry.get("options", {}))}
        if len(ready) == len(_INDEXES):
            return bytes(found[LEASES]["info"]["uuid"]).hex()
        if not create:
            raise StoreError(
                f"There is no journal at {self.location}, or its indexes are gone. "
                "Check the URL (--url or DURABLE_URL). If this is a new journal, create it with `durable init`."
            )
        for name in _INDEXES.keys() - ready:
            database[name].create_indexes(_INDEXES[name])
        return self._prepare(database, create=False)

    def _is_ready(self, database: Database[Document], name: str, options: Document) -> bool:
        faults = [fault for option, fault in _UNFIT.items() if options.get(option, False) is not False]
        indexes = {} if faults else database[name].index_information()
        faults += [_UNFIT["expireAfterSeconds"] for index in indexes.values() if "expireAfterSeconds" in index]
        if faults:
            raise StoreError(
                f"The collection {name} of {self.location} {faults[0]}, so it cannot hold a journal. Use a plain "
                "collection with no TTL index."
            )
        wanted = [index.document for index in _INDEXES[name]]
        return all(one["name"] in indexes and indexes[one["name"]].get("unique") == one.get("unique") for one in wanted)

    def _failure(self, what: str, error: Exception, advice: str) -> StoreError:
        """The driver's error is not chained to this one, since its text can quote the URL."""
        text = re.split(r", Timeout: |, full error: | \(configured timeouts", str(error))[0].rstrip(".")
        for secret in self._secrets:
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", text)
        return StoreError(f"The journal at {self.location} {what}: {text}. {advice}, then retry.")


def update(database: Database[Document], collection: str, updates: list[Document], concern: Document) -> Document:
    """Apply updates in order, in one round trip and so on one primary. The first of `writeErrors` ended them."""
    reply = database.command({"update": collection, "updates": updates, "writeConcern": concern})
    if doubt := reply.get("writeConcernError"):
        if doubt.get("errInfo", {}).get("wtimeout"):
            raise WTimeoutError("a majority of the replica set did not confirm a write in time")
        problem = f"a write was not confirmed ({doubt.get('errmsg')})"
        raise OperationFailure(problem, doubt["code"]) if doubt.get("code") in _PASSING else ConnectionFailure(problem)
    if concern is HOST and reply["n"] and database.client.topology_description.topology_type_name == "Single":
        _await_flush(database, collection, reply)
    return reply


def _await_flush(database: Database[Document], collection: str, reply: Document) -> None:
    """A server outside a replica set answers `w="majority", j=True` before its flush ends, and a kill loses the write.

    It does wait under `w=1, j=True`. Looking for the new document shows that it did not restart between the two.
    """
    inserted = [entry["_id"] for entry in reply.get("upserted", ())][-1:]
    nothing = {"q": {"_id": inserted[0] if inserted else None}, "u": {"$unset": {"nothing": ""}}}
    if update(database, collection, [nothing], {"w": 1, "j": True})["n"] != len(inserted):
        raise ConnectionFailure("the server restarted before a write was flushed")


def stopped_at(reply: Document, *expected: int) -> int | None:
    """The index of the update that failed with one of the `expected` codes. Any other failure is raised."""
    for error in reply.get("writeErrors", ()):
        if error["code"] not in expected:
            raise OperationFailure(error["errmsg"], error["code"])
        return int(error["index"])
    return None


def _is_passing(error: PyMongoError) -> bool:
    return getattr(error, "code", None) in _PASSING or any(map(error.has_error_label, _PASSING_LABELS))


def _forget_clients() -> None:
    """A child shares its parent's sockets, so it neither uses nor closes the clients that it inherits."""
    for connection in _connections:
        _inherited.append(connection._database)
        connection._database = None
        connection._lock = threading.Lock()


at_fork(after_in_child=_forget_clients)
