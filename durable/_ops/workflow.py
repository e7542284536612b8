"""A function as a run: its input and result are stored, so that the kit can call it again by itself."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from durable._declare import forwarding, namesakes
from durable._declare.above import Above
from durable._declare.boundary import name_of
from durable._declare.captured import durable_id
from durable._declare.forms import Forms
from durable._declare.limit import Limit
from durable._declare.metadata import Describer
from durable._declare.parameters import Ignore, Parameters, Passed, Values
from durable._declare.templates import Template, Text
from durable._engine import outcomes, seams
from durable._engine.calls import Frame
from durable._engine.context import outside_the_run
from durable._engine.plan import Plan
from durable._engine.session import Session
from durable._errors import NotFound, UsageError
from durable._format import arguments, codec, identity
from durable._format.classes import module_of, same_module
from durable._format.records import Allowance, Bounds, Input, Opened
from durable._format.trees import describe
from durable._journal import names, runs
from durable._journal.backend import Backend
from durable._ops import changes
from durable._ops.changes import Beside
from durable._ops.limited_runs import WorkflowLimit
from durable._scheduler.drivers import Driver

registry: dict[str, dict[str, Workflow]] = {}
"""Every workflow that this process has defined, by name and module."""


class NeedsCaller(UsageError):
    """Only the code that started the run can call it again."""


class Workflow:
    budget: Allowance | None = None
    above: Above
    """Set by the decorator, once there is a proxy for others to wrap."""
    describer: Describer | None = None
    """Set by the decorator, from `metadata=`."""
    limit: WorkflowLimit | None = None

    def __init__(
        self, function: Callable[..., Any], id: Template, name: str | None, ignore: Ignore, backend: Backend | None
    ) -> None:
        self.function = function
        self.name = name_of(function, name)
        self.is_async, streams = forwarding.nature(function)
        if streams:
            raise UsageError(f"The workflow {self.name} is a generator. Use `with journal.run(...)` around the loop.")
        self.parameters = Parameters(function, self.name, ignore, is_named=bool(name))
        self.id = Text(id, self.parameters, "id=")
        self.backend = backend
        self.module = module_of(function)
        self._goes_by_its_def = not name and bool(namesakes.home_of(function))
        registry.setdefault(self.name, {})[self.module] = self

    def set_limit(self, limit: Limit | None) -> None:
        """With none too, since runs may be queued behind one that an earlier deploy had."""
        name = f"{self.module}:{self.name}"
        self.limit = None if limit is None else WorkflowLimit(limit, self.function, self.parameters, name)
        runs.declared_bounds[name] = self.limit.limited.bounds if self.limit else Bounds()

    def run_id(self, values: Values, **extras: str) -> str:
        with outside_the_run(None):
            return names.checked(self.id(values, **extras), f"run id of {self.name}")

    def has_namesake_in(self, module: str) -> bool:
        """Whether a run that `module` recorded under this name is another workflow's. This may read a file."""
        is_from_elsewhere = bool(module) and module != self.module
        return is_from_elsewhere and self._goes_by_its_def and namesakes.has_namesake_in(module, self.function)

    def forms(self, values: Values) -> Forms:
        return Forms(self.parameters, values, self.parameters.digests(values))

    def plan(
        self, backend: Backend, run_id: str, values: Values, passed: Passed | None, ancestors: tuple[str, ...] = ()
    ) -> Plan:
        parameters, forms = self.parameters, self.forms(values)
        digests = forms.digests
        what = f"In run {run_id!r}, the input of {self.name}"
        raw, stored = arguments.for_a_workflow(parameters.visible(values, digests), what)
        receiver = values[parameters.receiver] if parameters.receiver else None
        recorded = Input(
            at=0.0,
            digest=identity.combined(digests),
            args=identity.shortened(digests),
            values=raw,
            needs=[
                name for name, value in values.items() if name not in stored and not parameters.is_default(name, value)
            ],
            receiver=codec.encode(durable_id(receiver), "__durable_id__"),
            captured=parameters.captured,
            by_position=list(passed.by_position) if passed else None,
            by_keyword=list(passed.by_keyword) if passed else [],
        )
        opened = Opened(at=0.0, root="", seed="", workflow=self.name, module=self.module, ancestors=list(ancestors))
        opened.budgets = [run_id] if self.budget else []
        if_new = parameters.missing_identity(values, "a workflow", self.id.needs)
        if_new = if_new or self._describe(opened, run_id, values)
        plan = Plan(backend, run_id, opened, recorded, forms, if_new, has_namesake_in=self.has_namesake_in)
        return self.limit.on(plan, values) if self.limit else plan

    def _describe(self, opened: Opened, run_id: str, values: Values) -> UsageError | None:
        """Give the run its metadata, or say why not. One that is on record has its own, and may go on regardless."""
        if self.describer is None:
            return None
        try:
            with outside_the_run(None):
                opened.metadata = codec.encode(self.describer(values, run_id), "metadata")
        except Exception as error:
            refusal = UsageError(f"Run {run_id!r} was not started, since its metadata= failed: {describe(error)}")
            refusal.__cause__ = error
            return refusal
        return None

    def would_start(self, run_id: str, opened: Opened, recorded: Input | None) -> bool:
        """Whether a call with the stored input would be this run, or the one that it was forked from.

        If its id takes more than that input, such as `self`, only a script that is now imported is trusted.
        """
        parent = {"run_id": opened.ancestors[0]} if opened.ancestors else {}
        try:
            values = codec.decode(recorded.values, "input") if recorded else {}
            return self.run_id(values, **parent) in (run_id, opened.root)
        except Exception:
            return same_module(self.module, opened.module)


