"""The list of runs, one run, and what can be done to it."""

from __future__ import annotations

from math import ceil
from typing import get_args

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from durable._errors import AlreadyDecided
from durable._format.records import Status
from durable._journal.views import RunInfo
from durable._operator.journal import Journal
from durable.web._forms import Done, Form, action, number_in, reason_in, typed_json
from durable.web._guard import DECIDER
from durable.web._render import Failure, journal_of, link, render, render_list
from durable.web._visit import Banner

_RUNS = 50
EVENTS = 200
_EVENT_BYTES = 8000
"""More than a timeline shows of a value, so that one which the journal cuts is always marked as cut."""


def runs(request: Request) -> Response:
    status, search, after = (request.query_params.get(name, "") for name in ("status", "search", "after"))
    found = journal_of(request).runs(status, search=search, after=after, limit=_RUNS + 1)
    return render_list(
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
    journal, run_id, page = journal_of(request), request.query_params.get("id", ""), number_in(request, "page", 1)
    found = journal.show(run_id, offset=(page - 1) * EVENTS, limit=EVENTS, longest=_EVENT_BYTES)
    pages = max(ceil(found.total_events / EVENTS), 1)
    if page > pages:
        page, found = pages, journal.show(run_id, offset=(pages - 1) * EVENTS, limit=EVENTS, longest=_EVENT_BYTES)
    awaited = next((wait.ref for wait in found.waiting_for if wait.on == "signal"), "")
    signal = {"awaited": awaited, "shown_wait": awaited and shown_wait(journal, found, awaited)}
    return render(request, "run.html", failure, run=found, page=page, pages=pages, **signal)


def cancel(request: Request, form: Form) -> Done:
    run = journal_of(request).cancel(_run_id(request), reason_in(form), by=request.scope[DECIDER])
    return Done(link(request, "/run", id=run.id), Banner("The run is cancelled, or will be at its next step."))


def signal(request: Request, form: Form) -> Done:
    journal, run = journal_of(request), journal_of(request).info(_run_id(request))
    payload = typed_json(form["payload"], "The payload") if form.get("payload", "").strip() else None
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
    return Done(link(request, "/run", id=run.id), Banner("The signal is sent. It is kept until the run takes it."))


def fork(request: Request, form: Form) -> Done:
    at, new_id = form.get("at", "").strip().removeprefix("#"), form.get("new_id", "").strip()
    made = journal_of(request).fork(_run_id(request), at=at, new_id=new_id, by=request.scope[DECIDER])
    return Done(link(request, "/run", id=made.id))


def _run_id(request: Request) -> str:
    return request.query_params.get("id", "")


def shown_wait(journal: Journal, run: RunInfo, name: str) -> str:
    """Tells a run's wait for a signal from its next wait for the same name, and from one that has been answered."""
    return f"{run.updated_at.isoformat()} {len(journal._backend.signals(run.id, name)[1])}"


ROUTES = [
    Route("/runs", runs),
    Route("/run", run),
    action("/run/cancel", cancel, run),
    action("/run/signal", signal, run),
    action("/run/fork", fork, run),
]
