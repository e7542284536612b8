"""A node as a step. It is known by its place in the graph's run, and never by its input.

What is recorded is the node's *writes*, which is all that LangGraph keeps of it: its update, where its edges lead, and
whatever its code wrote to the state directly. So neither the node nor its conditional edges run again.
"""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

from langchain.agents.structured_output import StructuredOutputError
from langchain_core.exceptions import OutputParserException
from langchain_core.runnables import Runnable, RunnableLambda
from langchain_core.runnables.config import run_in_executor, var_child_runnable_config
from langgraph.constants import START
from langgraph.errors import ParentCommand
from langgraph.types import Command
from pydantic import ValidationError

from durable import current, durable_step
from durable.tools import Siblings, in_the_lane
from durable_langchain._context import NODE, OPTIONS, Node, Options, holding, refuse
from durable_langchain._private import CALL, NO_BODY, SEND, ChannelWrite, RunnableSeq, without_task_ids
from durable_langchain._state import State
from durable_langchain._updates import Sources, Writes

_TO_PARENT = "__parent__"
"""Not a channel. The write holds a `Command` for the graph above."""
_UNPARSABLE = (OutputParserException, StructuredOutputError, ValidationError, json.JSONDecodeError)
_NOTHING_MORE = ChannelWrite([])


@dataclass
class GraphRun:
    """One call of a graph, inside a run."""

    id: str
    state: State
    options: tuple[Options, ...]
    input_sources: Sources
    """What the update that holds the graph's input may refer to."""
    siblings: Siblings = field(default_factory=lambda: Siblings(0))


def recorded_node(node: Any, run: GraphRun) -> Any:
    """A copy of a `PregelNode`. It is still one of LangGraph's sequences, where streams get their events."""
    made = copy(node)
    if node.node is not None:
        vars(made)["node"] = RunnableSeq(_Recorded(node, run), _NOTHING_MORE, trace_policy=node.trace_policy)
    return made


class _Recorded(Runnable[Any, Any]):
    def __init__(self, node: Any, run: GraphRun) -> None:
        self._node, self._run = node, run

    def invoke(self, input: Any, config: Any = None, **kwargs: Any) -> Any:
        task = _Task(self._node, self._run, config)
        return task.finish(_steps(task.name)[0](self._run.id, task.place, partial(task.run, input)))

    async def ainvoke(self, input: Any, config: Any = None, **kwargs: Any) -> Any:
        task = _Task(self._node, self._run, config)
        # At the first error LangGraph cancels the other nodes, and with them model calls that have been paid for.
        async with self._run.siblings.member((task.name, *task.place)):
            packed = await _steps(task.name)[1](self._run.id, task.place, partial(task.arun, input))
        return task.finish(packed)


@lru_cache(1024)
def _steps(name: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    step = durable_step(name=f"node {name}", ignore="body")
    return step(_call), step(_acall)


def _call(graph: str, place: tuple[int, str], body: Callable[[], Any]) -> Any:
    return body()


async def _acall(graph: str, place: tuple[int, str], body: Callable[[], Awaitable[Any]]) -> Any:
    return await body()


class _Task:
    """One try of a node."""

    def __init__(self, node: Any, run: GraphRun, config: Any) -> None:
        self._node, self._run, self._state = node, run, run.state
        metadata = config["metadata"]
        self.name: str = metadata["langgraph_node"]
        self.place = (metadata["langgraph_step"], " ".join(map(str, metadata["langgraph_path"])))
        self._sources = run.input_sources if self.name == START else run.state.before(config)
        self._send = config["configurable"][SEND]
        self._config = config | {"configurable": config["configurable"] | {SEND: self._write, CALL: _refuse_task}}
        self._writes: Writes = []
        self._changed: list[str] = []
        self._has_run = False
        self._output: Any = None

    def run(self, input: Any) -> list[list[Any]]:
        with self._running():
            try:
                result = self._output = self._invoke(input)
            except ParentCommand as raised:
                result = self._command_for_this_graph(raised)
            self._changed = self._state.changed()
            for writer in self._node.flat_writers:
                result = writer.invoke(result, self._config)
        return self._packed()

    async def arun(self, input: Any) -> list[list[Any]]:
        with self._running():
            try:
                result = self._output = await self._ainvoke(input)
            except ParentCommand as raised:
                result = self._command_for_this_graph(raised)
            self._changed = self._state.changed()
            for writer in self._node.flat_writers:
                result = await writer.ainvoke(result, self._config)
        return self._packed()

    def finish(self, packed: list[list[Any]]) -> Any:
        """Give LangGraph the recorded writes if the node has not run. Returns what its streams and traces are shown."""
        if not self._has_run:
            writes = self._sources.unpack(packed)
            self._write([write for write in writes if write[0] != _TO_PARENT])
            self._writes, self._output = writes, self._update_in(writes)
        for channel, value in self._writes:
            if channel == _TO_PARENT:
                raise ParentCommand(value)
        return self._output

    def _invoke(self, input: Any) -> Any:
        return input if self._node.bound is NO_BODY else self._node.bound.invoke(input, self._config)

    async def _ainvoke(self, input: Any) -> Any:
        if _runs_in_a_thread(self._node.bound):
            return await run_in_executor(None, in_the_lane, partial(self._invoke, input))
        return input if self._node.bound is NO_BODY else await self._node.bound.ainvoke(input, self._config)

    @contextmanager
    def _running(self) -> Iterator[None]:
        self._has_run = True
        where = current()
        assert where
        node = Node(where.run_id, where.step_id, self._sources)
        try:
            with (
                holding(NODE, node),
                holding(OPTIONS, self._run.options),
                holding(var_child_runnable_config, self._config),
            ):
                yield
        except ParentCommand as raised:  # It is how the node ends, and no failure.
            self._writes.append((_TO_PARENT, raised.args[0]))
            self._changed = []  # The graph ends here, and the one above judges the changes to its own state.
        except _UNPARSABLE as error:
            if node.last_reply:
                node.last_reply.reject(error)
            raise

    def _write(self, writes: Writes) -> None:
        writes = list(writes)
        self._state.give_ids(writes)
        self._writes += writes
        self._send(writes)

    def _command_for_this_graph(self, raised: ParentCommand) -> Command[Any]:
        """LangGraph would apply it after this step had ended, and so leave its edges unrecorded."""
        command: Command[Any] = raised.args[0]
        here = self._config["configurable"]["checkpoint_ns"]
        if command.graph not in (here, without_task_ids(here), self.name):
            raise raised
        return command

    def _packed(self) -> list[list[Any]]:
        for name in self._changed:
            if not self._state.carries_change(name, self._writes):
                refuse(
                    f"The node {self.name!r} changed the state's {name!r} in place, which a replay would not repeat. "
                    "Have it return the change as its update, and then run it again."
                )
        return self._sources.pack(self._writes)

    def _update_in(self, writes: Writes) -> dict[str, Any]:
        update: dict[str, Any] = {}
        for name, value in writes:
            if name in self._state.names:
                is_more = type(value) is list and type(update.get(name)) is list
                update[name] = update[name] + value if is_more else value
        return update


def _runs_in_a_thread(body: Any) -> bool:
    """Whether it has only a sync form. LangGraph's own thread for it would be outside the node's lane."""
    if isinstance(body, RunnableLambda):
        return not hasattr(body, "afunc")
    return getattr(getattr(body, "afunc", None), "func", None) is run_in_executor


def _refuse_task(*args: object, **kwargs: object) -> None:
    refuse(
        "LangGraph's @task cannot be recorded under durable_graph. Make that function a @durable_step or, if it must "
        "not repeat, a @side_effect."
    )
