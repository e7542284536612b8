"""An effect runs at most once per key.

`run_once` is the rule, and `_model.keys` is its table. The order of its writes is the same on every store:

    1. the run says that the call has started       so that a resume knows which key to look at
    2. the key is claimed, and flushed              with all that led to it
    3. the body runs
    4. the key gets the outcome                     other runs have only the key
    5. the run gets the outcome                     a run that lacks it finds it on the key

A crash between 2 and 4 leaves the key unknown, and it never runs again by itself. The rest of this file finds the key,
and deals with one that is taken.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from durable._declare.boundary import Effect
from durable._declare.invocation import Invocation
from durable._engine import live
from durable._engine.calls import Call
from durable._engine.context import attempts, outside_the_run
from durable._engine.live import Result
from durable._errors import EffectUndone, StoreError, UsageError, Waiting
from durable._format.records import NULL, Claimed, Finished, Released, Settled, Started, Stopped, Touched, Wait
from durable._format.trees import describe
from durable._journal import names
from durable._journal.keys import Key
from durable._journal.stream import log
from durable._ops import body, changes, claims, stream, unknown
from durable._ops.terms import Terms
from durable._ops.unknown import Asker

_PAUSES_FOR_A_SENDER = (0.005, 0.01, 0.02, 0.05, *[0.1] * 100)


async def run_once(call: Call, terms: Terms, key: Key, start: dict[str, Any]) -> Result:
    effect, now = _effect(terms), call.attempt.now
    live.require_whole(call)
    call.require_wanted()
    if effect.undo:
        call.touch(_touched(call, effect))
    await call.start(key=key.key, keyless=effect.key is None, **start)

    while (claim := await _claim(call, terms, key)) is None:
        if await has_outcome(call, asker(call, terms), key):
            return await deliver(call, terms, key)
    try:
        if call.slot:
            await call.slot.before_body()
        call.require_no_fault()
        call.io.deliver()
        call.require_wanted()
        terms.require_unchanged(call)
    except BaseException:
        await _close(call, key, claim, Released(at=now(), detail="It was stopped before it ran."))
        raise

    # Unless the body proves that nothing happened, a failure leaves the key unknown.
    has_returned, watch = False, changes.watch(call, terms.invocation)
    try:
        value = await body.run(call, terms.invocation, watch)
        has_returned = True
        raw = call.encode(value, "result")
    except unknown.InDoubt as doubt:
        return await _find_out(call, terms, key, claim, start, doubt)
    except BaseException as error:
        if isinstance(error, (*effect.not_applied, body.NeverBegan)) and not (has_returned or call.chunks):
            await _close(call, key, claim, Released(at=now(), detail=describe(error)))
        else:
            call.touch(_touched(call, effect))
            await _close(call, key, claim, Stopped(at=now(), detail=describe(error), landed=has_returned))
        raise
    else:
        await _close(call, key, claim, Finished(at=now(), value=raw, chunks=list(call.chunks)))
    finally:
        if watch:
            watch.require_none()
    return Result(value, raw)


async def _find_out(
    call: Call, terms: Terms, key: Key, claim: Claimed, start: dict[str, Any], doubt: unknown.InDoubt
) -> Result:
    """The body cannot tell whether the effect has happened, so its key is treated as that of a sender that died."""
    call.touch(_touched(call, _effect(terms)))
    await _close(call, key, claim, Stopped(at=call.attempt.now(), detail=describe(doubt.__cause__ or doubt)))
    if await has_outcome(call, asker(call, terms), key):
        return await deliver(call, terms, key)
    if error := doubt.__cause__:
        raise error
    return await run_once(call, terms, key, start)


async def _claim(call: Call, terms: Terms, key: Key) -> Claimed | None:
    """The claim, once it is on disk. If someone else wrote to the key first, the key is read afresh."""
    attempt, writer = call.attempt, call.attempt.writer
    call.require_no_fault()
    call.io.deliver()
    writer.require_lease()
    assert attempt.lease
    claim = Claimed(
        at=attempt.now(),
        name=call.name,
        digest=terms.digest,
        values=terms.stored,
        run=attempt.run_id,
        call=call.id,
        holder=attempt.lease.holder,
        module=terms.invocation.boundary.home,
        captured=terms.invocation.boundary.parameters.captured,
        returns=terms.invocation.boundary.return_shape,
        follows=key.stream.position,
    )
    if await writer.finish(call.io, key.stream.queue, key.prepare(claim, attempt.lineage)):
        key.apply(claim)
        call.claim = claim
        return claim
    before = key.stream.position
    await call.ask(key.refresh)
    if key.stream.position == before:
        raise writer.broken(StoreError(f"The store refused the key {key.key!r}: earlier records have gone missing."))
    return None


async def _close(call: Call, key: Key, claim: Claimed, record: Finished | Stopped | Released) -> None:
    """Record how the claim ended. This is true whoever holds the run by now, so it needs no lease."""
    while not await call.attempt.writer.finish(call.io, key.stream.queue, key.prepare(record)):
        before = key.stream.position
        await call.ask(key.refresh)
        if key.stream.position == before or not key.may_close(claim, record):
            log.warning("%s ended after its key %r had been settled; the settlement stands", call, key.key)
            return
    key.apply(record)


# A key that is taken


def asker(call: Call, terms: Terms) -> Asker:
    reconcile = _effect(terms).reconcile
    conflict = partial(claims.conflict, call, terms)
    return Asker(str(call), conflict, reconcile and partial(reconcile, terms.invocation.values))


async def has_outcome(call: Call, asking: Asker, key: Key) -> bool:
    """Wait for a live sender and settle an unknown key, until the key is either finished or free."""
    pauses = iter(_PAUSES_FOR_A_SENDER)
    while key.state not in ("free", "released"):
        if asking.conflict and key.claim and not key.damaged and (conflict := await asking.conflict(key.claim)):
            raise conflict
        if not key.open:
            return True
        if key.state == "unknown":
            await unknown.resolve(call, asking, key)
            continue
        if pause := next(pauses, None):
            await call.pause(pause)
        else:
            problem = f"{asking.what} waits for another caller that is still working on the key {key.key!r}."
            await call.park(Waiting(f"{problem} Run it again later."), Wait("sender", key.key))
        await call.ask(key.refresh)
    return False


async def deliver(call: Call, terms: Terms, key: Key) -> Result:
    """Give the caller what the key's one execution returned."""
    outcome, effect = key.outcome, _effect(terms)
    if isinstance(outcome, Settled) or key.undone:
        await call.ask(key.stream.flush)
    if key.state == "undone" or outcome is None:
        raise EffectUndone(f"{call} uses the key {key.key!r}, whose effect was undone. Use a new key to do it again.")
    if effect.undo and _is_to_be_undone(call, key):
        raise EffectUndone(
            f"{call} uses the key {key.key!r}, whose effect is to be undone, since its compensating block was "
            "cancelled. Use a new key to do it again."
        )
    if effect.undo:
        call.touch(_touched(call, effect))
    call.post(call.record(Started, key=key.key, keyless=effect.key is None, **terms.start_fields()))
    value = call.decode(outcome.value)
    if not terms.invocation.boundary.streams:
        return Result(value, outcome.value)
    if isinstance(outcome, Finished):
        await stream.give_again(call, stream.recorded_chunks(call, outcome.chunks))
        return Result(value, outcome.value)
    await stream.give_again(call, value if isinstance(value, list) else [] if value is None else [value])
    return Result(None, NULL)


