"""The four decorators. Stacked on one function, the three call decorators make one boundary."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any, Literal, Never, TypeVar, overload

from durable._declare import misuse
from durable._declare.above import Above
from durable._declare.boundary import Boundary, EffectOptions, GateOptions, Options
from durable._declare.budget import Budget, allowance_of
from durable._declare.invocation import Invocation
from durable._declare.limit import Limit
from durable._declare.metadata import Describer, Metadata
from durable._declare.parameters import Ignore, names_in
from durable._declare.policy import PolicyOptions
from durable._declare.proxy import Arguments, Keywords, Proxy, made_from
from durable._declare.retry import Errors, Retry
from durable._declare.schedule import Schedule
from durable._declare.templates import Template
from durable._engine import context, seams
from durable._engine.calls import Frame
from durable._engine.context import FRAME
from durable._errors import UsageError
from durable._format.durations import Duration
from durable._operator.journal import Journal, default_backend
from durable._ops import foreign_retries, recall, redefined, run, step, stream
from durable._ops.child import call_child
from durable._ops.workflow import Launch, Workflow
from durable._scheduler.drivers import SYNC, AsyncDriver, Driver, drive
from durable._worker import schedules

F = TypeVar("F", bound=Callable[..., Any])
_WEEK = timedelta(days=7)
_NO_KEY: Any = type("NoKey", (), {"__repr__": lambda self: "..."})()

foreign_retries.install()


@overload
def durable_step(function: F, /) -> F: ...
@overload
def durable_step(
    function: None = None,
    /,
    *,
    name: str | None = None,
    kind: Literal["step", "model", "tool"] | None = None,
    retry: Retry | None = None,
    limit: Limit | None = None,
    ignore: Ignore = (),
    on_drift: Literal["raise", "replay"] | None = None,
) -> Callable[[F], F]: ...
def durable_step(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    kind: str | None = None,
    retry: Retry | None = None,
    limit: Limit | None = None,
    ignore: Ignore = (),
    on_drift: str | None = None,
) -> Any:
    """Record the result of a call that is safe to repeat. Outside a run it is a plain call.

    Args:
        function: The function, when the decorator is used bare.
        name: What its records are called. It defaults to the function's `__qualname__`.
        kind: `"step"` (the default), `"model"` (token usage is recorded too) or `"tool"` (so is its start).
        retry: Try again after these exceptions.
        limit: Each try waits in place until this has room.
        ignore: Parameters that are no part of the call's identity, and are never stored.
        on_drift: With `"replay"`, a resumed run gets the recorded result even if the arguments have changed.
    """
    options = Options(
        name=name, kind=kind, retry=retry, limit=limit, on_drift=on_drift, ignore=names_in(ignore), repeatable=True
    )
    return _decorator(function, partial(_boundary, options))


@overload
def side_effect(function: F, /) -> F: ...
@overload
def side_effect(
    function: None = None,
    /,
    *,
    key: Template = ...,
    name: str | None = None,
    reconcile: Callable[..., Any] | None = None,
    not_applied: Errors = (),
    retry: Retry | None = None,
    limit: Limit | None = None,
    ignore: Ignore = (),
    undo: Callable[..., Any] | None = None,
    reconcile_undo: Callable[..., Any] | None = None,
) -> Callable[[F], F]: ...
def side_effect(
    function: Any = None,
    /,
    *,
    key: Template = _NO_KEY,
    name: str | None = None,
    reconcile: Callable[..., Any] | None = None,
    not_applied: Errors = (),
    retry: Retry | None = None,
    limit: Limit | None = None,
    ignore: Ignore = (),
    undo: Callable[..., Any] | None = None,
    reconcile_undo: Callable[..., Any] | None = None,
) -> Any:
    """Run a call at most once per key, across runs, processes and hosts. Outside a run it raises `NoActiveRun`.

    Args:
        function: The function, when the decorator is used bare.
        key: A format template over the parameters and `run_id`, or a callable. Without one, the key is this call
            in this run.
        name: What its records are called. It defaults to the function's `__qualname__`.
        reconcile: Asked about a key with no outcome. Answers `Done(result)`, `NotDone()`, `AskAgain(why)` or
            `None`.
        not_applied: Exceptions which prove that nothing happened, and so release the key.
        retry: Try again, after exceptions in `not_applied` only.
        limit: Each try waits in place until this has room, after its gate and before its key is claimed.
        ignore: Parameters that are no part of the call's identity, and are never stored.
        undo: Reverses the effect in a `compensating` block. It can name `result` beside the parameters.
        reconcile_undo: As `reconcile`, for an undo with no outcome.
    """
    effect = EffectOptions(key, key is not _NO_KEY, reconcile, not_applied, undo, reconcile_undo)
    options = Options(name=name, retry=retry, limit=limit, ignore=names_in(ignore), effect=effect)
    return _decorator(function, partial(_boundary, options))


@overload
def approval_gate(function: F, /) -> F: ...
@overload
def approval_gate(
    function: None = None,
    /,
    *,
    when: Callable[..., object] | None = None,
    summary: Template | None = None,
    expires: Duration | None = _WEEK,
    standing: Template | None = None,
    approvers: int | Callable[..., int] | None = None,
    role: Template | None = None,
    not_by: Template | Collection[Template] | None = None,
    amend: str | Collection[str] | None = None,
    ignore: Ignore = (),
) -> Callable[[F], F]: ...
def approval_gate(
    function: Any = None,
    /,
    *,
    when: Callable[..., object] | None = None,
    summary: Template | None = None,
    expires: Duration | None = _WEEK,
    standing: Template | None = None,
    approvers: int | Callable[..., int] | None = None,
    role: Template | None = None,
    not_by: Template | Collection[Template] | None = None,
    amend: str | Collection[str] | None = None,
    ignore: Ignore = (),
) -> Any:
    """Park a call until a person decides. Outside a run it raises `NoActiveRun`.

    Args:
        function: The function, when the decorator is used bare.
        when: Ask only if this is true. It receives the parameters that it names.
        summary: A line for the person who decides, as a template or a callable.
        expires: Silence for this long is a denial: 7 days unless set. `None` waits for ever.
        standing: The scope that a standing grant would cover. Without it there can be none.
        approvers: How many different people must approve: a number, 1 unless set, or a callable.
        role: The role that a person needs to decide, as a template or a callable.
        not_by: Who may not approve or amend: a template, a callable, or a list of them.
        amend: The parameters that may be amended. All may unless it is set, and `()` allows none.
        ignore: Parameters that are no part of the call's identity, and are never stored or shown.
    """
    ignored, policy = names_in(ignore), PolicyOptions(approvers, role, not_by, amend)
    options = Options(ignore=ignored, gate=GateOptions(when, summary, expires, standing, ignored, policy))
    return _decorator(function, partial(_boundary, options))


def workflow(
    *misplaced: Never,
    id: Template = _NO_KEY,
    name: str | None = None,
    metadata: Metadata | None = None,
    journal: Journal | None = None,
    ignore: Ignore = (),
    limit: Limit | None = None,
    schedule: Schedule | None = None,
    budget: Budget | None = None,
) -> Callable[[F], F]:
    """Make each call a run. Calling it again with the same id carries on where it stopped, or returns its result.

    Inside another run, it is a child of that run.

    Args:
        misplaced: Nothing goes by position, so a bare `@workflow` is refused.
        id: The run's id, which is required: a format template over the parameters, or a callable.
        name: What `resume` and `recover` find it by. It defaults to the function's `__qualname__`.
        metadata: Shown with the run and its approvals: a dict of templates, or a callable that gives a dict.
        journal: It defaults to `Journal()`, opened at the first call.
        ignore: Parameters that are not stored (see `provide`), and captured variables that make no difference.
        limit: A run that finds it full raises `Waiting`, and a worker starts it when there is room.
        schedule: Have the workers of `journal` start it at these times, each passed as `at`.
        budget: What the model steps of each run and its children may spend before a person is asked for more.
    """
    if misplaced or id is _NO_KEY:
        raise misuse.no_workflow_id(misplaced)
    if not isinstance(journal, Journal | None):
        raise UsageError(f"journal= takes a Journal, such as Journal(url), and not a {type(journal).__name__}.")

    allowance = allowance_of(budget)

    def decorate(function: Any) -> Any:
        flow = Workflow(function, id, name, ignore, journal._backend if journal else None)
        flow.set_limit(limit)
        redefined.note(flow.name, function)
        if metadata is not None:
            flow.describer = Describer(metadata, flow.parameters)

        async def start(io: Driver, wrapped: Any, instance: object, args: Arguments, kwargs: Keywords) -> Any:
            values = flow.parameters.bind(instance, args, kwargs)
            passed = flow.parameters.passed(instance, args, kwargs)
            launch = Launch(flow, wrapped, values, passed, as_called=partial(wrapped, *args, **kwargs))
            if frame := context.running():
                return await call_child(io, frame, launch)
            if recalled := recall.awaiting(launch):
                return await recalled.arrive(io, launch)
            run_id = flow.run_id(values)
            plan = flow.plan(flow.backend or await io.blocking(default_backend), run_id, values, passed)
            return await launch.run(io, run.session(plan))

        def call(*received: Any) -> Any:
            flow.above.outermost()  # Once it has looked, it lets go of the scope that defined the workflow.
            return start(AsyncDriver(), *received) if flow.is_async else drive(start(SYNC, *received))

        proxy = Proxy(function, call, flow)
        flow.above, flow.budget = Above(proxy), allowance
        if schedule is not None:
            schedules.declare(flow, schedule)
        return proxy

    made: Callable[[F], F] = _decorator(None, decorate)
    return made


@dataclass(frozen=True, kw_only=True)
class Description:
    """What the kit's decorators have made of a function."""

    name: str
    effect: bool
    gate: bool
    workflow: bool
    ignored: frozenset[str]


