"""The two Celery tasks: one moves a run, and one finds the runs that have no message."""

from __future__ import annotations

import logging
import time
import weakref
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any, ParamSpec, TypeVar

from celery import Celery, signals  # type: ignore[import-untyped]
from kombu.exceptions import OperationalError

from durable import DurableError, Journal, NotFound, RunInfo, RunPruned, StoreError, UsageError, describe, to_seconds
from durable_celery import _limits, _sweep
from durable_celery._handle import Handle

P = ParamSpec("P")
F = TypeVar("F", bound=Callable[..., Any])

log = logging.getLogger("durable.celery")
_SENT = "durable_sent"
_names: weakref.WeakKeyDictionary[Celery, set[str]] = weakref.WeakKeyDictionary()


class NotSent(DurableError):
    """The run `run_id` is in the journal, but the broker did not take its message. Submitting again is safe."""

    run_id: str = ""


class Fleet:
    """Runs workflows on the workers of a Celery app. Make it in a module that submitters, workers and beat import.

    Args:
        app: Your app. It gains the tasks `NAME.run` and `NAME.recover`, which must share a queue.
        journal: Where the runs are recorded. A decision made through this object sends its run to the queue at once.
        name: Tells the fleets of one app apart, such as one for each namespace or queue.
        recover_every: The time between two looks for runs that can move. `celery beat` keeps this time.
        one_host: Say that every process is on one host, which allows a journal on SQLite or in files.
    """

    def __init__(
        self,
        app: Celery,
        journal: Journal,
        *,
        name: str = "durable",
        recover_every: str | float | timedelta = 10,
        one_host: bool = False,
    ) -> None:
        if not (isinstance(app, Celery) and isinstance(journal, Journal)):
            raise UsageError("Fleet takes your Celery app and a Journal, as in Fleet(app, Journal(url)).")
        _require_reachable_by_workers(journal, one_host)
        self._every = to_seconds(recover_every)
        if not self._every:
            raise UsageError("recover_every= must be above zero.")
        if name in _names.setdefault(app, set()):
            raise UsageError(f"This Celery app already has a fleet called {name!r}. Give each a name= of its own.")
        _names[app].add(name)
        self._app, self._journal, self._name = app, journal, name
        self._workflows: set[str] = set()
        self._loaded = datetime.now(UTC)

        def run(run_id: str) -> str:
            try:
                with _limits.soft_limit_interrupts():
                    return self._move(run_id)
            except _limits.Interrupted as interrupted:  # It came before or after the attempt.
                log.warning("Run %r is left to the next recovery: %s", run_id, interrupted)
                return "error"

        def recover(task: Any) -> int:
            return self._tick((task.request.headers or {}).get(_SENT, time.time()))

        options = {"shared": False, "ignore_result": True, **_limits.NONE}
        self._run = app.task(run, name=f"{name}.run", acks_late=True, reject_on_worker_lost=True, **options)
        app.task(recover, name=f"{name}.recover", bind=True, **options)
        signals.before_task_publish.connect(_stamp, sender=f"{name}.recover")
        signals.beat_init.connect(self._schedule, weak=False, dispatch_uid=f"durable-{id(self)}")
        signals.worker_init.connect(self._lift_limits, weak=False, dispatch_uid=f"durable-{id(self)}")
        journal.on_wake(self._wake)

    @property
    def app(self) -> Celery:
        """The Celery app."""
        return self._app

    @property
    def journal(self) -> Journal:
        """The journal."""
        return self._journal

    def register(self, workflow: F) -> F:
        """Let the workers start and resume the runs of a `@workflow`. It works as a decorator, above that one."""
        self._workflows.add(_name_of(workflow))
        return workflow

    def submit(self, workflow: Callable[P, Any], /, *args: P.args, **kwargs: P.kwargs) -> Handle:
        """Record a call of a workflow, and then send its run's id to the workers. The same call again is the same run.

        Raises:
            StoreError: The journal is down. Nothing was sent.
            NotSent: The broker is down. The run is recorded, and starts once the broker is back.
            Diverged: A run with this id has other input.
        """
        if (name := _name_of(workflow)) not in self._workflows:
            raise UsageError(f"The workflow {name} is not registered. Put @fleet.register above its @workflow.")
        run_id = self._journal.submit(workflow, *args, **kwargs)
        self._send(run_id)
        return Handle(self._journal, run_id)

    def _send(self, run_id: str) -> None:
        try:
            self._run.apply_async((run_id,))
        except OperationalError as error:
            unsent = NotSent(
                f"Run {run_id!r} is recorded, but the broker at {self._app.connection_for_write().as_uri()} did not "
                f"take its message ({error}). The periodic {self._name}.recover task sends it once the broker is "
                "back. Submitting it again is safe too."
            )
            unsent.run_id = run_id
            raise unsent from error

    def _wake(self, run_id: str) -> None:
        """A child that is not registered moves when its parent calls it. Any other such run is not ours to move."""
        run = self._journal.info(run_id)
        while run.workflow not in self._workflows:
            if run.parent is None:
                return
            run = self._journal.info(run.parent)
        self._send(run.id)

    def _move(self, run_id: str | None) -> str:
        """No message is ever retried: if its run can still move afterwards, the periodic task sends another."""
        try:
            if run_id is None:  # To `recover`, that means every run.
                raise UsageError("It names no run.")
            reports = self._journal.recover(run_id)
            if reports and reports[0].outcome == "suspended":
                # A decision that came while this attempt held the run has had its message dropped.
                reports = self._journal.recover(run_id) or reports
        except (NotFound, RunPruned, UsageError) as error:
            log.error("The message for run %.600r is dropped: %s", run_id, error)
            return "unknown run"
        except StoreError as error:
            log.warning("Run %r is left to the next recovery: %s", run_id, error)
            return "error"
        return reports[0].outcome if reports else "nothing to do"

    def _tick(self, sent: float) -> int:
        count = 0
        if _sweep.takes_its_turn(sent, time.time(), self._every):
            try:
                count = self._send_ready(sent)
            except StoreError as error:
                log.warning("Cannot look for runs to recover, and will try again: %s", error)
        return count

    def _send_ready(self, sent: float) -> int:
        def wanted(run: RunInfo) -> bool:
            return run.workflow in self._workflows and not _sweep.may_have_a_message(run, sent, time.time())

        began = time.time()
        due = self._journal.sweep(wanted, loaded=self._loaded)
        now = time.time()
        if now - began > self._every:
            log.warning("Looking for runs to recover took %.1f s, so looks overlap. Raise recover_every=", now - began)
        for run in due:
            self._send(run.id)
        return len(due)

    def _lift_limits(self, sender: Any, **_: object) -> None:
        if sender.app is self._app:
            for task in ("run", "recover"):
                _limits.outlast(sender, self._app.tasks[f"{self._name}.{task}"])

    def _schedule(self, sender: Any, **_: object) -> None:
        """An entry in `beat_schedule` would be lost if the app assigned that setting later."""
        if sender.app is self._app:
            task = f"{self._name}.recover"
            sender.scheduler.update_from_dict({task: {"task": task, "schedule": self._every}})


def _stamp(headers: dict[str, Any], **_: object) -> None:
    headers[_SENT] = time.time()


def _name_of(workflow: object) -> str:
    found = describe(workflow)
    if not (found and found.workflow):
        raise UsageError(f"A fleet runs only a @workflow, and {workflow!r:.80} is not one.")
    return found.name


def _require_reachable_by_workers(journal: Journal, one_host: bool) -> None:
    if journal.url == "memory://":
        raise UsageError("Workers cannot see a journal in this process's memory. Use a server, or SQLite on one host.")
    if not (journal.shared or one_host is True):
        raise UsageError(
            f"Other hosts cannot share the journal at {journal.url}, so each would have its own keys and could repeat "
            "an effect. Use a postgresql:// or mongodb:// URL or, if every process is on this host, pass one_host=True."
        )
