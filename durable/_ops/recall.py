"""Calling a workflow again from its stored input, as its caller did: through every decorator, keywords as keywords.

A decorator above `@workflow` may choose an account or a tenant, so it is never skipped. It is called with the stored
input, and the run goes on only if that same input comes out of it. If it does not, the run needs its caller.
"""

from __future__ import annotations

import contextvars
import inspect
from collections.abc import Callable, Coroutine
from dataclasses import replace
from functools import partial
from itertools import takewhile
from types import FunctionType, MethodType
from typing import Any

from durable._declare import captured, forwarding, providers
from durable._declare.boundary import Boundary
from durable._declare.layers import as_method, layers
from durable._declare.parameters import Passed, Values
from durable._declare.proxy import Arguments, Keywords, Proxy, made_from
from durable._engine import opening
from durable._engine.context import outside_the_run
from durable._engine.session import Session
from durable._errors import NotRecordable, UsageError
from durable._format import codec
from durable._format.records import Input
from durable._format.trees import describe
from durable._ops.workflow import Launch, NeedsCaller, Workflow, provided
from durable._scheduler.drivers import SYNC, Driver
from durable._scheduler.stops import Stop

Rule = Callable[[Driver], Coroutine[Any, Any, Any]]
Makers = dict[str, Callable[[], object]]
_CURRENT: contextvars.ContextVar[Recall | None] = contextvars.ContextVar("durable_recall", default=None)
_on_their_way: dict[Recall, None] = {}
"""Those that have yet to come out of their decorators, one of which may hand the call to another thread."""


def prepare(flow: Workflow, session: Session, recorded: Input | None) -> tuple[Rule, bool]:
    """A call with the stored input, and whether it is async. It runs apart from any run that the caller is in."""
    run_id = session.plan.run_id
    if recorded is None:
        raise _needs_caller(run_id, f"its input was never stored. Call {flow.name} again.")
    outermost = _outermost(flow)
    if outermost is None:
        raise _needs_caller(run_id, _cannot_call(flow))
    if problem := _unstored_above(flow):
        raise _needs_caller(run_id, f"{problem} Until then, call it again yourself.")
    is_bare = _is_bare(outermost, flow)
    values, makers = _recalled(flow, run_id, recorded, is_bare=is_bare)
    passed = None if recorded.by_position is None else Passed(recorded.by_position, recorded.by_keyword)
    rule: Rule
    if is_bare:
        rule = partial(Launch(flow, flow.function, values, passed, makers=makers).run, session=session)
    else:
        rule = partial(Recall(flow, session, recorded).call, outermost, values, makers, passed)
    is_async = flow.is_async if is_bare else forwarding.nature(outermost).is_async

    async def apart(io: Driver) -> Any:
        with outside_the_run(None):
            return await rule(io)

    return apart, is_async


def submitted(function: Any, args: Arguments, kwargs: Keywords) -> tuple[Workflow, Values, Passed]:
    """The workflow and the input of a call that is to be recorded now and made later."""
    flow = next(iter(made_from(function)), None)
    if not isinstance(flow, Workflow):
        raise UsageError(f"Only a @workflow can be submitted, and {function!r:.80} is not one.")
    receiver = function.__self__ if isinstance(function, MethodType) else None
    outermost = _outermost(flow)
    if outermost is None or any(isinstance(each, Boundary) for each in made_from(outermost)[:1]):
        raise UsageError(f"{flow.name} cannot be submitted: {_cannot_call(flow)}")
    if problem := _unstored_above(flow):
        raise UsageError(f"{flow.name} cannot be submitted: {problem}")
    recovered_through = layers(outermost)
    if not any(layer is each for layer in _as_defined(function) for each in recovered_through):
        raise UsageError(
            f"{function!r:.80} cannot be submitted: it wraps the workflow {flow.name} in something that a recovery "
            "would skip. Submit the workflow itself, and put any decorator on its `def`."
        )
    flow.parameters.require_in_place(forwarding.positions(outermost), (receiver, *args)[receiver is None :], kwargs)
    return flow, flow.parameters.bind(receiver, args, kwargs), flow.parameters.passed(receiver, args, kwargs)


def awaiting(launch: Launch) -> Recall | None:
    """The recall that this call of a workflow has come from, if any."""
    current = _CURRENT.get()
    if current and current.flow is launch.workflow and current.is_open:
        return current
    return next((each for each in list(_on_their_way) if each.flow is launch.workflow and each.is_for(launch)), None)


class _NotBegun(Stop):
    """Carries a refusal out through the decorators, which might otherwise retry it or hide it."""


