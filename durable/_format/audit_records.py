"""The records of the audit trail. Names and defaults here are the stored format."""

from __future__ import annotations

from typing import Literal

from durable._format.records import HostRecord, Record

Action = Literal[
    "approve",
    "amend",
    "deny",
    "extend",
    "grant",
    "revoke",
    "settle",
    "cancel",
    "fork",
    "retry",
    "prune",
    "accept",
    "signal",
]


class Audited(Record, tag="audited", kw_only=True):
    """Someone was about to act. It is made durable by the action's own record, which alone says that they did."""

    action: Action
    target: str
    by: str = ""
    roles: tuple[str, ...] = ()
    run: str = ""
    summary: str = ""
    reason: str = ""
    proof: str = ""
    """A digest of the action's line and of the name of its stream."""
    stream: str = ""
    """Where that line goes. It is empty if the line was there before this entry was made."""
    position: int = 0
    """Where to look first."""
    latest: float = 0.0
    """The latest time of the entries above this one, if that is later than its own."""
    lag: int = 0
    """Seconds. Down to here, no entry is older by more than this than one above it."""


class Witnessed(HostRecord, tag="witnessed", kw_only=True):
    """The lines with these proofs were on record, and their streams are about to go."""

    proofs: list[str]
