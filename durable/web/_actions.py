"""What the forms do. Each action returns the address of the page that shows its outcome."""

from __future__ import annotations

import json
from typing import Any
from urllib.parse import unquote

from starlette.requests import Request

from durable._errors import AlreadyDecided, UsageError
from durable._journal.views import Approval
from durable._model.approvals import is_among
from durable._operator.typed_json import from_json
from durable.web._guard import DECIDER, ROLES
from durable.web._render import journal_of, link, shown, shown_wait

Form = dict[str, str]


def approve(request: Request, form: Form) -> str:
    approval = _as_shown(request, form)
    return _approve(request, form, approval, set=approval.amended)


def amend(request: Request, form: Form) -> str:
    approval, changes = _as_shown(request, form), {}
    as_shown = approval.arguments | approval.amended
    for field, text in form.items():
        if field.startswith("set."):
            name = unquote(field.removeprefix("set."))
            if not text.strip():
                continue
            value = _json(text, repr(name))
            # Compared as JSON, since 1, 1.0 and True are equal in Python.
            if name not in as_shown or json.dumps(value) != json.dumps(as_shown[name]):
                changes[name] = value
    if not changes:
        raise UsageError("No argument was changed. Change one, or close Amend and approve the call as it is.")
    return _approve(request, form, approval, set=approval.amended | changes)


def grant(request: Request, form: Form) -> str:
    return _approve(request, form, _as_shown(request, form), standing=form.get("standing", ""))


def deny(request: Request, form: Form) -> str:
    approval, by, roles = _as_shown(request, form), request.scope[DECIDER], request.scope[ROLES]
    return _decided(request, journal_of(request).deny(approval.id, _reason(form), by=by, roles=roles))


def settle(request: Request, form: Form) -> str:
    journal, by = journal_of(request), request.scope[DECIDER]
    effect = journal.effect(request.query_params.get("key", ""))
    if form.get("shown") != shown(effect):
        raise AlreadyDecided("This key was claimed anew since the page showed it. Look at it again before you settle.")
    if form.get("outcome") not in ("done", "not-done"):
        raise UsageError("Say whether the effect happened.")
    result = _json(form["result"], "The result") if form.get("result", "").strip() else None
    done, reason = form["outcome"] == "done", _reason(form)
    # The journal checks `started_at` again as it writes, which closes the gap since the look above.
    settled = journal.settle(effect.key, done=done, result=result, by=by, reason=reason, started_at=effect.started_at)
    if not settled.detail.startswith((f"Settled by {by}.", f"Settled by {by}:")):
        raise AlreadyDecided(f"This key was already {settled.state}, and that stands. {settled.detail}")
    return link(request, "/effect", key=effect.key)


def revoke(request: Request, form: Form) -> str:
    journal_of(request).revoke(request.path_params["id"], by=request.scope[DECIDER], reason=_reason(form))
    return link(request, "/grants", done="revoke")


def cancel(request: Request, form: Form) -> str:
    run = journal_of(request).cancel(_run_id(request), _reason(form), by=request.scope[DECIDER])
    return link(request, "/run", id=run.id, done="cancel")


def signal(request: Request, form: Form) -> str:
    journal, run = journal_of(request), journal_of(request).info(_run_id(request))
    payload = _json(form["payload"], "The payload") if form.get("payload", "").strip() else None
    name = form.get("name", "")
    name = name if any(wait.ref == name for wait in run.waiting_for) else name.strip()
    # The form has an id of its own, so a double click or a retry sends one signal.
    once = form.get("once") or None
    moved_on = name and name == form.get("awaited") and form.get("wait") != shown_wait(journal, run, name)
    if moved_on and all(sent.id != once for sent in journal._backend.signals(run.id, name)[1]):
        raise AlreadyDecided(
            "This signal was sent by someone else, or the run has moved on, since the page showed it waiting. "
            "Yours could answer a later wait, so look again before you send it."
        )
    journal.signal(run.id, name, payload, id=once, by=request.scope[DECIDER])
    return link(request, "/run", id=run.id, done="kept" if run.status == "failed" else "signal")


def fork(request: Request, form: Form) -> str:
    at, new_id = form.get("at", "").strip().removeprefix("#"), form.get("new_id", "").strip()
    made = journal_of(request).fork(_run_id(request), at=at, new_id=new_id, by=request.scope[DECIDER])
    return link(request, "/run", id=made.id, done="fork")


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


def _approve(request: Request, form: Form, approval: Approval, **terms: Any) -> str:
    by, roles = request.scope[DECIDER], request.scope[ROLES]
    return _decided(
        request, journal_of(request).approve(approval.id, by=by, roles=roles, reason=_reason(form), **terms)
    )


def _decided(request: Request, approval: Approval) -> str:
    """The journal lets a decision be repeated in silence. A person should know that theirs is not the one on record."""
    on_record = [approval.decided_by or ""] if approval.status == "denied" else approval.approved_by
    if not is_among(request.scope[DECIDER], on_record):
        raise AlreadyDecided(f"This was already {approval.status} by {approval.decided_by}. The first decision stands.")
    return link(request, f"/approvals/{approval.id}")


def _run_id(request: Request) -> str:
    return request.query_params.get("id", "")


def _reason(form: Form) -> str:
    return form.get("reason", "").strip()


def _json(text: str, what: str) -> Any:
    return from_json(text, f"{what} is not valid JSON", 'Text needs double quotes, "like this".')
