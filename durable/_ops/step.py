"""A decorated call from start to end: replay it, or pass its gate and try it until it has an outcome.

A step is the plain case. `gate` and `effect` add their rules to it here, in the one order that is safe: the gate comes
before the key, so that nothing is committed for a call that a person may deny.
"""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any

from durable._declare.boundary import Boundary
from durable._declare.forms import Forms
from durable._declare.invocation import Invocation
from durable._engine import live, outcomes, seams
from durable._engine.calls import Call, Frame
from durable._engine.live import Result
from durable._errors import DurableError
from durable._format import identity
from durable._format.records import Drifted, Returned
from durable._ops import body, budget, budget_approval, effect, gate, limit, lookalikes, retries, stream
from durable._ops.terms import Terms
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
    if call.past is None and call.frame.lane.pending and not boundary.guarded:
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
        return await live.run(call, partial(_run, call, invocation, terms, is_gated), invocation)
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


async def _run(call: Call, invocation: Invocation, terms: Terms | None, is_gated: bool) -> Result:
    retry, past = invocation.boundary.retry, call.past
    used = past.tries if past else 0
    key = None
    if retry:  # Before the gate, so that a grant which is revoked during the wait does not cover the next try.
        await retries.finish_waiting(call, retry)
    if terms and is_gated:
        terms = await seams.admit(call, [gate.admit], terms)
        invocation = terms.invocation
    if terms and invocation.boundary.effect:
        key = terms.finished_key or await effect.find_key(call, terms)

    async def try_once(tries: int) -> Result:
        nonlocal terms, invocation, key
        if terms and key and await effect.has_outcome(call, effect.asker(call, terms), key):
            return await effect.deliver(call, terms, key)
        if retry and tries > retry.attempts:
            spent = DurableError(f"{call} was killed in the last of its {used} tries. Run it again for a fresh budget.")
            raise spent from (outcomes.recorded_error(call, past.last_try) if past and past.last_try else None)
        fields = (terms.start_fields() if terms else {}) | ({"tries": tries} if retry else {})
        slot = limit.Slot(call, invocation) if invocation.boundary.limit else None
        is_out_of_budget = False
        try:
            if slot:
                await slot.take(partial(budget.require_room, call))
            may_have_waited = slot or budget.covers(call)
            if not (may_have_waited and terms and await gate.has_lost_its_grant(call, terms)):
                run = partial(run_body, fields, is_first=tries == used + 1)
                return await (budget.counted(call, run) if budget.covers(call) else run())
        except budget.MustWait:
            is_out_of_budget = True
        finally:
            if slot:
                await slot.give_back()
        if is_out_of_budget:
            await budget.wait_for_room(call)
            return await try_once(tries)
        assert terms  # Its standing grant ended while it waited, so it goes back to its gate.
        terms = await seams.admit(call, [gate.admit], replace(terms, grant=""))
        invocation = terms.invocation
        key = key and (terms.finished_key or await effect.find_key(call, terms))
        return await try_once(tries)

    async def run_body(fields: dict[str, Any], *, is_first: bool) -> Result:
        if terms and key:
            return await effect.run_once(call, terms, key, fields)
        if invocation.boundary.announces or past:
            await call.start(**fields)
        if terms and is_first:  # After that, the body itself may have changed them.
            terms.require_unchanged(call)
        return await body.run_step(call, invocation)

    def is_safe_to_repeat() -> bool:
        if budget_approval.is_denial(sys.exception()):
            return False
        return not call.chunks and (key is None or key.state == "released")

    return await (retries.run(call, retry, try_once, is_safe_to_repeat) if retry else try_once(used + 1))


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
    lane.next_id(identity.first_occurrence(recorded))
    call.take(recorded)
