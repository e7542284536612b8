"""Whether a call is the one that its lane expects, and what to tell the developer when it is not."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from numbers import Number

from durable._errors import Diverged
from durable._format import identity
from durable._format.lines import Damage
from durable._journal import names
from durable._model.calls import SCOPE_KINDS, STEP_KINDS, Past
from durable._model.history import History

TIMEOUT_HINT = (
    " (if the code is unchanged, a timeout may have fired between two calls, where only durable.timeout is recorded)"
)
_CAUSES = (
    "Either the code or an argument has changed, or something that is not recorded decided a race or who got a lock. "
    "Put such a thing in a step, and use durable.timeout for a timeout"
)


def diverged(run_id: str, problem: str, damage: Sequence[Damage] = ()) -> Diverged:
    """A lost line makes unchanged code look changed, so any damage in the run is named before the code is blamed."""
    if lost := min((each for each in damage if not each.torn), key=lambda each: each.accepted, default=None):
        advice = "Restore that line from a backup"
        if not lost.accepted:
            advice += f", or accept its loss: durable verify --accept {names.shell(lost.stream)}"
        return Diverged(
            f"Run {run_id!r} has diverged from its journal: {problem}. Line {lost.line} of the run is damaged, which "
            f"is the cause if the code has not changed. {advice}. For what is left: durable show {names.shell(run_id)}"
        )
    return Diverged(
        f"Run {run_id!r} has diverged from its journal: {problem}. The run is unharmed. Put the code right and run it "
        f"again; for what it recorded: durable show {names.shell(run_id)}"
    )


def may_drift(name: str, expected: Past, history: History) -> bool:
    """Whether the record can stand in for a step of this name with other arguments."""
    same_step = expected.name == name and expected.latest.kind in STEP_KINDS
    gated = expected.started is not None and bool(expected.started.digest)
    half_done = expected.outcome is None and expected.id in history.scopes
    return same_step and not (gated or half_done or expected.reopened)


def mismatch(
    name: str, kind: str, digests: dict[str, str], expected: Past, history: History, values: Mapping[str, object]
) -> str:
    """Why this call cannot take the place of the one that its lane recorded next. Its `values` may be unknown."""
    if expected.name != name:
        return f"it now calls {name} where it recorded a call to {expected.name}"
    if kind in SCOPE_KINDS:
        return f"it now opens another {name} than the one that it recorded"
    changed = identity.changed(expected.latest.args, digests)
    if not changed:
        return f"it now calls {name} out of its recorded order"
    problem = f"{name} is now called with another value for {', '.join(map(repr, changed))}"
    if expected.reopened:
        return f"{problem}, which cannot be corrected while it holds an effect that may have happened (durable effects)"
    in_both = [each for each in changed if each in digests and each in expected.latest.args]
    if sys.flags.hash_randomization and any(each not in values or _shows_an_order(values[each]) for each in in_both):
        problem += " (if the code is unchanged, that may rest on the order of a set, which differs in each process)"
    if kind in STEP_KINDS and may_drift(name, expected, history):
        return f"{problem}. `durable resume --accept-drift` would keep its recorded result"
    return problem


def _shows_an_order(value: object) -> bool:
    """Whether it could be a set's items, listed or joined, or one of them. A set of numbers keeps its order."""
    return not (value is None or isinstance(value, Number | set | frozenset))


def reordered(name: str) -> str:
    """Why a call may not be made anew once its record has stood in for a step that drifted."""
    return (
        f"it now calls {name} with the arguments of a record that an earlier call was given as drift, so these calls "
        "come in another order and could repeat. Make them in the recorded order, which a loop over a set does not keep"
    )


def left_behind(name: str, unasked: Past | None) -> str:
    """Why a call may not pass the barrier."""
    return (
        f"no thread or task has asked for {_recorded(unasked)} again, so {name} could be a repeat. {_CAUSES}. If this "
        "branch's effects have nothing to do with the others', open `durable.scope(name, independent=True)` in it"
    )


def skipped(name: str, unasked: Past) -> str:
    """Why a step that starts a conversation may not go ahead after a stall."""
    return f"it now calls {name}, and has not asked for {_recorded(unasked)} again"


def never_asked(unasked: Past | None) -> str:
    """Why a run may not succeed."""
    return f"it finished, and no thread or task has asked for {_recorded(unasked)} again. {_CAUSES}"


def _recorded(past: Past | None) -> str:
    if past is None:
        return "its next recorded call"
    label = past.started.label if past.started else ""
    return f"the recorded scope {label!r}" if label else f"the recorded call to {past.name}"
