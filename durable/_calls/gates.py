"""A gated call runs only under a grant that is bound to it and its exact arguments, or under a standing grant."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from durable._calls import amendments, effects, order
from durable._calls.boundary import Gate, Invocation
from durable._calls.call import Call
from durable._calls.frames import aside
from durable._calls.parameters import durable_id
from durable._errors import ApprovalDenied, ApprovalPending
from durable._format.records import NULL, Decided, Parked, Spent, Started, Wait
from durable._journal import names
from durable._journal.approvals import Request
from durable._journal.backend import Backend
from durable._journal.keys import Key
from durable._journal.views import notify


@dataclass(frozen=True)
class Amendment:
    """A gated call that ran with other arguments than it asked for."""

    name: str
    changes: dict[str, Any]


async def pass_gate(call: Call, invocation: Invocation) -> Key | None:
    """Return only if the call may run. If its effect is finished, nobody is asked and that key is returned."""
    backend, gate = call.attempt.backend, invocation.boundary.gate
    late = call.late
    order.require_whole(call)
    was_parked = call.started.approval if call.started else ""
    request = await call.ask(_read, backend, was_parked) if was_parked else None
    if request and _used_up(call, invocation, request):
        request = None
    if request is None:
        await _require_no_denial(call, invocation)
    if request is None or request.decided is None:
        if invocation.boundary.effect and (key := await _finished_key(call, invocation, settle=not (request or late))):
            call.check_going(stop_for_siblings=late)
            return key
        if not was_parked and gate and await _passes_unasked(call, invocation, gate, late):
            return None
        request = await _park(call, invocation, request)
    assert request.decided
    if request.decided.verdict != "approved":
        raise _denial(call, request.id, request.decided)
    # An approved call is not new, and a sibling that waits for weeks must not hold it up.
    call.check_going()
    await _spend(call, invocation, request, request.decided)
    return None


def _read(backend: Backend, approval_id: str) -> Request:
    return backend.request(approval_id).whole().expire_if_due(backend.clock.time())


def _used_up(call: Call, invocation: Invocation, request: Request) -> bool:
    """After a failure that ended the run, silence is asked again. So is a body that ran with no key to guard it."""
    if request.decided and request.decided.verdict == "approved" and request.parked is None:
        return True  # What was approved is lost.
    if not (call.past and call.past.reopened and request.decided):
        return False
    spent = request.spent or request.stream.damage  # A lost line may be the one that spent it.
    return request.decided.verdict in ("expired", "withdrawn") or bool(spent and not invocation.boundary.effect)


async def _require_no_denial(call: Call, invocation: Invocation) -> None:
    for earlier, started in list(call.attempt.history.approvals.items()):
        if not invocation.repeats(call, started):
            continue
        decided = (await call.ask(_read, call.attempt.backend, earlier)).decided
        if decided and decided.verdict == "denied":
            call.post_start(**invocation.start_fields())
            raise _denial(call, earlier, decided)


async def _finished_key(call: Call, invocation: Invocation, *, settle: bool) -> Key | None:
    key = await effects.find_key(call, invocation)
    if settle:
        return key if await effects.has_outcome(call, invocation, key) else None
    finished = key.state in ("done", "undone") and key.claim and key.claim.digest == invocation.digest
    return key if finished else None


async def _passes_unasked(call: Call, invocation: Invocation, gate: Gate, late: bool) -> bool:
    attempt = call.attempt
    with aside(call):
        needed = gate.when is None or gate.when(invocation.values, run_id=attempt.opened.root)
    if not needed:
        call.check_going(stop_for_siblings=late)
        return True
    scope = _standing_scope(call, invocation, gate)
    if scope is None:
        return False
    for listed in await call.ask(attempt.backend.store.tagged, names.grant_tag(call.name, scope)):
        grant = await call.ask(attempt.backend.standing, listed.stream.removeprefix(names.GRANT))
        while grant.live(now := attempt.clock.time()) and grant.covers(call.name, invocation.boundary.module, scope):
            call.check_going(stop_for_siblings=late)
            # Conditional, so a revocation lands either before this use, and stops it, or after.
            if await call.ask(grant.spend, Spent(at=now, run=attempt.run_id, call=call.id)):
                invocation.grant = grant.id
                return True
    return False


def _standing_scope(call: Call, invocation: Invocation, gate: Gate | None) -> str | None:
    if not (gate and gate.standing):
        return None
    with aside(call):
        scope = gate.standing(invocation.values, run_id=call.attempt.opened.root)
    return names.checked(scope, f"standing scope of {call}", names.KEY_LIMIT)


async def _park(call: Call, invocation: Invocation, request: Request | None) -> Request:
    """Suspend, unless the approval turns out to be decided already."""
    attempt, backend = call.attempt, call.attempt.backend
    parked = None if request and request.parked else _parked(call, invocation)
    if request is None:
        invocation.approval = names.short_hash(
            attempt.opened.seed, attempt.run_id, call.id, str(attempt.stream.position)
        )
        # The run names the approval first, so a crash in between cannot leave one that no call will ever read.
        await call.start(**invocation.start_fields())
        request = Request(backend.stream(names.APPROVAL + invocation.approval))
    while parked and request.parked is None:
        await call.ask(request.append, parked, attempt.lineage)
    if backend.approval_hooks and not request.notified:
        with aside(call):
            await notify(call.io.callback, call.ask, backend, request)
        await call.ask(lambda: request.refresh().whole())
    if request.decided:
        return request
    error = ApprovalPending(
        f"{call} waits for a person. Decide with: durable approve {request.id}, or durable deny {request.id}. "
        "Then run it again."
    )
    error.approval_ids = (request.id,)
    raise call.suspend(error, Wait("approval", request.id))


def _parked(call: Call, invocation: Invocation) -> Parked:
    attempt, gate, parameters = call.attempt, invocation.boundary.gate, invocation.boundary.parameters
    opened, summary = attempt.opened, ""
    if gate and gate.summary:
        with aside(call):
            summary = gate.summary(invocation.values, run_id=attempt.run_id)
    elif parameters.receiver in call.digests and (who := durable_id(invocation.values[parameters.receiver])):
        summary = f"{call.name} on {who}"
    return Parked(
        at=attempt.clock.time(),
        run=attempt.run_id,
        call=call.id,
        name=call.name,
        digest=invocation.asked_digest,
        values=invocation.asked,
        summary=names.storable(summary),
        agent=opened.agent,
        task=opened.task,
        metadata=opened.metadata,
        lifetime=gate.lifetime if gate else None,
        standing=_standing_scope(call, invocation, gate),
        module=invocation.boundary.module,
        accepts=amendments.accepted_types(parameters, call.digests),
    )


async def _spend(call: Call, invocation: Invocation, request: Request, decided: Decided) -> None:
    attempt = call.attempt
    mine = Spent(at=attempt.clock.time(), run=attempt.run_id, call=call.id)
    bound = request.parked and (request.parked.run, request.parked.call, request.parked.digest)
    if bound != (mine.run, mine.call, invocation.asked_digest):
        raise call.diverge(f"the approval {request.id} was given for another call than this one to {call.name}")
    if decided.amended != NULL:
        changes = call.decode(decided.amended, "amendment")
        invocation.amend(call, changes, decided.amended)
        call.frame.amended(Amendment(call.name, changes))
    attempt.check_lease()
    while request.spent is None:
        await call.ask(request.append, mine)
    invocation.approval = request.id


def note_amendment(call: Call, started: Started | None) -> None:
    if started and started.amended != NULL:
        call.frame.amended(Amendment(call.name, call.decode(started.amended, "amendment")))


def _denial(call: Call, approval_id: str, decided: Decided) -> ApprovalDenied:
    expired = decided.verdict == "expired"
    reason = "nobody answered before the approval expired" if expired else decided.reason
    by = f" by {decided.by!r}" if decided.by else ""
    error = ApprovalDenied(f"{call} was denied{by}, and did not run" + (f": {reason}" if reason else "."))
    error.name, error.approval_id, error.reason, error.expired = call.name, approval_id, reason, expired
    return error
