"""The admission that asks a person.

A gated call goes only under a grant that is bound to it and its exact arguments, or under a standing grant. Either is
spent before the body runs. A call that was parked stays parked, however its gate has been changed since.
"""

from __future__ import annotations

from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any

from durable._declare.boundary import Gate
from durable._declare.captured import durable_id
from durable._engine import live
from durable._engine.calls import Call
from durable._engine.context import outside_the_run
from durable._engine.seams import Go, Park, Refuse
from durable._errors import ApprovalDenied
from durable._format.records import NULL, Parked, Spent
from durable._journal import names
from durable._journal.approvals import Request
from durable._model import approvals as table
from durable._ops import approved, claims, effect, parking, policy
from durable._ops.approved import Outdated
from durable._ops.policy import Again
from durable._ops.terms import Terms

_INTERRUPTED = "It was approved before, and was interrupted while it ran, so it may have happened."
_BEGUN = "It had begun to run."
_MOST_ASKS = 3
"""In one go. Only a hook that decides at once, and always falls short, gets so far."""


@dataclass(frozen=True)
class Amendment:
    """A gated call that ran with other arguments than it asked for."""

    name: str
    changes: dict[str, Any]


async def admit(call: Call, terms: Terms) -> Go[Terms] | Park | Refuse:
    live.require_whole(call)
    was_parked = call.started.approval if call.started else ""
    request = await call.ask(parking.read, call.attempt.backend, was_parked) if was_parked else None
    again = Again()
    if request and _is_used_up(call, terms, request):
        again = Again(_INTERRUPTED if request.spent and _was_interrupted(call, terms) else "")
        request = None
    elif request and request.state.phase(call.attempt.now()) == "absent":
        again = await _why_it_was_to_be_asked(call, terms, request)
    return await _admit(call, terms, request, again, was_parked=bool(was_parked))


async def _admit(
    call: Call, terms: Terms, request: Request | None, again: Again, *, was_parked: bool, asked: int = 0
) -> Go[Terms] | Park | Refuse:
    is_new = request is None
    if request is None and (denial := await _earlier_denial(call, terms)):
        call.post(terms.as_record(call))
        return Refuse(denial)
    if request is None or request.decided is None:
        unasked = await _without_asking(call, terms, is_parked=request is not None, was_parked=was_parked)
        if unasked:
            return Go(unasked)
        request = await _ask(call, terms, request, again)
    if request.decided is None:
        return parking.wait_for(call, request)
    if request.decided.verdict != "approved":
        await call.ask(request.stream.flush)
        return Refuse(parking.denial(call, request.id, request.decided))
    covered = _covered(call, terms, request)
    if isinstance(covered, Outdated):
        if is_new:  # Asking once more would never end.
            what = f"{covered.name!r}, which the approval of {call.name} covers,"
            raise call.diverge(f"{what} changes each time it is read")
        is_in_doubt = request.spent and not terms.invocation.boundary.effect
        judged: Terms | Again = Again(f"{covered} {_BEGUN}" if is_in_doubt else str(covered))
    else:
        judged = policy.judge(call, covered, request)
    if isinstance(judged, Terms):
        return Go(await _spend(call, judged, request))
    if asked >= _MOST_ASKS:
        raise call.diverge(f"a hook keeps giving {call.name} an approval that is not enough. {judged.notice}")
    await call.ask(request.stream.flush)  # The next approval repeats what this one says.
    return await _admit(call, terms, None, judged, was_parked=True, asked=asked + 1)


async def _why_it_was_to_be_asked(call: Call, terms: Terms, request: Request) -> Again:
    """A crash came between naming this approval and parking it. The one before may have an amendment to carry over."""
    with call.attempt.scheduler.lock:
        named = [label for label, started in call.attempt.history.approvals.calls.items() if started.id == call.id]
    for label in reversed(named):
        earlier = request if label == request.id else await call.ask(parking.read, call.attempt.backend, label)
        if earlier.parked is None:
            continue
        if earlier.state.phase(call.attempt.now()) != "approved":
            break
        covered = _covered(call, terms, earlier)
        judged = Again(str(covered)) if isinstance(covered, Outdated) else policy.judge(call, covered, earlier)
        return judged if isinstance(judged, Again) else Again(amended=judged if judged.amended else None)
    return Again()


