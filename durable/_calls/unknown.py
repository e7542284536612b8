"""A key with no outcome: ask `reconcile`, and otherwise suspend until an operator settles it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Generic, TypeVar

from durable._calls.attempt import Stop
from durable._calls.boundary import Invocation
from durable._calls.call import Call
from durable._calls.frames import aside
from durable._errors import OutcomeUnknown, Waiting
from durable._format.durations import Duration, moment, seconds, stamp
from durable._format.records import Record, Settled, Stopped, Wait
from durable._format.trees import describe
from durable._journal import names
from durable._journal.keys import Key
from durable._journal.stream import log
from durable.store import Liveness

T = TypeVar("T")


@dataclass(frozen=True)
class Done(Generic[T]):
    """The answer of `reconcile` when the effect happened. `result` is what the call then returns."""

    result: T | None = None


@dataclass(frozen=True, kw_only=True)
class NotDone:
    """The answer of `reconcile` when the provider has seen no such request.

    A request can land after its sender has died, so the key is released only if the answer is the same once the sender
    has been stopped for `quiet`. With `final=True` (the provider will refuse a late arrival) it is released at once.
    """

    final: bool = False
    quiet: Duration = "5m"

    def __post_init__(self) -> None:
        seconds(self.quiet, "quiet time")


async def resolve(call: Call, invocation: Invocation | None, key: Key) -> None:
    """Return once the key has changed, or suspend."""
    clock, effect = call.attempt.clock, invocation and invocation.boundary.effect
    if key.damaged:
        raise _suspend(call, key, "a record of its key is damaged")
    if key.stopped is None and key.sender is Liveness.STOPPED:
        # Nobody knows when it died, so the quiet time counts from when that is first seen.
        return await _append(call, key, Stopped(at=clock.time(), detail="Its process ended while it ran."))
    why = key.stopped.detail.rstrip(".") if key.stopped else "its sender lost its lease, and may still be running"
    if not (invocation and effect and effect.reconcile):
        raise _suspend(call, key, why)
    asked, reconcile = clock.time(), effect.reconcile
    try:
        with aside(call):
            extras = {"run_id": call.attempt.opened.root, "effect_key": key.key}
            answer = await call.io.callback(lambda: reconcile(invocation.values, **extras))
        value = call.encode(answer.result, "the result from reconcile") if isinstance(answer, Done) else None
    except Exception as error:
        log.exception("reconcile failed for %s", call)
        raise _suspend(call, key, f"{why}; reconcile failed with {describe(error)}") from error
    if value is not None:
        return await _append(call, key, Settled(at=clock.time(), by="reconcile", done=True, value=value))
    if not isinstance(answer, NotDone):
        said = "cannot tell" if answer is None else f"must answer Done(result), NotDone() or None, not {answer!r:.80}"
        raise _suspend(call, key, f"{why}; reconcile {said}")
    if (key.stopped and key.stopped.landed) or not (key.stopped or answer.final):
        raise _suspend(call, key, f"{why}; so it proves nothing that reconcile sees no trace of it")
    until = asked if answer.final or not key.stopped else key.stopped.at + seconds(answer.quiet)
    if asked >= until:
        return await _append(call, key, Settled(at=clock.time(), by="reconcile", done=False))
    waiting = Waiting(
        f"{call} waits until {stamp(until)} in case its request (key {key.key!r}) is still on its way, and will then "
        f"ask reconcile again. If you are sure: durable settle {names.shell(key.key)} --not-done"
    )
    waiting.until = moment(until)
    raise call.suspend(waiting, Wait("key", key.key, until))


def _suspend(call: Call, key: Key, why: str) -> Stop:
    command = f"durable settle {names.shell(key.key)}"
    error = OutcomeUnknown(
        f"{call} may or may not have happened ({why!r}), so its key {key.key!r} will not run again by itself. "
        f"Check with the provider, then: {command} --done --result JSON, or {command} --not-done"
    )
    error.key = key.key
    return call.suspend(error, Wait("key", key.key))


async def _append(call: Call, key: Key, record: Record) -> None:
    await call.ask(lambda: key.append(record) or key.refresh())
