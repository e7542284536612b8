"""The life of an effect's key, as one table. This is the at-most-once rule.

A body runs only after its claim is written, and a claim may be written only on a key that is free or released. Each
append is conditional on the state that the table was asked about, so the rule holds between processes too.

Writing is strict and reading is not. A stream with lost lines can hold records in any order, and each is believed.
"""

from __future__ import annotations

from collections.abc import Set
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from durable._format.records import Accepted, Claimed, Finished, Record, Released, Settled, Stopped, Undone
from durable._model.refusal import Refused

Phase = Literal[
    "free",  # Never claimed.
    "running",  # Claimed, by a sender that is alive for all we know.
    "silent",  # Claimed, by a sender that has lost its lease and recorded nothing.
    "stopped",  # Its sender is on record as stopped, with no outcome.
    "damaged",  # A line is lost, and nothing whole since says how the effect ended.
    "done",
    "released",  # Nothing happened, so it may be claimed again.
    "undone",
]
Observation = Literal["damage", "sender alive", "sender gone"]
"""What a reader learns that is not a record."""


class Rule(NamedTuple):
    written_in: Set[Phase]
    """The phases in which the record may be written. In any other it is refused."""
    leads_to: Phase | None
    """The phase once it has been written or read. `None` changes nothing."""
    except_in: Set[Phase] = frozenset()
    """The phases that it leaves as they are."""


_NEVER: Set[Phase] = frozenset()
_NOT_IN_FLIGHT: Set[Phase] = {"free", "stopped", "damaged", "done", "released", "undone"}

TABLE: dict[str, Rule] = {
    "claimed": Rule({"free", "released"}, "running"),
    # The sender closes its claim. A settlement that came first stands, with one exception: an effect that was settled
    # as not done and then finished did happen, and saying so keeps it from being sent again.
    "done": Rule({"running", "silent", "stopped", "damaged", "released"}, "done"),
    # That one sender has stopped says nothing of what a lost line held.
    "stopped": Rule({"running", "silent", "stopped", "damaged"}, "stopped", except_in={"damaged"}),
    # Nor may a sender free a damaged key, since the lost line may be another sender's claim.
    "released": Rule({"running", "silent", "stopped"}, "released"),
    # A person or `reconcile` answers, but never over the head of a live sender.
    "settled as done": Rule({"silent", "stopped", "damaged"}, "done"),
    "settled as not done": Rule({"silent", "stopped", "damaged"}, "released"),
    "undone": Rule({"done"}, "undone"),
    # Accepting a loss does not tell what was lost, so the key must still be settled.
    "accepted": Rule({"damaged"}, None),
    "another record": Rule(_NEVER, None),
    "damage": Rule(_NEVER, "damaged"),
    "sender alive": Rule(_NEVER, "running", except_in=_NOT_IN_FLIGHT),
    "sender gone": Rule(_NEVER, "silent", except_in=_NOT_IN_FLIGHT),
}

_ROWS: dict[type[Record], str] = {
    Claimed: "claimed",
    Finished: "done",
    Stopped: "stopped",
    Released: "released",
    Undone: "undone",
    Accepted: "accepted",
}


@dataclass(frozen=True, slots=True)
class KeyState:
    phase: Phase = "free"
    claim: Claimed | None = None
    """The latest claim. `stopped` and `outcome` are of this claim."""
    stopped: Stopped | None = None
    outcome: Finished | Settled | None = None
    undone: Undone | None = None
    last: Record | None = None
    settlements: tuple[Settled, ...] = ()
    """Those of every claim, the earliest first."""


def read(state: KeyState, record: Record) -> KeyState:
    """The state after a record that is in the stream. This never refuses."""
    claim, stopped, outcome, undone = state.claim, state.stopped, state.outcome, state.undone
    if isinstance(record, Claimed):
        claim, stopped, outcome = record, None, None
    elif isinstance(record, Stopped):
        stopped = record
    elif isinstance(record, Finished) or (isinstance(record, Settled) and record.done):
        outcome = record
    elif isinstance(record, Undone):
        undone = record
    settlements = (*state.settlements, record) if isinstance(record, Settled) else state.settlements
    return KeyState(_next_phase(state.phase, _row(record)), claim, stopped, outcome, undone, record, settlements)


def observe(state: KeyState, observation: Observation) -> KeyState:
    return replace(state, phase=_next_phase(state.phase, observation))


def may_write(state: KeyState, record: Record) -> bool:
    return state.phase in TABLE[_row(record)].written_in


def require_writable(state: KeyState, record: Record) -> None:
    if not may_write(state, record):
        raise Refused(f"The record {_row(record)!r} may not be written to a key that is {state.phase}.")


def may_close(state: KeyState, claim: Claimed, record: Finished | Stopped | Released) -> bool:
    """Whether the sender of `claim` may still say how it ended. After a newer claim it would speak for another."""
    return state.claim == claim and may_write(state, record)


def _row(record: Record) -> str:
    if isinstance(record, Settled):
        return "settled as done" if record.done else "settled as not done"
    return _ROWS.get(type(record), "another record")


def _next_phase(phase: Phase, row: str) -> Phase:
    rule = TABLE[row]
    return phase if rule.leads_to is None or phase in rule.except_in else rule.leads_to
