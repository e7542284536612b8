"""Runs that need an engineer: hearing of them, and making them ready again."""

from __future__ import annotations

from asyncio import AbstractEventLoop
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from durable._engine import opening
from durable._errors import AlreadyDecided, UsageError
from durable._format.records import Decision, Ended, Wait
from durable._interrupts import holding
from durable._journal import names, notices, run_tags, runs
from durable._journal.audit import entries, trail
from durable._journal.views import RunInfo, run_info
from durable._operator.base import Operator, Signature, signed
from durable._scheduler.drivers import SYNC, drive
from durable._worker import places

Hook = TypeVar("Hook", bound=Callable[[RunInfo], object])


class Failures(Operator):
    def on_failure(self, hook: Hook) -> Hook:
        """Call `hook` when a run fails, gets stuck, or waits for a person to settle a key. It works as a decorator.

        If it fails, or the run's process has no hook, it is called at the next recovery in a process that has one.
        """
        self._backend.failure_hooks.append(hook)
        return hook

    def notify_pending(self) -> None:
        """Call the `on_approval` and `on_failure` hooks for whatever they have missed. `recover()` does this too."""
        self._notify_pending(None)

    def _notify_pending(self, loop: AbstractEventLoop | None) -> None:
        backend, callback = self._backend, partial(places.call_hook, loop)
        for request in notices.untold_approvals(backend) if backend.approval_hooks else ():
            drive(notices.tell_of_approval(callback, SYNC.blocking, backend, request))
        for run_id in notices.untold_trouble(backend) if backend.failure_hooks else ():
            drive(notices.tell_of_trouble(callback, SYNC.blocking, backend, run_id))

    def retry(self, run_id: str, *, by: str | None = None, reason: str = "", accept_drift: bool = False) -> RunInfo:
        """Make a run that has failed, diverged or been set aside ready for the workers. This imports no code.

        Args:
            run_id: The run. Retrying it again before a worker has taken it is the same retry.
            by: Who decided. It defaults to the user of this process.
            reason: Why.
            accept_drift: In its next attempt, let ordered steps whose arguments have changed return their recorded
                results.

        Raises:
            AlreadyDecided: It is not failed or stuck.
            RunBusy: An attempt holds it.
        """
        backend, signature = self._backend, signed(by, reason)
        if not runs.existing(backend, run_id).opened.workflow:
            raise UsageError(f"Run {run_id!r} has no @workflow, so no worker can call it. Run its own code again.")
        with holding(lambda: opening.take(backend, run_id)):
            while not self._queue_again(runs.existing(backend, run_id), signature, accept_drift):
                pass
        info = run_info(runs.existing(backend, run_id))
        backend.wake(run_id)
        return info

    def _queue_again(self, run: runs.Summary, signature: Signature, accept_drift: bool) -> bool:
        """`False` if someone appended since the run was read."""
        ended, stream = run.ended, self._backend.stream(names.RUN + run.id)
        stream.position = run.lines
        if not ended or run.status == "cancelled" or not (run.status == "failed" or run.is_stuck or ended.retried):
            status = run.status if ended else "interrupted"
            raise AlreadyDecided(
                f"Run {run.id!r} is not failed or stuck (its status is {status}), so there is nothing to retry. "
                f"See: durable show {names.shell(run.id)}"
            )
        if ended.retried and not ended.cut and (ended.accept_drift or not accept_drift):
            stream.flush()
            return True
        queued = Ended(
            at=self._now(),
            attempt=ended.attempt,
            status="suspended",
            detail=f"Retried by {signature['by']}" + (f": {signature['reason']}" if signature["reason"] else "."),
            waits=[Wait("timer", until=0.0)],
            retried=True,
            accept_drift=accept_drift,
        )
        entry = entries.retry(run.id, Decision(at=queued.at, **signature), accept_drift)
        return stream.append(queued, names.run_tag(run_tags.DUE, run.opened.at), trail.enter(stream, queued, entry))
