"""The list of runs, one run, and what can be done to it."""

from __future__ import annotations

from contextlib import aclosing
from math import ceil
from typing import get_args

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from durable._errors import AlreadyDecided
from durable._format.records import Status
from durable._journal.views import RunInfo
from durable._operator import next_steps
from durable._operator.journal import Journal
from durable._operator.replies import NOT_IN_A_TRANSCRIPT
from durable.web._forms import Done, Form, action, number_in, reason_in, typed_json
from durable.web._guard import DECIDER
from durable.web._render import Failure, journal_of, link, render, render_list
from durable.web._visit import Banner

_RUNS = 50
_QUIET_SECONDS = 2
EVENTS = 200
_EVENT_BYTES = 8000
"""More than a timeline shows of a value, so that one which the journal cuts is always marked as cut."""


def runs(request: Request) -> Response:
    given = {name: request.query_params.get(name, "").strip() for name in ("status", "search", "workflow", "stuck")}
    filters, after = given | {"status": given["status"].lower()}, request.query_params.get("after", "")
    found = journal_of(request).runs(
        filters["status"],
        search=filters["search"],
        stuck=filters["stuck"].lower() not in ("", "0", "false", "no"),
        workflow=filters["workflow"] or None,
        after=after,
        limit=_RUNS + 1,
    )
    more, statuses = len(found) > _RUNS, get_args(Status)
    return render_list(
        request, "runs.html", runs=found[:_RUNS], more=more, statuses=statuses, filters=filters, after=after
    )


def run(request: Request, failure: Failure | None = None) -> Response:
    journal, run_id, page = journal_of(request), _run_id(request), number_in(request, "page", 1)
    found = journal.show(run_id, offset=(page - 1) * EVENTS, limit=EVENTS, longest=_EVENT_BYTES)
    pages = max(ceil(found.total_events / EVENTS), 1)
    if page > pages:
        page, found = pages, journal.show(run_id, offset=(pages - 1) * EVENTS, limit=EVENTS, longest=_EVENT_BYTES)
    view = request.query_params.get("view", "")
    has_replies = found.tokens or any(event.kind == "model" or event.reply for event in found.events)
    awaited = next((wait.ref for wait in found.waiting_for if wait.on == "signal"), "")
    return render(
        request,
        "run.html",
        failure,
        run=found,
        page=page,
        pages=pages,
        page_of=lambda event: ceil(event.number / EVENTS),
        view=view if view in ("transcript", "timeline") else "transcript" if has_replies else "timeline",
        not_in_a_transcript=NOT_IN_A_TRANSCRIPT,
        failed_parent=next_steps.run_to_retry(journal, found.parent) if found.status == "failed" else None,
        awaited=awaited,
        shown_wait=awaited and _shown_wait(journal, found, awaited),
    )


async def news(request: Request) -> Response:
    """A cursor of `follow`, as soon as there is one past `after`. The run's page waits on it, and then reloads."""
    journal, run_id, after = journal_of(request).aio, _run_id(request), request.query_params.get("after", "")
    cursor = after
    async for update in journal.follow(run_id, after=after, timeout=0):
        cursor = update.cursor
    if cursor == after:
        async with aclosing(journal.follow(run_id, after=after, timeout=_QUIET_SECONDS)) as updates:
            first = await anext(updates, None)
        cursor = first.cursor if first else after
    return PlainTextResponse(cursor)


def retry(request: Request, form: Form) -> Done:
    journal = journal_of(request)
    found = journal.info(_run_id(request))
    if form.get("shown") != found.updated_at.isoformat():
        raise AlreadyDecided(f"The run has moved on since the page showed it, and is {found.status}. {found.detail}")
    journal.retry(found.id, by=request.scope[DECIDER], reason=reason_in(form), accept_drift="accept_drift" in form)
    return _to(request, found.id, Banner("The run is ready. It goes on when a worker or a recovery takes it."))


def cancel(request: Request, form: Form) -> Done:
    found = journal_of(request).cancel(_run_id(request), reason_in(form), by=request.scope[DECIDER])
    said = "The run will stop at its next step." if found.status == "running" else "The run is cancelled."
    return _to(request, found.id, Banner(said))


def signal(request: Request, form: Form) -> Done:
    journal, run = journal_of(request), journal_of(request).info(_run_id(request))
    payload = typed_json(form["payload"], "The payload") if form.get("payload", "").strip() else None
    name = form.get("name", "")
    name = name if any(wait.ref == name for wait in run.waiting_for) else name.strip()
    # The form has an id of its own, so a double click or a retry sends one signal.
    once = form.get("once") or None
    moved_on = name and name == form.get("awaited") and form.get("wait") != _shown_wait(journal, run, name)
    if moved_on and all(sent.id != once for sent in journal._backend.signals(run.id, name)[1]):
        raise AlreadyDecided(
            "This signal was sent by someone else, or the run has moved on, since the page showed it waiting. "
            "Yours could answer a later wait, so look again before you send it."
        )
    journal.signal(run.id, name, payload, id=once, by=request.scope[DECIDER])
    doubt = next_steps.doubt_about_signal(run, name)
    return _to(
        request, run.id, Banner(doubt, "warn") if doubt else Banner("The signal is sent, and queued for the run.")
    )


def fork(request: Request, form: Form) -> Done:
    at, new_id = form.get("at", "").strip().removeprefix("#"), form.get("new_id", "").strip()
    made = journal_of(request).fork(
        _run_id(request), at=at, new_id=new_id, by=request.scope[DECIDER], reason=reason_in(form)
    )
    return _to(request, made.id, Banner("The fork is made, and this is its page."))


def _to(request: Request, run_id: str, banner: Banner) -> Done:
    return Done(link(request, "/run", id=run_id), banner)


def _run_id(request: Request) -> str:
    return request.query_params.get("id", "")


def _shown_wait(journal: Journal, run: RunInfo, name: str) -> str:
    """Tells a run's wait for a signal from its next wait for the same name, and from one that has been answered."""
    return f"{run.updated_at.isoformat()} {len(journal._backend.signals(run.id, name)[1])}"


ROUTES = [
    Route("/runs", runs),
    Route("/run", run),
    Route("/run/news", news),
    action("/run/retry", retry, run),
    action("/run/cancel", cancel, run),
    action("/run/signal", signal, run),
    action("/run/fork", fork, run),
]
