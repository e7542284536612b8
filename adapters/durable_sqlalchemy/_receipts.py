"""A key's row in the user's database. Whoever would send the key, or ask about it, first locks that row.

So they take turns, and each sees what the last one committed:

    claim    result
    none     none       free, for any claim that is not listed in `voided`
    set      none       being sent. Nobody else sees this, unless the body committed through the driver
    set      set        done, for good

Every write is an upsert. Under SERIALIZABLE, a search for the row would make the senders of other keys conflict.
"""

from __future__ import annotations

import json
from functools import cache
from hashlib import sha256
from typing import Any, NamedTuple

from sqlalchemy import Column, Connection, LargeBinary, MetaData, String, Table, Text, case, func, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session
from sqlalchemy.schema import CreateTable

from durable import DurableError, UsageError
from durable.tools import Claim
from durable_sqlalchemy import _connections

receipts = Table(
    "durable_receipts",
    MetaData(),
    Column("id", String(64), primary_key=True),
    Column("namespace", Text, nullable=False),
    Column("key", Text, nullable=False),
    Column("voided", Text, nullable=False),
    Column("claim", Text),
    Column("run_id", Text),
    Column("name", Text),
    Column("digest", Text),
    Column("result", LargeBinary),
)
"""The table of receipts. Give Alembic `receipts.metadata` beside your own."""

_NO_TABLE, _STALE_SNAPSHOT, _CREATED_MEANWHILE = "42P01", "40001", ("23505", "42P07", "42710")
_MOST_TRIES = 20


class Receipt(NamedTuple):
    claim: str | None
    voided: str
    run_id: str | None
    name: str | None
    digest: str | None
    result: bytes | None


class _Statements(NamedTuple):
    take: Any
    complete: Any
    void: Any


def take(session: Session, claim: Claim) -> tuple[Connection, Receipt]:
    """Begin the session's transaction. The receipt that comes back names this claim only if it may be sent."""
    sender = {"claim": claim.id, "run_id": claim.run_id, "name": claim.name, "digest": claim.digest}
    return _lock(session, "take", _row(claim) | sender)


def void(session: Session, claim: Claim) -> tuple[Connection, Receipt]:
    """Begin the session's transaction. Once that commits, the claim has either been sent or never can be."""
    return _lock(session, "void", _row(claim) | {"voided": f"{claim.id} "})


def complete(connection: Connection, claim: Claim, result: bytes) -> bool:
    """Add the result, and say whether the receipt that `take` wrote was still there."""
    found = connection.execute(_statements(connection.dialect.name).complete, _row(claim) | {"result": result})
    return bool(found.scalar_one() == claim.id)


def is_undone(connection: Connection, claim: Claim) -> bool:
    undo = select(receipts.c.claim).where(receipts.c.id == _id(claim.namespace, claim.undo_key))
    return connection.scalar(undo) is not None


def half_written(claim: Claim) -> DurableError:
    return DurableError(
        f"{claim.name} committed behind its session's back, so only some of its writes may stand. To run it again, "
        f"reverse those and delete the row of {receipts.name} with the id {_id(claim.namespace, claim.key)}"
    )


def _id(namespace: str, key: str) -> str:
    return sha256(json.dumps([namespace, key]).encode()).hexdigest()


def _row(claim: Claim) -> dict[str, Any]:
    return {"id": _id(claim.namespace, claim.key), "namespace": claim.namespace, "key": claim.key, "voided": ""}


@cache
def _statements(dialect: str) -> _Statements:
    insert: Any = (postgresql if dialect == "postgresql" else sqlite).insert(receipts)
    old, new = receipts.c, insert.excluded
    returned: list[Any] = [old[name] for name in Receipt._fields]
    if dialect == "postgresql":
        # The journal is about to rely on this commit, so the server may not acknowledge it before it is on disk.
        setting = "synchronous_commit"
        returned.append(case((func.current_setting(setting) == "off", func.set_config(setting, "on", True))))

    def upsert(**changes: Any) -> Any:
        return insert.on_conflict_do_update(index_elements=[old.id], set_=changes)

    is_free = old.claim.is_(None) & ~old.voided.contains(new.claim)
    sender = {name: case((is_free, new[name]), else_=old[name]) for name in ("claim", "run_id", "name", "digest")}
    # Every voided claim stays listed, since its sender may wake up after any number of later ones.
    voided = case((old.voided.contains(new.voided), old.voided), else_=old.voided + new.voided)
    return _Statements(
        take=upsert(**sender).returning(*returned),
        complete=upsert(result=new.result).returning(old.claim),
        void=upsert(voided=voided).returning(*returned),
    )


def _lock(session: Session, statement: str, row: dict[str, Any]) -> tuple[Connection, Receipt]:
    """Nothing else has run in the transaction, so it can be begun again."""
    tries = 0
    while True:
        connection = _connections.begin(session, receipts)
        try:
            found = connection.execute(getattr(_statements(connection.dialect.name), statement), row).one()
            return connection, Receipt(*found[: len(Receipt._fields)])
        except DBAPIError as error:
            tries += 1
            has_no_table = _code(error) == _NO_TABLE or "no such table" in str(error.orig)
            if tries == _MOST_TRIES or not (has_no_table or _code(error) == _STALE_SNAPSHOT):
                raise
        _connections.roll_back(session, connection)
        if has_no_table:
            _create(session)


def _create(session: Session) -> None:
    connection = _connections.begin(session, receipts)
    try:
        connection.execute(CreateTable(receipts, if_not_exists=True))
        session.commit()
    except DBAPIError as error:
        _connections.roll_back(session, connection)
        if _code(error) not in _CREATED_MEANWHILE:
            sql = " ".join(str(CreateTable(receipts).compile(dialect=connection.dialect)).split())
            raise UsageError(
                f"The table {receipts.name} is missing, and cannot be created: {str(error.orig).splitlines()[0]}. Add "
                f"durable_sqlalchemy.receipts to your migrations, or have the database's owner run: {sql}; "
                f"GRANT SELECT, INSERT, UPDATE ON {receipts.name} TO your_role;"
            ) from error


def _code(error: DBAPIError) -> str | None:
    """PostgreSQL's SQLSTATE, which psycopg2 calls `pgcode`."""
    return getattr(error.orig, "sqlstate", None) or getattr(error.orig, "pgcode", None)