def _is_used_up(call: Call, terms: Terms, request: Request) -> bool:
    """After a failure that ended the run, silence and "not yet" are asked again. So is a body that ran with no key."""
    if request.decided is None:
        return False
    if request.decided.verdict == "approved" and request.parked is None:
        return True  # What was approved is lost.
    if request.decided.verdict in ("expired", "withdrawn") or not request.decided.final:
        return call.is_tried_again
    is_spent = request.spent or request.stream.damage  # A lost line may be the one that spent it.
    if request.decided.verdict != "approved" or not is_spent or terms.invocation.boundary.effect:
        return False
    return call.is_tried_again or _was_interrupted(call, terms)


def _was_interrupted(call: Call, terms: Terms) -> bool:
    """For a call whose approval is spent. `@durable_step` says that it is safe to repeat all the same."""
    past = call.past
    is_repeatable = terms.invocation.boundary.options.repeatable
    return bool(past and call.started is past.started and not (past.paused or past.reopened or is_repeatable))


async def _earlier_denial(call: Call, terms: Terms) -> ApprovalDenied | None:
    with call.attempt.scheduler.lock:
        repeated = terms.repeated(call, call.attempt.history.approvals)
    for earlier in repeated:
        request = await call.ask(parking.read, call.attempt.backend, earlier)
        if request.decided and table.covers_repeats(request.state):
            await call.ask(request.stream.flush)
            return parking.denial(call, earlier, request.decided)
    return None


# Going on unasked


async def _without_asking(call: Call, terms: Terms, *, is_parked: bool, was_parked: bool) -> Terms | None:
    """Nobody is asked about an effect that is done, a call that `when` lets by, or one under a standing grant."""
    gate = terms.invocation.boundary.gate
    if terms.invocation.boundary.effect:
        key = await effect.find_key(call, terms)
        if is_parked or call.is_late:
            claim = key.claim if key.state in ("done", "undone") else None
            is_done = claim is not None and await claims.conflict(call, terms, claim) is None
        else:
            is_done = await effect.has_outcome(call, effect.asker(call, terms), key)
        if is_done:
            call.require_in_time()
            return replace(terms, finished_key=key)
    if was_parked or gate is None:
        return None
    with outside_the_run(call):
        is_needed = gate.when is None or gate.when(terms.invocation.values, run_id=call.attempt.opened.root)
    if not is_needed:
        call.require_in_time()
        return terms
    grant = await _spend_a_standing_grant(call, terms, gate)
    return replace(terms, grant=grant) if grant else None


async def _spend_a_standing_grant(call: Call, terms: Terms, gate: Gate) -> str:
    attempt, scope = call.attempt, _standing_scope(call, terms, gate)
    if scope is None:
        return ""
    with outside_the_run(call):
        needed = (
            terms.invocation.boundary.module,
            scope,
            gate.deciders.role(terms.invocation.values, attempt.opened.root),
        )
    for listed in await call.ask(attempt.backend.store.tagged, names.grant_tag(call.name, scope)):
        grant = await call.ask(attempt.backend.standing, listed.stream.removeprefix(names.GRANT))
        while grant.live(now := attempt.now()) and grant.covers(call.name, *needed):
            call.require_in_time()
            # Conditional, so a revocation lands either before this use, and stops it, or after.
            if await call.ask(grant.spend, Spent(at=now, run=attempt.run_id, call=call.id)):
                return grant.id
    return ""


async def has_lost_its_grant(call: Call, terms: Terms) -> bool:
    """For a call that may have waited since it spent a standing grant."""
    if not terms.grant:
        return False
    return not (await call.ask(call.attempt.backend.standing, terms.grant)).live(call.attempt.now())


def _standing_scope(call: Call, terms: Terms, gate: Gate | None) -> str | None:
    if not (gate and gate.standing):
        return None
    with outside_the_run(call):
        scope = gate.standing(terms.invocation.values, run_id=call.attempt.opened.root)
    return names.checked(scope, f"standing scope of {call}", names.KEY_LIMIT)


