"""What the calling code is inside: a node of a durable graph, a middleware's tool call, and whose rules."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal, NoReturn, TypeVar

from langchain_core.runnables.config import var_child_runnable_config

from durable import UsageError, current
from durable.tools import Reply, Rules, Toolbox, advice_on_divergence, stop_on_refusal
from durable_langchain._updates import Sources

T = TypeVar("T")
OnDrift = Literal["raise", "replay"] | None
_USE_DURABLE_GRAPH = (
    "If the code is unchanged, a node may use the clock or a fresh id. Wrap the compiled graph or agent in "
    "durable_langchain.durable_graph(...), which records each node."
)


@dataclass
class Node:
    """A node of a durable graph that is running live."""

    step_id: str | None
    sources: Sources
    last_reply: Reply | None = None


class Options:
    """The options of one middleware, graph or tool."""

    def __init__(self, tools: Rules | None = None, effects: bool | None = None, on_drift: OnDrift = None) -> None:
        if on_drift not in (None, "raise", "replay"):
            raise UsageError(f'on_drift= is "raise" or "replay", and not {on_drift!r:.80}.')
        self.on_drift = on_drift
        self.toolbox = Toolbox(tools, effects=effects)
        self.named = frozenset(tools or ())
        self.effects = effects


NODE: ContextVar[Node | None] = ContextVar("durable_langchain_node", default=None)
OPTIONS: ContextVar[tuple[Options, ...]] = ContextVar("durable_langchain_options", default=())
"""Those of the graphs and agents around the calling code, the nearest first."""


@contextmanager
def holding(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def own_node() -> Node | None:
    """The node whose own code is calling. The code of a step or a tool that it calls is not its own."""
    node = NODE.get()
    where = current() if node else None
    return node if node and where and where.step_id == node.step_id else None


def configured(key: str) -> Any:
    """What LangGraph has configured for the calling node, if there is one."""
    return (var_child_runnable_config.get() or {}).get("configurable", {}).get(key)


def namespace() -> str:
    """Tells the calling node from any other, those of a graph inside it included. It is empty outside a graph."""
    return configured("checkpoint_ns") or ""


def is_in_a_plain_graph() -> bool:
    return bool(namespace()) and NODE.get() is None


def suggesting_durable_graph() -> AbstractContextManager[None]:
    return advice_on_divergence(_USE_DURABLE_GRAPH) if is_in_a_plain_graph() else nullcontext()


def refuse(problem: str) -> NoReturn:
    """Stop the run with `UsageError`, in a way that no retry policy and no model gets to see."""
    with stop_on_refusal():
        raise UsageError(problem)
