"""One attempt at a run that is known only by its id, and the report of how it went."""

from __future__ import annotations

import logging
from asyncio import CancelledError
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from durable._engine import opening
from durable._engine.opening import NotDue, SetAside
from durable._engine.plan import Plan
from durable._engine.session import Session
from durable._errors import DurableError, NotFound, RunBusy, RunCancelled, RunPruned, StoreError, Suspended
from durable._format.trees import describe
from durable._journal import queues, runs
from durable._journal.backend import Backend
from durable._journal.stream import log
from durable._ops import recall
from durable._ops.run import session as session_for
from durable._ops.workflow import NeedsCaller, find
from durable._scheduler.drivers import Driver
from durable._scheduler.stops import Stop
from durable._worker import places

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
NEEDS_OTHER_CODE = ("diverged", "needs caller", "unknown workflow")


@dataclass(frozen=True, kw_only=True)
class Report:
    """What a recovery did with one run, or what a check found wrong with it."""

    id: str
    outcome: Verdict
    detail: str = ""


@dataclass(frozen=True)
class Prepared:
    """A call of a run's workflow with its stored input, which has yet to be made."""

    session: Session
    rule: places.Rule[Any]
    is_async: bool

    async def call(self, io: Driver) -> Any:
        return await places.run(io, self.rule, is_async=self.is_async)


def prepare(plan: Plan) -> Prepared:
    backend = plan.backend
    opened = runs.existing(backend, plan.run_id).opened
    recorded = runs.input_of(backend, plan.run_id)
    session = session_for(plan)
    flow = find(plan.run_id, opened, recorded)
    if flow.backend and not (plan.checking or flow.backend.same_as(backend)):
        raise NotFound(
            f"Run {plan.run_id!r} is in {backend}, but its workflow {flow.name} has a journal of its own, "
            f"{flow.backend}. With two sets of keys it could repeat an effect. Use one journal for both."
        )
    return Prepared(session, *recall.prepare(flow, session, recorded))


def can_move(backend: Backend, summary: runs.Summary | None) -> bool:
    return summary is not None and runs.can_move(backend, summary.id, summary.status, summary.ended)


async def resume(io: Driver, plan: Plan) -> Any:
    return await (await places.off_the_loop(io, partial(prepare, plan))).call(io)


# Recovering


async def recover(io: Driver, plan: Plan) -> Report | None:
    """There is no report if the run cannot move, or another has taken it."""
    prepared = await places.off_the_loop(io, partial(prepare_recovery, plan))
    return await attempt(io, prepared) if isinstance(prepared, Prepared) else prepared


def gives_way(backend: Backend, run_id: str) -> bool:
    """For a task queue, whose messages come in their own order. Only a run that this process could start counts."""
    run = runs.existing(backend, run_id)

    def could_start(other: runs.Summary) -> bool:
        is_alike = other.opened.workflow == run.opened.workflow
        return is_alike and isinstance(prepare_recovery(Plan(backend, other.id, recovering=True)), Prepared)

    return queues.must_give_way(backend, run, could_start)


def prepare_recovery(plan: Plan) -> Prepared | Report | None:
    """Whether the run can move is decided again under its lease, so only one of several racers calls it."""
    try:
        return prepare(plan) if can_move(plan.backend, runs.summary_of(plan.backend, plan.run_id)) else None
    except (Exception, SystemExit) as error:
        return _report(plan, error, is_ours=True)


async def attempt(io: Driver, prepared: Prepared) -> Report | None:
    session = prepared.session
    try:
        await prepared.call(io)
    except (Exception, SystemExit) as error:
        return await places.off_the_loop(io, partial(_report, session.plan, error, is_ours=session.owns(error)))
    except CancelledError:
        if not (session.stopped_by and session.root and session.root.attempt.stops.has_cut_bodies):
            raise
        return _report(session.plan, session.stopped_by, is_ours=True)
    return Report(id=session.plan.run_id, outcome="succeeded")


def _report(plan: Plan, error: BaseException, *, is_ours: bool) -> Report | None:
    if is_ours and isinstance(error, NotDue | RunBusy | RunPruned):
        return None
    if is_ours and isinstance(error, NeedsCaller):
        opening.close_bracket(plan.backend, plan.run_id)
    outcome = _verdict(error) if is_ours or isinstance(error, SystemExit) else "failed"
    level = logging.INFO if outcome in ("suspended", "cancelled") else logging.WARNING
    log.log(level, "Run %r: %s", plan.run_id, describe(error))
    return Report(id=plan.run_id, outcome=outcome, detail=str(error) if is_ours else describe(error))


# Checking


async def check(io: Driver, plan: Plan) -> Report | None:
    """A replay stops at its first difference. If that is only a drift, a second replay finds what lies behind it."""
    first = await _replay(io, plan)
    if first is None or first.outcome != "diverged" or plan.accept_drift:
        return first
    behind = await _replay(io, replace(plan, accept_drift=True))
    if behind is None or behind == first:
        return first
    return replace(first, detail=f"Even with --accept-drift: {behind.detail} Before that: {first.detail}")


async def _replay(io: Driver, plan: Plan) -> Report | None:
    session = None
    try:
        prepared = await places.off_the_loop(io, partial(prepare, plan))
        session = prepared.session
        await prepared.call(io)
    except (Exception, Stop, BaseExceptionGroup) as error:
        if session is None or session.owns(error):
            return Report(id=plan.run_id, outcome=_verdict(error), detail=str(error))
        if session.root and not session.root.stopped and session.root.lane.has_records_ahead():
            detail = f"Before its last record, it raises {describe(error)}"
            return Report(id=plan.run_id, outcome="diverged", detail=detail)
    return None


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
