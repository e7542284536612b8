"""A limit on a workflow. An attempt holds a slot for exactly as long as it holds its run.

A run that finds the limit full is suspended before its attempt begins, and joins the limit's queue. The rate counts a
run when it first starts and when it is tried again. Carrying on after a wait or a crash needs only a slot.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from durable._declare.limit import Limit, Limited
from durable._declare.parameters import Parameters, Values
from durable._declare.signatures import signature
from durable._engine import context
from durable._engine.plan import Admitted, Plan
from durable._errors import UsageError
from durable._format.records import Opened, Wait
from durable._journal import limits, queues, runs, wake_index
from durable._journal.backend import Backend
from durable._model.runs import RunState
from durable._ops import limit
from durable._ops.limit_lines import Share
from durable.store import Lease


class WorkflowLimit:
    def __init__(self, given: Limit, function: Callable[..., object], parameters: Parameters, workflow: str) -> None:
        self.limited = Limited(given, parameters)
        self.workflow = workflow
        self._name = parameters.name
        self._require_stored([*parameters.ignored, parameters.receiver or ""])
        declared = signature(function).parameters.values()
        self._defaults = {each.name: each.default for each in declared if each.default is not each.empty}

    def on(self, plan: Plan, values: Values) -> Plan:
        """The plan with this limit, for a call with these arguments."""
        self._require_stored(plan.input.needs if plan.input else [])
        return replace(plan, limit=_RunLimit(self, plan, self._defaults | values))

    def require_not_nested(self, plan: Plan, values: Values) -> None:
        if plan.is_child and (frame := context.running()):
            key = self.key(plan.run_id, plan.opened, values)
            limit.require_not_nested(f"The workflow {self._name}", frame, key, self.limited.bounds)

    def key(self, run_id: str, opened: Opened, values: Values) -> str:
        """`run_id` in a child's key is its parent's, as it is in its id."""
        with context.outside_the_run(None):
            return self.limited.key(values, opened.ancestors[0] if opened.ancestors else run_id)

    def _require_stored(self, unstored: list[str]) -> None:
        if found := [name for name in self.limited.needs if name in unstored]:
            raise UsageError(
                f"The key in limit= of {self._name} uses {found[0]!r}, which is not stored, so a worker could not "
                "tell which limit a run is under. Pass what the key needs as a parameter of its own."
            )


class _RunLimit:
    def __init__(self, declared: WorkflowLimit, plan: Plan, values: Values) -> None:
        self._declared, self._values = declared, values
        self.backend, self.run_id, self._is_recovering = plan.backend, plan.run_id, plan.recovering
        self._key = ""

    def wait(self, run: RunState) -> Wait:
        ended, declared = run.ended, self._declared
        assert run.opened
        self._key = self._key or declared.key(self.run_id, run.opened, self._values)  # The run may change its input.
        queued = ended and not ended.diverged and ended.limit()
        is_tried_again = ended and (ended.status == "failed" or ended.retried or (queued and queued.is_start))
        is_start = bool(run.began is None or is_tried_again)
        return Wait("limit", self._key, workflow=declared.workflow, bounds=declared.limited.bounds, is_start=is_start)

    def would_pass_the_queue(self, run: RunState, wait: Wait) -> bool:
        """For a direct call, since a stream of those would take each slot before a worker could.

        With no worker and no task queue, nothing would start the queued runs, so the call need not join them.
        """
        assert run.opened
        is_queued_child = run.opened.ancestors and run.ended  # Its parent calls it again when its turn has come.
        if self._is_recovering or run.began or is_queued_child:
            return False
        backend = self.backend
        if not (backend.wake_hooks or backend.store.is_held(queues.worker_for(wait.workflow))):
            return False
        return queues.is_left_no_room(backend, wait, run.opened.at, lambda older: True)

    def around(self, lease: Lease) -> Admitted:
        return _Admitted(self, lease)


class _Admitted(Admitted):
    _share: Share | None = None
    _is_in = False

    def __init__(self, run_limit: _RunLimit, lease: Lease) -> None:
        self._limit, self._lease, self.holder = run_limit, lease, lease.holder

    def held(self) -> bool:
        return self._lease.held()

    def release(self) -> None:
        if self._share:
            self._share.give_back()
        self._lease.release()

    def enter(self, run: RunState) -> Wait | None:
        if self._is_in:
            return None
        backend, wait = self._limit.backend, self._limit.wait(run)
        assert wait.bounds
        if self._limit.would_pass_the_queue(run, wait):
            return wait
        share = self._share = Share(backend, wait.ref, wait.bounds)
        starts = limits.Starts(backend, wait.ref, wait.bounds) if wait.is_start and wait.bounds.starts else None
        if share.take(starts, set()) is not None:
            return wait
        self._is_in, self.slot_of = True, wait.ref if share.lease else None
        return None

    def has_begun(self, before: RunState) -> None:
        backend, share = self._limit.backend, self._share
        assert share
        if before.ended and before.ended.limit():
            wake_index.leave_queue(backend, self._limit.run_id)
            slots = limits.free_slots(backend, share.key, share.bounds.slots, taken=[share.number])
            if not share.bounds.slots or next(slots, None) is not None:
                self._tell_the_next()  # Two slots that came free together have told only this run.
        if not share.start():
            share.count_again()

    def has_ended(self) -> None:
        if self.slot_of:
            self._tell_the_next()

    def _tell_the_next(self) -> None:
        """This only spares the next run a wait for a worker's look."""
        assert self._share
        backend = self._limit.backend
        if not (backend.has_listeners() or context.attempts):
            return
        for run in queues.fronts(backend, lambda run: True, key=self._share.key, most=1)[0][:1]:
            if not _wake_its_parent(backend, run):
                backend.wake(run.id)


def _wake_its_parent(backend: Backend, child: runs.Summary) -> bool:
    """Whether this process has a parent that is parked on the child, and will now call it again."""
    wait = Wait("child", child.id)
    for attempt in list(context.attempts) if child.opened.ancestors else ():
        if attempt.run_id == child.opened.ancestors[0] and attempt.backend.same_as(backend):
            attempt.scheduler.unpark(lambda parked: parked.wait == wait)
            return not attempt.stops.stopping
    return False
