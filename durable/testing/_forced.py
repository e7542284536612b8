"""A mode in which a run is stopped after each step and replayed from the top, with no process to kill."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from durable._engine import context, seams
from durable._engine.attempt import Attempt
from durable._engine.calls import Call, Frame
from durable._errors import Suspended, Waiting
from durable._format.records import Wait
from durable._model.calls import SCOPE_KINDS
from durable._scheduler.stops import Suspension


@dataclass
class _Pass:
    """One drive of a workflow from its top, with its children."""

    has_worked: bool = False
    was_stopped: bool = False


_PASS: ContextVar[_Pass | None] = ContextVar("durable_forced_pass", default=None)


@contextmanager
def replay_every_step() -> Iterator[None]:
    """Inside this block, each `@workflow` is stopped after every step and replayed from the top before it goes on.

    The caller sees one ordinary call. Code that would not survive a resume raises `Diverged` at once.
    """
    stopping: seams.Admission[None] = _stop_between_steps
    with seams.installed(seams.admissions, stopping), seams.installed(seams.wrappers, _InPasses()):
        yield


async def _stop_between_steps(call: Call, terms: None) -> seams.Go[None] | seams.Park:
    this = _PASS.get()
    if this is None or call.attempt.stops.stopping:
        return seams.Go(terms)
    # Stopping inside a body would run that body again, and stopping beside other tasks would change how they end.
    is_between_steps = not call.in_a_branch and all(outer.kind in SCOPE_KINDS for outer in call.frame.calls())
    if this.has_worked and is_between_steps and call.past is None and _is_quiet(call.attempt, call):
        this.was_stopped = True
        return seams.Park(*_replay_now(call.attempt), at_once=True)
    this.has_worked |= call.kind != "child"
    return seams.Go(terms)


class _InPasses(seams.Wrapper):
    async def workflow(self, proceed: seams.Proceed) -> Any:
        if context.running():
            return await proceed()
        while True:
            this = _Pass()
            token = _PASS.set(this)
            try:
                return await proceed()
            except Suspended:
                if not this.was_stopped:
                    raise
            finally:
                _PASS.reset(token)

    def returned(self, root: Frame) -> None:
        """The last step gets its replay too."""
        this, attempt = _PASS.get(), root.attempt
        if this and this.has_worked and not (attempt.plan.is_child or attempt.stops.stopping) and _is_quiet(attempt):
            this.was_stopped = True
            attempt.scheduler.suspend(_replay_now(attempt))


def _is_quiet(attempt: Attempt, asking: Call | None = None) -> bool:
    """No call is under way, here or in the runs above, but those that lead straight to this one."""
    above = [each.scheduler.room for each in list(context.attempts) if each.stream.name in attempt.lineage]
    calls = [call for room in above for call in (*room.live, *room.everyone) if call is not asking]
    return all(isinstance(call, Call) and call.kind == "child" and not call.in_a_branch for call in calls)


def _replay_now(attempt: Attempt) -> Suspension:
    return Suspension(Waiting(f"Run {attempt.run_id!r} was stopped by replay_every_step."), Wait("timer", until=0.0))
