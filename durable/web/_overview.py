"""The namespace at a glance, and what is due to start."""

from __future__ import annotations

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from durable.web._render import journal_of, render

_LATEST = 5


def overview(request: Request) -> Response:
    journal = journal_of(request)
    return render(request, "overview.html", stats=journal.stats(), entries=journal.audit(limit=_LATEST))


def schedules(request: Request) -> Response:
    return render(request, "schedules.html", schedules=journal_of(request).schedules())


ROUTES = [
    Route("/overview", overview),
    Route("/schedules", schedules),
]
