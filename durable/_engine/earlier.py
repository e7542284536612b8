"""Finding a call's record when it was made in an earlier form, so that the call keeps its id, its key and its approval.

A run can hold one call in two forms, from before a deploy and after it. The record that was made first is taken first.
"""

from __future__ import annotations

from durable._declare.forms import Digests, Forms
from durable._engine.attempt import Attempt
from durable._format import identity
from durable._model.history import History
from durable._replay.lanes import Lane


class _OriginalLanes(dict[str, Lane]):
    """By scope, the records of the run that this one was forked from. Nothing takes them."""


def form_on_record(attempt: Attempt, lane: Lane, name: str, forms: Forms) -> Digests:
    """The form of the lane's next record of this call. If it has none, that is today's form."""
    form = _next_among(lane, attempt.history, lane, name, forms)
    if form is None and attempt.original:
        form = _form_in_original(attempt, attempt.original, lane, name, forms)
    return forms.digests if form is None else form


def _form_in_original(attempt: Attempt, original: History, lane: Lane, name: str, forms: Forms) -> Digests | None:
    """A keyless effect's key is made from its id, so a fork gives a new call the id that the original gave it."""
    if lane.peek_id(identity.call_id(lane.id, name, forms.digests)) in lane.pending:
        return None
    lanes = attempt.state(_OriginalLanes)
    if lane.id not in lanes:
        lanes[lane.id] = Lane(lane.id, None, original, set())
    return _next_among(lanes[lane.id], original, lane, name, forms)


def _next_among(records: Lane, history: History, lane: Lane, name: str, forms: Forms) -> Digests | None:
    """The form in which `records` holds the call that `lane` is about to make, if it does in another than today's."""
    candidates = [form for names in records.parameters_of(name) for form in forms.among(names)]
    if all(form == forms.digests for form in candidates):
        return None
    recorded = {}
    for form in (*candidates, forms.digests):
        call = lane.peek_id(identity.call_id(lane.id, name, form))
        call = call if call in records.pending else history.drifted.get(call, "")
        if call in records.pending and call not in history.disowned:
            recorded[call] = form
    if len(recorded) > 1:
        return next((recorded[call] for call in list(records.pending) if call in recorded), None)
    return next(iter(recorded.values()), None)
