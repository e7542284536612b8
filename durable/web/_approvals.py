"""One approval, and the ways to decide it.

Approve, Amend and Grant standing share a form. So what was typed under Amend reaches the server whichever is pressed,
with or without a script, and is never dropped in silence.
"""

from __future__ import annotations

import json
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from durable._errors import AlreadyDecided, UsageError
from durable._format.durations import moment, seconds, stamp
from durable._journal.views import Approval
from durable._model.approvals import is_among
from durable.web import _fields
from durable.web._forms import Done, Form, action, reason_in
from durable.web._guard import DECIDER, ROLES
from durable.web._render import Failure, journal_of, link, render, shown


def approval(request: Request, failure: Failure | None = None) -> Response:
    found = journal_of(request).approval(request.path_params["id"])
    return render(request, "approval.html", failure, approval=found)


def approve(request: Request, form: Form) -> Done:
    approval = _unchanged(request, form)
    if is_among(request.scope[DECIDER], approval.approved_by):
        raise AlreadyDecided("You have already approved this. Someone else must approve too.")
    return _approve(request, form, approval, set=approval.amended)


def amend(request: Request, form: Form) -> Done:
    approval = _as_shown(request, form)
    if not (changes := _fields.changes(approval, form)):
        raise UsageError("No argument was changed. Change one, or close Amend and approve the call as it is.")
    if approval.approved_by and form.get("counted") != str(len(approval.approved_by)):
        raise AlreadyDecided(
            f"{_people(approval)} approved this since the page showed it, and your amendment would drop that. "
            "Look at it again before you decide."
        )
    return _approve(request, form, approval, set=approval.amended | changes)


def grant(request: Request, form: Form) -> Done:
    return _approve(request, form, _unchanged(request, form), standing=form.get("standing", ""))


def deny(request: Request, form: Form) -> Done:
    approval, final = _as_shown(request, form), form.get("outcome") != "not-yet"
    return _decided(request, journal_of(request).deny(approval.id, final=final, **_signed(request, form)))


def extend(request: Request, form: Form) -> Done:
    journal, approval, length = journal_of(request), _pending(request), form.get("length", "")
    if approval.expires_at is None or moment(journal._now() + seconds(length)) < approval.expires_at:
        until = f"until {stamp(approval.expires_at.timestamp())}" if approval.expires_at else "for ever"
        raise AlreadyDecided(f"This already waits {until}, so {length} from now would shorten its time.")
    journal.extend(approval.id, length, **_signed(request, form))
    return Done(link(request, f"/approvals/{approval.id}"))


def _pending(request: Request) -> Approval:
    approval = journal_of(request).approval(request.path_params["id"])
    if approval.status != "pending":
        raise _too_late(approval)
    return approval


def _as_shown(request: Request, form: Form) -> Approval:
    approval = _pending(request)
    if form.get("shown") == shown(approval):
        return approval
    if approval.approved_by and form.get("shown", "").startswith(approval.created_at.isoformat()):
        how = f"to {_listed(approval.amended)}" if approval.amended else "back to what was asked for"
        raise AlreadyDecided(
            f"{approval.approved_by[0]} has amended this {how} since the page showed it. "
            "Look at it again before you decide."
        )
    raise AlreadyDecided("This is not the approval that the page showed. Look at it again before you decide.")


def _unchanged(request: Request, form: Form) -> Approval:
    approval = _as_shown(request, form)
    if changes := _fields.changes(approval, form):
        before = {name: (approval.arguments | approval.amended)[name] for name in changes}
        raise UsageError(
            f"Nothing was approved, since you typed {_listed(changes)} under Amend. Do you mean that? If so, press "
            f"Approve with changes. If not, put back {_listed(before)}."
        )
    return approval


def _approve(request: Request, form: Form, approval: Approval, **terms: Any) -> Done:
    return _decided(request, journal_of(request).approve(approval.id, **_signed(request, form), **terms))


def _signed(request: Request, form: Form) -> dict[str, Any]:
    return {"by": request.scope[DECIDER], "roles": request.scope[ROLES], "reason": reason_in(form)}


def _decided(request: Request, approval: Approval) -> Done:
    """The journal lets a decision be repeated in silence. A person should know that theirs is not the one on record."""
    on_record = [approval.decided_by or ""] if approval.status == "denied" else approval.approved_by
    if not is_among(request.scope[DECIDER], on_record):
        raise _too_late(approval)
    return Done(link(request, f"/approvals/{approval.id}"))


def _too_late(approval: Approval) -> AlreadyDecided:
    if approval.status not in ("approved", "denied"):
        return AlreadyDecided(f"This has already {'been ' * (approval.status == 'withdrawn')}{approval.status}.")
    who = _people(approval) if approval.status == "approved" else approval.decided_by
    terms = f", amended to {_listed(approval.amended)}" if approval.amended and approval.status == "approved" else ""
    return AlreadyDecided(
        f"This was already {approval.status} by {who}{terms}. That decision stands, and this one was not recorded."
    )


def _people(approval: Approval) -> str:
    return " and ".join(approval.approved_by)


def _listed(values: dict[str, Any]) -> str:
    return ", ".join(f"{name} = {json.dumps(value, ensure_ascii=False):.80}" for name, value in values.items())


ROUTES = [
    Route("/approvals/{id}", approval),
    action("/approvals/{id}/approve", approve, approval),
    action("/approvals/{id}/amend", amend, approval),
    action("/approvals/{id}/grant", grant, approval),
    action("/approvals/{id}/deny", deny, approval),
    action("/approvals/{id}/extend", extend, approval),
]
