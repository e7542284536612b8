"""Standing grants, and revoking one."""

from __future__ import annotations

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from durable.web._forms import Done, Form, action, reason_in
from durable.web._guard import DECIDER
from durable.web._render import Failure, journal_of, link, render
from durable.web._visit import Banner


def grants(request: Request, failure: Failure | None = None) -> Response:
    return render(request, "grants.html", failure, grants=journal_of(request).grants())


def revoke(request: Request, form: Form) -> Done:
    journal_of(request).revoke(request.path_params["id"], by=request.scope[DECIDER], reason=reason_in(form))
    return Done(link(request, "/grants"), Banner("Revoked. The next call asks for approval again."))


ROUTES = [
    Route("/grants", grants),
    action("/grants/{id}/revoke", revoke, grants),
]
