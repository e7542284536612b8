"""What the calling code is inside: a node of a durable graph, a middleware's tool call, and whose rules."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, NoReturn, TypeVar

from langchain_core.runnables.config import var_child_runnable_config

from durable import Limit, UsageError, current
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

    run_id: str
    step_id: str | None
    sources: Sources
    last_reply: Reply | None = None


class Options:
    """The options of one middleware, graph or tool."""

    def __init__(
        self,
        tools: Rules | None = None,
        effects: bool | None = None,
        on_drift: OnDrift = None,
        limit: Limit | None = None,
    ) -> None:
        if on_drift not in (None, "raise", "replay"):
            raise UsageError(f'on_drift= is "raise" or "replay", and not {on_drift!r:.80}.')
        self.on_drift = on_drift
        self.limit = limit
        self.toolbox = Toolbox(tools, effects=effects)
        self.named = frozenset(tools or ())
        self.effects = effects


class Asked(NamedTuple):
    """The tool call that `DurableMiddleware` is handling."""

    name: str
    id: str | None
    namespace: str
    starts_a_sub_agent: bool


ASKED: ContextVar[Asked | None] = ContextVar("durable_langchain_asked", default=None)
INSIDE: ContextVar[tuple[str, str] | None] = ContextVar("durable_langchain_inside", default=None)
"""The name of the tool whose recorded call is running, and the namespace of the node that made the call."""
NODE: ContextVar[Node | None] = ContextVar("durable_langchain_node", default=None)
OPTIONS: ContextVar[tuple[Options, ...]] = ContextVar("durable_langchain_options", default=())
"""Those of the graphs and agents around the calling code, the nearest first."""
LIMIT: ContextVar[Limit | None] = ContextVar("durable_langchain_limit", default=None)
"""That of the middleware whose model is being called."""


@contextmanager
def holding(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def enclosing_node() -> Node | None:
    """A child workflow is in no node of its parent, since it may be resumed on its own."""
    node = NODE.get()
    where = current() if node else None
    return node if node and where and where.run_id == node.run_id else None


def own_node() -> Node | None:
    """The node whose own code is calling. The code of a step or a tool that it calls is not its own."""
    node = NODE.get()
    where = current() if node else None
    return node if node and where and (where.run_id, where.step_id) == (node.run_id, node.step_id) else None


def naming(name: str) -> Options | None:
    """The nearest graph or agent that has given this tool a rule."""
    return next((each for each in OPTIONS.get() if name in each.named), None)


def options_for(name: str, own: Options) -> Options:
    """The tool's own, unless they say nothing of it and those of a graph or an agent around it do."""
    if name in own.named:
        return own
    if (named := naming(name)) and INSIDE.get() != (name, namespace()):
        return named
    around = OPTIONS.get() if enclosing_node() and own.effects is None else ()
    return next((each for each in around if each.effects is not None and name not in each.named), own)


def limit_around() -> Limit | None:
    """For a model with none of its own: its middleware's, or that of the nearest graph which has one."""
    return LIMIT.get() or next((each.limit for each in OPTIONS.get() if each.limit), None)


def answers_the_asked_call(call_id: str | None) -> bool:
    asked = ASKED.get()
    return asked is not None and (asked.id, asked.namespace) == (call_id, namespace())


def ruling_name(name: str, call_id: str | None) -> str:
    """A tool that later middleware has put in the place of another comes under that one's rule, if it has none."""
    asked = ASKED.get()
    is_stand_in = asked is not None and asked.name != name and answers_the_asked_call(call_id)
    return asked.name if asked and is_stand_in and naming(asked.name) and not naming(name) else name


def configured(key: str) -> Any:
    """What LangGraph has configured for the calling node, if there is one."""
    return (var_child_runnable_config.get() or {}).get("configurable", {}).get(key)


def namespace() -> str:
    """Tells the calling node from any other, those of a graph inside it included. It is empty outside a graph."""
    return configured("checkpoint_ns") or ""


def is_in_a_plain_graph() -> bool:
    return bool(namespace()) and enclosing_node() is None


def suggesting_durable_graph() -> AbstractContextManager[None]:
    return advice_on_divergence(_USE_DURABLE_GRAPH) if is_in_a_plain_graph() else nullcontext()


def explaining_drift(tool: str) -> AbstractContextManager[None]:
    """Around a tool's call. Its lane is named after its arguments, so a change in them shows only as another scope."""
    if own_node() is None:
        return suggesting_durable_graph()
    return advice_on_divergence(
        f"If the code is unchanged, the node may have given the tool {tool!r} other arguments this time. Take them "
        "from the state, a model's reply, durable.now() or durable.uuid4()."
    )


def refuse(problem: str) -> NoReturn:
    """Stop the run with `UsageError`, in a way that no retry policy and no model gets to see."""
    with stop_on_refusal():
        raise UsageError(problem)
