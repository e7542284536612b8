"""A block that undoes its effects when it fails, and leaves nothing behind.

When an exception leaves the block, it refuses every later call from its tasks, waits for those in flight, stops its
children, and only then lists what to undo. A cancellation may be no more than a shutdown, so it undoes nothing until
the run has ended without the block. `durable.timeout` is known to be final, and counts as a failure at once.
"""

from __future__ import annotations

from asyncio import CancelledError
from types import TracebackType
from typing import Never

from durable._declare.misuse import NoDecorator
from durable._engine import context, live
from durable._engine.attempt import Attempt
from durable._engine.calls import Frame
from durable._errors import EffectUndone
from durable._format.records import Abandoned, Returned, Touched
from durable._ops import undo
from durable._ops.scope import Scope
from durable._ops.undo import Undoing
from durable._scheduler import deadlines, in_flight
from durable._scheduler.callers import caller
from durable._scheduler.drivers import SYNC, AsyncDriver, Driver, drive
from durable._scheduler.stops import Stop
from durable._scheduler.tickets import Bystander


class _FailedLate(dict[str, Exception]):
    """The errors of the blocks that failed in a leftover task, after the run's own code had ended."""


class _OpenInBranches(dict["Block", None]):
    """The blocks that a task or thread has entered and not left. The run may end without waiting for it."""


class Block(NoDecorator):
    _instead = "Write `with durable.compensating():` inside the function."

    def __enter__(self) -> None:
        outer = context.required("durable.compensating")
        live.require_may_suspend(outer, "A compensating block")
        live.require_lane(outer, outer.in_lane(caller()), "durable.compensating")
        self._scope = Scope("", "block", label="compensating block")
        self._frame = frame = self._scope.open(outer)
        self._has_timed_out = deadlines.watch_for_firing()
        assert frame.call
        self._call = frame.call
        if self._call.in_a_branch:
            frame.attempt.state(_OpenInBranches)[self] = None
        record = frame.attempt.history.compensating.get(frame.lane.id)
        # A block that a timeout cut is cut again, so its failure must not come out any sooner.
        if record and not (record.timed_out and deadlines.recorded_cut(caller())):
            frame.failure = frame.call.decode(record.error, "error")

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        drive(self._end(SYNC, error))

    async def __aenter__(self) -> None:
        self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        io = AsyncDriver()
        await self._end(io, error)
        io.deliver()

    async def _end(self, io: Driver, error: BaseException | None) -> None:
        try:
            await self._leave(io, error)
        finally:
            self._frame.attempt.state(_OpenInBranches).pop(self, None)

    async def _leave(self, io: Driver, error: BaseException | None) -> None:
        frame, attempt = self._frame, self._frame.attempt
        self._scope.close()
        frame.is_left = True
        if attempt.stops.stopping or attempt.closed or isinstance(error, KeyboardInterrupt | SystemExit):
            return  # A suspension, a fault or an interruption is not a failure.
        if error and self._call.is_left_over and not isinstance(error, GeneratorExit):
            if isinstance(error, Exception):
                attempt.state(_FailedLate)[self._call.id] = error
            self.abandon()  # It can make no more calls, so its undos are for the end of the run.
        elif isinstance(error, Stop):
            return
        elif isinstance(error, CancelledError) and self._has_timed_out():
            await self._fail(io, TimeoutError(f"A compensating block in run {attempt.run_id!r} timed out."))
        elif frame.failure and _wraps(error, frame.failure):
            await self._fail(io, frame.failure)
            raise frame.failure from None
        elif isinstance(error, Exception):
            await self._fail(io, error)
        elif frame.failure and not isinstance(error, GeneratorExit):
            await self._fail(io, frame.failure)
            if error is None:
                raise frame.failure
        elif error is None:
            live.require_finished(frame)
            if frame.lane.id in attempt.history.abandoned and attempt.lease:
                attempt.post(Abandoned(at=attempt.now(), id=frame.lane.id, carried_on=True))
        elif not isinstance(error, GeneratorExit):
            self.abandon()

    async def _fail(self, io: Driver, error: BaseException) -> None:
        frame, call, attempt = self._frame, self._call, self._frame.attempt
        frame.failure = frame.failure or error
        waiter = Bystander(io, call, attempt.stops)
        attempt.scheduler.note_branches(waiter)
        await in_flight.wait_for_calls(attempt.scheduler, waiter, inside=call)
        record = attempt.history.compensating.get(call.id)
        effects, children = _left_by(attempt, call.id, list(call.touched or ()))
        timed_out = self._has_timed_out()
        if record is None and not await self._has_work(io, effects, children):
            return
        frame.lane.closed = True
        attempt.scheduler.drop_records()
        undo.forget_failures_in(frame)
        if record and record.at_end:
            return
        with Undoing(io, call.frame, call.id) as undoing:
            if record is None:
                await undoing.require_decided()
                effects += await undoing.stop_children(children)
                record = await undoing.seal(call.id, error, effects, timed_out=timed_out)
            await undoing.undo_all(record)

    async def _has_work(self, io: Driver, effects: list[Touched], children: list[str]) -> bool:
        """A block with nothing to undo is not sealed, so that a failed run can try it again."""
        attempt = self._frame.attempt
        if attempt.lease is None or attempt.stops.stopping:
            return False
        if any(outer.failure for outer in self._call.frame.outward()):
            return False  # The block around it has failed, and answers for these effects too.
        for child_id in children:
            with attempt.scheduler.order.held():  # With no work, the block's end has no line to give it a place.
                effects = effects + await attempt.writer.ask(io, undo.effects_of_run, attempt.backend, child_id)
        return any(effect.undoable for effect in effects)

    def abandon(self) -> None:
        call, attempt = self._call, self._frame.attempt
        effects, children = _left_by(attempt, call.id, list(call.touched or ()))
        history = attempt.history
        is_new = attempt.lease and call.id not in history.abandoned and call.id not in history.compensating
        if is_new and (children or any(effect.undoable for effect in effects)):
            attempt.post(Abandoned(at=attempt.now(), id=call.id, effects=effects))
            attempt.writer.send()


