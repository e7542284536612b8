"""A run as a `with` block, and what the operations must do at the end of any attempt."""

from __future__ import annotations

from types import FrameType, TracebackType

from durable._declare.misuse import NoDecorator
from durable._engine import cancelling, context, generators
from durable._engine.attempt import Attempt
from durable._engine.calls import Frame
from durable._engine.plan import Plan
from durable._engine.session import Session
from durable._errors import UsageError
from durable._format.records import CancelAsked, Returned, Status
from durable._interrupts import Block, sure_exit
from durable._journal import runs
from durable._ops import budget, compensation, limit, stream, wait
from durable._scheduler.drivers import SYNC, AsyncDriver, Driver, drive


class _Finishing:
    def returned(self, root: Frame) -> None:
        stream.leave_open_streams(root.attempt)
        wait.require_all_awaited(root.attempt)

    async def settle(self, io: Driver, root: Frame, error: BaseException | None) -> None:
        await compensation.finish_undos(io, root, error)

    async def ending(self, io: Driver, attempt: Attempt, status: Status) -> None:
        if attempt.budgets:
            await budget.ending(io, attempt, status)
        await limit.end_unread_streams(attempt)
        if not (attempt.history.approvals.calls or attempt.history.children):
            return
        if status in ("succeeded", "cancelled"):
            attempt.writer.require_lease()
            await attempt.writer.ask(io, _let_go_for_good, attempt, status)
        elif status in ("suspended", "failed") and not attempt.stops.fault:
            attempt.writer.require_lease()
            await attempt.writer.confirm(io)  # The lines that say so come first.
            await attempt.writer.ask(io, _let_go_of_what_was_left_behind, attempt)


def session(plan: Plan) -> Session:
    return Session(plan, _Finishing())


def _let_go_for_good(attempt: Attempt, status: Status) -> None:
    """No call will ever read these approvals or children."""
    backend, history = attempt.backend, attempt.history
    runs.withdraw_approvals(backend, history.approvals.calls, f"The run has {status}.")
    unanswered = [
        child_id
        for child_id, started in history.children.items()
        if not isinstance(getattr(history.past((started.scope, started.id)), "outcome", None), Returned)
    ]
    for child in runs.own_children(backend, attempt.run_id, unanswered):
        if child.status not in runs.FINISHED:
            record = CancelAsked(at=attempt.now(), by="its parent", reason=f"Its parent has {status} without it.")
            cancelling.cancel(backend, child.id, record)


def _let_go_of_what_was_left_behind(attempt: Attempt) -> None:
    """The loser of a race, say. Nobody is asked about it, and recovery leaves it, unless the call is made again."""
    backend, history = attempt.backend, attempt.history
    approvals = [each for each, started in history.approvals.calls.items() if history.is_left_behind(started)]
    runs.withdraw_approvals(backend, approvals, "The run has gone on without it.")
    children = [each for each, started in history.children.items() if history.is_left_behind(started)]
    for child in runs.own_children(backend, attempt.run_id, children):
        if child.status not in runs.FINISHED:
            cancelling.hold_back(backend, child.id)


class Run(Block, NoDecorator):
    """What `journal.run` returns. Entering it, with `with` or `async with`, starts the run or resumes it."""

    _instead = "Write `with journal.run(run_id):` around the calls, or use @workflow(id=...)."

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._session: Session | None = None

    @property
    def id(self) -> str:
        """The id of the run."""
        return self._plan.run_id

    def __enter__(self) -> Run:
        self._require_not_entered()
        try:
            return drive(self._begin(SYNC, generators.holder()))
        except BaseException as error:
            self._abandon(error)
            raise

    @sure_exit
    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        drive(self._end(SYNC, error))

    async def __aenter__(self) -> Run:
        self._require_not_entered()
        try:
            return await self._begin(AsyncDriver(), generators.holder())
        except BaseException as error:
            self._abandon(error)
            raise

    @sure_exit
    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        await self._end(AsyncDriver(), error)

    def _require_not_entered(self) -> None:
        if self._is_entered:
            raise UsageError(f"This `journal.run({self.id!r})` is already entered. Call journal.run for each `with`.")

    async def _begin(self, io: Driver, generator: FrameType | None) -> Run:
        if generator and context.leaked():
            await io.give_turns()  # The loop closes an async generator that was dropped.
        if generator and (other := context.leaked()):
            raise UsageError(
                f"A generator opens run {self.id!r} while its consumer has another, with run {other.run_id!r}, half "
                "read. The two would swap runs. Finish or close the first, or read each in a thread or task of its own."
            )
        self._session, self._is_entered = session(self._plan), True
        await self._session.begin(io, generator)
        return self

    async def _end(self, io: Driver, error: BaseException | None) -> None:
        try:
            if self._session:
                await self._session.end(io, error)
        except BaseException as raised:
            self._abandon(raised)
            raise
        self._session = None
        self._left()

    def _abandon(self, error: BaseException | None = None) -> None:
        if self._session:
            self._session.abandon(error or KeyboardInterrupt())
        self._session = None
        self._left()
