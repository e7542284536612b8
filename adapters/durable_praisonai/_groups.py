"""Running a team or a flow, each of which is a *group*.

A group's own code is deterministic, so a replay runs it again over the recorded conversations. It needs only a cover,
a lane for whatever it moves to another thread or task, and the same tasks to start from.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Coroutine, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from copy import copy
from functools import partial
from threading import Lock
from typing import Any

import wrapt
from praisonaiagents import Agent, AgentTeam, Task

import durable
from durable.tools import warn_outside_run
from durable_praisonai import _agent, _cover, _endings, _members
from durable_praisonai._history import Branch

Method = Callable[..., Any]
_RUNNING: ContextVar[object] = ContextVar("durable_praisonai_group", default=None)
_AWAITED: ContextVar[bool] = ContextVar("durable_praisonai_awaited", default=False)
"""The group was started from a loop, so its sync parts run on the threads of a pool."""
_FORK: ContextVar[_Fork | None] = ContextVar("durable_praisonai_fork", default=None)
_UNSET = object()


def around(context: Callable[..., AbstractContextManager[None]], *, covered: bool = True) -> Method:
    """A wrapper that runs a sync or async method inside `context(group, *args)`, for groups that are `covered`."""

    def wrapper(method: Method, group: object, args: Any, options: Any) -> Any:
        async def awaited() -> Any:
            with _set(_AWAITED, covered), context(group, *args, **options):
                return await method(*args, **options)

        if covered != (_cover.of(group) is not None):
            return method(*args, **options)
        if inspect.iscoroutinefunction(method):
            return awaited()
        with context(group, *args, **options):
            return method(*args, **options)

    return wrapper


@contextmanager
def running(group: Any, /, *args: object, **options: object) -> Iterator[None]:
    if _RUNNING.get() is group:
        yield
        return
    warn_outside_run("A durable_agent")
    with _endings.framework(), _cover.under(_cover.of(group)), _set(_RUNNING, group), _set(_FORK, None):
        for part in _members.parts(group):
            if cover := _cover.of(part):
                _members.require_recordable(part, cover)
            if isinstance(part, Agent):
                _agent.adopt(part)
            _guard(part)
        yield


@contextmanager
def running_in_a_lane(group: Any, /, *args: object, **options: object) -> Iterator[None]:
    """For `AgentFlow.run` and `AgentTeam.run_task`, which the async forms call on another thread."""
    is_moved = _AWAITED.get() and _RUNNING.get() is group and durable.current() is not None
    name = f"{type(group).__name__} {group.name or ''}".strip()
    with running(group), _set(_AWAITED, False), durable.scope(name) if is_moved else nullcontext():
        yield


def running_unwrapped(group: object, /, *args: object, **options: object) -> AbstractContextManager[None]:
    """Nothing more is recorded, but the outage of a member that was wrapped must still get out."""
    return _endings.framework() if durable.current() else nullcontext()


def refuse_spawning(method: Method, team: object, args: Any, options: Any) -> Any:
    if _cover.of(team) and durable.current():
        raise durable.UsageError(
            "A replay could not wait for a spawned sub-agent. Use a task with async_execution=True."
        )
    return method(*args, **options)


# Function steps and callbacks


class _Handler(wrapt.ObjectProxy):  # type: ignore[type-arg]
    def __call__(self, *args: Any, **options: Any) -> Any:
        with _endings.users_code():
            return self.__wrapped__(*args, **options)

    def __deepcopy__(self, memo: object) -> _Handler:
        return self


class _Callback(_Handler):
    """A team may call it on any thread, and drops its errors. Without a lane, its effects would be refused unseen."""

    def __call__(self, *args: Any, **options: Any) -> Any:
        async def awaited() -> Any:
            with _endings.users_code(), durable.scope("callback"):
                return await self.__wrapped__(*args, **options)

        if inspect.iscoroutinefunction(self.__wrapped__):
            return awaited()
        with _endings.users_code(), durable.scope("callback"):
            return self.__wrapped__(*args, **options)


def _guard(part: object) -> None:
    kinds = {"handler": _Handler, "callback": _Callback} if isinstance(part, Task) else {}
    kinds |= {"on_task_start": _Callback, "on_task_complete": _Callback} if isinstance(part, AgentTeam) else {}
    for name, kind in kinds.items():
        if callable(function := getattr(part, name)) and not isinstance(function, _Handler):
            setattr(part, name, kind(function))


def as_task(normalize: Method, flow: object, args: Any, options: Any) -> Any:
    task = normalize(*args, **options)
    if _endings.in_framework():
        _guard(task)
    return task


# Branches


class _Fork:
    """Branches that run at once. Each has a lane and a copy of the histories, known by its number."""

    def __init__(self, kind: str, *, shares_histories: bool = False) -> None:
        self.kind = kind
        self._shares_histories = shares_histories
        self._branches: dict[int, Branch] = {}
        self._lock = Lock()

    @contextmanager
    def branch(self, number: int) -> Iterator[None]:
        with self._lock:
            branch = self._branches.setdefault(number, Branch())
        histories = nullcontext() if self._shares_histories else branch.entered()
        with _set(_FORK, None), histories, durable.scope(f"branch {number}"):
            yield

    @contextmanager
    def opened(self) -> Iterator[None]:
        with _set(_FORK, self):
            yield
        Branch.join([branch for _, branch in sorted(self._branches.items())])


def _forking(kind: str, step: Any) -> AbstractContextManager[None]:
    """With one worker the branches take turns, so each may see what the one before it said."""
    return _Fork(kind, shares_histories=step.max_workers == 1).opened() if durable.current() else nullcontext()


def parallel(flow: object, step: Any, /, *args: object, **options: object) -> AbstractContextManager[None]:
    return _forking("parallel", step)


def loop(flow: object, step: Any, /, *args: object, **options: object) -> AbstractContextManager[None]:
    return _forking("loop", step) if step.parallel else nullcontext()


def step_of_a_flow(
    flow: object, step: object, previous: object, input: object, variables: Any, model: object, verbose: object,
    index: int = 0, *args: object, **options: object,
) -> AbstractContextManager[None]:  # fmt: skip
    if (fork := _FORK.get()) is None:
        return nullcontext()
    return fork.branch(variables["loop_index"] if fork.kind == "loop" else index)


async def gather_tasks(gather: Method, team: object, args: Any, options: Any) -> Any:
    if _cover.of(None) is None or durable.current() is None:
        return await gather(*args, **options)
    fork = _Fork("tasks")

    async def branch(number: int, task: Coroutine[Any, Any, Any]) -> Any:
        with fork.branch(number):
            return await task

    with fork.opened():
        return await gather([branch(*each) for each in enumerate(args[0])])


# A team that is started again


@contextmanager
def starting_afresh(team: Any, /, *args: object, **options: object) -> Iterator[None]:
    """Take back what the last start did to the team, so that it starts as it would in a new process.

    PraisonAI leaves the manager's task, its choice of agents, a plan's tasks and a guardrail's feedback behind, and
    they would be in the next prompts. What the user has changed since then stands.
    """
    if durable.current() is None:
        yield
        return
    for take_back in vars(team).pop("_durable_changes", ()):
        take_back()
    held = [(vars(team), ("tasks", "task_id_counter", "variables")), (team.tasks, None), (team.variables or {}, None)]
    held += [(vars(task), None) for task in team.tasks.values()]
    before = [_snapshot(values, names) for values, names in held]
    try:
        yield
    finally:
        team._durable_changes = [
            partial(_take_back, values, was, _snapshot(values, names))
            for (values, names), was in zip(held, before, strict=True)
        ]


def _snapshot(values: dict[Any, Any], names: tuple[str, ...] | None) -> dict[Any, Any]:
    return {
        name: copy(each) if type(each) is list else each for name, each in values.items() if name in (names or values)
    }


def _take_back(values: dict[Any, Any], before: dict[Any, Any], after: dict[Any, Any]) -> None:
    for name, left in after.items():
        now = values.get(name, _UNSET)
        if now is left or (type(left) is list and type(now) is list and list(map(id, now)) == list(map(id, left))):
            if name in before:
                values[name] = before[name]
            else:
                del values[name]


@contextmanager
def _set(variable: ContextVar[Any], value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