def _wraps(error: BaseException | None, recorded: BaseException) -> bool:
    """Whether a call raised the block's recorded failure in a task, and a task group has put it in a new group."""
    return error is not recorded and isinstance(error, ExceptionGroup) and bool(error.subgroup(lambda e: e is recorded))


def compensating(*misplaced: Never) -> Block:
    """A `with` or `async with` block. If an exception leaves it, each of its effects that has an `undo` is undone.

    The exception then goes on its way, and every later attempt at the run meets it again.
    """
    return Block()(*misplaced) if misplaced else Block()


async def finish_undos(io: Driver, root: Frame, error: BaseException | None) -> None:
    """A run never ends with undos outstanding, whatever took it past them."""
    attempt = root.attempt
    # Trying a failed run again carries on the blocks that its failure cancelled.
    is_final, history, failed = isinstance(error, TimeoutError | None), attempt.history, attempt.state(_FailedLate)
    for unfinished in reversed(list(attempt.state(_OpenInBranches))) if is_final else ():
        unfinished.abandon()
    abandoned = [
        block for block in history.abandoned.values() if is_final or block.id in history.gone_past or block.id in failed
    ]
    begun = [each for each in attempt.history.compensating.values() if each.id not in attempt.state(undo.SeenThrough)]
    for record in begun:
        if any([await attempt.writer.ask(io, undo.is_owed, attempt, each) for each in record.effects]):
            with _at_the_end(io, root, record.id) as undoing:
                await undoing.undo_all(record)
    for block in abandoned:
        cancelled = EffectUndone(f"A compensating block in run {attempt.run_id!r} was cancelled, and has been undone.")
        effects, children = _left_by(attempt, block.id, block.effects)
        with _at_the_end(io, root, block.id) as undoing:
            effects += await undoing.stop_children(children)
            await undoing.undo_all(await undoing.seal(block.id, failed.get(block.id, cancelled), effects))


def _at_the_end(io: Driver, root: Frame, block: str) -> Undoing:
    """The run's own frame refuses calls by now. These have no place in its lane, and no replay need make them."""
    frame = Frame(root.attempt, None, root.lane)
    frame.owner = None
    return Undoing(io, frame, f"{block} at the end", optional=True)


def _left_by(attempt: Attempt, block: str, touched: list[Touched]) -> tuple[list[Touched], list[str]]:
    """A block's effects, and its children that gave no result. The records add what this attempt did not get to."""
    effects, children = dict.fromkeys(touched), []
    for past in sorted(attempt.history.within(block), key=lambda past: past.recorded_after):
        effects |= dict.fromkeys(past.outcome.effects if past.outcome else ())
        if past.started and not isinstance(past.outcome, Returned):
            if past.started.key:
                effects[undo.started_by(past.started, attempt.run_id)] = None
            if past.started.child:
                children.append(past.started.child)
    return list(effects), children
