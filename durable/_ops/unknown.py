"""A key with no outcome: ask `reconcile`, and otherwise wait until a person settles it. Nothing here guesses."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from durable._declare.answers import AskAgain, Claim, Done, NotDone
from durable._engine.calls import Call
from durable._engine.context import outside_the_run
from durable._errors import KeyConflict, OutcomeUnknown, Waiting
from durable._format import identity
from durable._format.credentials import masked
from durable._format.durations import moment, seconds, stamp
from durable._format.records import Claimed, Record, Settled, Stopped, Wait
from durable._format.trees import describe
from durable._journal import names
from durable._journal.keys import Key
from durable._journal.stream import log
from durable._scheduler.stops import Suspension
from durable.store import Liveness


class Asker(NamedTuple):
    """Who wants a key's outcome."""

    what: str
    conflict: Callable[[Claimed], Awaitable[KeyConflict | None]] | None
    """Says why a claim is not its own, if it must be."""
    reconcile: Callable[..., Any] | None


class InDoubt(Exception):
    """An effect's body raises this to have `reconcile` asked at once, in place of failing.

    If the effect has happened, the call returns its result. If not, the call fails with the error that this was raised
    `from`. If there is no such error, the key is claimed anew and the body runs again.
    """


def as_shown(call: Call, key: str, claim: Claimed) -> Claim:
    """Its id rests on the record alone, so the sender and whoever reconciles it always agree."""
    return Claim(
        id=identity.digest([claim.holder, claim.run, claim.call, claim.at, claim.follows]),
        namespace=call.attempt.backend.namespace,
        key=key,
        undo_key=names.UNDO + key,
        name=claim.name,
        digest=claim.digest,
        run_id=claim.run,
    )


async def resolve(call: Call, asking: Asker, key: Key) -> None:
    """Return once the key may have changed, or suspend."""
    answer = await _what_is_known(call, asking, key)
    if isinstance(answer, Record):
        await call.ask(lambda: key.append(answer) or key.refresh())
    else:
        await call.park(*answer)
        await call.ask(key.refresh)


async def _what_is_known(call: Call, asking: Asker, key: Key) -> Record | Suspension:
    now, reconcile = call.attempt.now, asking.reconcile
    if key.damaged:
        await call.ask(key.tag_as_open)
        return _needs_a_person(asking, key, "a record of its key is damaged")
    if key.stopped is None and key.sender is Liveness.STOPPED:
        # Nobody knows when it died, so the quiet time counts from when that is first seen.
        return Stopped(at=now(), detail="Its process ended while it ran.")
    why = key.stopped.detail.rstrip(".") if key.stopped else "its sender lost its lease, and may still be running"
    if reconcile is None or key.claim is None:
        return _needs_a_person(asking, key, why)

    asked, claim = now(), as_shown(call, key.key, key.claim)
    try:
        with outside_the_run(call):
            answer = await call.io.callback(
                lambda: reconcile(run_id=call.attempt.opened.root, effect_key=key.key, effect_claim=claim)
            )
        if isinstance(answer, Done):
            value = call.encode(answer.result, "the result from reconcile")
            other_run = "" if answer.run_id in (None, claim.run_id) else str(answer.run_id)
            return Settled(at=now(), by="reconcile", done=True, value=value, other_run=other_run)
    except Exception as error:
        log.exception("reconcile failed for %s", asking.what)
        return _needs_a_person(asking, key, f"{why}; reconcile failed with {describe(error)}")

    if isinstance(answer, AskAgain):
        until = now() + seconds(answer.after)
        why = masked(answer.why).rstrip(".")
        return _waits(key, until, f"{asking.what} asks about its key {key.key!r} again at {stamp(until)}: {why}.")
    if not isinstance(answer, NotDone):
        said = "cannot tell" if answer is None else f"must answer Done(result), NotDone() or None, not {answer!r:.80}"
        return _needs_a_person(asking, key, f"{why}; reconcile {said}")
    if (key.stopped and key.stopped.landed) or not (key.stopped or answer.final):
        return _needs_a_person(asking, key, f"{why}; so it proves nothing that reconcile sees no trace of it")
    until = asked if answer.final or not key.stopped else key.stopped.at + seconds(answer.quiet)
    if asked >= until:
        return Settled(at=now(), by="reconcile", done=False)
    return _waits(
        key,
        until,
        f"{asking.what} waits until {stamp(until)} in case its request (key {key.key!r}) is still on its way, and will "
        f"then ask reconcile again. If you are sure: durable settle {names.shell(key.key)} --not-done",
    )


def _waits(key: Key, until: float, message: str) -> Suspension:
    waiting = Waiting(message)
    waiting.until = moment(until)
    return Suspension(waiting, Wait("key", key.key, until))


def _needs_a_person(asking: Asker, key: Key, why: str) -> Suspension:
    command = f"durable settle {names.shell(key.key)}"
    error = OutcomeUnknown(
        f"{asking.what} may or may not have happened ({why!r}), so its key {key.key!r} will not run again by itself. "
        f"Check with the provider, then: {command} --done --result JSON, or {command} --not-done"
    )
    error.key = key.key
    return Suspension(error, Wait("key", key.key))
