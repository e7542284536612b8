"""Handoffs, `as_tool` and PraisonAI's sub-agent tool: the tools that only delegate to another agent.

Such a tool changes its target's history, so a replay must go through it. It is therefore a scope and no step.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import wrapt
from praisonaiagents import Agent

import durable
from durable.tools import is_stop
from durable_praisonai import _cover, _endings, _history

Seed = Callable[[], AbstractContextManager[None]]
_DELEGATING: ContextVar[bool] = ContextVar("durable_praisonai_delegating", default=False)
_SEED = "_durable_seed"


def target(tool: object) -> Any:
    return getattr(getattr(tool, "_praison_handoff_source", None), "agent", None)


def delegates(function: object) -> bool:
    origin = getattr(function, "__module__", None), getattr(function, "__name__", None)
    return target(function) is not None or origin == ("praisonaiagents.tools.subagent_tool", "spawn_subagent")


def delegate(name: str, lane: str, run: Callable[[dict[str, Any]], Any], arguments: dict[str, Any]) -> Any:
    token = _DELEGATING.set(True)
    try:
        with _endings.framework(), durable.scope(f"{name} {lane}"):
            if name == "spawn_subagent" and arguments.get("background"):
                raise durable.UsageError("A replay could not wait for a sub-agent in the background. Use a handoff.")
            return run(arguments)
    finally:
        _DELEGATING.reset(token)


async def in_parallel(parallel_handoffs: Callable[..., Any], source: Any, *args: Any, **options: Any) -> Any:
    """PraisonAI turns whatever a handoff raises into a failed result. An outage or a suspension must get out."""
    if durable.current() is None:
        return await parallel_handoffs(source, *args, **options)
    watched = _WatchedSource(source)
    with _endings.framework():
        results = await parallel_handoffs(watched, *args, **options)
        if watched._self_escaping:
            raise watched._self_escaping[0]
    return results


class _WatchedSource(wrapt.ObjectProxy):  # type: ignore[type-arg]
    def __init__(self, source: Any) -> None:
        super().__init__(source)
        self._self_escaping: list[BaseException] = []

    async def handoff_to_async(self, *args: Any, **options: Any) -> Any:
        try:
            return await self.__wrapped__.handoff_to_async(*args, **options)
        except BaseException as error:
            if isinstance(error, _endings.Ending) or is_stop(error):
                self._self_escaping.append(error)
            raise


def record_callback(execute: Callable[..., None], handoff: object, args: Any, options: Any) -> None:
    """`on_handoff` and its like, which a replay would otherwise call again."""
    if args[0] and _DELEGATING.get():
        return _callback(lambda: execute(*args, **options))
    return execute(*args, **options)


@durable.durable_step(name="handoff callback", ignore="call")
def _callback(call: Callable[[], None]) -> None:
    call()


def lock_per_history(get_lock: Callable[..., Any], module: object, args: Any, options: Any) -> Any:
    """PraisonAI locks the target to guard its history. A parked branch must not lock out one that has its own copy."""
    return get_lock(_history.held_by(args[0]) if _history.is_a_copy(args[0]) else args[0])


def put_off_seeding(seed: Callable[..., Any], handoff: Any, args: Any, options: Any) -> Any:
    """A handoff lends its target some of the source's messages. The target's own history must be restored first."""
    if durable.current() is None or _cover.of(handoff.agent) is None or not isinstance(handoff.agent, Agent):
        return seed(*args, **options)

    @contextmanager
    def lent() -> Iterator[None]:
        applied = seed(*args, **options)
        try:
            yield
        finally:
            handoff._restore_seed(*applied)

    vars(_history.held_by(handoff.agent))[_SEED] = lent
    return False, None


def take_seed(agent: object) -> Seed:
    seed: Seed = vars(_history.held_by(agent)).pop(_SEED, nullcontext)
    return seed


@contextmanager
def seeded(seed: Seed) -> Iterator[None]:
    token = _DELEGATING.set(False)
    try:
        with seed():
            yield
    finally:
        _DELEGATING.reset(token)
