"""The parts of LangGraph that a run cannot replay. Each is refused by name, before it has had any result."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any
from weakref import WeakSet

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.pregel import Pregel
from langgraph.store.base import PutOp

from durable import current
from durable_langchain._context import OPTIONS, configured, enclosing_node, refuse
from durable_langchain._private import RUNTIME

_INSTEAD_OF_A_PAUSE = (
    "The run would be recorded as a success while the graph was waiting. Put an approval_gate on the tool, or call "
    "durable.wait_for_signal in the node."
)
_with_records: WeakSet[Any] = WeakSet()
"""The calls of plain graphs in which the adapter has recorded something. Each has a stream writer of its own."""


def unsupported(graph: Pregel[Any, Any, Any, Any], given: Mapping[str, Any]) -> str | None:
    """What keeps this graph from being durable, when it is called with these options."""
    if any(isinstance(saver, BaseCheckpointSaver) for saver in (graph.checkpointer, given.get("checkpointer"))):
        return (
            f"The graph {graph.name!r} has a checkpointer. A resume runs it from the top, so the saved thread would "
            "get each update twice. Compile it without one. For earlier messages, load them in a step and pass them in."
        )
    for when in ("interrupt_before", "interrupt_after"):
        if getattr(graph, f"{when}_nodes") or given.get(when):
            return f"The graph {graph.name!r} has {when}=. {_INSTEAD_OF_A_PAUSE}"
    if graph.cache is not None:
        return (
            f"The graph {graph.name!r} has a cache, which would let a node skip its record. Compile it without one, "
            "and look in your own cache inside the node."
        )
    return None


def note_plain_graph() -> None:
    """The adapter is about to record a call, perhaps in a graph that is not durable itself."""
    if runtime := configured(RUNTIME):
        _with_records.add(runtime.stream_writer)


def interrupt(original: Callable[..., None], error: BaseException, *args: Any, **kwargs: Any) -> None:
    """Stands in for `GraphInterrupt.__init__`. `interrupt` itself is imported by name, and so cannot be reached."""
    runtime = configured(RUNTIME)
    if runtime and current() and (enclosing_node() or OPTIONS.get() or runtime.stream_writer in _with_records):
        refuse(
            "LangGraph's interrupt(), which HumanInTheLoopMiddleware and interrupt_on= use too, cannot pause a run. "
            + _INSTEAD_OF_A_PAUSE
        )
    original(error, *args, **kwargs)


def in_memory_batch(original: Callable[..., Any], store: object, ops: Iterable[object]) -> Any:
    """Stands in for `InMemoryStore.batch` and `abatch`."""
    ops = list(ops)
    if enclosing_node() and any(isinstance(op, PutOp) for op in ops):
        refuse(
            "A node of a durable graph wrote to an InMemoryStore. A finished node is not run again, so after a crash "
            "the graph would go on without that write. Give it a store that persists, such as SqliteStore."
        )
    return original(store, ops)
