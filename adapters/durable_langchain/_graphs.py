"""`durable_graph`, and what happens at each call of such a graph, or of any graph that one of its nodes calls.

Nothing is held open around the graph, since its stream yields to the caller between nodes. Its first record holds a
digest of its input, and each node's step takes that record's id as an argument.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, contextmanager
from copy import copy
from dataclasses import replace
from typing import Any

from langgraph.errors import ParentCommand
from langgraph.pregel import Pregel
from langgraph.types import Command

from durable import current, durable_step
from durable.tools import advice_on_divergence, join_lane, require_nothing_skipped, warn_outside_run
from durable_langchain._context import OPTIONS, Options, enclosing_node, refuse
from durable_langchain._nodes import GraphRun, recorded_node
from durable_langchain._private import CHECKPOINTER, without_task_ids
from durable_langchain._state import State, sources_in
from durable_langchain._unsupported import unsupported

Graph = Pregel[Any, Any, Any, Any]
MARK = "__durable_graph"
"""In a graph's own config, its `Options`. So every copy that LangGraph makes of the graph is durable too."""
_ADVICE = (
    "A graph must be given the same input on each attempt. If this run began before the graph had durable_graph, "
    'choose between the two with durable.patched("durable_graph").'
)


class _RecordedNodes(dict[str, Any]):
    """Those of a copy that was made for one call, whose first record is written."""


def _open(input: object) -> str | None:
    require_nothing_skipped()
    where = current()
    return where.step_id if where else None


async def _aopen(input: object) -> str | None:
    return _open(input)


_strict, _drifting = durable_step(name="graph"), durable_step(name="graph", on_drift="replay")
_OPEN = {False: _strict(_open), True: _drifting(_open)}
_AOPEN = {False: _strict(_aopen), True: _drifting(_aopen)}
"""By whether the input may differ from the recorded one, which then stands."""


def stream(original: Callable[..., Any], graph: Graph, input: Any, config: Any = None, **options: Any) -> Any:
    """Stands in for `Pregel.stream`, through which `invoke` passes too."""

    def recorded() -> Iterator[Any]:
        if current() is None:
            yield from original(graph, input, config, **options)
            return
        with _opening(graph, input, config, options):
            graph_id = _OPEN[_may_drift(graph)](input)
        with _addressing_by_name():
            yield from original(_with_recorded_nodes(graph, graph_id, input), input, config, **options)

    return recorded() if _is_durable(graph) else original(graph, input, config, **options)


def astream(original: Callable[..., Any], graph: Graph, input: Any, config: Any = None, **options: Any) -> Any:
    async def recorded() -> AsyncIterator[Any]:
        ready = await _opened(graph, input, config, options)
        with _addressing_by_name():
            async with aclosing(original(ready, input, config, **options)) as chunks:
                async for chunk in chunks:
                    yield chunk

    return recorded() if _is_durable(graph) else original(graph, input, config, **options)


def astream_events(original: Callable[..., Any], graph: Graph, input: Any, config: Any = None, **options: Any) -> Any:
    """LangChain reads `astream` in a new task, which is a branch. So the first record is made here, in the lane."""

    async def recorded() -> AsyncIterator[Any]:
        ready = await _opened(graph, input, config, options)
        async with aclosing(original(ready, input, config, **options)) as events:
            async for event in events:
                yield event

    makes_a_task = options.get("version") != "v3"
    return recorded() if makes_a_task and _is_durable(graph) else original(graph, input, config, **options)


async def _opened(graph: Graph, input: Any, config: Any, options: dict[str, Any]) -> Graph:
    if current() is None or isinstance(graph.nodes, _RecordedNodes):
        return graph
    with _opening(graph, input, config, options):
        graph_id = await _AOPEN[_may_drift(graph)](input)
    return _with_recorded_nodes(graph, graph_id, input)


def own_options(graph: Graph) -> Options | None:
    found: Options | None = (graph.config or {}).get("configurable", {}).get(MARK)
    return found


def _is_durable(graph: Graph) -> bool:
    if own_options(graph):
        warn_outside_run("durable_langchain")
        return True
    return enclosing_node() is not None


def _may_drift(graph: Graph) -> bool:
    """A node may use the clock for the input of a graph that it calls."""
    own = own_options(graph)
    return enclosing_node() is not None or (own is not None and own.on_drift == "replay")


@contextmanager
def _opening(graph: Graph, input: Any, config: Any, options: dict[str, Any]) -> Iterator[None]:
    given = options | {"checkpointer": (config or {}).get("configurable", {}).get(CHECKPOINTER)}
    if problem := unsupported(graph, given):
        refuse(problem)
    if isinstance(input, Command):
        refuse("A durable graph takes no Command as its input. To resume it, call it again with its first input.")
    join_lane()
    with advice_on_divergence(_ADVICE):
        yield


def _with_recorded_nodes(graph: Graph, graph_id: Any, input: object) -> Graph:
    own, outer = own_options(graph), enclosing_node()
    options = (own, *OPTIONS.get()) if own else OPTIONS.get()
    run = GraphRun(graph_id, State(graph), options, outer.sources if outer else sources_in(input))
    made = copy(graph)
    made.nodes = _RecordedNodes({name: recorded_node(node, run) for name, node in graph.nodes.items()})
    return made


@contextmanager
def _addressing_by_name() -> Iterator[None]:
    """A command for the graph above may be recorded on its way, as a tool's error. Task ids are new on a replay."""
    try:
        yield
    except ParentCommand as raised:
        raised.args = (replace(raised.args[0], graph=without_task_ids(raised.args[0].graph)),)
        raise
