"""A workflow that is called inside a run: one call to the parent, and a linked run of its own."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from durable._calls import bodies, order, steps
from durable._calls.boundary import undoable
from durable._calls.call import Call
from durable._calls.driver import AsyncDriver, Driver
from durable._calls.frames import Frame
from durable._calls.parameters import Values
from durable._errors import DurableError, RunBusy, RunCancelled, RunPruned, StoreError, Suspended, UsageError, Waiting
from durable._format import identity
from durable._format.records import Outcome, Started, Touched, Wait
from durable._journal import names, runs
from durable._journal.backend import Backend
from durable._run.session import Session
from durable._run.workflows import Workflow


async def call_child(io: Driver, frame: Frame, workflow: Workflow, values: Values, body: Callable[[], Any]) -> Any:
    parent = frame.attempt
    steps.require_may_suspend(frame, f"The workflow {workflow.name}")
    if workflow.backend and not workflow.backend.same_as(parent.backend):
        raise UsageError(
            f"The workflow {workflow.name} has a journal of its own, so it cannot be a child of run "
            f"{parent.run_id!r}. Use one journal for both."
        )
    call = Call(io, frame, workflow.name, "child", workflow.parameters.digests(values))
    if call.past and (value := await steps.replay(call, call.past)) is not steps.NOT_REPLAYED:
        return value
    child_id = (call.started and call.started.child) or workflow.run_id(values, run_id=parent.run_id)
    if names.RUN + child_id in parent.lineage:
        raise UsageError(f"{call} would get the id {child_id!r} of a run that it is inside. Give it an id of its own.")
    call.tracked = True
    await order.go_live(call)
    return await steps.live(call, _answering_for_effects, workflow, child_id, values, body)


async def _answering_for_effects(call: Call, workflow: Workflow, child_id: str, *rest: Any) -> Any:
    """A child that fails or is cancelled has no output to list its effects, and a block around it must undo them."""
    try:
        return await _run(call, workflow, child_id, *rest)
    except Exception:
        for effect in await call.ask(lambda: list(_effects_of(call.attempt.backend, child_id, set()))):
            call.touch(effect)
        raise


def _effects_of(backend: Backend, run_id: str, seen: set[str]) -> Iterator[Touched]:
    seen.add(run_id)
    for record in backend.stream(names.RUN + run_id).records():
        if isinstance(record, Outcome):
            yield from record.effects
        elif isinstance(record, Started) and record.key:
            yield Touched(record.name, record.key, record.name in undoable, run_id, record.id)
        elif isinstance(record, Started) and record.child and record.child not in seen:
            yield from _effects_of(backend, record.child, seen)


async def _run(call: Call, workflow: Workflow, child_id: str, values: Values, body: Callable[[], Any]) -> Any:
    parent = call.attempt
    order.require_whole(call)
    await order.require_no_doubt(call)
    plan = workflow.plan(parent.backend, child_id, values, (parent.run_id, *parent.opened.ancestors))
    # The child of a fork is a new run with the root and the seed of the original's child, so it re-arms no key.
    plan.opened.root = (
        child_id if parent.opened.root == parent.run_id else workflow.run_id(values, run_id=parent.opened.root)
    )
    plan.opened.seed = parent.opened.seed and identity.digest([parent.opened.seed, plan.opened.root])
    plan.accept_drift = parent.accept_drift
    session = Session(plan)
    if call.past and call.started and call.started.child and not call.past.reopened:
        # The child may have ended by itself meanwhile. Its failure is then this call's, not a reason to run it again.
        child = await call.ask(runs.summary_of, parent.backend, child_id)
        if child and child.ended and child.status == "failed":
            raise call.decode(child.ended.error, "error")
    else:
        await call.start(child=child_id)
    try:
        if workflow.is_async:
            value = await call.io.body(
                lambda: workflow.run(AsyncDriver(), session, body), lambda by: bodies.patience(call, by)
            )
        else:
            value = await workflow.run(call.io, session, body)
    except DurableError as error:
        if error is not session.stopped_by or isinstance(error, RunCancelled | RunPruned):
            raise
        if isinstance(error, RunBusy):
            error = Waiting(f"{call} waits for its child run {child_id!r}, which another attempt holds.")
        if isinstance(error, Suspended):
            raise call.suspend(error, Wait("child", child_id)) from None
        raise (parent.broken(error) if isinstance(error, StoreError) else parent.halt(error)) from None
    for effect in session.attempt.touched if session.attempt else ():
        call.touch(effect)
    await call.returned(call.encode(value, "result"))
    return value
