"""All of a value that another page had to cut."""

from __future__ import annotations

import json
from math import ceil
from typing import Any

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from durable._errors import NotFound
from durable.web import _text
from durable.web._forms import number_in
from durable.web._render import journal_of, link, render
from durable.web._runs import EVENTS

_CHARACTERS = 50_000
_PARTS = {
    "approval": ("arguments", "amended", "summary", "task", "metadata", "reason"),
    "key": ("arguments", "result", "detail", "settlements"),
    "event": ("arguments", "result", "chunks", "detail", "reply", "failed_tries"),
    "run": ("input", "result", "task", "metadata", "detail", "traceback", "unreceived"),
}


def value(request: Request) -> Response:
    """All of a value that another page had to cut, a page at a time or as a file."""
    query = request.query_params
    kind, holder, back = _holder(request)
    part, name = query.get("part", ""), query.get("name")
    if part not in _PARTS[kind]:
        raise NotFound(f"There is no part {part!r:.80} here. There are: {', '.join(_PARTS[kind])}.")
    found = msgspec.to_builtins(getattr(holder, part))
    if name is not None:
        if not isinstance(found, dict) or name not in found:
            raise NotFound(f"There is no {name!r:.80} in the {part}.")
        found = found[name]
    if "download" in query:
        headers = {"Content-Disposition": f'attachment; filename="{part}.json"'}
        return Response(json.dumps(found), media_type="application/json", headers=headers)
    text = _text.whole(found)
    pages = max(ceil(len(text) / _CHARACTERS), 1)
    page = min(number_in(request, "page", 1), pages)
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
    number = number_in(request, "event", 1)
    events = journal.show(run_id, offset=number - 1, limit=1).events
    if not events:
        raise NotFound(f"Run {run_id!r} has no event {number}.")
    return "event", events[0], link(request, "/run", id=run_id, page=ceil(number / EVENTS)) + f"#event-{number}"


ROUTES = [
    Route("/value", value),
]
