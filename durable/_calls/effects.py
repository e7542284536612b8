"""At most once. `run_once` is the rule; the rest finds the key and deals with one that is taken."""

from __future__ import annotations

from typing import Any

from msgspec import Raw

from durable._calls import bodies, order, streams, unknown
from durable._calls.attempt import Attempt
from durable._calls.boundary import Effect, Invocation
from durable._calls.call import Call
from durable._calls.driver import Driver
from durable._calls.frames import aside
from durable._errors import EffectUndone, KeyConflict, StoreError, UsageError, Waiting
from durable._format import identity
from durable._format.records import Claimed, Finished, Released, Stopped, Touched, Wait
from durable._format.trees import describe
from durable._journal import names
from durable._journal.keys import Key
from durable._journal.stream import log
from durable._journal.writes import Write

_BUSY_PAUSES = (0.005, 0.01, 0.02, 0.05, *[0.1] * 100)


async def run_once(call: Call, invocation: Invocation, key: Key, start: dict[str, Any]) -> Any:
    effect = _effect(invocation)
    order.require_whole(call)
    await order.require_no_doubt(call)
    order.require_unsealed(call)
    if effect.undo:
        call.touch(_touched(call, effect))
    call.post_start(key=key.key, keyless=effect.key is None, **start)

    # 1. The key is on disk before the body runs, and so is everything that led to it.
    while not await _claim(call, invocation, key):
        if await has_outcome(call, invocation, key):
            return await deliver(call, invocation, key)
    claim, chunks = key.claim, list[Raw]()
    try:
        await call.attempt.confirm(call.io)
        call.check_going()
        call.io.deliver()
        order.require_unsealed(call)
        invocation.require_unchanged(call)
    except BaseException:
        await _close(call, key, claim, Released(at=call.attempt.now(), detail="It was stopped before it ran."))
        raise

    # 2. The body runs. Unless it proves that nothing happened, a failure leaves the key unknown.
    landed = False
    try:
        value = await bodies.run(call, invocation, chunks)
        landed = True
        raw = call.encode(value, "result")
    except BaseException as error:
        now, detail = call.attempt.now(), describe(error)
        if isinstance(error, effect.not_applied) and not (landed or chunks):
            await _close(call, key, claim, Released(at=now, detail=detail))
        else:
            call.touch(_touched(call, effect))
            await _close(call, key, claim, Stopped(at=now, detail=detail, landed=landed))
        raise

    # 3. The outcome goes to the key first: a run that lacks it finds it there, but other runs have only the key.
    done = Finished(at=call.attempt.now(), value=raw, chunks=chunks)
    write = key.prepare(done)
    try:
        if not _one_commit(call, key):
            await _close(call, key, claim, done, write)
        await call.returned(raw)
    finally:
        if _one_commit(call, key):
            await _close(call, key, claim, done, write)
    return value


def _one_commit(call: Call, key: Key) -> bool:
    """Whether the run's record can share a commit with the key's. On one host no other holder can exist to fence."""
    return key.stream.queue is call.attempt.stream.queue and not key.stream.store.shared


async def _claim(call: Call, invocation: Invocation, key: Key) -> bool:
    attempt = call.attempt
    if not _one_commit(call, key):
        await attempt.confirm(call.io)
    call.check_going()
    attempt.check_lease()
    assert attempt.lease
    claim = Claimed(
        at=attempt.now(),
        name=call.name,
        digest=invocation.digest,
        values=invocation.stored,
        run=attempt.run_id,
        call=call.id,
        holder=attempt.lease.holder,
    )
    if await _finish(call, key, key.prepare(claim, attempt.lineage)):
        key.apply(claim)
        return True
    before = key.stream.position
    await call.ask(key.refresh)
    if key.stream.position == before:
        raise attempt.broken(StoreError(f"The store refused the key {key.key!r}: earlier records have gone missing."))
    return False


async def _close(
    call: Call, key: Key, claim: Claimed | None, record: Finished | Stopped | Released, write: Write | None = None
) -> None:
    """Record how the claim ended. This is true whoever holds the run by now, so it needs no lease."""
    while not await _finish(call, key, write or key.prepare(record)):
        write, before = None, key.stream.position
        await call.ask(key.refresh)
        if key.stream.position == before or not (claim and key.may_close(claim, record)):
            log.warning("%s ended after its key %r had been settled; the settlement stands", call, key.key)
            return
    key.apply(record)


async def _finish(call: Call, key: Key, write: Write) -> bool:
    try:
        return await call.io.finish(key.stream.queue, write)
    except StoreError as error:
        raise call.attempt.broken(error) from error


async def has_outcome(call: Call, invocation: Invocation | None, key: Key) -> bool:
    """Wait for a live sender and settle an unknown key, until the key is either finished or free."""
    pauses = iter(_BUSY_PAUSES)
    while key.state not in ("free", "released"):
        if invocation and key.claim and key.claim.digest != invocation.digest and not key.damaged:
            raise KeyConflict(
                f"{call} uses the key {key.key!r}, which run {key.claim.run!r} used with other arguments. If this is "
                "another action, put what tells them apart in the key. To compare: durable effects"
            )
        if not key.open:
            return True
        if key.state == "unknown":
            await unknown.resolve(call, invocation, key)
            continue
        if (pause := next(pauses, None)) is None:
            message = (
                f"{call} waits for another caller that is still working on the key {key.key!r}. Run it again later."
            )
            raise call.suspend(Waiting(message), Wait("sender", key.key))
        await call.pause(pause)
        await call.ask(key.refresh)
    return False


