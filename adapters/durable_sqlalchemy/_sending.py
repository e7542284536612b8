"""Sending a claim, and finding out what became of one. Async sessions run the same code, through `run_sync`.

The effect releases its key after any `Exception` but `InDoubt`. So from the moment that the commit may have been sent,
`send` raises no other.
"""

from __future__ import annotations

import gc
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

from sqlalchemy import Connection
from sqlalchemy.orm import Session

from durable import AskAgain, Done, DurableError, EffectUndone, KeyConflict, NotDone, NotRecordable
from durable.tools import Claim, InDoubt, decode, encode, no_recorded_calls
from durable_sqlalchemy import _connections, _receipts
from durable_sqlalchemy._receipts import Receipt

_NO_CALLS = (
    "it is inside a @transaction. If that were rolled back and run again, the call would replay and not run. Make the "
    "call before or after the transaction, and pass in what it gives."
)


def send(session: Session, claim: Claim, body: Callable[[], Any]) -> Any:
    is_committing = False
    try:
        with session:
            connection, receipt = _receipts.take(session, claim)
            try:
                if receipt.claim != claim.id:
                    raise _refusal(connection, claim, receipt) or InDoubt("Its receipt was taken, or voided.")
                guard = _connections.Guard(claim.name, session, connection)
                with no_recorded_calls(_NO_CALLS):
                    value = body()
                    guard.require_whole()
                    session.flush()
                stored, result = _recorded(claim, value)
                if not _receipts.complete(connection, claim, stored):
                    guard.refuse()
                is_committing = True
                guard.commit()
            except BaseException:
                _connections.roll_back_in_the_driver(connection)
                raise
    except Exception as error:
        if is_committing:
            raise InDoubt from error
        raise
    return result


def find_out(session: Session, claim: Claim) -> Done[Any] | NotDone | AskAgain:
    try:
        with session:
            connection, receipt = _receipts.void(session, claim)
            try:
                is_anothers = _refusal(connection, claim, receipt) is not None
                session.commit()
            except BaseException:
                _connections.roll_back_in_the_driver(connection)
                raise
    except Exception as error:  # Drivers differ in what they raise for a server that is down.
        return AskAgain(f"its database could not be asked ({type(error).__name__}: {error!s:.300})")
    if receipt.claim is None or is_anothers:
        return NotDone(final=True)
    if receipt.result is None:
        raise _receipts.half_written(claim)
    return Done(decode(receipt.result, "result"), run_id=receipt.run_id)


def _refusal(connection: Connection, claim: Claim, receipt: Receipt) -> DurableError | None:
    """What the journal would have said about this key, had it not been lost or restored from a backup."""
    if receipt.result is None:
        return None
    uses = f"{claim.name} in run {claim.run_id!r} uses the key {claim.key!r}"
    if (receipt.name, receipt.digest) != (claim.name, claim.digest):
        how = "with other arguments" if receipt.name == claim.name else f"for {receipt.name}"
        return KeyConflict(
            f"{uses}, which run {receipt.run_id!r} used {how}, as its receipt in the database shows. If this is "
            "another action, put what tells them apart in the key."
        )
    if _receipts.is_undone(connection, claim):
        return EffectUndone(f"{uses}, whose effect was undone, as its receipt shows. Use a new key to do it again.")
    return None


def _recorded(claim: Claim, value: object) -> tuple[bytes, Any]:
    """The caller gets the receipt's copy, so the result is the same after a crash, and holds nothing of the session."""
    try:
        stored = encode(value, "Its result")
        result = decode(stored, "result")
        if mapped := _mapped_class_in(result):
            raise NotRecordable(f"Its result holds the ORM object {mapped.__name__}, which belongs to its session.")
    except NotRecordable as error:
        raise NotRecordable(
            f"The transaction {claim.name} was rolled back. {error} In place of an ORM object or a row, return its id "
            "or its values."
        ) from None
    return stored, result


def _mapped_class_in(result: object) -> type | None:
    """A mapped class that is also a dataclass or a model can be encoded, but would not come back as a working one."""
    seen, pending = set(), [result]
    while pending:
        value = pending.pop()
        kind = type(value)
        if id(value) in seen or not gc.is_tracked(value) or issubclass(kind, type | ModuleType | FunctionType):
            continue
        if hasattr(kind, "__mapper__"):
            return kind
        seen.add(id(value))
        pending += gc.get_referents(value)
    return None
