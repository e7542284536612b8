"""The pages. Each reads the journal through its public calls, and shows a bounded amount."""

from __future__ import annotations

import json
from dataclasses import dataclass
from math import ceil
from typing import Any, get_args

from starlette.requests import Request
from starlette.responses import Response

from durable._errors import NotFound, UsageError
from durable._format.records import Status
from durable.web import _text
from durable.web._render import journal_of, link, render, shown_wait

_CARDS = 25
_RUNS = 50
_EVENTS = 200
_EVENT_BYTES = 8000
"""More than a timeline shows of a value, so that one which the journal cuts is always marked as cut."""
_CHARACTERS = 50_000
_PARTS = {
    "approval": ("arguments", "amended", "summary", "task", "metadata", "reason"),
    "key": ("arguments", "result", "detail"),
    "event": ("arguments", "result", "chunks", "detail"),
    "run": ("input", "result", "task", "metadata", "detail"),
}


@dataclass(frozen=True)
class Failure:
    """An action that was refused, with what the person had typed."""

    code: int
    message: str
    action: str = ""
    url: str = ""
    typed: dict[str, str] | None = None


def inbox(request: Request) -> Response:
    journal, limit = journal_of(request), _number(request, "limit", _CARDS, 1000)
    # This page refreshes itself, so it does not search the finished keys for damage.
    approvals, effects = journal.approvals(limit=limit + 1), journal._unknown(limit + 1, search=False)
    more = min(limit * 2, 1000) if max(len(approvals), len(effects)) > limit else 0
    return render(request, "inbox.html", approvals=approvals[:limit], effects=effects[:limit], more=more, limit=limit)


def approval(request: Request, failure: Failure | None = None) -> Response:
    found = journal_of(request).approval(request.path_params["id"])
    return _with(request, "approval.html", failure, approval=found)


def effect(request: Request, failure: Failure | None = None) -> Response:
    found = journal_of(request).effect(request.query_params.get("key", ""))
    return _with(request, "effect.html", failure, effect=found)


def grants(request: Request, failure: Failure | None = None) -> Response:
    return _with(request, "grants.html", failure, grants=journal_of(request).grants(), done=_done(request))


def runs(request: Request) -> Response:
    status, search, after = (request.query_params.get(name, "") for name in ("status", "search", "after"))
    found = journal_of(request).runs(status, search=search, after=after, limit=_RUNS + 1)
    return render(
        request,
        "runs.html",
        runs=found[:_RUNS],
        more=len(found) > _RUNS,
        statuses=get_args(Status),
        status=status.strip().lower(),
        search=search,
        after=after,
    )


def run(request: Request, failure: Failure | None = None) -> Response:
    journal, run_id, page = journal_of(request), request.query_params.get("id", ""), _number(request, "page", 1)
    found = journal.show(run_id, offset=(page - 1) * _EVENTS, limit=_EVENTS, longest=_EVENT_BYTES)
    pages = max(ceil(found.total_events / _EVENTS), 1)
    if page > pages:
        page, found = pages, journal.show(run_id, offset=(pages - 1) * _EVENTS, limit=_EVENTS, longest=_EVENT_BYTES)
    awaited = next((wait.ref for wait in found.waiting_for if wait.on == "signal"), "")
    signal = {"awaited": awaited, "shown_wait": awaited and shown_wait(journal, found, awaited)}
    return _with(request, "run.html", failure, run=found, page=page, pages=pages, done=_done(request), **signal)


def value(request: Request) -> Response:
    """All of a value that another page had to cut, a page at a time or as a file."""
    query = request.query_params
    kind, holder, back = _holder(request)
    part, name = query.get("part", ""), query.get("name")
    if part not in _PARTS[kind]:
        raise NotFound(f"There is no part {part!r:.80} here. There are: {', '.join(_PARTS[kind])}.")
    found = getattr(holder, part)
    if name is not None:
        if not isinstance(found, dict) or name not in found:
            raise NotFound(f"There is no {name!r:.80} in the {part}.")
        found = found[name]
    if "download" in query:
        headers = {"Content-Disposition": f'attachment; filename="{part}.json"'}
        return Response(json.dumps(found), media_type="application/json", headers=headers)
    text = _text.whole(found)
    pages = max(ceil(len(text) / _CHARACTERS), 1)
    page = min(_number(request, "page", 1), pages)
    return render(
        request,
        "value.html",
        text=text[(page - 1) * _CHARACTERS : page * _CHARACTERS],
        size=len(text),
        name=name or part,
        where={field: query[field] for field in (*_PARTS, "part", "name") if field in query},
        kind=kind,
        back=back,
        page=page,
        pages=pages,
    )


def problem(request: Request, failure: Failure) -> Response:
    return _with(request, "problem.html", failure)


def _holder(request: Request) -> tuple[str, Any, str]:
    journal, query = journal_of(request), request.query_params
    if "approval" in query:
        found = journal.approval(query["approval"])
        return "approval", found, link(request, f"/approvals/{found.id}")
    if "key" in query:
        return "key", journal.effect(query["key"]), link(request, "/effect", key=query["key"])
    run_id = query.get("run", "")
    if "event" not in query:
        return "run", journal.show(run_id, limit=0), link(request, "/run", id=run_id)
    number = _number(request, "event", 1)
    events = journal.show(run_id, offset=number - 1, limit=1).events
    if not events:
        raise NotFound(f"Run {run_id!r} has no event {number}.")
    return "event", events[0], link(request, "/run", id=run_id, page=ceil(number / _EVENTS)) + f"#event-{number}"


def _with(request: Request, template: str, failure: Failure | None, **values: Any) -> Response:
    return render(request, template, failure.code if failure else 200, failure=failure, **values)


def _done(request: Request) -> str:
    return request.query_params.get("done", "")


def _number(request: Request, name: str, default: int, most: int = 10**9) -> int:
    text = request.query_params.get(name, "").strip() or str(default)
    if not (text.isdecimal() and len(text) < 12 and 1 <= int(text) <= most):
        raise UsageError(f"The {name} {text!r:.80} is not a whole number from 1 to {most:,}.")
    return int(text)
