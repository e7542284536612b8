"""A workflow that is called inside a run: one call to the parent, and a linked run of its own.

A child that suspends parks its parent's call, and is called again when it can move. However its call ends, the parent
answers for its effects. A child that the parent has gone on without is never carried on by recovery.
"""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from durable._engine import live, outcomes
from durable._engine.calls import Call, Frame
from durable._engine.live import Result
from durable._engine.plan import Plan
from durable._engine.session import Session
from durable._errors import DurableError, RunBusy, RunCancelled, RunPruned, StoreError, Suspended, UsageError, Waiting
from durable._format import identity
from durable._format.records import Abandoned, Wait
from durable._journal import names, runs
from durable._model import tokens
from durable._ops import changes, run, undo
from durable._ops.workflow import Launch
from durable._scheduler.barrier import Risk
from durable._scheduler.drivers import Driver
from durable._scheduler.stops import Stop

_STACK_FOR_A_CHILD = 200
"""Frames that a child's own code must have left."""


async def call_child(io: Driver, frame: Frame, launch: Launch) -> Any:
    parent, workflow = frame.attempt, launch.workflow
    live.require_may_suspend(frame, f"The workflow {workflow.name}")
    if workflow.backend and not workflow.backend.same_as(parent.backend):
        raise UsageError(
            f"The workflow {workflow.name} has a journal of its own, so it cannot be a child of run "
            f"{parent.run_id!r}. Use one journal for both."
        )
    forms = workflow.forms(launch.values)
    call = Call(io, frame, workflow.name, "child", forms.digests, forms)
    if call.past and call.past.outcome:
        value = await outcomes.replay(call, call.past)
        if value is not outcomes.NOT_REPLAYED:
            return value
    child_id = (call.started and call.started.child) or workflow.run_id(launch.values, run_id=parent.run_id)
    if names.RUN + child_id in parent.lineage:
        raise UsageError(f"{call} would get the id {child_id!r} of a run that it is inside. Give it an id of its own.")
    await live.go_live(call, Risk.NAMED)
    return await live.run(call, partial(_answering_for_effects, call, launch, child_id))


async def _answering_for_effects(call: Call, launch: Launch, child_id: str) -> Result:
    launch.beside = changes.beside(call)
    session = run.session(_plan(call, launch, child_id))
    try:
        value = await _until_it_ends(call, launch, session)
    except (Stop, KeyboardInterrupt, SystemExit, GeneratorExit):
        raise
    except BaseException:
        # It has no output to list its effects, and a block around it must undo them.
        for effect in await call.ask(undo.effects_of_run, call.attempt.backend, child_id):
            call.touch(effect)
        blocks = session.root.attempt.history.abandoned.values() if session.root else ()
        if owed := [effect for block in blocks for effect in block.effects]:
            call.attempt.post(Abandoned(at=call.attempt.now(), id=call.id, effects=owed))
        raise
    for effect in session.root.attempt.touched if session.root else ():
        call.touch(effect)
    used = tokens.of_run(session.root.attempt.history) if session.root else 0
    return Result(value, call.encode(value, "result"), child_tokens=used)


def _plan(call: Call, launch: Launch, child_id: str) -> Plan:
    parent, workflow = call.attempt, launch.workflow
    plan = workflow.plan(
        parent.backend, child_id, launch.values, launch.passed, (parent.run_id, *parent.opened.ancestors)
    )
    # The child of a fork is a new run with the root and the seed of the original's child, so it re-arms no key.
    is_fork = parent.opened.root != parent.run_id
    plan.opened.root = workflow.run_id(launch.values, run_id=parent.opened.root) if is_fork else child_id
    plan.opened.seed = parent.opened.seed and identity.digest([parent.opened.seed, plan.opened.root])
    plan = replace(plan, budgets_above=tuple(parent.budgets))
    return replace(plan, accept_drift=parent.plan.accept_drift, is_child=True, drain=parent.plan.drain)


async def _until_it_ends(call: Call, launch: Launch, session: Session) -> Any:
    parent, child_id = call.attempt, session.plan.run_id
    live.require_whole(call)
    if call.started and call.started.child and not call.is_tried_again:
        await _require_not_failed(call, child_id)
    else:
        await call.start(child=child_id)
    while True:
        call.io.deliver()
        try:
            return await _with_room_on_the_stack(call, launch, partial(launch.run, call.io.fresh(), session))
        except DurableError as error:
            if error is not session.stopped_by or isinstance(error, RunCancelled | RunPruned):
                raise
            if not isinstance(error, Suspended | RunBusy):
                raise (parent.writer.broken(error) if isinstance(error, StoreError) else parent.halt(error)) from None
            busy = Waiting(f"{call} waits for its child run {child_id!r}, which another attempt holds.")
            waiting = error if isinstance(error, Suspended) else busy
        await call.park(waiting, Wait("child", child_id))
        await _require_not_failed(call, child_id)


async def _require_not_failed(call: Call, child_id: str) -> None:
    """The child may have ended by itself meanwhile. Its failure is then this call's, not a reason to run it again."""
    child = await call.ask(runs.summary_of, call.attempt.backend, child_id)
    if child and child.ended and child.status == "failed":
        raise call.decode(child.ended.error, "error")


def _with_room_on_the_stack(call: Call, launch: Launch, attempt: Callable[[], Awaitable[Any]]) -> Awaitable[Any]:
    """Each child in a chain runs on top of its parent. Async code can start a new stack, and sync code cannot."""
    depth, limit = sum(1 for _ in _stack()), sys.getrecursionlimit()
    if launch.workflow.is_async and depth > limit // 4:
        return asyncio.ensure_future(attempt())
    if depth > limit - max(_STACK_FOR_A_CHILD, limit // 5):  # Calls through C count too, and have no frame.
        raise call.attempt.halt(
            UsageError(
                f"{call} would be a child run {len(call.attempt.lineage)} deep, and Python's stack has no room for it. "
                "Call the children one after another from one parent, or hand on to a new run with journal.submit."
            )
        )
    return attempt()


def _stack() -> Iterator[object]:
    frame = sys._getframe().f_back
    while frame:
        yield frame
        frame = frame.f_back
