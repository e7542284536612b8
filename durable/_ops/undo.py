"""Undoing the effects of a block that has failed, the last first.

The block's failure is flushed before the first undo, and from then on the undos are owed. Each is an effect with a key
of its own, so any attempt can pick them up where another left off. A cancellation is held until all are through.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any, TypeVar

from durable._declare import captured, providers
from durable._declare.answers import AskAgain, Claim, NotDone
from durable._declare.boundary import Boundary, EffectOptions, Options, reconcilable, undoable
from durable._declare.invocation import Invocation
from durable._declare.parameters import Values
from durable._declare.templates import Callback
from durable._engine import cancelling, live, outcomes
from durable._engine.attempt import Attempt
from durable._engine.calls import Frame
from durable._errors import DurableError, UsageError, Waiting
from durable._format import arguments
from durable._format.records import (
    CancelAsked,
    Compensating,
    Finished,
    Outcome,
    Returned,
    Started,
    Touched,
    Undone,
    Wait,
)
from durable._journal import names, runs
from durable._journal.backend import Backend
from durable._journal.keys import Key
from durable._journal.stream import log
from durable._ops import effect, step, stream
from durable._ops.scope import Scope
from durable._ops.unknown import Asker
from durable._scheduler.barrier import Risk
from durable._scheduler.deadlines import beyond_deadlines
from durable._scheduler.drivers import SYNC, AsyncDriver, Driver, after_cancellation, drive, outside_loop

T = TypeVar("T")
_PAUSE_AFTER_A_FAILED_UNDO = 60.0


class SeenThrough(set[str]):
    """The blocks whose undos this attempt has seen through."""


class Undoing:
    """One pass over a block's undos. A `with` makes it a call of its own in `frame`.

    Which undos are still owed is read from their keys, so the records inside it are never replayed. Its own outcome
    is, since the end of the undos has a place in the order.
    """

    def __init__(self, io: Driver, frame: Frame, name: str, *, optional: bool = False) -> None:
        self._optional = optional
        self._io = io
        self._outer = frame
        self._attempt = frame.attempt
        self._scope = Scope(name, "block", label="undo")
        self._held: asyncio.CancelledError | None = None
        self._has_worked = False

    def __enter__(self) -> Undoing:
        with ExitStack() as entering:
            entering.enter_context(beyond_deadlines())
            self._frame = self._scope.open(self._outer)
            entering.callback(self._scope.close)
            self._leaving = entering.pop_all()
        assert self._frame.call
        self.call = self._frame.call
        self.call.io, self.call.optional = self._io, self._optional
        self._attempt.scheduler.note_branches(self.call)
        self._frame.lane.pending.clear()
        self._attempt.scheduler.drop_records()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._leaving.close()
        trail = self._frame.trail
        trail[:] = [each for each in trail if each.ref[1] != self.call.id]
        forget_failures_in(self._frame)
        if self._held and error is None:
            raise self._held

    async def require_decided(self) -> None:
        """Like an effect, a new compensation may not come from a path that the run did not take before."""
        live.require_place(self.call)
        await self._whatever_cancels(partial(live.pass_barrier, self.call, Risk.NAMED))

    async def seal(
        self, block: str, error: BaseException, effects: list[Touched], *, timed_out: bool = False
    ) -> Compensating:
        """Make the block's failure final."""
        attempt = self._attempt
        self.call.require_no_fault()
        stored = outcomes.stored_error(error, "A block")
        record = Compensating(
            at=attempt.now(),
            id=block,
            error=stored,
            effects=list(dict.fromkeys(effects)),
            at_end=self._optional,
            timed_out=timed_out,
        )
        self.call.post(self.call.record(Started, label=self.call.label))
        await attempt.write(self._io, record)
        self._has_worked = True
        return record

    async def stop_children(self, children: list[str]) -> list[Touched]:
        """Cancel those that have not ended, so that none does more. Returns the effects of all."""
        attempt, effects = self._attempt, []
        for child_id in children:
            record = CancelAsked(at=attempt.now(), by="its parent", reason="The block around it has failed.")
            while await self.call.ask(_stop_child, attempt, child_id, record):
                busy = Waiting(f"Run {attempt.run_id!r} waits for its child run {child_id!r} to stop.")
                await self._whatever_cancels(partial(self.call.park, busy, Wait("child", child_id)))
            effects += await self.call.ask(effects_of_run, attempt.backend, child_id)
        return effects

    async def undo_all(self, record: Compensating) -> None:
        call, past = self.call, self.call.past
        if past and past.outcome and not self._optional:
            self._attempt.state(SeenThrough).add(record.id)
            if await outcomes.replay(call, past) is not outcomes.NOT_REPLAYED:
                return
        keys = [await self._whatever_cancels(partial(self._settled, each)) for each in record.effects]
        for touched, key in reversed(list(zip(record.effects, keys, strict=True))):
            if await call.ask(_is_yet_to_undo, self._attempt, touched, key):
                self._has_worked = True
                await self._undo(touched, key)
        self._attempt.state(SeenThrough).add(record.id)
        if self._attempt.lease and not self._optional:
            await self._record_its_end()

    async def _record_its_end(self) -> None:
        call, scheduler = self.call, self._attempt.scheduler
        with scheduler.lock:
            if self._attempt.history.began_in_format_1 and not self._has_worked and scheduler.unasked.next_in_order():
                return  # Format 1 has no such line, and the run has gone on from here, so it would be out of place.
        if not (self._held or call.io.cancelled):
            await outcomes.hand_out(call, call.post(outcomes.outcome(call, Returned)))
        if cut := self._held or call.io.cancelled:
            await outcomes.record_cut(call, cut)

    async def _whatever_cancels(self, work: Callable[[], Awaitable[T]]) -> T:
        while True:
            try:
                return await work()
            except asyncio.CancelledError as error:
                if self._held is None and self._io is not SYNC:
                    self._leaving.enter_context(after_cancellation())
                self._held = error
                self._io.ignore_cancellation()

    async def _settled(self, touched: Touched) -> Key:
        """An unknown effect is settled first, since it can be neither undone nor left."""
        key = await self.call.ask(self._attempt.backend.key, touched.key)
        if key.open and self._attempt.lease and (key.claim is None or key.claim.run == touched.run):
            what = f"{touched.name} in run {touched.run!r}"
            await effect.has_outcome(self.call, Asker(what, None, await self._callback(touched, key, "reconcile")), key)
        return key

    async def _undo(self, touched: Touched, key: Key) -> None:
        attempt, outcome = self._attempt, key.outcome
        assert outcome
        undo = await self._whatever_cancels(partial(self._callback, touched, key, "undo"))
        if undo is None:
            raise attempt.halt(
                UsageError(
                    f"Run {attempt.run_id!r} must undo {touched.name}, but cannot call its undo=. Import the effect's "
                    "module, see that no other effect has its name, and supply any ignored argument or `self` that the "
                    "undo names with durable.provide."
                )
            )

        def call_undo(effect_key: str) -> Any:
            chunks = outcome.chunks if isinstance(outcome, Finished) else []
            result = list(stream.recorded_chunks(self.call, chunks)) if chunks else self.call.decode(outcome.value)
            return undo(result=result, effect_key=effect_key, run_id=attempt.opened.root)

        reconcile = await self._whatever_cancels(partial(self._callback, touched, key, "reconcile_undo"))
        not_before = 0.0

        async def ask(effect_claim: Claim, run_id: str) -> Any:
            assert reconcile
            asking = partial(reconcile, effect_claim=effect_claim, effect_key=key.key, run_id=run_id)
            answer = await self._io.callback(asking)
            # An undo that always fails would otherwise be released and run again without end.
            if isinstance(answer, NotDone) and (left := not_before - attempt.now()) > 0:
                return AskAgain("the undo failed, and will be tried again", left)
            return answer

        # Marked first: from here on the old result may be false, whether or not the undo is known to have landed.
        while key.state == "done" and attempt.lease:
            await self.call.ask(lambda: key.append(Undone(at=attempt.now(), run=attempt.run_id)) or key.refresh())
        await self.call.ask(key.stream.flush)
        body = _as_body(call_undo, self._io)
        keyed = EffectOptions(
            key=names.UNDO + "{effect_key}", keyed=True, reconcile=reconcile and _as_callback(ask, self._io)
        )
        boundary = Boundary(body, Options(name=f"undo {touched.name}", effect=keyed))
        # An undo that fails, or is cut, leaves its own key unknown. Calling it again meets that key, and suspends.
        while not await self._whatever_cancels(partial(self._call, Invocation(boundary, body, None, (key.key,), {}))):
            not_before = attempt.now() + _PAUSE_AFTER_A_FAILED_UNDO

    async def _call(self, invocation: Invocation) -> bool:
        call = step.make(self._io.fresh(), self._frame, invocation)
        try:
            await step.perform(call, invocation, Risk.NONE)
        except Exception as error:
            self.call.require_wanted()  # A block around this one has failed too, and takes the undos over.
            if isinstance(error, DurableError) and not call.started:
                raise self._attempt.halt(error) from error  # It was refused before it ran, and would be again.
            log.exception("%s failed", call)
            return False
        return True

    async def _callback(self, touched: Touched, key: Key, which: str) -> Callable[..., Any] | None:
        """The effect's `undo` or `reconcile`, with its arguments. This attempt, or a provider, has those not stored."""
        seen = self._attempt.state(effect.Undoers).get(touched.key)
        candidates = [seen.boundary] if seen else _declared(touched, key)
        callback: Callback | None = getattr(candidates[0].effect, which, None) if len(candidates) == 1 else None
        if callback is None or key.claim is None:
            return None
        raw, withheld = arguments.without_secrets(key.claim.values)
        stored: Values = self.call.decode(raw, "arguments")
        defaults = {name: item for name, item in candidates[0].parameters.defaults().items() if name not in withheld}
        values = defaults | (seen.values if seen else {}) | stored
        for name in (*callback.needs, *filter(callback.takes, withheld)):
            if name in (*candidates[0].parameters.all, *withheld) and name not in values:
                provider = providers.find(name, candidates[0].name)
                if provider is None:
                    return None
                values[name] = await self._io.callback(partial(provider, stored | {"run_id": self._attempt.run_id}))
        return partial(callback, values)