class Recall:
    """One call of a workflow through the decorators above it."""

    def __init__(self, flow: Workflow, session: Session, recorded: Input) -> None:
        self.flow = flow
        self.is_open = True
        self._session = session
        self._recorded = recorded
        self._has_arrived = False
        self._error: BaseException | None = None

    async def call(self, outermost: Any, values: Values, makers: Makers, passed: Passed | None, io: Driver) -> Any:
        parameters, run_id = self.flow.parameters, self._session.plan.run_id
        values = values | await provided(io, run_id, makers)
        if parameters.receiver and not inspect.ismethod(self.flow.function):
            outermost = as_method(outermost, values[parameters.receiver])
        args, kwargs = parameters.unbind(values, passed, skip_first=parameters.receiver is not None)
        _CURRENT.set(self)
        _on_their_way[self] = None
        result = None
        try:
            call = partial(outermost, *args, **kwargs)
            result = await (io.callback(call) if io is SYNC else call())
        except _NotBegun:
            pass
        except Exception as error:
            if not self._has_arrived:
                raise _needs_caller(run_id, f"a decorator above {self.flow.name} raised {describe(error)}") from error
            self._error = self._error or error
        finally:
            self.is_open = False
            _on_their_way.pop(self, None)
        # What became of the run is what counts, whatever the decorators made of it.
        if self._error:
            raise self._error
        if not self._has_arrived:
            raise _needs_caller(run_id, f"a decorator above {self.flow.name} returned without calling it.")
        return result

    def is_for(self, launch: Launch) -> bool:
        plan, needs = self._session.plan, self._recorded.needs
        called = self.flow.plan(plan.backend, plan.run_id, launch.values, launch.passed)
        supplied = called.input.needs if called.input else []
        return not opening.other_input(called, self._recorded) and all(name in supplied for name in needs)

    async def arrive(self, io: Driver, launch: Launch) -> Any:
        session = self._session
        _on_their_way.pop(self, None)
        if not self.is_for(launch):
            problem = f"the decorators above {self.flow.name} do not give it its stored input. Call it again yourself."
            self._error, session.root = _needs_caller(session.plan.run_id, problem), None
            raise _NotBegun
        if self._has_arrived:  # A decorator is trying again, as it would for any caller.
            session.plan = replace(session.plan, recovering=False)
        self._has_arrived, self._error = True, None
        try:
            return await launch.run(io, session)
        except Exception as error:
            self._error = error
            if session.root is None or session.plan.checking:
                raise _NotBegun from error
            raise


def _outermost(flow: Workflow) -> Any:
    """`None` if it is in doubt, or is an object of which nothing says that it is called as the workflow is."""
    first, *others = flow.above.outermost()
    is_wrapper = type(first) is FunctionType or flow in made_from(first)
    return first if is_wrapper and callable(first) and not others else None


def _unstored_above(flow: Workflow) -> str:
    """Why a decorator above could not be given what its caller gave it, or nothing."""
    parameters = flow.parameters
    for name in flow.above.own_parameters(parameters.positional_count):
        if name not in parameters.all:
            return (
                f"a decorator above {flow.name} takes {name!r}, which is not a parameter of the workflow and so is not "
                "stored. Make it one, and have the decorator pass it on."
            )
    return ""


def _is_bare(outermost: Any, flow: Workflow) -> bool:
    """Whether only the kit's decorators are above it. A step or a gate there is a call that its parent has made."""
    own = takewhile(lambda layer: type(layer) is Proxy, layers(outermost))
    return any(layer._self_made_from is flow for layer in own)


def _as_defined(function: Any) -> list[Any]:
    """The function, and what it is in its class if it is a bound method."""
    return [function, getattr(function, "_self_parent", None), getattr(function, "__func__", None)]


def _recalled(flow: Workflow, run_id: str, recorded: Input, *, is_bare: bool) -> tuple[Values, Makers]:
    """The stored arguments, and how to make each of the others."""
    parameters = flow.parameters
    if name := captured.differing(recorded.captured, parameters.captured):
        raise _needs_caller(
            run_id,
            f"it was started by a closure or a partial of {flow.name} with another value for {name!r}. Call that one "
            f"again. {captured.remedy(name)}",
        )
    try:
        values: Values = codec.decode(recorded.values, "input")
        known = values | {"run_id": run_id, "durable_id": codec.decode(recorded.receiver, "__durable_id__")}
    except NotRecordable as error:
        raise _needs_caller(run_id, str(error)) from error
    makers: Makers = {}
    for name in recorded.needs:
        provider = providers.find(name, flow.name)
        if name == parameters.receiver and inspect.ismethod(flow.function):
            values[name] = flow.function.__self__
            _require_same_object(flow, run_id, values[name], known["durable_id"])
        elif provider:
            makers[name] = partial(provider, known)
        elif is_bare or name == parameters.receiver:  # Any other may be one that a decorator above supplies.
            raise _needs_caller(
                run_id,
                f"{name!r} of {flow.name} is not stored. Call the workflow again yourself, or say how to make it with "
                f"durable.provide({name!r}, ...).",
            )
    if unfit := parameters.unfit(dict.fromkeys(recorded.needs) | values):
        raise _needs_caller(run_id, f"its stored input no longer fits {flow.name} ({unfit}).")
    return values, makers


def _require_same_object(flow: Workflow, run_id: str, receiver: object, recorded_id: object) -> None:
    """Of several bound methods that were each made a workflow, only the last is found by its name."""
    if recorded_id is not None and captured.durable_id(receiver) != recorded_id:
        raise _needs_caller(run_id, f"{flow.name} is now bound to another object than {recorded_id!r}.")


def _cannot_call(flow: Workflow) -> str:
    return (
        f"the kit cannot tell how to call {flow.name} through what is above its @workflow. Move that decorator under "
        "@workflow, or apply it under another name."
    )


def _needs_caller(run_id: str, why: str) -> NeedsCaller:
    return NeedsCaller(f"Run {run_id!r} needs its caller: {why}")
