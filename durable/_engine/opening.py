"""The start of an attempt: take the run exclusively, read it, and record that the attempt began."""

from __future__ import annotations

import secrets
import threading
from dataclasses import replace
from functools import partial

from msgspec import structs

from durable._declare import captured
from durable._engine.attempt import Attempt
from durable._engine.plan import Admitted, Plan
from durable._errors import AlreadyDecided, Diverged, DurableError, RunBusy, UsageError, Waiting
from durable._format import identity
from durable._format.records import Allowance, Began, CancelAsked, Ended, Input, Record, Returned, Started, Wait
from durable._interrupts import holding
from durable._journal import budgets, names, run_tags, runs, wake_index
from durable._journal.backend import Backend
from durable._journal.receipt import require_ready
from durable._journal.stream import Stream
from durable._model.budgets import is_used_up
from durable._model.history import History
from durable.store import Lease

RECOVERY_LIMIT = 5
Tagged = list[tuple[Record, str | None]]


class NotDue(DurableError):
    """A recovery found, with the run in hand, that there is nothing for it to do."""


class SetAside(DurableError):
    """A recovery found that the run keeps killing its process."""


class Opening:
    """Keeps the lease where the caller can find it, since a Ctrl-C may part the caller from the thread that opens."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._lease: Lease | None = None
        self._is_abandoned = False

    def begin(self, plan: Plan) -> Attempt:
        with self._lock:
            if self._is_abandoned:
                raise _busy(plan.run_id)
            try:
                self._lease = None if plan.checking else take(plan.backend, plan.run_id)
                if self._lease and plan.limit:
                    self._lease = plan.limit.around(self._lease)
                return _begin(plan, self._lease)
            except BaseException:
                self.abandon()
                raise

    def abandon(self) -> None:
        """Let the lease go. This waits for a `begin` on another thread, which would write after the next attempt."""
        with self._lock:
            self._is_abandoned = True
            if self._lease:
                self._lease.release()
            self._lease = None


def _begin(plan: Plan, lease: Lease | None) -> Attempt:
    backend, run_id = plan.backend, plan.run_id
    while True:
        stream, history = runs.load(backend, run_id)
        _require_same_call(plan, history)
        if plan.checking or history.run.status == "succeeded":
            if plan.recovering:
                raise NotDue
            if lease:
                lease.release()  # Nothing will be written, so any number of callers can have the result at once.
            return _attempt(plan, stream, history, None)
        if lease is None:
            raise _busy(run_id)
        if _record_beginning(plan, stream, history, lease):
            if not _orphaned(backend, history):
                return _attempt(plan, stream, history, lease)
            stream.append(CancelAsked(at=backend.clock.time(), by="its parent"), after=_ancestry(history))


def submit(plan: Plan) -> None:
    """Record a run and its input, due at once, for a worker to start."""
    backend = plan.backend
    require_ready(backend.store)
    while True:
        runs.require_not_pruned(backend, plan.run_id)
        stream, history = runs.load(backend, plan.run_id)
        _require_same_call(plan, history)
        now = backend.clock.time()
        queued = Ended(at=now, attempt=0, status="suspended", detail="Submitted.", waits=[Wait("timer", until=0.0)])
        if history.run.began or (history.run.ended and not _is_half_submitted(history)):
            stream.flush()
            _submit_to_existing(plan, history, queued)
            return
        records = _first_records(plan, history)
        if plan.limit:
            queued.waits = [plan.limit.wait(history.run)]
        if append_all(stream, [*records, (queued, _tag(history, run_tags.DUE))]):
            if plan.limit:
                wake_index.put_to_rest(backend, plan.run_id, flushed=stream.position)
            return


def _is_half_submitted(history: History) -> bool:
    """A submit is several lines. A worker that comes between them finds no input, and records an interruption."""
    return history.run.input is None and history.run.status == "interrupted"


def _submit_to_existing(plan: Plan, history: History, queued: Ended) -> None:
    """A repeat changes nothing. A first submit joins a run that is open, and would do nothing for one that is not."""
    for record in plan.backend.stream(names.RUN + plan.run_id).scan():
        if isinstance(record, tuple) and isinstance(record[0], Began):
            break
        if isinstance(record, tuple) and isinstance(record[0], Ended) and record[0].detail == queued.detail:
            return
    # Kept apart from the run, since a line there would stop the attempt that holds it.
    joined = plan.backend.stream(names.SUBMITTED + plan.run_id)
    if not joined.records() and history.run.status in runs.FINISHED:
        advice = "To try it again: durable resume" if history.run.status == "failed" else "Use another id."
        raise AlreadyDecided(
            f"Run {plan.run_id!r} has ended ({history.run.status}), so submitting it would start nothing. {advice}"
        )
    if not (joined.position or joined.append(queued)):
        joined.records()
    joined.flush()


def take(backend: Backend, run_id: str) -> Lease | None:
    """The run's lease. A run that has succeeded can do without."""
    require_ready(backend.store)
    lease = backend.hold(run_id)
    try:
        runs.require_not_pruned(backend, run_id)
        if lease is None and getattr(runs.summary_of(backend, run_id), "status", None) != "succeeded":
            raise _busy(run_id)
    except BaseException:
        if lease:
            lease.release()
        raise
    return lease


