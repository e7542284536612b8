"""The inbox: all that waits for a person. It counts nothing that it does not show, so a long queue does not slow it."""

from __future__ import annotations

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from durable._errors import NotFound
from durable.web._forms import number_in
from durable.web._guard import DECIDER, ROLES
from durable.web._render import journal_of, link, render_list

_CARDS = 25
_MOST_CARDS = 1000


def inbox(request: Request) -> Response:
    journal, limit = journal_of(request), number_in(request, "limit", _CARDS, _MOST_CARDS)
    search, gate, mine, after = (
        request.query_params.get(name, "").strip() for name in ("search", "gate", "mine", "after")
    )
    filters = {"search": search, "gate": gate, "mine": mine, "limit": "" if limit == _CARDS else limit}
    approver, roles = (request.scope[DECIDER], request.scope[ROLES]) if mine else (None, ())
    try:
        found = journal.approvals(
            search=search, name=gate, approver=approver, roles=roles, after=after, limit=limit + 1
        )
    except NotFound:  # The page before ended with an approval that has since been pruned.
        return RedirectResponse(link(request, "/", **filters), 303)
    # This page refreshes itself, so it does not search the finished keys for damage.
    effects = journal._unknown(_CARDS + 1, search=False)
    is_narrowed = bool(search or gate or mine or after)
    return render_list(
        request,
        "inbox.html",
        approvals=found[:limit],
        more=len(found) > limit,
        effects=[] if is_narrowed else effects[:_CARDS],
        more_effects=len(effects) > (0 if is_narrowed else _CARDS),
        is_narrowed=is_narrowed,
        filters=filters,
        after=after,
    )


def unknown(request: Request) -> Response:
    limit = number_in(request, "limit", _CARDS, _MOST_CARDS)
    effects = journal_of(request)._unknown(limit + 1, search=False)
    more = min(limit * 2, _MOST_CARDS) if len(effects) > limit else 0
    return render_list(request, "unknown.html", effects=effects[:limit], more=more, limit=limit)


ROUTES = [
    Route("/", inbox),
    Route("/unknown", unknown),
]