def _is_to_be_undone(call: Call, key: Key) -> bool:
    """Whether this run, or one above it, has abandoned the block in which another call made the effect."""
    if key.made_by == (call.attempt.run_id, call.id):
        return False
    above = (attempt for attempt in list(attempts) if attempt.stream.name in call.attempt.lineage)
    blocks = (block for attempt in above for block in list(attempt.history.abandoned.values()))
    return any((each.run, each.call) == key.made_by for block in blocks for each in block.effects)


# Finding the key


def derived_key(call: Call, terms: Terms) -> str:
    """What `key=` gives for these arguments, or nothing if the call has no `key=`."""
    effect = terms.invocation.boundary.effect
    if not (effect and effect.key):
        return ""
    with outside_the_run(call):
        text = effect.key(terms.invocation.values, run_id=call.attempt.opened.root)
    return names.checked(text, f"key of {call}", names.KEY_LIMIT + len(names.UNDO) * text.startswith(names.UNDO))


async def find_key(call: Call, terms: Terms) -> Key:
    attempt, boundary = call.attempt, terms.invocation.boundary
    recorded = call.started.key if call.started else ""
    call.key = derived_key(call, terms) or recorded or await _key_for_keyless(call, terms)
    if recorded and recorded != call.key and (await call.ask(attempt.backend.key, recorded)).state != "released":
        raise call.diverge(f"{call.name} now derives the key {call.key!r}, where it recorded the key {recorded!r}")
    if any(outer.key == call.key for outer in call.frame.calls()):
        raise UsageError(f"{call} uses the key {call.key!r} of an effect that it is inside. Give it a key of its own.")
    remember_for_undo(call, terms.invocation)
    key = Key(attempt.backend.stream(names.KEY + call.key))
    await claims.require_identity(call, terms, key)
    # Most keys are new, and then the claim itself finds that out.
    needs_reading = call.past or boundary.retry or boundary.limit or boundary.gate or attempt.stream.losses
    return await call.ask(key.refresh) if needs_reading else key