def close_bracket(backend: Backend, run_id: str) -> None:
    """Record the end of an attempt whose holder died, or the cancellation that it never got to."""
    with holding(partial(backend.hold, run_id)) as lease:
        while lease:
            stream, history = runs.load(backend, run_id)
            if not stream.position or append_all(stream, _closing(backend, run_id, history)):
                return


def _record_beginning(plan: Plan, stream: Stream, history: History, lease: Lease) -> bool:
    """`False` if someone appended since the run was read: an operator, or a holder that has lost its lease."""
    backend, run_id, now = plan.backend, plan.run_id, plan.backend.clock.time()
    if not lease.held():
        raise _busy(run_id)
    closing = _closing(backend, run_id, history) if history.run.began or history.run.cancel else []
    if history.run.cancel:
        if not append_all(stream, closing):
            return False
        if not closing:
            stream.flush()
        raise runs.cancelled(run_id, history.run.cancel)
    progressed = plan.recovering and history.run.crashes > 0 and _has_progressed_below(backend, history)
    if plan.recovering:
        if not (stream.position and runs.can_move(backend, run_id, history.run.status, history.run.ended)):
            raise NotDue
        if history.run.crashes >= RECOVERY_LIMIT and not progressed:
            detail = f"Set aside after {RECOVERY_LIMIT} recoveries that died. Fix the cause, then: durable retry"
            aside = Ended(at=now, attempt=history.run.attempts, status="interrupted", detail=detail, set_aside=True)
            if not append_all(stream, [(aside, _tag(history, run_tags.SET_ASIDE))]):
                return False
            raise SetAside(detail)
    records = _first_records(plan, history)
    if isinstance(lease, Admitted) and (wait := lease.enter(history.run)):
        return _keep_out(plan, stream, history, [*records, *closing], wait)
    began = Began(
        at=now,
        attempt=history.run.attempts + 1,
        holder=lease.holder,
        recovered=plan.recovering,
        trace=plan.trace,
        budgets=_budgets(plan, history),
        progressed=progressed,
    )
    _declare_budget(plan, history)
    is_new = not stream.position
    if not append_all(stream, [*records, *closing, (began, None if records and is_new else _tag(history, "running"))]):
        return False
    if not is_new:
        wake_index.alert_watchers(backend, run_id)
    if isinstance(lease, Admitted):
        lease.has_begun(history.run)
    return True


def _keep_out(plan: Plan, stream: Stream, history: History, before: Tagged, wait: Wait) -> bool:
    """Suspend the run with no attempt, and raise. Asking again while it is queued writes nothing."""
    error = Waiting(
        f"Run {plan.run_id!r} waits behind the limit {wait.ref!r}, which is full. A worker starts it when there is "
        "room, or you can run it again."
    )
    error.run_id = plan.run_id
    ended = history.run.ended
    if ended and ended.waits == [wait] and not (ended.diverged or ended.cut):
        raise NotDue if plan.recovering else error
    queued = Ended(
        at=plan.backend.clock.time(),
        attempt=history.run.attempts,
        status="suspended",
        detail=f"It waits behind the limit {wait.ref!r}.",
        waits=[wait],
        recovered=plan.recovering,
    )
    if not append_all(stream, [*before, (queued, _tag(history, run_tags.DUE))]):
        return False
    if _orphaned(plan.backend, history):
        stream.append(CancelAsked(at=queued.at, by="its parent"), after=_ancestry(history))
        return False
    wake_index.put_to_rest(plan.backend, plan.run_id, flushed=stream.position)
    raise error


def _has_progressed_below(backend: Backend, history: History) -> bool:
    """Whether a call has returned in any run below this one since its last attempt began. Its own lines do not say."""
    since = history.run.began.at if history.run.began else 0.0
    pending, seen = list(history.children), set(history.children)
    while pending:
        for record in backend.stream(names.RUN + pending.pop()).walk():
            if type(record) is Returned and record.at > since:
                return True
            if isinstance(record, Started) and record.child and record.child not in seen:
                seen.add(record.child)
                pending.append(record.child)
    return False


def _orphaned(backend: Backend, history: History) -> bool:
    """Asked after the child is on record. A cancel is recorded before it looks for children, so one sees the other."""
    ancestors = history.run.opened.ancestors if history.run.opened else []
    return any(run and run.cancelling for run in (runs.summary_of(backend, each) for each in ancestors))


def _budgets(plan: Plan, history: History) -> list[str]:
    """A child that goes on without its parent stays under the budgets that the parent last gave it."""
    above = plan.budgets_above if plan.is_child else [each for each in history.run.budgets if each != plan.run_id]
    return [*above, plan.run_id] if plan.budget else [*above]


