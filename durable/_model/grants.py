"""The life of a standing grant, as one table.

A use may be written only while the grant is in force, and its append is conditional on the state that was checked. So
a use on record proves that no line before it is a revocation. That is why a reader may skip from the first line to a
last line that is a use, and why only damage after the last use voids the grant.
"""

from __future__ import annotations

from collections.abc import Mapping, Set
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from durable._format.records import Granted, Record, Revoked, Spent
from durable._model.approvals import folded
from durable._model.refusal import Refused

Phase = Literal[
    "absent",
    "given",  # In force until it expires.
    "void",  # A line is lost that may be the revocation. Accepting the loss does not change that.
    "lost",  # A line is lost that may hold its terms.
    "revoked",
]


class Rule(NamedTuple):
    written_in: Set[Phase]
    """The phases in which the record may be written. In any other it is refused."""
    moves: Mapping[Phase, Phase]
    """The phase once it has been written or read. A phase that is not listed stays as it is."""


TABLE: dict[str, Rule] = {
    "granted": Rule({"absent"}, {"absent": "given"}),
    # Nobody writes a use to a void grant. One that is read after damage was written while that line was whole.
    "spent": Rule({"given"}, {"void": "given"}),
    "revoked": Rule(
        {"given", "void", "lost"}, {"absent": "revoked", "given": "revoked", "void": "revoked", "lost": "revoked"}
    ),
    "another record": Rule(frozenset(), {}),
    "damage": Rule(frozenset(), {"absent": "lost", "given": "void"}),
}

_ROWS: dict[type[Record], str] = {Granted: "granted", Spent: "spent", Revoked: "revoked"}


@dataclass(frozen=True, slots=True)
class GrantState:
    phase: Phase = "absent"
    granted: Granted | None = None
    revoked: Revoked | None = None

    def live(self, now: float) -> bool:
        return self.phase == "given" and self.granted is not None and now < self.granted.expires

    def covers(self, name: str, module: str, scope: str, role: str) -> bool:
        """Whether it was given for a call of this gate, in this scope, that needed this role."""
        granted = self.granted
        if granted is None or folded(granted.role) != folded(role):
            return False
        return (granted.name, granted.module, granted.scope) == (name, module, scope)


def read(state: GrantState, record: Record) -> GrantState:
    """The state after a record that is in the stream. This never refuses."""
    granted, revoked = state.granted, state.revoked
    if isinstance(record, Granted):
        granted = granted or record  # A reader that skips sees only the first.
    elif isinstance(record, Revoked):
        revoked = record
    return GrantState(_next_phase(state.phase, _row(record)), granted, revoked)


def read_damage(state: GrantState) -> GrantState:
    return replace(state, phase=_next_phase(state.phase, "damage"))


def require_writable(state: GrantState, record: Record) -> None:
    if state.phase not in TABLE[_row(record)].written_in:
        raise Refused(f"The record {_row(record)!r} may not be written to a standing grant that is {state.phase}.")
    if isinstance(record, Spent) and not state.live(record.at):
        raise Refused("A standing grant that has expired may not be used.")


def _row(record: Record) -> str:
    return _ROWS.get(type(record), "another record")


def _next_phase(phase: Phase, row: str) -> Phase:
    return TABLE[row].moves.get(phase, phase)
