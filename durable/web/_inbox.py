"""The inbox: all that waits for a person."""

from __future__ import annotations

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from durable.web._forms import number_in
from durable.web._render import journal_of, render_list

_CARDS = 25


def inbox(request: Request) -> Response:
    journal, limit = journal_of(request), number_in(request, "limit", _CARDS, 1000)
    # This page refreshes itself, so it does not search the finished keys for damage.
    approvals, effects = journal.approvals(limit=limit + 1), journal._unknown(limit + 1, search=False)
    more = min(limit * 2, 1000) if max(len(approvals), len(effects)) > limit else 0
    return render_list(
        request, "inbox.html", approvals=approvals[:limit], effects=effects[:limit], more=more, limit=limit
    )


ROUTES = [
    Route("/", inbox),
]
