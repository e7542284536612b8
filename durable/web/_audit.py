"""Who did what: the audit, its CSV, and the part of it that is the history of decisions."""

from __future__ import annotations

from typing import get_args

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from durable._errors import UsageError
from durable._format.audit_records import Action
from durable._operator import audit_csv
from durable.web._render import Failure, journal_of, render, render_list

_ENTRIES = 50
_FILTERS = ("since", "until", "by", "run", "action")
_DECISIONS = ("approve", "amend", "deny")


def audit(request: Request) -> Response:
    return _page(request, "/audit", get_args(Action))


def history(request: Request) -> Response:
    return _page(request, "/history", _DECISIONS)


def as_csv(request: Request) -> Response:
    since, until, by, run, action = (text or None for text in _filters(request).values())
    found = journal_of(request)._audit(since, until, by, run, action or (), None)
    headers = {"Content-Disposition": 'attachment; filename="audit.csv"'}
    return StreamingResponse(audit_csv.rows(found), media_type="text/csv", headers=headers)


def _page(request: Request, path: str, actions: tuple[str, ...]) -> Response:
    filters, after = _filters(request), request.query_params.get("after", "")
    since, until, by, run, action = (text or None for text in filters.values())
    values = {"path": path, "actions": actions, "filters": filters, "after": after}
    try:
        found = journal_of(request).audit(
            since=since, until=until, by=by, run_id=run, action=action or actions, after=after, limit=_ENTRIES + 1
        )
    except UsageError as error:
        return render(request, "audit.html", Failure(400, str(error)), entries=[], more=False, **values)
    return render_list(request, "audit.html", entries=found[:_ENTRIES], more=len(found) > _ENTRIES, **values)


def _filters(request: Request) -> dict[str, str]:
    return {name: request.query_params.get(name, "").strip() for name in _FILTERS}


ROUTES = [
    Route("/audit", audit),
    Route("/audit.csv", as_csv),
    Route("/history", history),
]
