"""What an operator is shown. Values in these are plain JSON, so reading them needs none of the user's code."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from durable._format import codec
from durable._format.credentials import masked
from durable._format.durations import moment, stamp
from durable._format.records import Balance, Policy, Settled, Status
from durable._journal import names
from durable._journal.approvals import Request
from durable._journal.grants import InForce, Standing, id_given_with
from durable._journal.keys import Key
from durable._journal.runs import Summary
from durable._model import approvals as approval_table
from durable._model import budgets as budget_table


@dataclass(frozen=True, kw_only=True)
class WaitingFor:
    """One thing that a suspended run waits for, or a limit that a call of a running one waits behind."""

    on: Literal["approval", "key", "sender", "signal", "timer", "child", "retry", "limit"]
    ref: str
    """The approval's id, the key, the signal's name, the child's id, the retried call's name or the limit's key."""
    until: datetime | None


@dataclass(frozen=True, kw_only=True)
class Spend:
    """What the model steps of a run and its children have used of its budget."""

    tokens: int
    calls: int
    unknown_replies: int
    """How many replies had no usage. Their tokens are not in `tokens`."""
    tokens_allowed: int | None
    calls_allowed: int | None
    """Both are the budget and all that approvals have added, or `None` where it sets no bound."""

    def __str__(self) -> str:
        tokens = _out_of(self.tokens, self.tokens_allowed, "token")
        unknown = f" ({self.unknown_replies:,} with unknown usage)" if self.unknown_replies else ""
        return f"{tokens} in {_out_of(self.calls, self.calls_allowed, 'call')}{unknown}"


def _out_of(used: int, allowed: int | None, unit: str) -> str:
    return f"{used:,}{f' of {allowed:,}' if allowed else ''} {unit}{'s' * ((allowed or used) != 1)}"


def spend_info(balance: Balance) -> Spend | None:
    if not budget_table.is_in_force(balance):
        return None
    allowed = budget_table.allowed(balance)
    return Spend(
        tokens=balance.tokens,
        calls=balance.calls,
        unknown_replies=balance.unknown,
        tokens_allowed=allowed.tokens or None,
        calls_allowed=allowed.calls or None,
    )


@dataclass(frozen=True, kw_only=True)
class RunInfo:
    """How a run stands."""

    id: str
    status: Status
    workflow: str | None
    agent: str
    task: str
    metadata: Any
    parent: str | None
    forked_from: str | None
    forked_by: str | None
    fork_reason: str
    created_at: datetime
    updated_at: datetime
    detail: str
    """Why its last attempt ended, if it did not succeed. While it runs, the retry that it has paused for."""
    waiting_for: tuple[WaitingFor, ...]
    blocked: bool
    """Its last attempt diverged, met damage or was refused. It needs a change of code, or an operator."""
    set_aside: bool
    """It kept killing its process, so `recover` leaves it alone until it is retried or resumed."""
    spend: Spend | None = None
    """If it has a budget of its own."""


@dataclass(frozen=True, kw_only=True)
class Signal:
    """A signal that was sent to a run."""

    id: str
    name: str
    payload: Any
    sent_at: datetime
    sent_by: str


@dataclass(frozen=True, kw_only=True)
class Consent:
    """One person's approval."""

    by: str
    roles: tuple[str, ...]
    reason: str
    at: datetime


