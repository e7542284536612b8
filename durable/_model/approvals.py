"""The life of an approval, as one table.

An approval is decided once, and one that was approved in time is spent once. Reading refuses nothing, since a stream
with lost lines can hold records in any order. So the state keeps the records that matter, and the phase follows from
which of them are there.
"""

from __future__ import annotations

from collections.abc import Callable, Set
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from durable._format.records import Decided, Extended, Notified, Parked, Record, Spent
from durable._model.refusal import Refused

Phase = Literal[
    "absent",  # Its run may name it, but it is not parked.
    "closed early",  # Decided, and not parked.
    "pending",
    "overdue",  # Its time is up, and no record says so yet.
    "approved",
    "spent",
    "closed",  # Denied, expired or withdrawn.
]


@dataclass(frozen=True, slots=True)
class ApprovalState:
    parked: Parked | None = None
    decided: Decided | None = None
    spent: Spent | None = None
    notified: bool = False
    expires: float | None = None

    def overdue(self, now: float) -> bool:
        return self.decided is None and self.expires is not None and now >= self.expires

    def phase(self, now: float) -> Phase:
        if self.parked is None:
            return "absent" if self.decided is None else "closed early"
        if self.decided is None:
            return "overdue" if self.overdue(now) else "pending"
        if self.decided.verdict != "approved":
            return "closed"
        return "approved" if self.spent is None else "spent"


def _park(state: ApprovalState, record: Parked) -> ApprovalState:
    return replace(_restart_expiry(state, record), parked=record)


def _restart_expiry(state: ApprovalState, record: Parked | Extended) -> ApprovalState:
    return replace(state, expires=None if record.lifetime is None else record.at + record.lifetime)


def _keep_first_decision(state: ApprovalState, record: Decided) -> ApprovalState:
    return replace(state, decided=state.decided or record)


def _spend(state: ApprovalState, record: Spent) -> ApprovalState:
    return replace(state, spent=record)


def _note_notified(state: ApprovalState, record: Notified) -> ApprovalState:
    return replace(state, notified=True)


def _ignore(state: ApprovalState, record: Record) -> ApprovalState:
    return state


class Rule(NamedTuple):
    written_in: Set[Phase]
    """The phases in which the record may be written, at the record's own time. In any other it is refused."""
    change: Callable[[ApprovalState, Any], ApprovalState]
    """What it does to the state once it has been written or read."""


TABLE: dict[str, Rule] = {
    # A cancel can withdraw an approval between its run naming it and parking it.
    "parked": Rule({"absent", "closed early"}, _park),
    "withdrawn": Rule({"absent", "pending"}, _keep_first_decision),
    "approved": Rule({"pending"}, _keep_first_decision),
    "denied": Rule({"pending"}, _keep_first_decision),
    # One whose first line is lost is absent, and may still have an extension that runs out.
    "expired": Rule({"overdue", "absent"}, _keep_first_decision),
    "extended": Rule({"pending"}, _restart_expiry),
    "spent": Rule({"approved"}, _spend),
    # A hook may itself decide the approval before it returns.
    "notified": Rule({"pending", "overdue", "approved", "spent", "closed"}, _note_notified),
    "another record": Rule(frozenset(), _ignore),
}

_ROWS: dict[type[Record], str] = {Parked: "parked", Extended: "extended", Spent: "spent", Notified: "notified"}


def read(state: ApprovalState, record: Record) -> ApprovalState:
    """The state after a record that is in the stream. This never refuses."""
    return TABLE[_row(record)].change(state, record)


def require_writable(state: ApprovalState, record: Record) -> None:
    phase = state.phase(record.at)
    if phase not in TABLE[_row(record)].written_in:
        raise Refused(f"The record {_row(record)!r} may not be written to an approval that is {phase}.")


def _row(record: Record) -> str:
    return record.verdict if isinstance(record, Decided) else _ROWS.get(type(record), "another record")