class Launch:
    """A workflow's function, with the arguments for one call of it."""

    beside = Beside.NOTHING
    """What else in the parent run could change the arguments, if this is a child."""

    def __init__(
        self,
        workflow: Workflow,
        function: Callable[..., Any],
        values: Values,
        passed: Passed | None,
        *,
        as_called: Callable[[], Any] | None = None,
        makers: Mapping[str, Callable[[], object]] = {},
    ) -> None:
        self.workflow = workflow
        self.values = values
        self.passed = passed
        self._function = function
        self._as_called = as_called
        self._makers = makers

    async def run(self, io: Driver, session: Session) -> Any:
        if limit := self.workflow.limit:
            limit.require_not_nested(session.plan, self.values)
            if session.plan.limit is None:  # It was planned from its id alone.
                session.plan = limit.on(session.plan, self.values)

        async def attempt() -> Any:
            try:
                return await self._attempt(io, session)
            except BaseException as error:
                session.abandon(error)
                raise

        return await seams.wrapped(attempt, lambda wrapper, proceed: wrapper.workflow(proceed))

    async def _attempt(self, io: Driver, session: Session) -> Any:
        if self.workflow.budget:
            session.plan = replace(session.plan, budget=self.workflow.budget)
        root = await session.begin(io)
        attempt, output = root.attempt, None
        try:
            if stored := attempt.found.output if attempt.lease is None and not attempt.plan.checking else None:
                root.lane.pending.clear()
                await outcomes.require_not_undone(io, attempt, stored.effects)
                attempt.touched.update(dict.fromkeys(stored.effects))
                value = codec.decode(stored.value, f"result of run {attempt.run_id!r}")
            else:
                value = await self._run_body(io, root)
                for wrapper in seams.wrappers:
                    wrapper.returned(root)
                if not attempt.stops.stopping:
                    output = codec.encode(value, f"The result of run {attempt.run_id!r}")
        except BaseException as error:
            await session.end(io, error)
            raise
        await session.end(io, None, output)
        return value

    async def _run_body(self, io: Driver, root: Frame) -> Any:
        body, values = await self._with_arguments(io, root)
        beside = self.beside if values is self.values else Beside.NOTHING  # Nobody else has those from the journal.
        watch = changes.watch_child(root.attempt, self.workflow.parameters, values, beside)
        try:
            if self.workflow.is_async:
                return await (watch.through(body()) if watch else body())
            return body()
        finally:
            if watch:
                watch.after()
                watch.require_none()

    async def _with_arguments(self, io: Driver, root: Frame) -> tuple[Callable[[], Any], Values]:
        """After the first attempt they come from the journal, since an attempt may change one in place."""
        as_called, self._as_called = self._as_called, None
        if as_called:
            return as_called, self.values
        attempt = root.attempt
        recorded = attempt.found.input or attempt.plan.input
        values = self.values | (codec.decode(recorded.values, "input") if recorded else {})
        # Inside the attempt, so that a provider which kills the process counts as a crash of the run.
        try:
            values |= await provided(io, attempt.run_id, self._makers)
            self._require_same_secrets(attempt.run_id, values, recorded.args if recorded else {})
        except NeedsCaller as error:
            raise attempt.halt(error) from error
        is_bound = inspect.ismethod(self._function)
        args, kwargs = self.workflow.parameters.unbind(values, self.passed, skip_first=is_bound)
        return partial(self._function, *args, **kwargs), values

    def _require_same_secrets(self, run_id: str, values: Values, recorded: dict[str, str]) -> None:
        """An argument that holds a secret is provided as an ignored one is, but its digest is on record."""
        parameters = self.workflow.parameters
        made = {name: values[name] for name in self._makers if name in recorded and name != parameters.receiver}
        for name, digest in identity.shortened(parameters.digests(made)).items():
            if digest != recorded[name]:
                raise NeedsCaller(
                    f"Run {run_id!r} stopped: the provider of {name!r} gave another value than the run began with."
                )


async def provided(io: Driver, run_id: str, makers: Mapping[str, Callable[[], object]]) -> Values:
    values = {}
    for name, make in makers.items():
        try:
            with outside_the_run(None):
                values[name] = await io.callback(make)
        except Exception as error:
            raise NeedsCaller(f"Run {run_id!r} stopped: the provider of {name!r} raised {describe(error)}") from error
    return values


def find(run_id: str, opened: Opened, recorded: Input | None) -> Workflow:
    """The run's workflow. One in another module may be the same one, moved, or a namesake with effects of its own."""
    if not opened.workflow:
        raise NeedsCaller(
            f"Run {run_id!r} needs its caller: it was started by `with journal.run(...)`, so run that code again. "
            "Only a @workflow can be resumed by id."
        )
    defined = registry.get(opened.workflow, {})
    if opened.module in defined:
        return defined[opened.module]
    found = [flow for flow in defined.values() if flow.would_start(run_id, opened, recorded)]
    found = [flow for flow in found if not flow.has_namesake_in(opened.module)]
    found = [flow for flow in found if same_module(flow.module, opened.module)] or found
    if len(found) != 1:
        moved = f" If it has moved to {' or '.join(defined)}, call it again yourself." if defined else ""
        raise NotFound(
            f"Run {run_id!r} belongs to the workflow {opened.workflow}, which is not defined here. "
            f"Import its module (--app {opened.module}).{moved}"
        )
    return found[0]
