"""One key, and settling it."""

from __future__ import annotations

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from durable._errors import AlreadyDecided, UsageError
from durable._operator import next_steps
from durable.web._forms import Done, Form, action, reason_in, typed_json
from durable.web._guard import DECIDER
from durable.web._render import Failure, journal_of, link, render, shown


def effect(request: Request, failure: Failure | None = None) -> Response:
    found = journal_of(request).effect(request.query_params.get("key", ""))
    is_answered = found.state in ("done", "released")
    failed_run = next_steps.run_to_retry(journal_of(request), found.run_id) if is_answered else None
    return render(request, "effect.html", failure, effect=found, failed_run=failed_run)


def settle(request: Request, form: Form) -> Done:
    journal, by = journal_of(request), request.scope[DECIDER]
    effect = journal.effect(request.query_params.get("key", ""))
    if form.get("shown") != shown(effect):
        raise AlreadyDecided("This key was claimed anew since the page showed it. Look at it again before you settle.")
    if form.get("outcome") not in ("done", "not-done"):
        raise UsageError("Say whether the effect happened.")
    done, reason, typed = form["outcome"] == "done", reason_in(form), form.get("result", "")
    if done and effect.state == "unknown" and not (typed.strip() or effect.returns_nothing):
        raise UsageError(
            f"Result is empty. What should {effect.name or 'the effect'} return? A settlement cannot be changed, so "
            "give the result, or type null if it really returns nothing."
        )
    result = typed_json(typed, "The result") if typed.strip() else None
    # The journal checks `started_at` again as it writes, which closes the gap since the look above.
    settled = journal.settle(effect.key, done=done, result=result, by=by, reason=reason, started_at=effect.started_at)
    if not settled.detail.startswith((f"Settled by {by}.", f"Settled by {by}:")):
        raise AlreadyDecided(f"This key was already {settled.state}, and that stands. {settled.detail}")
    return Done(link(request, "/effect", key=effect.key))


ROUTES = [
    Route("/effect", effect),
    action("/effect/settle", settle, effect),
]
