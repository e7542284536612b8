"""The boundary of a run, as `journal.run` and `@workflow` both use it: where a stop becomes its public error.

Whoever calls `begin` also sees to it that `abandon` follows any exception, since a Ctrl-C can cut `end` at any point.
"""

from __future__ import annotations

from asyncio import CancelledError
from collections.abc import Callable
from types import FrameType

from msgspec import Raw

from durable._engine import afterwards, closing, context, opening, seams, threads
from durable._engine.attempt import Attempt
from durable._engine.calls import Frame
from durable._engine.plan import Plan
from durable._errors import DurableError
from durable._format.records import Ended
from durable._journal.stream import log
from durable._model.runs import trouble
from durable._scheduler.drivers import Driver
from durable._scheduler.tickets import Bystander


class Session:
    root: Frame | None = None
    stopped_by: BaseException | None = None
    """The error that the kit itself raised at the boundary, as opposed to one from the user's code."""
    _opening: opening.Opening | None = None
    """There is one for as long as anything may be held."""

    def __init__(self, plan: Plan, finishing: closing.Finishing) -> None:
        self.plan = plan
        self._finishing = finishing
        self._watchers: list[Callable[[seams.Ending], None]] = []

    def owns(self, error: BaseException) -> bool:
        """Whether this error cannot be the workflow's own: the boundary raised it, or the attempt never began."""
        return self.root is None or error is self.stopped_by

    async def begin(self, io: Driver, generator: FrameType | None = None) -> Frame:
        """`generator` is the one that holds the run open, if any does."""
        threads.install()
        self.root = self.stopped_by = None
        self._opening = opening.Opening()
        plan = self.plan
        for wrapper in seams.wrappers:
            plan, watcher = wrapper.attempt(plan)
            self._watchers.append(watcher)
        try:
            attempt = await io.blocking(self._opening.begin, plan)
        except BaseException as error:
            self.stopped_by = error
            self._tell(seams.Ending(None, None, error))
            if isinstance(error, opening.SetAside) and plan.backend.failure_hooks:
                await afterwards.tell_of_trouble(io, plan.backend, plan.run_id)
            io.deliver()
            raise
        log.debug("Run %r: attempt %d began", attempt.run_id, attempt.found.attempts + 1)
        lane = attempt.lane("", None)
        if lane.pending:
            attempt.scheduler.unasked.add(lane)
        self._hand_back = attempt.scheduler.take_over(may_cancel=generator is None)
        root = self.root = Frame(attempt, None, lane)
        context.enter(root, generator)
        if io.cancelled:
            await self.end(io, io.cancelled)
        return root

    async def end(self, io: Driver, error: BaseException | None, output: Raw | None = None) -> None:
        root = self.root
        assert root
        attempt = root.attempt
        if attempt.scheduler.owner.let_go() and isinstance(error, CancelledError):
            error = attempt.stops.stop()
        waiter = Bystander(io, None, attempt.stops)
        attempt.scheduler.note_branches(waiter)
        ended = None
        was_inside = context.leave(attempt)
        try:
            if attempt.closed:  # This is a forked child, leaving its parent's `with`.
                self._opening = None
                return
            try:
                ended = await closing.end(waiter, root, error, output, self._finishing)
            finally:
                await self._release(io, attempt, ended)
                self._tell(seams.Ending(root, error, self.stopped_by, output))
        finally:
            if was_inside:
                self._hand_back()
        self._opening = None
        if attempt.lease:
            attempt.backend.tell_workers(attempt.run_id)
        parents = attempt.opened.ancestors
        if attempt.lease and attempt.backend.wake_hooks and parents and not context.is_inside_another(attempt):
            await io.blocking(attempt.backend.wake, parents[0])
        if attempt.backend.failure_hooks and trouble(ended):
            await afterwards.tell_of_trouble(io, attempt.backend, attempt.run_id)
        io.deliver()
        if isinstance(self.stopped_by, DurableError) and not closing.is_interruption(error):
            raise self.stopped_by from self.stopped_by.__cause__

    def abandon(self, error: BaseException) -> None:
        """Let go of whatever `end` has not. It writes nothing, so the run is left as a kill would leave it."""
        if self._opening is None:
            return
        if self.root:
            attempt = self.root.attempt
            attempt.scheduler.owner.let_go()
            if not attempt.closed:
                attempt.close()
                attempt.stops.stop()
            if context.forget(attempt):
                self._hand_back()
            attempt.release_unless_sending()
        else:
            self._opening.abandon()
        self._tell(seams.Ending(self.root, error, self.stopped_by))
        self._opening = None

    async def _release(self, io: Driver, attempt: Attempt, ended: Ended | None) -> None:
        attempt.close()
        del context.attempts[attempt]
        if attempt.lease:
            await io.blocking(afterwards.let_go, attempt, ended)
        self.stopped_by = attempt.stops.public_error()
        log.debug("Run %r: attempt ended, stopped by %s", attempt.run_id, type(self.stopped_by).__name__)

    def _tell(self, ending: seams.Ending) -> None:
        while self._watchers:
            self._watchers.pop()(ending)
