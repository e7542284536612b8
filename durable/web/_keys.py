"""One key, and settling it."""

from __future__ import annotations

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from durable._errors import AlreadyDecided, UsageError
from durable.web._forms import Done, Form, action, reason_in, typed_json
from durable.web._guard import DECIDER
from durable.web._render import Failure, journal_of, link, render, shown


def effect(request: Request, failure: Failure | None = None) -> Response:
    found = journal_of(request).effect(request.query_params.get("key", ""))
    return render(request, "effect.html", failure, effect=found)


def settle(request: Request, form: Form) -> Done:
    journal, by = journal_of(request), request.scope[DECIDER]
    effect = journal.effect(request.query_params.get("key", ""))
    if form.get("shown") != shown(effect):
        raise AlreadyDecided("This key was claimed anew since the page showed it. Look at it again before you settle.")
    if form.get("outcome") not in ("done", "not-done"):
        raise UsageError("Say whether the effect happened.")
    result = typed_json(form["result"], "The result") if form.get("result", "").strip() else None
    done, reason = form["outcome"] == "done", reason_in(form)
    # The journal checks `started_at` again as it writes, which closes the gap since the look above.
    settled = journal.settle(effect.key, done=done, result=result, by=by, reason=reason, started_at=effect.started_at)
    if not settled.detail.startswith((f"Settled by {by}.", f"Settled by {by}:")):
        raise AlreadyDecided(f"This key was already {settled.state}, and that stands. {settled.detail}")
    return Done(link(request, "/effect", key=effect.key))


ROUTES = [
    Route("/effect", effect),
    action("/effect/settle", settle, effect),
]