def forget_failures_in(frame: Frame) -> None:
    """Once effects are being undone, nothing in the block or among its undos may ever be tried again."""
    frame.trail[:] = [each for each in frame.trail if frame.lane not in each.lane.outward()]


def is_owed(attempt: Attempt, touched: Touched) -> bool:
    """Whether the effect has yet to be settled or undone. This reads its keys, so it blocks."""
    key = attempt.backend.key(touched.key)
    if key.open:
        return key.claim is None or key.claim.run == touched.run
    return _is_yet_to_undo(attempt, touched, key)


def effects_of_run(backend: Backend, run_id: str) -> list[Touched]:
    """Those of a run and its children, however far they got."""
    seen: set[str] = set()

    def of(run_id: str) -> Iterator[Touched]:
        seen.add(run_id)
        for record in backend.stream(names.RUN + run_id).records():
            if isinstance(record, Outcome):
                yield from record.effects
            elif isinstance(record, Started) and record.key:
                yield started_by(record, run_id)
            elif isinstance(record, Started) and record.child and record.child not in seen:
                yield from of(record.child)

    return list(of(run_id))


def started_by(record: Started, run_id: str) -> Touched:
    return Touched(record.name, record.key, record.name in undoable, run_id, record.id)


def _declared(touched: Touched, key: Key) -> list[Boundary]:
    """The effects that could have made the claim. One with no undo is of use only for its `reconcile`."""
    if touched.undoable or key.claim is None:
        return list(undoable.get(touched.name, {}).values())
    found = reconcilable.get((touched.name, key.claim.module))
    return [found] if found and not captured.differing(key.claim.captured, found.parameters.captured) else []


