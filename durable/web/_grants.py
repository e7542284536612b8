"""Standing grants, and revoking one."""

from __future__ import annotations

from math import ceil

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from durable._errors import AlreadyDecided
from durable._model.approvals import is_among
from durable.web._forms import Done, Form, action, number_in, reason_in
from durable.web._guard import DECIDER
from durable.web._render import Failure, journal_of, link, render
from durable.web._visit import Banner

_REVOKED = 50


def grants(request: Request, failure: Failure | None = None) -> Response:
    return render(request, "grants.html", failure, grants=journal_of(request).grants())


def revoked(request: Request) -> Response:
    found = sorted(journal_of(request).grants(revoked=True), key=lambda each: each.revoked_at or 0, reverse=True)
    pages = max(ceil(len(found) / _REVOKED), 1)
    page = min(number_in(request, "page", 1), pages)
    shown = found[(page - 1) * _REVOKED : page * _REVOKED]
    return render(request, "revoked.html", grants=shown, total=len(found), page=page, pages=pages)


def revoke(request: Request, form: Form) -> Done:
    by = request.scope[DECIDER]
    grant = journal_of(request).revoke(request.path_params["id"], by=by, reason=reason_in(form))
    then = Banner("The next call asks for approval again.")
    if count := len(grant.also_covered_by):
        others = "Another grant still applies" if count == 1 else f"{count:,} other grants still apply"
        then = Banner(f"{others}, so {grant.name} still runs without asking for {grant.scope}.", "warn")
    if not is_among(by, [grant.revoked_by or ""]):
        raise AlreadyDecided(f"This was already revoked by {grant.revoked_by}. {then.text}")
    return Done(link(request, "/grants"), then._replace(text=f"Revoked. {then.text}"))


ROUTES = [
    Route("/grants", grants),
    Route("/grants/revoked", revoked),
    action("/grants/{id}/revoke", revoke, grants),
]
