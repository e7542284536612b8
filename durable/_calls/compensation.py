"""A block that undoes its finished effects, last first, when it fails."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from functools import partial
from types import TracebackType
from typing import Any

from durable._calls import effects, order, providers, steps
from durable._calls.attempt import Attempt
from durable._calls.boundary import Boundary, EffectOptions, Invocation, Options, undoable
from durable._calls.call import Call, stored_error
from durable._calls.driver import SYNC, AsyncDriver, Driver, drive, outside_loop
from durable._calls.frames import Frame, caller, required
from durable._calls.parameters import Values
from durable._calls.scopes import Lane
from durable._errors import DurableError, UsageError
from durable._format.records import Compensating, Finished, Touched, Undone
from durable._journal import names, runs
from durable._journal.keys import Key
from durable._journal.stream import log


class Block:
    def __enter__(self) -> None:
        outer = required("durable.compensating")
        steps.require_may_suspend(outer, "A compensating block")
        order.require_lane(outer, outer.in_lane(caller()), "durable.compensating")
        self._lane = Lane("", "block")
        self._frame = frame = self._lane.open(outer)
        assert frame.call
        self._call = frame.call
        if record := frame.attempt.history.compensating.get(frame.id):
            frame.sealed = frame.call.decode(record.error, "error")

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        drive(self._finish(SYNC, error))

    async def __aenter__(self) -> None:
        self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        io = AsyncDriver()
        await self._finish(io, error)
        io.deliver()

    async def _finish(self, io: Driver, error: BaseException | None) -> None:
        frame, call, attempt = self._frame, self._call, self._frame.attempt
        call.io = io
        self._lane.__exit__(None, error or frame.sealed, None)
        record = attempt.history.compensating.get(frame.id)
        if attempt.stopping or not isinstance(error or frame.sealed, Exception):
            return  # A suspension, a fault or a cancellation is not a failure.
        if record is None:
            if not any(effect.undoable for effect in call.touched or ()) or attempt.lease is None:
                return
            assert error
            frame.sealed = error
            touched = list(call.touched or ())
            record = Compensating(
                at=attempt.clock.time(), id=frame.id, error=stored_error(error, "A block"), effects=touched
            )
            attempt.history.apply(record)
            await attempt.write(io, record)
        # Its effects are being undone, so nothing in the block may ever be tried again.
        frame.trail[:] = [mark for mark in frame.trail if frame not in mark.frame.outward()]
        await _undo_all(call, record)
        if error is None and frame.sealed:
            raise frame.sealed


def compensating() -> Block:
    """A `with` or `async with` block. If an exception leaves it, each of its effects that has an `undo` is undone.

    The exception then goes on its way, and every later attempt at the run meets it again.
    """
    return Block()


async def _undo_all(block: Call, record: Compensating) -> None:
    attempt = block.attempt
    lane = Lane(record.id, "block")
    frame = lane.open(block.frame)
    try:
        keys = [await _settled(block, effect) for effect in record.effects]
        for effect, key in reversed(list(zip(record.effects, keys, strict=True))):
            ours = key.claim and (key.claim.run, key.claim.call) == (effect.run, effect.call)
            if effect.undoable and ours and key.outcome and await block.ask(_answers_for, attempt, effect.run):
                await _undo(block, frame, effect, key)
    finally:
        frame.trail[:] = [mark for mark in frame.trail if frame not in mark.frame.outward()]
        lane.__exit__(None, attempt.stop(), None)


def _answers_for(attempt: Attempt, run_id: str) -> bool:
    """A fork's prefix holds the original's effects, and a child's id may be that of another parent's child."""
    if run_id == attempt.run_id:
        return True
    other = runs.summary_of(attempt.backend, run_id)
    return other is not None and attempt.run_id in other.opened.ancestors


async def _settled(block: Call, effect: Touched) -> Key:
    """An unknown effect is settled first, since it can be neither undone nor left."""
    key = await block.ask(block.attempt.backend.key, effect.key)
    if key.open and block.attempt.lease and (key.claim is None or key.claim.run == effect.run):
        block.name = effect.name
        await effects.has_outcome(block, await _original(block, effect, key, "reconcile"), key)
    return key


async def _undo(block: Call, frame: Frame, effect: Touched, key: Key) -> None:
    attempt = block.attempt
    assert key.outcome
    outcome = key.outcome
    original = await _original(block, effect, key, "undo")
    undo = original and original.boundary.effect and original.boundary.effect.undo
    if not (original and undo):
        raise attempt.halt(
            UsageError(
                f"Run {attempt.run_id!r} must undo {effect.name}, but cannot call its undo=. Import the effect's "
                "module, see that no other effect has its name, and supply any ignored argument or `self` that the "
                "undo names with durable.provide."
            )
        )

    def call_undo(effect_key: str) -> Any:
        streamed = isinstance(outcome, Finished) and outcome.chunks
        result = [block.decode(chunk) for chunk in streamed] if streamed else block.decode(outcome.value)
        return undo(original.values, result=result, effect_key=effect_key, run_id=attempt.opened.root)

    # Marked first: from here on the old result may be false, whether or not the undo is known to have landed.
    while key.state == "done" and attempt.lease:
        await block.ask(lambda: key.append(Undone(at=attempt.clock.time(), run=attempt.run_id)) or key.refresh())
    options = Options(name=f"undo {effect.name}", effect=EffectOptions(key=names.UNDO + "{effect_key}", keyed=True))
    body = _body(call_undo, block.io)
    boundary = Boundary(body, options)
    while True:
        invocation = Invocation(boundary, body, None, (key.key,), {})
        call = steps.begin(block.io, frame, invocation)
        try:
            await steps.perform(call, invocation)
            return
        except Exception as error:
            if isinstance(error, DurableError) and not (call.inner or call.past):
                raise attempt.halt(error) from error  # It was refused before it ran, and would be again.
            # An undo that fails leaves its own key unknown. Calling it again meets that key, and suspends.
            log.exception("The undo of %s failed in run %r", effect.name, attempt.run_id)


def _body(call_undo: Callable[[str], Any], io: Driver) -> Callable[..., Any]:
    """The undo's own result is dropped, so it need not be recordable."""

    def sync(effect_key: str) -> None:
        if asyncio.iscoroutine(result := call_undo(effect_key)):
            outside_loop(lambda: asyncio.run(result))

    async def asynchronous(effect_key: str) -> None:
        await AsyncDriver().callback(lambda: call_undo(effect_key))

    return sync if io is SYNC else asynchronous


async def _original(block: Call, effect: Touched, key: Key, callback: str) -> Invocation | None:
    """The effect's call, from the key's record. This attempt, or else a provider, has what that leaves out."""
    seen = block.attempt.undoers.get(effect.key)
    candidates = [seen.boundary] if seen else list(undoable.get(effect.name, {}).values())
    if len(candidates) != 1 or key.claim is None:
        return None
    [boundary] = candidates
    stored: Values = block.decode(key.claim.values, "arguments")
    values = (seen.values if seen else {}) | stored
    wanted = getattr(boundary.effect, callback, None)
    for name in wanted.needs if wanted else ():
        if name in boundary.parameters.all and name not in values:
            provider = providers.find(name, boundary.name)
            if provider is None:
                return None
            values[name] = await block.io.callback(partial(provider, stored | {"run_id": block.attempt.run_id}))
    return Invocation.recalled(boundary, values, key.claim.digest)