@dataclass(frozen=True, kw_only=True)
class Approval:
    """A parked call, and its decision if it has one."""

    id: str
    run_id: str
    name: str
    arguments: dict[str, Any]
    summary: str
    agent: str
    task: str
    metadata: Any
    status: Literal["pending", "approved", "denied", "expired", "withdrawn"]
    created_at: datetime
    expires_at: datetime | None
    standing_scope: str | None
    """What a standing grant would cover, if the gate allows one."""
    decided_by: str | None
    decided_at: datetime | None
    reason: str
    amended: dict[str, Any]
    """The arguments that the people in `approved_by` changed, with their new values. To second them, pass as `set`."""
    first_asked: dict[str, Any]
    """If `arguments` hold an amendment that an earlier approval was not enough for, the values that it replaced."""
    approvers: int
    """How many different people must approve."""
    roles: tuple[str, ...]
    """The roles that a decider needs, all of them."""
    not_by: tuple[str, ...]
    """Who may not approve or amend."""
    amendable: dict[str, Any]
    """The arguments that may be amended, each with the JSON Schema of what it takes, or `None` if none is stored."""
    approved_by: tuple[str, ...]
    """Who has approved these arguments, the first first."""
    consents: tuple[Consent, ...]
    """The same people, with their roles, reasons and times."""
    final: bool
    """It is false after a denial that lets the call be asked for again."""
    grant_id: str | None
    """The standing grant that was given with the decision, if any."""
    over_budget: bool
    """It asks for more of a run's budget, and is not a gate's."""

    def why_not(
        self, action: Literal["approve", "amend", "deny", "extend"], *, by: str, roles: str | Iterable[str] = ()
    ) -> str | None:
        """Why this person cannot do this now, in words to show them, or `None` if they can."""
        if self.status != "pending":
            return f"This approval is already {self.status}."
        policy = Policy(self.approvers, self.roles, self.not_by, tuple(self.amendable))
        if why := approval_table.objection(policy, action, by, [roles] if isinstance(roles, str) else roles):
            return why
        if action == "approve" and approval_table.is_among(by, self.approved_by):
            return f"{by!r} has already approved this call. Someone else must approve too."
        return None


@dataclass(frozen=True, kw_only=True)
class Grant:
    """A standing grant: calls of the gate `name` with this `scope` run without asking."""

    id: str
    name: str
    scope: str
    created_at: datetime
    expires_at: datetime
    granted_by: str
    reason: str
    role: str | None
    """The role under which it was given. It covers only calls that need the same."""
    uses: int
    revoked: bool
    revoked_by: str | None
    revoked_at: datetime | None
    revoke_reason: str
    approval_id: str
    """The approval with which it was given."""
    also_covered_by: tuple[str, ...]
    """The ids of the other grants in force that cover the same calls. Those calls ask again only once none is left."""


@dataclass(frozen=True, kw_only=True)
class Settlement:
    """The answer of a person, or of `reconcile`, to whether an effect happened."""

    done: bool
    by: str
    reason: str
    at: datetime


@dataclass(frozen=True, kw_only=True)
class Effect:
    """A key, and what is known of its effect."""

    key: str
    state: Literal["running", "done", "unknown", "released", "undone"]
    name: str
    run_id: str
    arguments: dict[str, Any]
    result: Any
    detail: str
    started_at: datetime | None
    updated_at: datetime | None
    returns_nothing: bool
    """It is an undo, or its function is annotated to return `None`, so it is settled with no result."""
    settlements: tuple[Settlement, ...]
    """Every settlement that the key has had, the earliest first. They stay when it is claimed anew."""


@dataclass(frozen=True)
class Update:
    """One thing that a followed run, or a child of it, has done."""

    cursor: str
    """Pass it to `follow` as `after` to carry on from here. It is fit for the id of a server-sent event."""
    kind: Literal["value", "reset", "call", "status"]
    """A chunk of a generator step; a call whose earlier values must be dropped; the new status of a tool, gate or
    effect; or that of a run."""
    source: str
    """The id of the run, or of the call. A child's call is `CHILD/CALL`. If a reset has none, drop everything."""
    name: str
    """That of the function or the workflow."""
    value: Any
    """The chunk as plain JSON, or the status."""


def run_info(summary: Summary) -> RunInfo:
    opened, ended = summary.opened, summary.ended
    waits = ended.waits if ended and summary.status == "suspended" else []
    return RunInfo(
        id=summary.id,
        status=summary.status,
        workflow=opened.workflow or None,
        agent=opened.agent,
        task=opened.task,
        metadata=codec.plain(opened.metadata),
        parent=opened.ancestors[0] if opened.ancestors else None,
        forked_from=opened.forked_from or None,
        forked_by=opened.forked_by or None,
        fork_reason=opened.fork_reason,
        created_at=moment(opened.at),
        updated_at=moment(summary.updated),
        detail=masked(ended.detail) if ended and ended.status == summary.status else _pause_of(summary),
        waiting_for=tuple(WaitingFor(on=wait.on, ref=wait.ref, until=_maybe(wait.until)) for wait in waits),
        blocked=bool(ended and ended.diverged),
        set_aside=bool(ended and ended.set_aside),
    )