def _stop_child(attempt: Attempt, child_id: str, record: CancelAsked) -> bool:
    """Says whether it is still running, in a process that has yet to notice."""
    for child in runs.own_children(attempt.backend, attempt.run_id, [child_id]):
        if child.status not in runs.FINISHED:
            cancelling.cancel(attempt.backend, child_id, record)
            return attempt.backend.store.is_held(names.RUN + child_id)
    return False


def _is_yet_to_undo(attempt: Attempt, touched: Touched, key: Key) -> bool:
    return _is_ours_to_undo(attempt, touched, key) and attempt.backend.key(names.UNDO + key.key).state != "done"


def _is_ours_to_undo(attempt: Attempt, touched: Touched, key: Key) -> bool:
    """A fork's prefix holds the original's effects, and a child's id may be that of another parent's child."""
    if not (touched.undoable and key.outcome and key.made_by == (touched.run, touched.call)):
        return False
    if touched.run == attempt.run_id:
        return True
    other = runs.summary_of(attempt.backend, touched.run)
    return other is not None and attempt.run_id in other.opened.ancestors


def _as_callback(ask: Callable[[Claim, str], Coroutine[Any, Any, Any]], io: Driver) -> Callable[..., Any]:
    """Under the sync driver, the user's function is called with no event loop around it."""
    return (lambda effect_claim, run_id: drive(ask(effect_claim, run_id))) if io is SYNC else ask


def _as_body(call_undo: Callable[[str], Any], io: Driver) -> Callable[..., Any]:
    """The undo's own result is dropped, so it need not be recordable, and any will do to settle it."""

    def sync(effect_key: str) -> Any:
        if asyncio.iscoroutine(result := call_undo(effect_key)):
            outside_loop(lambda: asyncio.run(result))

    async def asynchronous(effect_key: str) -> Any:
        await AsyncDriver().callback(lambda: call_undo(effect_key))

    return sync if io is SYNC else asynchronous
