"""LangGraph with its SQLite checkpointer. A step is a node of a graph that loops."""

from __future__ import annotations

import asyncio
import operator
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, pairwise
from typing import Annotated, Any, TypedDict

import aiosqlite
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, StateGraph

from benchmarks import work
from benchmarks.watch import watch


def extend(history: list[Any], writes: Sequence[list[Any]]) -> list[Any]:
    return [*history, *chain.from_iterable(writes)]


class Count(TypedDict):
    left: int


class Document(Count):
    text: str


class Whole(Count):
    history: Annotated[list[Any], operator.add]


class Deltas(Count):
    history: Annotated[list[Any], DeltaChannel(extend, snapshot_frequency=10_000)]


def step(state: Any) -> Count:
    watch.lap()
    return {"left": state["left"] - 1}


async def async_step(state: Any) -> Count:
    return step(state)


def step_but_the_last(state: Any) -> Count:
    if state["left"] == 1:
        raise work.Interrupted
    return step(state)


def model(state: Any) -> dict[str, Any]:
    return {"history": [work.script.model(state["history"])]}


def tool(state: Any) -> dict[str, Any]:
    response = state["history"][-1]
    page = work.script.tool(work.arguments_in(response))
    return {"history": [work.answer_to(response, page)], "left": state["left"] - 1}


def loop(state: type, saver: Any, *nodes: Callable[..., Any]) -> Any:
    graph, names = StateGraph(state), [node.__name__ for node in nodes]

    def route(state: Any) -> str:
        return names[0] if state["left"] else END

    async def async_route(state: Any) -> str:  # In an async graph, a plain function is sent to a thread.
        return route(state)

    for node in nodes:
        graph.add_node(node)
    for edge in pairwise([START, *names]):
        graph.add_edge(*edge)
    graph.add_conditional_edges(names[-1], async_route if isinstance(saver, AsyncSqliteSaver) else route)
    return graph.compile(saver)


class LangGraph:
    def __init__(self, place: str, synchronous: str = "FULL", durability: str = "async", deltas: bool = False) -> None:
        self._path, self._pragma = f"{place}/langgraph.db", f"PRAGMA synchronous = {synchronous}"
        self._durability, self._conversation = durability, Deltas if deltas else Whole
        self._saver = SqliteSaver(sqlite3.connect(self._path, check_same_thread=False, timeout=60))
        self._saver.conn.execute(self._pragma)
        self._saver.setup()
        self._run = asyncio.Runner().run

    def steps(self, name: str, size: int) -> None:
        self._time(loop(Count, self._saver, step), name, {"left": size})

    def async_steps(self, name: str, size: int) -> None:
        graph = self._async_graph
        with watch:
            self._run(graph.ainvoke({"left": size}, **self._options(name)))

    def record(self, name: str, size: int) -> None:
        with suppress(work.Interrupted):
            self._time(loop(Count, self._saver, step_but_the_last), f"recorded-{size}", {"left": size + 1})

    def replay(self, name: str, size: int) -> None:
        with suppress(work.Interrupted):
            self._time(loop(Count, self._saver, step_but_the_last), f"recorded-{size}", None)
        assert not watch.laps, "A step ran, and should have been skipped."

    def agent(self, name: str, size: int) -> None:
        work.script.write(size)
        self._time(loop(self._conversation, self._saver, model, tool), name, {"left": size, "history": work.opening()})

    def runs(self, name: str, size: int) -> None:
        graph, state = self._async_graph, {"left": work.STEPS_PER_RUN}
        with watch:
            self._run(work.together(graph.ainvoke(state, **self._options(f"{name}-{at}")) for at in range(size)))

    def value(self, name: str, size: int) -> None:
        document = work.text(size)

        def fetch(state: Any) -> Document:
            return {"left": 0, "text": document}

        self._time(loop(Document, self._saver, fetch), name, {"left": 1})

    @cached_property
    def _async_graph(self) -> Any:
        async def connect() -> AsyncSqliteSaver:
            connection = await aiosqlite.connect(self._path, timeout=60)
            await connection.execute(self._pragma)
            return AsyncSqliteSaver(connection)

        return loop(Count, self._run(connect()), async_step)

    def _time(self, graph: Any, name: str, state: dict[str, Any] | None) -> None:
        with watch:
            graph.invoke(state, **self._options(name))

    def _options(self, name: str) -> dict[str, Any]:
        return {
            "config": {"configurable": {"thread_id": name}, "recursion_limit": 10**6},
            "durability": self._durability,
        }
