"""Calling workflows again: one by id, or all that can move."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from durable._engine import opening
from durable._engine.opening import NotDue, SetAside
from durable._engine.plan import Plan
from durable._engine.session import Session
from durable._errors import (
    DurableError,
    JournalCorrupt,
    NotFound,
    RunBusy,
    RunCancelled,
    RunPruned,
    StoreError,
    Suspended,
    UsageError,
)
from durable._format.durations import Duration, seconds
from durable._format.trees import describe
from durable._journal import runs
from durable._journal.stream import log
from durable._journal.views import RunInfo, run_info
from durable._operator.failures import Failures
from durable._ops import recall
from durable._ops.run import session as session_for
from durable._ops.workflow import NeedsCaller, find
from durable._scheduler.stops import Stop
from durable._worker import finding

Hook = TypeVar("Hook", bound=Callable[[str], object])
Verdict = Literal[
    "succeeded",
    "failed",
    "suspended",
    "cancelled",
    "diverged",
    "set aside",
    "needs caller",
    "unknown workflow",
    "error",
]
_NEEDS_OTHER_CODE = ("diverged", "needs caller", "unknown workflow")
_TRY_AGAIN_AFTER = 300.0


@dataclass(frozen=True, kw_only=True)
class Report:
    """What a recovery did with one run, or what a check found wrong with it."""

    id: str
    outcome: Verdict
    detail: str = ""


class Recovery(Failures):
    def on_wake(self, hook: Hook) -> Hook:
        """Call `hook` with a run's id when this journal object has done something that may let that run move."""
        self._backend.wake_hooks.append(hook)
        return hook

    def submit(self, workflow: Callable[..., Any], /, *args: Any, **kwargs: Any) -> str:
        """Record a call of a workflow without running it, for `recover` to start. Returns the run's id.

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
        return run_id

    def resume(self, run_id: str, *, accept_drift: bool = False) -> Any:
        """Call the run's workflow again with its stored input, and return or raise as that call does.

        Args:
            run_id: The run. Its workflow must have been imported.
            accept_drift: Let ordered steps whose arguments have changed return their recorded results.
        """
        return self._prepare(Plan(self._backend, run_id, accept_drift=accept_drift))[1]()

    def ready(self) -> list[RunInfo]:
        """The runs that can move: interrupted, or suspended on something that has since happened. Oldest first."""
        return [run_info(summary) for summary in finding.ready(self._backend)]

    def recover(self, run_id: str | None = None, *, concurrency: int = 4) -> list[Report]:
        """Dispatch each run that can move, until none can, and report on them. Racing recoverers are safe.

        Args:
            run_id: Only this run, if it can move.
            concurrency: How many runs go at once, each on a thread.
        """
        if run_id is not None:
            runs.existing(self._backend, run_id)
            return list(filter(None, [self._dispatch(run_id)]))
        reports: dict[str, Report] = {}
        self.notify_pending()
        self._serve(lambda report: reports.update({report.id: report}), concurrency, None, 0.05)
        return [
            report
            for report in reports.values()  # A child that could not be called by itself may have been by its parent.
            if report.outcome not in _NEEDS_OTHER_CODE or self._can_move(runs.summary_of(self._backend, report.id))
        ]

    def watch(
        self,
        stop: threading.Event,
        *,
        concurrency: int = 4,
        interval: Duration = 1,
        report: Callable[[Report], object] = lambda report: None,
    ) -> None:
        """Keep recovering until `stop` is set, and then wait for the runs in hand.

        Args:
            stop: Set it to drain.
            concurrency: How many runs go at once, each on a thread.
            interval: The pause between looks at the journal. It grows if looking takes over a tenth of the time.
            report: Told of each run that was dispatched.
        """
        self._serve(report, concurrency, stop, max(seconds(interval, "interval"), 0.01))

    def check(self) -> list[Report]:
        """Replay the open runs against the code that is imported, running no step and writing nothing.

        Reports those that would diverge, and those that could not be checked.
        """
        found = (runs.summary_of(self._backend, run_id) for run_id in self._open_runs())
        return list(
            filter(
                None,
                (
                    self._check(run.id)
                    for run in found
                    if run and run.status not in runs.FINISHED and not run.opened.by_hand
                ),
            )
        )

    def _check(self, run_id: str) -> Report | None:
        session = None
        try:
            session, replay = self._prepare(Plan(self._backend, run_id, checking=True))
            replay()
        except (Exception, Stop, BaseExceptionGroup) as error:
            if session is None or session.owns(error):
                return Report(id=run_id, outcome=_verdict(error), detail=str(error))
            if session.root and not session.root.stopped and session.root.lane.has_records_ahead():
                return Report(
                    id=run_id, outcome="diverged", detail=f"Before its last record, it raises {describe(error)}"
                )
        return None

    def _prepare(self, plan: Plan) -> tuple[Session, Callable[[], Any]]:
        opened = runs.existing(self._backend, plan.run_id).opened
        recorded = runs.input_of(self._backend, plan.run_id)
        session = session_for(plan)
        flow = find(plan.run_id, opened, recorded)
        if flow.backend and not (plan.checking or flow.backend.same_as(self._backend)):
            raise NotFound(
                f"Run {plan.run_id!r} is in {self._backend}, but its workflow {flow.name} has a journal of its own, "
                f"{flow.backend}. With two sets of keys it could repeat an effect. Use one journal for both."
            )
        return session, recall.prepare(flow, session, recorded)

    def _dispatch(self, run_id: str) -> Report | None:
        """Whether the run can move is decided again under its lease, so only one of several racers calls it."""
        session = None
        try:
            if not self._can_move(runs.summary_of(self._backend, run_id)):
                return None
            session, call = self._prepare(Plan(self._backend, run_id, recovering=True))
            call()
        except (Exception, SystemExit) as error:
            ours = session is None or session.owns(error)
            if ours and isinstance(error, NotDue | RunBusy | RunPruned):
                return None
            if ours and isinstance(error, NeedsCaller):
                opening.close_bracket(self._backend, run_id)
            outcome = _verdict(error) if ours or isinstance(error, SystemExit) else "failed"
            level = logging.INFO if outcome in ("suspended", "cancelled") else logging.WARNING
            log.log(level, "Run %r: %s", run_id, describe(error))
            return Report(id=run_id, outcome=outcome, detail=str(error) if ours else describe(error))
        return Report(id=run_id, outcome="succeeded")

    def _serve(
        self, report: Callable[[Report], object], concurrency: int, stop: threading.Event | None, interval: float
    ) -> None:
        """With no `stop`, this returns once nothing is left to do."""
        if concurrency < 1:
            raise UsageError(f"The concurrency must be 1 or more, not {concurrency}.")
        in_hand: dict[Future[Report | None], str] = {}
        resting: dict[str, float] = {}
        backlog: list[runs.Summary] = []
        alone: str | None = None
        notified_at, pause = time.monotonic(), interval

        def collect(finished: set[Future[Report | None]]) -> None:
            for future in finished:
                run_id = in_hand.pop(future)
                error = future.exception()
                done = Report(id=run_id, outcome="error", detail=describe(error)) if error else future.result()
                if done is None or done.outcome in (*_NEEDS_OTHER_CODE, "error"):
                    rest = _TRY_AGAIN_AFTER if done and done.outcome != "error" else interval
                    resting[run_id] = time.monotonic() + rest if stop else float("inf")
                if done:
                    report(done)

        with ThreadPoolExecutor(concurrency, thread_name_prefix="durable-recover") as pool:
            while not (stop and stop.is_set()):
                if not backlog and len(in_hand) < concurrency:
                    began = time.monotonic()
                    resting = {run_id: until for run_id, until in resting.items() if until > began}
                    backlog = self._look({*in_hand.values(), *resting}, patient=stop is not None)
                    pause = max(interval, 10 * (time.monotonic() - began))
                    if began - notified_at > 60:
                        notified_at = began
                        pool.submit(self.notify_pending)
                while backlog and len(in_hand) < concurrency and alone not in in_hand.values():
                    suspect = self._has_crashed_often(backlog[-1])
                    if suspect and in_hand:
                        break
                    run_id = backlog.pop().id
                    alone = run_id if suspect else None
                    in_hand[pool.submit(self._dispatch, run_id)] = run_id
                if in_hand:
                    collect(wait(in_hand, pause if stop else None, FIRST_COMPLETED).done)
                elif stop:
                    stop.wait(pause)
                else:
                    break
            collect(wait(in_hand).done)

    def _has_crashed_often(self, summary: runs.Summary) -> bool:
        """Such a run goes alone, so that the one that kills the process does not get its neighbours set aside."""
        with suppress(StoreError, JournalCorrupt):  # Its dispatch reports these.
            return summary.status == "interrupted" and runs.load(self._backend, summary.id)[1].run.crashes >= 2
        return False

    def _look(self, busy: set[str], *, patient: bool) -> list[runs.Summary]:
        """What to dispatch, the last first. A child whose parent is going too is left to that parent."""
        try:
            ready = [summary for summary in finding.ready(self._backend) if summary.id not in busy]
        except StoreError as error:
            if not patient:
                raise
            log.warning("Cannot look for runs to recover, and will try again: %s", error)
            return []
        going = {summary.id for summary in ready}
        return [summary for summary in reversed(ready) if not going.intersection(summary.opened.ancestors[:1])]

    def _open_runs(self) -> Iterator[str]:
        return runs.listed(self._backend, runs.OPEN_TAGS)

    def _can_move(self, summary: runs.Summary | None) -> bool:
        return summary is not None and runs.can_move(self._backend, summary.id, summary.status, summary.ended)


def _verdict(error: BaseException) -> Verdict:
    verdicts: dict[type[BaseException], Verdict] = {
        Suspended: "suspended",
        RunCancelled: "cancelled",
        SetAside: "set aside",
        NeedsCaller: "needs caller",
        NotFound: "unknown workflow",
        StoreError: "error",
        DurableError: "diverged",
    }
    return next((verdict for kind, verdict in verdicts.items() if isinstance(error, kind)), "error")
