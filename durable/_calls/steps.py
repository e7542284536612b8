"""A decorated call from start to end: replay it, or pass its gate and run it."""

from __future__ import annotations

from asyncio import CancelledError
from collections.abc import Awaitable, Callable
from itertools import count
from typing import Any

from durable._calls import bodies, branches, effects, gates, observers, order, streams
from durable._calls.attempt import Stop
from durable._calls.boundary import Invocation
from durable._calls.call import Call
from durable._calls.driver import SYNC, Driver
from durable._calls.frames import Frame
from durable._errors import DurableError, UsageError
from durable._format.records import Failed, Returned
from durable._journal.history import Past

NOT_REPLAYED: Any = object()


def begin(io: Driver, frame: Frame, invocation: Invocation) -> Call:
    boundary = invocation.boundary
    if boundary.gate:
        boundary.parameters.require_identity(invocation.values, "a gate")
        require_may_suspend(frame, f"The gate on {boundary.name}")
    if boundary.effect and not boundary.effect.key:
        boundary.parameters.require_identity(invocation.values, "an effect with no key")
    digests = boundary.parameters.digests(invocation.values, frame.attempt.prefixes.digest)
    return Call(io, frame, boundary.name, boundary.kind, digests)


async def perform(call: Call, invocation: Invocation) -> Any:
    boundary, attempt = invocation.boundary, call.attempt
    if call.past is None and call.frame.pending and not boundary.guarded:
        call.past = await order.drift(call, boundary.drifts or attempt.accept_drift)
    if call.past:
        if boundary.guarded and call.past.outcome:
            gates.note_amendment(call, call.started)
            effects.remember_undo(call, invocation)
        if (value := await replay(call, call.past, boundary.streams)) is not NOT_REPLAYED:
            return value
    call.invocation = invocation
    if boundary.guarded:
        invocation.identify(call)
        call.tracked = True
    if boundary.retry:
        call.tracked = call.retries = True
    if boundary.effect:
        effects.require_identifiable(call, boundary.effect)
        if attempt.checking and call.started and call.started.key and not call.started.amended_digest:
            await effects.find_key(call, invocation)
    await order.go_live(call, may_park=boundary.gate is not None)
    plain = not (boundary.announces or call.past)
    return await live(call, bodies.run_and_record if plain else _run, invocation)


async def replay(call: Call, past: Past, as_stream: bool = False) -> Any:
    """Return or raise the recorded outcome. Without one, return `NOT_REPLAYED`."""
    outcome = past.outcome
    if outcome is None:
        return NOT_REPLAYED
    if past.first.doubted:
        await order.note_doubts(call)
    if call.io is not SYNC and branches.in_a_branch(call):
        await branches.take_turn(call, outcome.at)
    if outcome.effects:
        await effects.require_not_undone(call.io, call.attempt, outcome.effects)
    call.replayed(outcome)
    if as_stream:
        await streams.replay(call, past)
    if isinstance(outcome, Returned):
        return call.decode(outcome.value)
    assert isinstance(outcome, Failed)
    try:
        call.attempt.held_up[call] = None
        if outcome.how == "raised":
            raise recorded_error(call, outcome)
        # Only the timeout or the task that cancelled it can make the code take the same branch, so wait for that.
        await call.io.pause(outcome.waited * 1.5 + 2)
    except Stop:
        raise
    except BaseException as error:
        call.raises(error, outcome)
        raise
    finally:
        del call.attempt.held_up[call]
    if past.chunks:
        raise call.diverge(f"the stream {call.name} was cancelled part of the way through, and now is not")
    return NOT_REPLAYED


def recorded_error(call: Call, record: Failed) -> BaseException:
    error = call.decode(record.error, "error")
    return error if isinstance(error, BaseException) else DurableError(f"{call} failed, with no error on record.")


async def live(call: Call, rule: Callable[..., Awaitable[Any]], *args: Any) -> Any:
    """Run a rule that does real work and records its own result, and record its failure."""
    io, attempt = call.io, call.attempt
    call.take_off()
    span = observers.current and observers.current.call(call)
    failure: BaseException | None = None
    try:
        value = await rule(call, *args)
        # The caller sees a cancellation and not the result, so the journal must say the same.
        if io.cancelled:
            raise io.cancelled
    except (Exception, CancelledError) as error:
        failure = io.cancelled or error
        cut = failure is io.cancelled
        if call.inner and call.inner.stopped:
            raise call.stop() from error
        if not (attempt.fault or (cut and attempt.stopping and not io.timed_out)):
            record = call.failure(failure, "cancelled" if cut else "raised")
            await attempt.write(io, record)
            if io.cancelled and not (cut or attempt.stopping):
                failure, record = io.cancelled, call.failure(io.cancelled, "cancelled")
                await attempt.write(io, record)
            call.raises(failure, record)
        io.deliver()
        raise
    except BaseException as error:
        failure = error
        raise
    finally:
        attempt.flying.pop(call, None)
        if span:
            span(failure)
    call.inner = None  # Frame and call refer to each other, which would keep the arguments alive.
    return value


def require_may_suspend(frame: Frame, what: str) -> None:
    for outer in frame.calls():
        if outer.kind == "effect":
            raise UsageError(
                f"{what} was reached inside the effect {outer}. An effect cannot suspend, since it is never run "
                f"again. Make {outer.name} a @durable_step, and mark only the action inside it as an effect."
            )


async def _run(call: Call, invocation: Invocation) -> Any:
    boundary, past = invocation.boundary, call.past
    parked = bool(past and past.started and past.started.approval)
    # Read now: recording a new start changes what `past` says.
    used, last_failure = (past.tries, past.error) if past else (0, None)
    key = None
    if boundary.gate or parked:
        if not boundary.guarded:
            invocation.identify(call)
        key = await gates.pass_gate(call, invocation)
    if boundary.effect:
        key = key or await effects.find_key(call, invocation)
    for tries in count(used + 1):
        if key and await effects.has_outcome(call, invocation, key):
            return await effects.deliver(call, invocation, key)
        if boundary.retry and tries > boundary.retry.attempts:
            spent = DurableError(f"{call} was killed in the last of its {used} tries. Run it again for a fresh budget.")
            raise spent from (recorded_error(call, last_failure) if last_failure else None)
        fields = invocation.start_fields() | ({"tries": tries} if boundary.retry else {})
        try:
            if key:
                return await effects.run_once(call, invocation, key, fields)
            await call.start(**fields)
            if tries == used + 1:  # After that, the body itself may have changed them.
                invocation.require_unchanged(call)
            return await bodies.run_and_record(call, invocation)
        except Exception as error:
            safe = not call.emitted and (key is None or key.state == "released")
            wait = boundary.retry._wait_after(tries, error) if boundary.retry and safe else None
            if wait is None or (call.inner and call.inner.stopped):
                raise
            await call.attempt.write(call.io, call.failure(error, retrying=True))
        await call.pause(wait)
        call.check_going()
    raise AssertionError