async def deliver(call: Call, invocation: Invocation, key: Key) -> Any:
    """Give the caller what the key's one execution returned."""
    if key.state == "undone" or key.outcome is None:
        raise EffectUndone(f"{call} uses the key {key.key!r}, whose effect was undone. Use a new key to do it again.")
    effect, raw = _effect(invocation), key.outcome.value
    if effect.undo:
        call.touch(_touched(call, effect))
    call.post_start(key=key.key, keyless=effect.key is None, **invocation.start_fields())
    if invocation.boundary.streams:
        if isinstance(key.outcome, Finished):
            chunks = [call.decode(chunk, "chunk") for chunk in key.outcome.chunks]
        else:
            settled, raw = call.decode(raw), call.encode(None, "result")
            chunks = settled if isinstance(settled, list) else [] if settled is None else [settled]
        for chunk in chunks:
            await streams.record_and_emit(call, chunk, call.encode(chunk, "chunk"))
    value = call.decode(raw)
    await call.returned(raw)
    return value


async def find_key(call: Call, invocation: Invocation) -> Key:
    attempt, effect = call.attempt, _effect(invocation)
    recorded = call.started.key if call.started else ""
    if effect.key:
        with aside(call):
            text = effect.key(invocation.values, run_id=attempt.opened.root)
        call.key = names.checked(
            text, f"key of {call}", names.KEY_LIMIT + len(names.UNDO) * text.startswith(names.UNDO)
        )
    else:
        call.key = recorded or await _key_for_keyless(call, invocation)
    if recorded and recorded != call.key and (await call.ask(attempt.backend.key, recorded)).state != "released":
        raise call.diverge(f"{call.name} now derives the key {call.key!r}, where it recorded the key {recorded!r}")
    if any(outer.key == call.key for outer in call.frame.calls()):
        raise UsageError(f"{call} uses the key {call.key!r} of an effect that it is inside. Give it a key of its own.")
    remember_undo(call, invocation)
    key = Key(attempt.backend.stream(names.KEY + call.key))
    # Most keys are new, and then the claim itself finds that out.
    needs_reading = call.past or invocation.boundary.retry or invocation.boundary.gate or attempt.stream.losses
    return await call.ask(key.refresh) if needs_reading else key


async def _key_for_keyless(call: Call, invocation: Invocation) -> str:
    """A call that repeats one which gave the run no result is that same effect, asked for again."""
    attempt = call.attempt
    around = [(outer.name, identity.shortened(outer.digests)) for outer in call.frame.calls()]
    for outer in call.frame.calls():
        outer.tracked = True  # Any of them may yet fail, and be repeated.
    for earlier, (started, failed, step) in list(attempt.history.keyless.items()):
        if not invocation.repeats(call, started) or (step and (step.name, step.args) not in around):
            continue
        if failed:
            return earlier
        # Its call was killed and will be replayed, so this one is another effect, once that one is known.
        key = await call.ask(attempt.backend.key, earlier)
        while key.state == "unknown":
            await unknown.resolve(call, invocation, key)
    return f"{attempt.opened.root}/{call.id}"


def require_identifiable(call: Call, effect: Effect) -> None:
    if call.past is None and not call.ordered:
        order.require_lane(
            call.frame, effect.key is not None, f"The effect {call.name}, which has no key,", "Give it a key=. Or: "
        )
        twins = f"The effect {call.name}, in a run whose tasks have made identical calls,"
        order.require_lane(call.frame, not call.attempt.history.twins, twins)


async def require_not_undone(io: Driver, attempt: Attempt, touched: list[Touched]) -> None:
    """A child or a fork must not go on from a result that the run above it, or its original, has since undone."""
    opened = attempt.opened
    others = {*opened.ancestors, *([opened.forked_from, opened.root] if opened.forked_from else [])}
    for effect in touched if others else ():
        compensated_here = any(effect in block.effects for block in attempt.history.compensating.values())
        undone = (
            effect.undoable and not compensated_here and (await attempt.ask(io, attempt.backend.key, effect.key)).undone
        )
        if undone and undone.run in others:
            raise attempt.halt(
                EffectUndone(
                    f"Run {attempt.run_id!r} rests on {effect.name} with the key {effect.key!r}, which run "
                    f"{undone.run!r} has undone. Start a new run, with new keys."
                )
            )


def remember_undo(call: Call, invocation: Invocation) -> None:
    """Keep the arguments that the journal does not hold, such as `self`, for a compensation in this attempt."""
    key = call.key or (call.started.key if call.started else "")
    effect = invocation.boundary.effect
    if key and effect and (effect.undo or (effect.reconcile and any(c.kind == "block" for c in call.frame.calls()))):
        call.attempt.undoers[key] = invocation


def _touched(call: Call, effect: Effect) -> Touched:
    return Touched(call.name, call.key, effect.undo is not None, call.attempt.run_id, call.id)


def _effect(invocation: Invocation) -> Effect:
    assert invocation.boundary.effect
    return invocation.boundary.effect