# Asking


async def _ask(call: Call, terms: Terms, request: Request | None, again: Again) -> Request:
    """See that the approval is parked and the hooks are told. It may turn out to be decided already."""
    if request and request.parked:
        await policy.tighten(call, terms, request)
    else:
        shown = {"amended_digest": again.amended.digest} if again.amended else {}  # So that a denial covers that too.
        request = await parking.park(call, _parked(call, terms, again), request, terms.start_fields() | shown)
    await parking.tell(call, request)
    return request


def _parked(call: Call, terms: Terms, again: Again) -> Parked:
    attempt, boundary, notice = call.attempt, terms.invocation.boundary, again.notice
    values, needed = (again.amended or terms).invocation.values, policy.today(call, terms, again.amended)
    gate, parameters, summary = boundary.gate, boundary.parameters, ""
    if gate and gate.summary:
        # The summary was not written for every amendment. People see the arguments all the same.
        with outside_the_run(call), suppress(Exception) if again.amended else nullcontext():
            summary = gate.summary(values, run_id=attempt.run_id)
    elif parameters.receiver in call.digests and (who := durable_id(values[parameters.receiver])):
        summary = f"{call.name} on {who}"
    return Parked(
        at=attempt.now(),
        run=attempt.run_id,
        call=call.id,
        name=call.name,
        digest=terms.asked_digest,
        values=terms.asked,
        summary=names.storable(f"{notice} {summary}".strip() if notice else summary),
        agent=attempt.opened.agent,
        task=attempt.opened.task,
        metadata=attempt.opened.metadata,
        lifetime=gate.lifetime if gate else None,
        standing=None if again.amended else _standing_scope(call, terms, gate),
        module=boundary.module,
        captured=parameters.captured,
        shown=approved.shown(call, terms),
        policy=needed,
        schemas=policy.schemas(terms, needed),
        carried=(again.amended and again.amended.amended) or NULL,
    )


# The decision


def _covered(call: Call, terms: Terms, request: Request) -> Terms | Outdated:
    call.require_no_fault()
    call.io.deliver()
    parked = request.parked
    is_for_this_call = parked and (parked.run, parked.call) == (call.attempt.run_id, call.id)
    if not (parked and is_for_this_call and terms.is_recorded_as(parked.digest, parked.values)):
        raise call.diverge(f"the approval {request.id} was given for another call than this one to {call.name}")
    terms = replace(terms, approval=request.id)
    terms.require_unchanged(call)  # From here on, digests are taken from the arguments as they are now.
    return approved.as_approved(call, terms, parked)


async def _spend(call: Call, terms: Terms, request: Request) -> Terms:
    """An approved call is not new, so it goes even while a sibling that waits for weeks is stopping the run.

    `effect.require_not_late` is the exception.
    """
    attempt = call.attempt
    if call.is_late and attempt.scheduler.has_ended:
        raise call.stop()  # Nothing waits for it now, so its approval could be spent on a body that never starts.
    mine = Spent(at=attempt.now(), run=attempt.run_id, call=call.id)
    if terms.amended:
        _tell_the_frames(call, Amendment(call.name, call.decode(terms.amended, "amendment")))
    effect.derived_key(call, terms)  # Making the key may fill a cache in an argument, which is no change to it.
    terms = replace(terms, when_approved=terms.stored_now(call, {}))
    attempt.writer.require_lease()
    if request.spent:
        await call.ask(request.stream.flush)
    while request.spent is None:
        await call.ask(request.append, mine)
    return terms


def note_amendment(call: Call) -> None:
    """For a call that is replayed."""
    if call.started and call.started.amended != NULL:
        _tell_the_frames(call, Amendment(call.name, call.decode(call.started.amended, "amendment")))


def _tell_the_frames(call: Call, amendment: Amendment) -> None:
    for frame in call.frame.outward():
        if frame.body is call.frame.body:
            frame.amendments += (amendment,)