def describe(function: object) -> Description | None:
    """What `function` is decorated as, under any other decorators too, or `None` if it is not."""
    layers: list[Boundary | Workflow] = made_from(function)
    if not layers:
        return None
    boundaries = [layer for layer in layers if isinstance(layer, Boundary)]
    return Description(
        name=layers[0].name,
        effect=any(boundary.effect for boundary in boundaries),
        gate=any(boundary.gate for boundary in boundaries),
        workflow=len(boundaries) < len(layers),
        ignored=frozenset.intersection(*(layer.parameters.ignored for layer in layers)),
    )


def _decorator(function: Any, decorate: Callable[[Any], Any]) -> Any:
    def apply(target: Any) -> Any:
        if type(target) in (classmethod, staticmethod):
            return type(target)(apply(target.__func__))
        if not (inspect.isroutine(target) or isinstance(target, partial)):
            raise misuse.not_a_function(target)
        return decorate(target)

    return apply if function is None else apply(function)


def _boundary(options: Options, function: Any) -> Any:
    if type(function) is Proxy and isinstance(inner := function._self_made_from, Boundary):
        function, options = function.__wrapped__, options.stacked_on(inner.options, inner.name)
    boundary = Boundary(function, options)
    name, guarded = boundary.name, boundary.guarded
    if boundary.effect and (below := describe(function)) and (below.gate or below.workflow):
        raise UsageError(
            f"The effect {name} is wrapped around a gate or a workflow, which could suspend inside it. "
            "Put @approval_gate next to @side_effect or above it."
        )
    redefined.note(name, function)

    def find_frame() -> Frame | None:
        if guarded:
            return context.required(name)
        frame = context.active(name)
        if frame is None:
            context.warn_if_lost(name)
        return frame

    def call_sync(wrapped: Any, instance: object, args: Arguments, kwargs: Keywords) -> Any:
        no_run_anywhere = FRAME.get() is None and not (guarded or context.attempts)
        if guarded and FRAME.get() is None:
            misuse.require_not_decorating(name, args, kwargs)
        if no_run_anywhere or (frame := find_frame()) is None:
            return (seams.function_to_call(boundary, instance, wrapped) if seams.wrappers else wrapped)(*args, **kwargs)
        invocation = Invocation(boundary, wrapped, instance, args, kwargs)
        return drive(step.perform(step.make(SYNC, frame, invocation), invocation))

    async def call_async(wrapped: Any, instance: object, args: Arguments, kwargs: Keywords) -> Any:
        if (frame := find_frame()) is None:
            return await seams.function_to_call(boundary, instance, wrapped)(*args, **kwargs)
        invocation = Invocation(boundary, wrapped, instance, args, kwargs)
        return await step.perform(step.make(AsyncDriver(), frame, invocation), invocation)

    def call_generator(wrapped: Any, instance: object, args: Arguments, kwargs: Keywords) -> Any:
        if (made_in := find_frame()) is None:
            return seams.function_to_call(boundary, instance, wrapped)(*args, **kwargs)
        invocation = Invocation(boundary, wrapped, instance, args, kwargs)

        def begin() -> stream.Rule:
            if made_in.attempt.closed:
                raise UsageError(f"The stream {name} was first read after its run had ended. Read it inside the run.")
            io = AsyncDriver() if boundary.is_async else SYNC
            return step.perform(step.make(io, context.active(name) or made_in, invocation), invocation)

        return stream.as_async_generator(begin) if boundary.is_async else stream.as_generator(begin)

    wrapper = call_generator if boundary.streams else call_async if boundary.is_async else call_sync
    return Proxy(function, wrapper, boundary)