def _declare_budget(plan: Plan, history: History) -> None:
    """Today's code says what the budget is. This comes before the attempt, so that a crash cannot lose a removal."""
    if plan.budget or plan.run_id in history.run.budgets:
        now = budgets.declare(plan.backend, plan.run_id, plan.budget or Allowance(), has_calls=bool(history.scopes))
        if now.approval and not is_used_up(now):
            runs.withdraw_approvals(plan.backend, [now.approval], "The run's budget has been raised or removed.")


def _ancestry(history: History) -> list[str]:
    return [names.RUN + each for each in history.run.opened.ancestors] if history.run.opened else []


def _first_records(plan: Plan, history: History) -> Tagged:
    records: Tagged = []
    now = plan.backend.clock.time()
    if history.run.opened is None:
        is_lost = history.run.began or history.scopes or history.run.input
        root, seed = plan.opened.root or plan.run_id, plan.opened.seed or secrets.token_hex(16)
        opened = runs.stand_in(plan.run_id) if is_lost else structs.replace(plan.opened, at=now, root=root, seed=seed)
        opened.budgets = _budgets(plan, history) or opened.budgets  # A submit only says that there will be one.
        history.apply(opened)
        records += [] if is_lost else [(opened, _tag(history, "running"))]
    if plan.input and history.run.input is None:
        records.append((structs.replace(plan.input, at=now), None))
    return records


def _closing(backend: Backend, run_id: str, history: History) -> Tagged:
    status, now = history.run.status, backend.clock.time()
    if history.run.ended and history.run.ended.status == status:
        return []
    detail = "Its process ended, or lost its lease."
    if cancel := history.run.cancel:
        runs.withdraw_approvals(backend, runs.approvals_of(backend, run_id, history), "The run was cancelled.")
        wake_index.alert_watchers(backend, run_id)
        detail = f"Cancelled by {cancel.by}" + (f": {cancel.reason}" if cancel.reason else ".")
    return [(Ended(at=now, attempt=history.run.attempts, status=status, detail=detail), _tag(history, status))]


def append_all(stream: Stream, records: Tagged) -> bool:
    writes = [stream.post(record, tag) for record, tag in records]
    return all([stream.queue.finish(write) for write in writes])  # noqa: C419


def _tag(history: History, status: str) -> str:
    return names.run_tag(status, history.run.created)


def _attempt(plan: Plan, stream: Stream, history: History, lease: Lease | None) -> Attempt:
    history.reopen_cut_streams()
    if history.run.accepts_drift:
        plan = replace(plan, accept_drift=True)
    attempt = Attempt(plan, stream, history, lease)
    attempt.budgets = _budgets(plan, history)
    attempt.pin_failures("")
    if attempt.opened.root != plan.run_id:
        attempt.original = runs.load(plan.backend, attempt.opened.root)[1]
    return attempt


def _require_same_call(plan: Plan, history: History) -> None:
    if history.run.opened and history.run.opened.by_hand:
        raise UsageError(f"Run {plan.run_id!r} is recorded by hand, through a RunJournal. Use another id.")
    if history.run.opened and history.run.opened.forked_from and not (history.run.began or history.run.ended):
        raise UsageError(
            f"The fork {plan.run_id!r} was cut short while it was copied. Run the same `durable fork` again."
        )
    was, now = history.run.opened.workflow if history.run.opened else "", plan.opened.workflow
    if was and now and was != now:
        raise Diverged(
            f"Run {plan.run_id!r} belongs to the workflow {was}, and {now} now claims its id. Give each workflow ids "
            f"of its own or, if it was renamed, pass name={was!r}."
        )
    module = history.run.opened.module if history.run.opened else ""
    if was and plan.has_namesake_in and plan.has_namesake_in(module):
        raise Diverged(
            f"Run {plan.run_id!r} belongs to the workflow {was} in {module}, and the one in {plan.opened.module} now "
            f"claims its id. Give each workflow ids of its own or, if they are one workflow, pass name={was!r}."
        )
    if plan.if_new and not (history.run.opened or history.run.began):
        raise plan.if_new
    if history.run.input and (other := other_input(plan, history.run.input)):
        raise Diverged(f"Run {plan.run_id!r} was started {other}")


def other_input(plan: Plan, recorded: Input) -> str:
    """How the plan's call differs from the recorded one, and what to do about it. Nothing, if it is the same."""
    if not (plan.input and plan.forms):
        return ""
    if not plan.forms.match(recorded.digest, recorded.args):
        changed = min((identity.changed(recorded.args, form) for form in plan.forms.among(recorded.args)), key=len)
        return (
            f"with another value for {', '.join(map(repr, changed))}. Pass the same input to carry it on, or use "
            "another id for another run."
        )
    if name := captured.differing(recorded.captured, plan.input.captured):
        return (
            f"by a closure or a partial with another value for {name!r}. Use another id for another run. "
            f"{captured.remedy(name)}"
        )
    return ""


def _busy(run_id: str) -> RunBusy:
    return RunBusy(
        f"Run {run_id!r} is held by another attempt. Wait for it to end; see: durable show {names.shell(run_id)}"
    )
