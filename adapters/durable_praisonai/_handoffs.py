"""Handoffs, `as_tool` and PraisonAI's sub-agent tool: the tools that only delegate to another agent.

Such a tool changes its target's history, so a replay must go through it. It is therefore a scope and no step.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import durable
from durable_praisonai import _cover, _endings

_DELEGATING: ContextVar[bool] = ContextVar("durable_praisonai_delegating", default=False)
_SEED = "_durable_seed"


def target(tool: object) -> Any:
    return getattr(getattr(tool, "_praison_handoff_source", None), "agent", None)


def delegates(function: object) -> bool:
    origin = getattr(function, "__module__", None), getattr(function, "__name__", None)
    return target(function) is not None or origin == ("praisonaiagents.tools.subagent_tool", "spawn_subagent")


def delegate(lane: str, run: Callable[[dict[str, Any]], Any], arguments: dict[str, Any]) -> Any:
    token = _DELEGATING.set(True)
    try:
        with _endings.framework(), durable.scope(lane):
            if lane.startswith("spawn_subagent ") and arguments.get("background"):
                raise durable.UsageError("A replay could not wait for a sub-agent in the background. Use a handoff.")
            return run(arguments)
    finally:
        _DELEGATING.reset(token)


def record_callback(execute: Callable[..., None], handoff: object, args: Any, options: Any) -> None:
    """`on_handoff` and its like, which a replay would otherwise call again."""
    if args[0] and _DELEGATING.get():
        return _callback(lambda: execute(*args, **options))
    return execute(*args, **options)


@durable.durable_step(name="handoff callback", ignore="call")
def _callback(call: Callable[[], None]) -> None:
    call()


def put_off_seeding(seed: Callable[..., Any], handoff: Any, args: Any, options: Any) -> Any:
    """A handoff lends its target some of the source's messages. The target's own history must be restored first."""
    if durable.current() is None or _cover.of(handoff.agent) is None:
        return seed(*args, **options)
    vars(handoff.agent)[_SEED] = (handoff, lambda: seed(*args, **options))
    return False, None


def take_seed(agent: object) -> Any:
    return vars(agent).pop(_SEED, None)


@contextmanager
def seeded(seed: Any) -> Iterator[None]:
    handoff, apply = seed or (None, None)
    applied = apply() if seed else ()
    token = _DELEGATING.set(False)
    try:
        yield
    finally:
        _DELEGATING.reset(token)
        if seed:
            handoff._restore_seed(*applied)
