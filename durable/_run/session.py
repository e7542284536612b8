"""The boundary of a run, as `journal.run` and `@workflow` both use it."""

from __future__ import annotations

import os
from types import TracebackType

from msgspec import Raw

from durable._calls import frames, observers
from durable._calls.attempt import Attempt
from durable._calls.driver import SYNC, AsyncDriver, Driver, drive
from durable._calls.frames import FRAME, Frame
from durable._errors import DurableError, UsageError
from durable._journal.stream import log
from durable._run import closing, opening
from durable._run.opening import Plan


class Session:
    attempt: Attempt | None = None
    stopped_by: BaseException | None = None
    """The error that the kit itself raised at the boundary, as opposed to one from the user's code."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan

    def owns(self, error: BaseException) -> bool:
        """Whether this error cannot be the workflow's own: the boundary raised it, or the attempt never began."""
        return self.attempt is None or error is self.stopped_by

    async def begin(self, io: Driver) -> Attempt:
        self._watch = observers.current and observers.current.attempt(self.plan.run_id)
        try:
            self.attempt = attempt = await io.blocking(
                opening.begin, self.plan, self._watch.trace if self._watch else ""
            )
        except BaseException as error:
            self.stopped_by = error
            if self._watch:
                self._watch.end(None, error)
            io.deliver()
            raise
        log.debug("Run %r: attempt %d began", attempt.run_id, attempt.history.attempts + 1)
        self.root = Frame(attempt, None)
        self._outside = FRAME.get()
        FRAME.set(self.root)
        frames.attempts.add(attempt)
        if io.cancelled:
            await self.end(io, io.cancelled)
        return attempt

    async def end(self, io: Driver, error: BaseException | None, output: Raw | None = None) -> None:
        attempt = self.root.attempt
        FRAME.set(self._outside)
        if attempt.closed:  # This is a forked child, leaving its parent's `with`.
            return
        try:
            await closing.end(io, self.root, error, output, self.plan.recovering)
        finally:
            attempt.closed = attempt.fenced = True
            frames.attempts.discard(attempt)
            if attempt.lease:
                await io.blocking(attempt.lease.release)
            self.stopped_by = closing.public_error(attempt)
            log.debug("Run %r: attempt ended with %s", attempt.run_id, type(self.stopped_by or error).__name__)
            if self._watch:
                self._watch.end(attempt, self.stopped_by or error)
        if attempt.lease and attempt.backend.wake_hooks and attempt.opened.ancestors and self._outside is None:
            await io.blocking(attempt.backend.wake, attempt.opened.ancestors[0])
        io.deliver()
        if isinstance(self.stopped_by, DurableError) and not closing.is_interruption(error):
            raise self.stopped_by from self.stopped_by.__cause__


class Run:
    """What `journal.run` returns. Entering it, with `with` or `async with`, starts the run or resumes it."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._session: Session | None = None

    @property
    def id(self) -> str:
        """The id of the run."""
        return self._plan.run_id

    def __enter__(self) -> Run:
        return drive(self._begin(SYNC))

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        drive(self._end(SYNC, error))

    async def __aenter__(self) -> Run:
        return await self._begin(AsyncDriver())

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        await self._end(AsyncDriver(), error)

    async def _begin(self, io: Driver) -> Run:
        if self._session:
            raise UsageError(f"This `journal.run({self.id!r})` is already entered. Call journal.run for each `with`.")
        session = Session(self._plan)
        await session.begin(io)
        self._session = session
        return self

    async def _end(self, io: Driver, error: BaseException | None) -> None:
        session, self._session = self._session, None
        if session:
            await session.end(io, error)


def _disown() -> None:
    """A forked child holds none of its parent's runs, so its steps are plain calls and its effects refuse."""
    for attempt in frames.attempts:
        attempt.closed = attempt.fenced = True
    frames.attempts.clear()


os.register_at_fork(after_in_child=_disown)
