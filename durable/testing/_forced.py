"""A mode in which a run is stopped after each step and replayed from the top, with no process to kill."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any
from unittest.mock import patch

from durable._calls import frames, order
from durable._calls.attempt import Attempt
from durable._calls.call import SCOPE_KINDS, Call
from durable._calls.driver import Driver
from durable._errors import Suspended, Waiting
from durable._format import codec
from durable._format.records import Wait
from durable._run.session import Session
from durable._run.workflows import Workflow


class _Pass:
    """One drive of a workflow from its top, with its children."""

    def __init__(self) -> None:
        self.worked = False
        self.cut = False


_PASS: ContextVar[_Pass | None] = ContextVar("durable_forced_pass", default=None)
_go_live, _run = order.go_live, Workflow.run


@contextmanager
def replay_every_step() -> Iterator[None]:
    """Inside this block, each `@workflow` is stopped after every step and replayed from the top before it goes on.

    The caller sees one ordinary call. Code that would not survive a resume raises `Diverged` at once.
    """
    with patch.object(order, "go_live", _stop_or_go_live), patch.object(Workflow, "run", _run_in_passes):
        yield


async def _stop_or_go_live(call: Call, *args: Any, **options: Any) -> None:
    await _go_live(call, *args, **options)
    this = _PASS.get()
    # Stopping inside a body would run that body again, and stopping beside other tasks would change how they end.
    between_steps = call.ordered and all(outer.kind in SCOPE_KINDS and outer.ordered for outer in call.frame.calls())
    if this is None or call.attempt.stopping:
        return
    if this.worked and between_steps and call.past is None and _is_quiet(call.attempt):
        this.cut = True
        raise call.suspend(*_replay_now(call.attempt))
    this.worked |= call.kind != "child"


def _is_quiet(attempt: Attempt) -> bool:
    """Nothing is in flight, here or in the runs above, but the calls to these children."""
    above = [each for each in list(frames.attempts) if each.stream.name in attempt.lineage]
    return all(call.kind == "child" and call.ordered for each in above for call in list(each.flying))


def _replay_now(attempt: Attempt) -> tuple[Waiting, Wait]:
    return Waiting(f"Run {attempt.run_id!r} was stopped by replay_every_step."), Wait("timer", until=0.0)


async def _run_in_passes(workflow: Workflow, io: Driver, session: Session, body: Callable[[], Any], *rest: Any) -> Any:
    if frames.running():
        return await _run(workflow, io, session, body, *rest)
    while True:
        this = _Pass()
        token = _PASS.set(this)
        try:
            return await _run(workflow, io, session, partial(_then_stop, workflow, session, this, body), *rest)
        except Suspended:
            if not this.cut:
                raise
        finally:
            _PASS.reset(token)
        body = _with_input_as_stored(workflow, session, body)


def _then_stop(workflow: Workflow, session: Session, this: _Pass, body: Callable[[], Any]) -> Any:
    """The last step gets its replay too."""

    def stop(value: Any) -> Any:
        attempt = session.root.attempt
        if this.worked and not (attempt.stopping or attempt.flying):
            this.cut = attempt.stopping = True
            attempt.suspensions.append(_replay_now(attempt))
        return value

    async def awaited() -> Any:
        return stop(await body())

    return awaited() if workflow.is_async else stop(body())


def _with_input_as_stored(workflow: Workflow, session: Session, body: Callable[[], Any]) -> Callable[[], Any]:
    """The last pass may have changed an argument in place, which a real resume would not see."""
    if not (session.plan.input and isinstance(body, partial)):
        return body
    bound = inspect.ismethod(body.func)
    values = workflow.parameters.bind(body.func.__self__ if bound else None, body.args, body.keywords)  # type: ignore[attr-defined]
    args, kwargs = workflow.parameters.unbind(values | codec.decode(session.plan.input.values), skip_first=bound)
    return partial(body.func, *args, **kwargs)