async def _key_for_keyless(call: Call, terms: Terms) -> str:
    """A call that repeats one which gave the run no result is that same effect, asked for again."""
    attempt, history = call.attempt, call.attempt.history
    with attempt.scheduler.lock:
        repeated = terms.repeated(call, history.keyless)
    for earlier in repeated:
        failed, step = history.unanswered[earlier]
        if step and not any(outer.repeats(step) for outer in call.frame.calls()):
            continue
        if failed:
            return earlier
        # Its call was killed and will be replayed, so this one is another effect, once that one is known.
        key = await call.ask(attempt.backend.key, earlier)
        while key.state == "unknown":
            await unknown.resolve(call, asker(call, terms), key)
    return f"{attempt.opened.root}/{call.id}"


async def require_identifiable(call: Call, terms: Terms) -> None:
    started = call.started
    if call.past is None and not call.ordered:
        keyless = f"The effect {call.name}, which has no key,"
        live.require_lane(call.frame, _effect(terms).key is not None, keyless, "Give it a key=. Or: ")
        after_identical = f"The effect {call.name}, in a run whose tasks have made identical calls,"
        live.require_lane(call.frame, not call.attempt.history.has_identical_calls, after_identical)
    if call.attempt.plan.checking and started and started.key and not started.amended_digest:
        await find_key(call, terms)  # A check never goes live, and must still see a key that has changed.


def require_not_late(call: Call, terms: Terms) -> None:
    """No replay waits for a late call. So if its scope were then renamed, only a key could stop it from repeating."""
    is_late = call.attempt.stops.stopping and any(each.optional for each in (call, *call.frame.calls()))
    if is_late and _effect(terms).key is None and not call.frame.is_inside_an_effect:
        raise call.stop()


class Undoers(dict[str, Invocation]):
    """By key, the arguments that the journal does not hold, such as `self`, for a compensation in this attempt."""


def remember_for_undo(call: Call, invocation: Invocation) -> None:
    key = call.key or (call.started.key if call.started else "")
    effect = invocation.boundary.effect
    if key and effect and (effect.undo or (effect.reconcile and any(c.kind == "block" for c in call.frame.calls()))):
        call.attempt.state(Undoers)[key] = invocation


def _touched(call: Call, effect: Effect) -> Touched:
    return Touched(call.name, call.key, effect.undo is not None, call.attempt.run_id, call.id)


def _effect(terms: Terms) -> Effect:
    effect = terms.invocation.boundary.effect
    assert effect
    return effect
