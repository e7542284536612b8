"""One approval, and the ways to decide it."""

from __future__ import annotations

import json
from typing import Any
from urllib.parse import unquote

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from durable._errors import AlreadyDecided, UsageError
from durable._journal.views import Approval
from durable._model.approvals import is_among
from durable.web._forms import Done, Form, action, reason_in, typed_json
from durable.web._guard import DECIDER, ROLES
from durable.web._render import Failure, journal_of, link, render, shown


def approval(request: Request, failure: Failure | None = None) -> Response:
    found = journal_of(request).approval(request.path_params["id"])
    return render(request, "approval.html", failure, approval=found)


def approve(request: Request, form: Form) -> Done:
    approval = _as_shown(request, form)
    return _approve(request, form, approval, set=approval.amended)


def amend(request: Request, form: Form) -> Done:
    approval, changes = _as_shown(request, form), {}
    as_shown = approval.arguments | approval.amended
    for field, text in form.items():
        if field.startswith("set."):
            name = unquote(field.removeprefix("set."))
            if not text.strip():
                continue
            value = typed_json(text, repr(name))
            # Compared as JSON, since 1, 1.0 and True are equal in Python.
            if name not in as_shown or json.dumps(value) != json.dumps(as_shown[name]):
                changes[name] = value
    if not changes:
        raise UsageError("No argument was changed. Change one, or close Amend and approve the call as it is.")
    return _approve(request, form, approval, set=approval.amended | changes)


def grant(request: Request, form: Form) -> Done:
    return _approve(request, form, _as_shown(request, form), standing=form.get("standing", ""))


def deny(request: Request, form: Form) -> Done:
    approval, by, roles = _as_shown(request, form), request.scope[DECIDER], request.scope[ROLES]
    return _decided(request, journal_of(request).deny(approval.id, reason_in(form), by=by, roles=roles))


def _as_shown(request: Request, form: Form) -> Approval:
    approval = journal_of(request).approval(request.path_params["id"])
    if form.get("shown") != shown(approval):
        if approval.amended and form.get("shown", "").startswith(approval.created_at.isoformat()):
            who = approval.approved_by[0]
            if approval.status != "pending":
                raise AlreadyDecided(
                    f"This was already {approval.status}, as amended by {who}. The first decision stands."
                )
            raise AlreadyDecided(
                f"{who} has amended this since the page showed it. Look at it again before you decide."
            )
        raise AlreadyDecided("This is not the approval that the page showed. Look at it again before you decide.")
    return approval


def _approve(request: Request, form: Form, approval: Approval, **terms: Any) -> Done:
    by, roles = request.scope[DECIDER], request.scope[ROLES]
    return _decided(
        request, journal_of(request).approve(approval.id, by=by, roles=roles, reason=reason_in(form), **terms)
    )


def _decided(request: Request, approval: Approval) -> Done:
    """The journal lets a decision be repeated in silence. A person should know that theirs is not the one on record."""
    on_record = [approval.decided_by or ""] if approval.status == "denied" else approval.approved_by
    if not is_among(request.scope[DECIDER], on_record):
        raise AlreadyDecided(f"This was already {approval.status} by {approval.decided_by}. The first decision stands.")
    return Done(link(request, f"/approvals/{approval.id}"))


ROUTES = [
    Route("/approvals/{id}", approval),
    action("/approvals/{id}/approve", approve, approval),
    action("/approvals/{id}/amend", amend, approval),
    action("/approvals/{id}/grant", grant, approval),
    action("/approvals/{id}/deny", deny, approval),
]
