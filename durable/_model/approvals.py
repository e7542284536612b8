"""The life of an approval, as one table, and who may decide it.

An approval is decided once, and one that was approved in time is spent once. Each person's say is a line of its own,
and the line that completes the policy is the decision. Only approvals of the very same arguments add up.

Reading refuses nothing, since a stream with lost lines can hold records in any order. So the state keeps the records
that matter, and the phase follows from which of them are there.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Iterable, Set
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from msgspec import Raw, structs

from durable._format import codec
from durable._format.records import (
    NULL,
    Consented,
    Decided,
    Extended,
    Notified,
    Parked,
    Policy,
    Record,
    Spent,
    Tightened,
)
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
Action = Literal["approve", "amend", "deny", "extend"]
ANYONE = Policy()
_UNSEEN = re.compile("[\u034f\u115f\u1160\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")
"""Fillers and variation selectors, which show as nothing although they are not of the category for formatting."""


@dataclass(frozen=True, slots=True)
class ApprovalState:
    parked: Parked | None = None
    decided: Decided | None = None
    spent: Spent | None = None
    notified: bool = False
    expires: float | None = None
    policy: Policy = ANYONE
    consents: tuple[Consented | Decided, ...] = ()
    """The approvals that count: one for each person, and all for the same arguments."""

    @property
    def amended(self) -> Raw:
        """The amendment that those approvals are for."""
        return self.consents[-1].amended if self.consents else NULL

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


# Who may decide


def folded(name: str) -> str:
    """The form in which names and roles are compared. Pasting brings along spaces and marks that nobody can see."""
    seen = "".join(each for each in _UNSEEN.sub("", name) if unicodedata.category(each) != "Cf")
    return " ".join(unicodedata.normalize("NFKC", seen).casefold().split())


def is_among(name: str, names: Iterable[str]) -> bool:
    return folded(name) in map(folded, names)


def missing_roles(policy: Policy, roles: Iterable[str]) -> list[str]:
    held = list(roles)
    return [role for role in policy.roles if not is_among(role, held)]


def is_barred(policy: Policy, name: str) -> bool:
    return is_among(name, policy.not_by)


def may_amend(policy: Policy, parameter: str) -> bool:
    return policy.amend is None or parameter in policy.amend


def objection(policy: Policy, action: Action, by: str, roles: Iterable[str], changed: Iterable[str] = ()) -> str:
    """Why the policy does not let this person do this, or nothing. `changed` names what they amend."""
    if missing := missing_roles(policy, roles):
        needed = " and ".join(map(repr, missing))
        return f"{by!r} may not {action} this call without the role{'s' * (len(missing) > 1)} {needed}."
    if action in ("approve", "amend") and is_barred(policy, by):
        return f"{by!r} may not approve or amend this call, though they may deny it. Someone else must approve."
    if action == "amend" and policy.amend == ():
        return "This call may not be amended. Approve it as it is, or deny it."
    return why_fixed(policy, changed)


def why_fixed(policy: Policy, changed: Iterable[str]) -> str:
    if fixed := [name for name in changed if not may_amend(policy, name)]:
        others = f"Only these may: {', '.join(policy.amend)}." if policy.amend else "No argument of this call may."
        return f"{fixed[0]!r} may not be amended. {others}"
    return ""


def _objection_to(policy: Policy, record: Consented | Decided | Extended) -> str:
    if isinstance(record, Extended):
        return objection(policy, "extend", record.by, record.roles)
    if isinstance(record, Decided) and record.verdict == "denied":
        return objection(policy, "deny", record.by, record.roles)
    return objection(policy, "approve", record.by, record.roles, codec.stored_fields(record.amended))


def both(one: Policy, other: Policy) -> Policy:
    """The policy that asks for all that either does."""
    amend = other.amend if one.amend is None else tuple(name for name in one.amend if may_amend(other, name))
    return Policy(
        approvers=max(one.approvers, other.approvers),
        roles=one.roles + tuple(role for role in other.roles if not is_among(role, one.roles)),
        not_by=one.not_by + tuple(name for name in other.not_by if not is_among(name, one.not_by)),
        amend=amend,
        needs_name=one.needs_name or other.needs_name,
    )


def tightening(state: ApprovalState, today: Policy, now: float) -> Tightened | None:
    """The line that makes a pending approval ask for what the code now does. None ever makes it ask for less."""
    policy = both(state.policy, today)
    if state.phase(now) != "pending" or policy == state.policy:
        return None
    # A new role takes the place of the old. If it was renamed, there is nobody who holds both.
    roles = today.roles if missing_roles(today, state.policy.roles) else policy.roles
    return Tightened(at=now, policy=structs.replace(policy, roles=roles))


# Adding up approvals


def _for_the_same_arguments(state: ApprovalState, record: Consented | Decided) -> tuple[Consented | Decided, ...]:
    return tuple(each for each in state.consents if each.amended == record.amended)


def _with_consent(state: ApprovalState, record: Consented | Decided) -> tuple[Consented | Decided, ...]:
    kept = _for_the_same_arguments(state, record)
    return kept if _has_approved(record.by, kept) else (*kept, record)


def _has_approved(name: str, consents: Iterable[Consented | Decided]) -> bool:
    return is_among(name, [each.by for each in consents])


def _allowed_by(policy: Policy, state: ApprovalState) -> tuple[Consented | Decided, ...]:
    return tuple(each for each in state.consents if not _objection_to(policy, each))


def _is_the_last_needed(state: ApprovalState, record: Consented | Decided) -> bool:
    return len(_with_consent(state, record)) >= state.policy.approvers


def satisfies(state: ApprovalState, policy: Policy) -> bool:
    """Whether the approvals that were given are enough for this policy, which need not be the one on record."""
    if policy.not_by and state.decided and state.decided.unnamed:
        return False  # It may have been one of those who are now barred.
    return len(_allowed_by(policy, state)) >= policy.approvers


def line_for(state: ApprovalState, wish: Decided) -> Consented | Decided | None:
    """What a person's decision adds to a pending approval. If they have already said the same, it adds nothing."""
    if wish.verdict != "approved" or _is_the_last_needed(state, wish):
        return wish
    if _with_consent(state, wish) == state.consents:
        return None
    return Consented(at=wish.at, by=wish.by, reason=wish.reason, roles=wish.roles, amended=wish.amended)