def _pause_of(summary: Summary) -> str:
    failed = summary.failed_try
    if not (failed and failed.until and summary.status == "running"):
        return ""
    return f"Waits for a retry of {failed.name} until {stamp(failed.until)}."


def approval_info(request: Request, now: float) -> Approval:
    parked, decided = request.parked, request.decided
    assert parked
    policy, consents = request.state.policy, request.state.consents
    asked, carried = codec.plain(parked.values), codec.plain(parked.carried) or {}
    return Approval(
        id=request.id,
        run_id=parked.run,
        name=parked.name,
        arguments=asked | carried if carried else asked,
        summary=parked.summary,
        agent=parked.agent,
        task=parked.task,
        metadata=codec.plain(parked.metadata),
        status=decided.verdict if decided else "expired" if request.overdue(now) else "pending",
        created_at=moment(parked.at),
        expires_at=_maybe(request.expires),
        standing_scope=parked.standing,
        decided_by=decided.by if decided else None,
        decided_at=moment(decided.at) if decided else None,
        reason=decided.reason if decided else "",
        amended=codec.plain(request.state.amended) or {},
        first_asked={name: asked.get(name) for name in carried},
        approvers=policy.approvers,
        roles=policy.roles,
        not_by=policy.not_by,
        amendable={name: parked.schemas.get(name) for name in asked or () if approval_table.may_amend(policy, name)},
        approved_by=tuple(each.by for each in consents),
        consents=tuple(Consent(by=one.by, roles=one.roles, reason=one.reason, at=moment(one.at)) for one in consents),
        final=decided.final if decided else True,
        grant_id=id_given_with(request.id) if decided and decided.standing else None,
        over_budget=parked.shared,
    )


def grant_info(grant: Standing, in_force: InForce) -> Grant:
    granted, revoked = grant.granted, grant.revoked
    assert granted
    return Grant(
        id=grant.id,
        name=granted.name,
        scope=granted.scope,
        created_at=moment(granted.at),
        expires_at=moment(granted.expires),
        granted_by=granted.by,
        reason=granted.reason,
        role=granted.role or None,
        uses=grant.uses,
        revoked=revoked is not None,
        revoked_by=revoked.by if revoked else None,
        revoked_at=moment(revoked.at) if revoked else None,
        revoke_reason=revoked.reason if revoked else "",
        approval_id=granted.approval,
        also_covered_by=tuple(other.id for other in in_force.covering(granted) if other.id != grant.id),
    )


def effect_info(key: Key) -> Effect:
    assert key.state != "free"
    claim, last = key.claim, key.last
    detail = masked(getattr(last, "detail", ""))
    if key.damaged:
        detail = "A record of this key is damaged."
    elif isinstance(last, Settled):
        detail = f"Settled by {last.by}" + (f": {last.reason}" if last.reason else ".")
    elif key.state == "unknown" and not detail:
        detail = "Its sender no longer holds its run, and recorded no outcome."
    return Effect(
        key=key.key,
        state=key.state,
        name=claim.name if claim else "",
        run_id=claim.run if claim else "",
        arguments=codec.plain(claim.values) if claim else {},
        result=codec.plain(key.outcome.value) if key.outcome else None,
        detail=detail,
        started_at=moment(claim.at) if claim else None,
        updated_at=moment(last.at) if last else None,
        returns_nothing=key.key.startswith(names.UNDO) or bool(claim and claim.returns == ["None"]),
        settlements=tuple(
            Settlement(done=each.done, by=each.by, reason=each.reason, at=moment(each.at)) for each in key.settlements
        ),
    )


def _maybe(unix: float | None) -> datetime | None:
    return None if unix is None else moment(unix)
