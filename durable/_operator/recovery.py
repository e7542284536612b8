"""Calling workflows again: one by id, or all that can move. A rule that takes a driver serves `journal.aio` too."""

from __future__ import annotations

import threading
from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any, ParamSpec, TypeVar

from durable._engine import opening
from durable._engine.plan import Plan
from durable._errors import UsageError
from durable._format.durations import Duration, seconds
from durable._journal import runs
from durable._journal.views import RunInfo, run_info
from durable._operator.failures import Failures
from durable._ops import recall
from durable._platform import interruptibly
from durable._scheduler.drivers import SYNC, Driver, drive
from durable._worker import dispatch, finding, schedules
from durable._worker.choosing import Chooser
from durable._worker.dispatch import NEEDS_OTHER_CODE, Report
from durable._worker.dispatcher import DRAIN, INTERVAL, Dispatcher, Settings
from durable._worker.places import off_the_loop
from durable._worker.schedules import ScheduleInfo, Ticker
from durable._worker.worker import Worker, one_pass

P = ParamSpec("P")
Hook = TypeVar("Hook", bound=Callable[[str], object])


class Recovery(Failures):
    _chooser: Chooser
    """That of `sweep`, which hears what `recover(run_id)` finds."""
    _ticker: Ticker

    def on_wake(self, hook: Hook) -> Hook:
        """Call `hook` with a run's id when this journal object has done something that may let that run move."""
        self._backend.wake_hooks.append(hook)
        return hook

    def submit(self, workflow: Callable[P, Any], /, *args: P.args, **kwargs: P.kwargs) -> str:
        """Record a call of a workflow without running it, for a worker to start. Returns the run's id.

        Submitting the same call again is the same run, whatever its status.

        Raises:
            AlreadyDecided: The run has ended, and this call had never been submitted.
        """
        flow, values, passed = recall.submitted(workflow, args, kwargs)
        if flow.backend and not flow.backend.same_as(self._backend):
            raise UsageError(
                f"The workflow {flow.name} has a journal of its own, {flow.backend}. Submitted to {self._backend}, it "
                "would have two sets of keys and could repeat an effect. Use one journal for both."
            )
        run_id = flow.run_id(values)
        opening.submit(flow.plan(self._backend, run_id, values, passed))
        self._backend.tell_workers(run_id)
        return run_id

    def resume(self, run_id: str, *, accept_drift: bool = False) -> Any:
        """Call the run's workflow again with its stored input, and return or raise as that call does.

        Args:
            run_id: The run. Its workflow must have been imported.
            accept_drift: Let ordered steps whose arguments have changed return their recorded results.
        """
        return drive(self._resume(SYNC, run_id, accept_drift))

    def ready(self) -> list[RunInfo]:
        """The runs that can move: interrupted, or suspended on something that has since happened. Oldest first."""
        return [run_info(summary) for summary in finding.ready(self._backend)]

    def schedules(self) -> list[ScheduleInfo]:
        """The scheduled workflows of this journal that this process has imported, the next to be due first."""
        return schedules.listed(self._backend)

    def worker(self, *, concurrency: int = 4, drain: Duration = DRAIN, accept_drift: bool = False) -> Worker:
        """Run whatever is ready, for the length of a `with` or an `async with`. Any number of workers may race.

        Sync workflows run on threads. Async ones run on the loop of the `async with` or, under `with`, on one that
        lasts as long as the process. When the block ends, each run stops at its next call and is left ready.

        Args:
            concurrency: How many runs go at once.
            drain: How long the end of the block waits for the calls in flight. Async bodies are then cancelled.
            accept_drift: As for `resume`, for every run.
        """
        return self._watcher(concurrency, drain, accept_drift, INTERVAL, lambda report: None)

    def recover(self, run_id: str | None = None, *, concurrency: int = 4, accept_drift: bool = False) -> list[Report]:
        """Be a worker until no run can move, and report on each that did.

        Args:
            run_id: Make only one attempt, at this run, if it can move.
            concurrency: How many runs go at once.
            accept_drift: As for `resume`, for every run.
        """
        return drive(self._recover(SYNC, run_id, concurrency, accept_drift))

    def watch(
        self,
        stop: threading.Event,
        *,
        concurrency: int = 4,
        drain: Duration = DRAIN,
        accept_drift: bool = False,
        interval: Duration = INTERVAL,
        report: Callable[[Report], object] = lambda report: None,
    ) -> None:
        """Be a `worker` until `stop` is set.

        Args:
            stop: Set it to drain.
            concurrency: How many runs go at once.
            drain: As for `worker`.
            accept_drift: As for `resume`, for every run.
            interval: The pause between looks for what other processes have done. It grows if looking is costly.
            report: Told of each attempt.
        """
        with self._watcher(concurrency, drain, accept_drift, interval, report):
            interruptibly(stop.wait)

    def sweep(
        self, wanted: Callable[[RunInfo], bool] = lambda run: True, *, loaded: datetime | None = None
    ) -> list[RunInfo]:
        """A worker's look at the journal, for a task queue, which then calls `recover(run.id)` for each run it gets.

        It calls the hooks and submits the ticks that are due. Of the runs that are `ready`, it leaves out a child whose
        parent will call it, and for five minutes a run that this code could not carry on.

        Args:
            wanted: Says whether the queue would take a run.
            loaded: When this code was loaded. A run that diverged before then is worth another attempt at once.
        """
        self.notify_pending()
        for run_id in self._ticker.submit_due():
            self._backend.wake(run_id)
        due = self._chooser.look_for_others(lambda run: wanted(run_info(run)), loaded.timestamp() if loaded else 0)
        return [run_info(run) for run in due]

    def check(self, *, accept_drift: bool = False) -> list[Report]:
        """Replay the open runs against the code that is imported, running no step and writing nothing.

        Reports those that would diverge, and those that could not be checked. The report of a step whose arguments have
        changed also names what would diverge after it.

        Args:
            accept_drift: Report only what would diverge even if such steps returned their recorded results.
        """
        return drive(self._check(SYNC, accept_drift))

    async def _resume(self, io: Driver, run_id: str, accept_drift: bool) -> Any:
        return await dispatch.resume(io, Plan(self._backend, run_id, accept_drift=accept_drift))

    def _watcher(
        self,
        concurrency: int,
        drain: Duration,
        accept_drift: bool,
        interval: Duration,
        report: Callable[[Report], object],
    ) -> Worker:
        settings = Settings(
            concurrency=concurrency,
            drain=seconds(drain, "drain"),
            interval=max(seconds(interval, "interval"), 0.01),
            accept_drift=accept_drift,
            report=report,
            upkeep=self._notify_pending,
        )
        return Worker(self._backend, settings)

    async def _recover(self, io: Driver, run_id: str | None, concurrency: int, accept_drift: bool) -> list[Report]:
        if run_id is not None:
            await off_the_loop(io, partial(runs.existing, self._backend, run_id))
            has_a_task_queue = bool(self._backend.wake_hooks)
            if has_a_task_queue and await off_the_loop(io, partial(dispatch.gives_way, self._backend, run_id)):
                return []
            done = await dispatch.recover(io, Plan(self._backend, run_id, recovering=True, accept_drift=accept_drift))
            if done and done.outcome in NEEDS_OTHER_CODE:
                await off_the_loop(io, partial(self._chooser.note_for_others, done))
            return [done] if done else []
        reports: dict[str, Report] = {}
        settings = Settings(
            concurrency=concurrency,
            drain=seconds(DRAIN),
            accept_drift=accept_drift,
            once=True,
            report=lambda report: reports.update({report.id: report}),
            upkeep=self._notify_pending,
        )
        if io is SYNC:
            Dispatcher(self._backend, settings, None).serve()
        else:
            await one_pass(self._backend, settings)
        return await off_the_loop(io, lambda: list(filter(self._still_stands, reports.values())))

    def _still_stands(self, report: Report) -> bool:
        """A child that could not be called by itself may have been by its parent."""
        backend = self._backend
        return report.outcome not in NEEDS_OTHER_CODE or dispatch.can_move(backend, runs.summary_of(backend, report.id))

    async def _check(self, io: Driver, accept_drift: bool) -> list[Report]:
        reports = []
        for run_id in await off_the_loop(io, self._open_runs):
            plan = Plan(self._backend, run_id, checking=True, accept_drift=accept_drift)
            if report := await dispatch.check(io, plan):
                reports.append(report)
        return reports

    def _open_runs(self) -> list[str]:
        listed = runs.listed(self._backend, runs.OPEN_TAGS)
        found = (runs.summary_of(self._backend, run_id) for run_id in listed)
        return [run.id for run in found if run and run.status not in runs.FINISHED and not run.opened.by_hand]
