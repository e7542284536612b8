"""Deciding approvals, and standing grants."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Annotated, Any

import typer

from durable import Approval, Grant, UsageError
from durable._cli import terminal, text
from durable._cli.options import By, Limit, Reason, Shared, from_json
from durable._model.approvals import is_among
from durable._operator.base import signed

ApprovalId = Annotated[str, typer.Argument(metavar="ID", help="The approval's id, from: durable approvals")]
Roles = Annotated[
    list[str] | None, typer.Option("--role", metavar="ROLE", help="A role that you hold. It may be repeated.")
]


def approvals(
    shared: Shared,
    run: Annotated[str | None, typer.Option("--run", metavar="RUN", help="Only this run's.")] = None,
    search: Annotated[
        str, typer.Option(metavar="TEXT", help="Words of the summary, arguments or metadata.", show_default=False)
    ] = "",
    name: Annotated[str | None, typer.Option(metavar="GATE", help="Only this gate's.")] = None,
    approver: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only those that this person may approve.")
    ] = None,
    roles: Roles = None,
    after: Annotated[str | None, typer.Option(metavar="ID", help="The last approval of the page before.")] = None,
    limit: Limit = None,
) -> None:
    """List the approvals that wait for a decision.

    The oldest is first. Arguments are shown whole, however long.

    \b
    Examples:
      durable approvals --run ticket:42
      durable approvals --name refund --search acme --limit 20
      durable approvals --approver ann --role finance
    """

    def rows(approval: Approval) -> Iterator[terminal.Row]:
        call = text.call(approval.name, approval.arguments | approval.amended)
        yield [approval.id, text.word(approval.run_id), text.time_left(approval.expires_at), call]
        summary = "summary as asked" if approval.amended else "summary"
        notes = {summary: approval.summary, "task": approval.task, "standing scope": approval.standing_scope}
        yield from (["", "", "", f"{name}: {text.value(note)}"] for name, note in notes.items() if note)
        yield from (["", "", "", line] for line in _policy(approval))

    found = shared.journal.approvals(
        run_id=run, search=search, name=name, approver=approver, roles=roles or (), after=after, limit=limit
    )
    what = "matching approvals" if search or name or approver or after else "pending approvals"
    shared.listing(found, what, ["ID", "RUN", "EXPIRES", "CALL"], rows)


def approve(
    shared: Shared,
    id: ApprovalId,
    changes: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=JSON", help="Amend an argument. It may be repeated.")
    ] = None,
    standing: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="Also let calls with this scope run unasked, for 30 days at most."),
    ] = None,
    by: By = None,
    roles: Roles = None,
    reason: Reason = "",
) -> None:
    """Let a parked call run, once.

    If it needs more people, it stays pending. To second an amendment, give the same --set.

    \b
    Examples:
      durable approve 3f9c2a71d04be856 --reason "The parcel was lost"
      durable approve 3f9c2a71d04be856 --set amount=200 --set 'note="Half"'
      durable approve 3f9c2a71d04be856 --standing 1h
      durable approve 3f9c2a71d04be856 --by ann --role finance
    """
    amended, before = _amendments(changes or []), shared.journal.approval(id)
    approval = shared.journal.approve(id, set=amended, standing=standing, by=by, roles=roles or (), reason=reason)
    grant = [f"Calls in the scope {text.value(approval.standing_scope)} run unasked for {standing}: durable grants"]
    shared.result(approval, *_approved(before, approval, signed(by, "")["by"]), *(grant if standing else []))


def deny(
    shared: Shared,
    id: ApprovalId,
    not_yet: Annotated[
        bool, typer.Option("--not-yet", help="Deny this call alone, so that it may be asked for again.")
    ] = False,
    by: By = None,
    roles: Roles = None,
    reason: Reason = "",
) -> None:
    """Refuse a parked call.

    The call raises ApprovalDenied with your reason, which an agent may pass on to its model.

    \b
    Examples:
      durable deny 3f9c2a71d04be856 --reason "Already refunded by phone"
      durable deny 3f9c2a71d04be856 --not-yet --reason "Fix the tests, then ask again"
    """
    before = shared.journal.approval(id)
    approval = shared.journal.deny(id, reason, by=by, roles=roles or (), final=not not_yet)
    is_first = before.status == "pending" and is_among(signed(by, "")["by"], [approval.decided_by or ""])
    shared.result(
        approval, *(_decided("Denied for now" if not_yet else "Denied", approval) if is_first else _too_late(approval))
    )


def extend(
    shared: Shared,
    id: ApprovalId,
    duration: Annotated[
        str | None, typer.Argument(metavar="DURATION", help="From now. The default is the gate's own.")
    ] = None,
    by: By = None,
    roles: Roles = None,
    reason: Reason = "",
) -> None:
    """Restart the time until an approval expires.

    \b
    Example:
      durable extend 3f9c2a71d04be856 "2 days"
    """
    approval = shared.journal.extend(id, duration, by=by, roles=roles or (), reason=reason)
    expiry = f"expires at {text.moment(approval.expires_at)}" if approval.expires_at else "never expires"
    shared.result(approval, f"Approval {approval.id} {expiry}.")


def grants(
    shared: Shared,
    revoked: Annotated[bool, typer.Option("--revoked", help="List those that were revoked instead.")] = False,
) -> None:
    """List the standing grants that are in force.

    \b
    Example:
      durable grants --json
    """

    def rows(grant: Grant) -> list[terminal.Row]:
        left = "revoked" if grant.revoked else text.time_left(grant.expires_at)
        row = [grant.id, grant.name, text.word(grant.scope), left, str(grant.uses), grant.granted_by, grant.reason]
        if not grant.revoked:
            return [row]
        return [row, ["", "", "", text.moment(grant.revoked_at), "", grant.revoked_by or "", grant.revoke_reason]]

    heads = ["ID", "GATE", "SCOPE", "EXPIRES", "USES", "BY", "REASON"]
    shared.listing(
        shared.journal.grants(revoked=revoked), "revoked grants" if revoked else "standing grants", heads, rows
    )


def revoke(
    shared: Shared,
    id: Annotated[str, typer.Argument(metavar="ID", help="The grant's id, from: durable grants")],
    by: By = None,
    reason: Reason = "",
) -> None:
    """End a standing grant, from the next call on.

    \b
    Example:
      durable revoke 9d41c07be2a6f358 --reason "The incident is over"
    """
    grant = shared.journal.revoke(id, by=by, reason=reason)
    scope, others = text.value(grant.scope), ", ".join(grant.also_covered_by)
    then = f"still runs unasked in the scope {scope}, under {others}" if others else f"asks again in the scope {scope}"
    shared.result(grant, f"Revoked grant {grant.id}: {grant.name} {then}.")


def _policy(approval: Approval) -> Iterator[str]:
    if approval.first_asked:
        yield f"first asked for: {text.value(approval.first_asked)}"
    if approval.amended:
        yield f"amended by {text.word(approval.approved_by[0])}: {text.value(approval.amended)}"
        yield f"in place of: {text.value({name: approval.arguments[name] for name in approval.amended})}"
    if approval.approvers > 1:
        so_far = f": {_people(approval.approved_by)}" if approval.approved_by else ""
        yield f"approved by {len(approval.approved_by)} of {approval.approvers}{so_far}"
    if approval.roles:
        yield f"needs the role: {' and '.join(map(text.word, approval.roles))}"
    if approval.not_by:
        yield f"not by: {_people(approval.not_by)}"


def _approved(before: Approval, approval: Approval, name: str) -> list[str]:
    if before.status != "pending" or not is_among(name, approval.approved_by):
        return _too_late(approval)
    dropped = [each for each in before.approved_by if not is_among(each, approval.approved_by)]
    lines = [f"That drops the approval of {_people(dropped)}, which was for other arguments."] if dropped else []
    if approval.status != "pending":
        return [*lines, *_decided("Approved", approval)]
    missing, call = (
        approval.approvers - len(approval.approved_by),
        text.call(approval.name, approval.arguments | approval.amended),
    )
    how = ", with the same --set" if approval.amended else ""
    return [
        f"So far {call} is approved by {_people(approval.approved_by)}.",
        *lines,
        f"It stays pending until {missing} more {'person approves' if missing == 1 else 'people approve'}{how}.",
    ]


def _too_late(approval: Approval) -> list[str]:
    who = _people(approval.approved_by if approval.status == "approved" else [approval.decided_by or ""])
    first, *how_to_resume = _decided(
        f"Already {approval.status} by {who} at {text.moment(approval.decided_at)}:", approval
    )
    return [first, "That decision stands, and this one was not recorded.", *how_to_resume]


def _people(people: Iterable[str]) -> str:
    return ", ".join(map(text.word, people))


def _decided(verb: str, approval: Approval) -> list[str]:
    run = text.word(approval.run_id)
    return [
        f"{verb} {text.call(approval.name, approval.arguments | approval.amended)} in run {run}.",
        f"Unless a worker is running, move it on with: durable resume {run} --app MODULE",
    ]


def _amendments(changes: list[str]) -> dict[str, Any]:
    amended = {}
    for change in changes:
        name, equals, value = (part.strip() for part in change.partition("="))
        if not (name and equals):
            raise UsageError(f"--set takes NAME=JSON, as in amount=200, and not {change!r:.80}.")
        if name in amended:
            raise UsageError(f"--set names {name!r} twice. Give it one value.")
        amended[name] = from_json(value, f"The value of {name!r}")
    return amended
