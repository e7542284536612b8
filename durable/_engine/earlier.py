"""Finding a call's record when it was made in an earlier form, so that the call keeps its id, its key and its approval.

A run can hold one call in two forms, from before a deploy and after it. The record that was made first is taken first.
"""

from __future__ import annotations

from durable._declare.forms import Digests, Forms
from durable._format import identity
from durable._model.history import History
from durable._replay.lanes import Lane


def form_on_record(lane: Lane, history: History, name: str, forms: Forms) -> Digests:
    """The form of the lane's next record of this call. If it has none, that is today's form."""
    candidates = [form for names in lane.parameters_of(name) for form in forms.among(names)]
    if all(form == forms.digests for form in candidates):
        return forms.digests
    recorded = {}
    for form in (*candidates, forms.digests):
        call = lane.peek_id(identity.call_id(lane.id, name, form))
        call = call if call in lane.pending else history.drifted.get(call, "")
        if call in lane.pending and call not in history.disowned:
            recorded[call] = form
    if len(recorded) > 1:
        return next((recorded[call] for call in list(lane.pending) if call in recorded), forms.digests)
    return next(iter(recorded.values()), forms.digests)