def overlooks(state: ApprovalState, wish: Decided, seen: Iterable[Consented | Decided]) -> bool:
    """Whether this approval would drop others that its person cannot be taken to know of."""
    known = [*seen, *_for_the_same_arguments(state, wish)]
    return wish.verdict == "approved" and any(each not in known for each in state.consents)


def agrees(decided: Decided, wish: Decided) -> bool:
    """Whether a decision that comes too late asks for just what was decided."""
    return all(getattr(decided, term) == getattr(wish, term) for term in ("verdict", "amended", "standing", "final"))


def covers_repeats(state: ApprovalState) -> bool:
    return state.decided is not None and state.decided.verdict == "denied" and state.decided.final


# The table


def _park(state: ApprovalState, record: Parked) -> ApprovalState:
    if not state.decided:
        # Approvals and notices above this line were for a request that is lost, and may have shown other arguments.
        state = replace(state, consents=(), notified=False)
    return replace(_restart_expiry(state, record), parked=record, policy=record.policy)


def _tighten(state: ApprovalState, record: Tightened) -> ApprovalState:
    if state.decided:
        return state
    # The hooks are told again, since other people may now be needed.
    return replace(state, policy=record.policy, consents=_allowed_by(record.policy, state), notified=False)


def _count(state: ApprovalState, record: Consented | Decided) -> ApprovalState:
    return state if state.decided else replace(state, consents=_with_consent(state, record))


def _approve(state: ApprovalState, record: Decided) -> ApprovalState:
    return _keep_first_decision(_count(state, record), record)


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


def _no_objection(state: ApprovalState, record: Record) -> str:
    return ""


def _who(state: ApprovalState, record: Decided | Extended) -> str:
    return _objection_to(state.policy, record)


def _who_and_how_many(state: ApprovalState, record: Consented | Decided) -> str:
    if _is_the_last_needed(state, record) != isinstance(record, Decided):
        return "The last approval that is needed decides it, and no other does."
    return _objection_to(state.policy, record)


class Rule(NamedTuple):
    written_in: Set[Phase]
    """The phases in which the record may be written, at the record's own time. In any other it is refused."""
    change: Callable[[ApprovalState, Any], ApprovalState]
    """What it does to the state once it has been written or read."""
    objection: Callable[[ApprovalState, Any], str] = _no_objection
    """Why the policy refuses it even in those phases, or nothing."""


TABLE: dict[str, Rule] = {
    # A cancel can withdraw an approval between its run naming it and parking it.
    "parked": Rule({"absent", "closed early"}, _park),
    "withdrawn": Rule({"absent", "pending"}, _keep_first_decision),
    "tightened": Rule({"pending"}, _tighten),
    "consented": Rule({"pending"}, _count, _who_and_how_many),
    "approved": Rule({"pending"}, _approve, _who_and_how_many),
    "denied": Rule({"pending"}, _keep_first_decision, _who),
    # One whose first line is lost is absent, and may still have an extension that runs out.
    "expired": Rule({"overdue", "absent"}, _keep_first_decision),
    "extended": Rule({"pending"}, _restart_expiry, _who),
    "spent": Rule({"approved"}, _spend),
    # A hook may itself decide the approval before it returns.
    "notified": Rule({"pending", "overdue", "approved", "spent", "closed"}, _note_notified),
    "another record": Rule(frozenset(), _ignore),
}

_ROWS: dict[type[Record], str] = {
    Parked: "parked",
    Tightened: "tightened",
    Consented: "consented",
    Extended: "extended",
    Spent: "spent",
    Notified: "notified",
}


def read(state: ApprovalState, record: Record) -> ApprovalState:
    """The state after a record that is in the stream. This never refuses."""
    return TABLE[_row(record)].change(state, record)


def require_writable(state: ApprovalState, record: Record) -> None:
    phase = state.phase(record.at)
    if phase not in TABLE[_row(record)].written_in:
        raise Refused(f"The record {_row(record)!r} may not be written to an approval that is {phase}.")
    if why := TABLE[_row(record)].objection(state, record):
        raise Refused(why)


def _row(record: Record) -> str:
    return record.verdict if isinstance(record, Decided) else _ROWS.get(type(record), "another record")
