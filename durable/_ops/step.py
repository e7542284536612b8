"""A decorated call from start to end: replay it, or pass its gate and try it until it has an outcome.

A step is the plain case, and only runs its body. `tries` has the order in which a gate, a limit and a key are added.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from durable._declare.boundary import Boundary
from durable._declare.forms import Forms
from durable._declare.invocation import Invocation
from durable._engine import live, outcomes
from durable._engine.calls import Call, Frame
from durable._engine.live import Result
from durable._format import identity
from durable._format.records import Drifted, Returned
from durable._ops import body, budget, effect, gate, limit, lookalikes, stream
from durable._ops.terms import Terms
from durable._ops.tries import Tries
from durable._replay import divergence
from durable._scheduler.barrier import Risk
from durable._scheduler.drivers import Driver

Rule = Callable[[Call, Invocation], Awaitable[Result]]


def make(io: Driver, frame: Frame, invocation: Invocation) -> Call:
    boundary = invocation.boundary
    if boundary.gate:
        boundary.parameters.require_identity(invocation.values, "a gate")
        live.require_may_suspend(frame, f"The gate on {boundary.name}")
    if boundary.effect and not boundary.effect.key:
        boundary.parameters.require_identity(invocation.values, "an effect with no key")
    digests = boundary.parameters.digests(invocation.values, frame.attempt.prefixes.digest)
    if not boundary.parameters.has_forms:
        return Call(io, frame, boundary.name, boundary.kind, digests)
    call = Call(
        io, frame, boundary.name, boundary.kind, digests, Forms(boundary.parameters, invocation.values, digests)
    )
    if not (call.ordered or boundary.effect):
        lookalikes.require_told_apart(call, invocation)
    return call


async def perform(call: Call, invocation: Invocation, risk: Risk | None = None, *, rule: Rule | None = None) -> Any:
    """`rule` is for an operation that replays as a step does, and has its own way to run."""
    boundary = invocation.boundary
    lane = call.frame.lane
    if call.past is None and lane.lent and identity.first_occurrence(call.id) in lane.lent:
        raise call.diverge(divergence.reordered(call.name))
    if call.past is None and lane.pending and not boundary.guarded:
        _take_a_drifted_record(call, boundary)
    past = call.past
    if past and past.outcome:
        if boundary.guarded:
            gate.note_amendment(call)
            effect.remember_for_undo(call, invocation)
        value = await (stream.replay if boundary.streams else outcomes.replay)(call, past)
        if value is not outcomes.NOT_REPLAYED:
            return value

    if past and past.unseen and not boundary.streams:
        await live.go_live(call, Risk.STEP)
        return await live.run(call, partial(_result_never_seen, call, past.unseen), invocation)

    is_gated = boundary.gate is not None or bool(call.started and call.started.approval)
    terms = Terms.asked_for(call, invocation) if is_gated or boundary.effect else None
    if terms and boundary.effect:
        await effect.require_identifiable(call, terms)
    if boundary.limit:
        limit.require_may_wait(call, invocation)
    await live.go_live(call, risk or _risk(call, boundary, is_gated), may_park=is_gated, values=invocation.values)
    if rule and not is_gated:
        return await live.run(call, partial(rule, call, invocation), invocation)
    if boundary.announces or past or boundary.limit or budget.covers(call):
        return await live.run(call, Tries(call, invocation, terms, is_gated=is_gated).run, invocation)
    return await live.run(call, partial(body.run_step, call, invocation), invocation)


async def _result_never_seen(call: Call, record: Returned) -> Result:
    """The body finished as its caller was cancelled. Its result takes a new place in the order, at no cost."""
    gate.note_amendment(call)
    outcomes.count_as_replayed(call, record)
    call.usage = record.usage
    return Result(call.decode(record.value), record.value)


def _risk(call: Call, boundary: Boundary, is_gated: bool) -> Risk:
    if boundary.effect:
        return Risk.UNNAMED if boundary.effect.key is None and call.in_a_branch else Risk.NAMED
    return Risk.NAMED if is_gated or boundary.kind == "tool" else Risk.STEP


def _take_a_drifted_record(call: Call, boundary: Boundary) -> None:
    """A new step may be given the record of the one that its lane expects, whose arguments have since changed."""
    attempt, lane = call.attempt, call.frame.lane
    recorded = attempt.history.drifted.get(call.id, "")
    if recorded not in lane.pending:
        is_allowed = call.ordered and (boundary.drifts or attempt.plan.accept_drift)
        expected = lane.expected() if is_allowed else None
        if not (expected and divergence.may_drift(call.name, expected, attempt.history)):
            return
        recorded = expected.id
        if attempt.lease:
            changed = identity.changed(expected.latest.args, call.digests)
            attempt.post(Drifted(at=attempt.now(), id=call.id, recorded=recorded, name=call.name, changed=changed))
            attempt.writer.send()
    first = identity.first_occurrence(recorded)
    lane.lent.add(first)
    lane.next_id(first)
    call.take(recorded)
