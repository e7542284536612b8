"""DBOS on SQLite and on PostgreSQL."""

from __future__ import annotations

import asyncio
from typing import Any

import sqlalchemy
from dbos import DBOS, SetWorkflowID

from benchmarks import work
from benchmarks.watch import watch

documents: list[str] = []


@DBOS.step()
def step(number: int) -> int:
    return number


@DBOS.step()
async def async_step(number: int) -> int:
    return number


@DBOS.step()
def recorded_step(number: int) -> int:
    watch.facts["ran"] = True
    return number


@DBOS.step()
def model(history: list[Any]) -> Any:
    return work.script.model(history)


@DBOS.step()
def tool(arguments: str) -> str:
    return work.script.tool(arguments)


@DBOS.step()
def fetch() -> str:
    return documents[0]


@DBOS.workflow()
def steps(size: int) -> None:
    for number in range(size):
        watch.lap()
        step(number)


@DBOS.workflow()
async def async_steps(size: int) -> None:
    for number in range(size):
        watch.lap()
        await async_step(number)


@DBOS.workflow()
def recorded(size: int) -> None:
    with watch:  # Here, so that the wait for DBOS to poll its queue is not held against it.
        for number in range(size):
            watch.lap()
            recorded_step(number)


@DBOS.workflow()
def agent(turns: int) -> None:
    history = work.opening()
    for _ in range(turns):
        response = model(history)
        history += response.choices[0].message, work.answer_to(response, tool(work.arguments_in(response)))


@DBOS.workflow()
def value() -> None:
    fetch()


class Dbos:
    def __init__(self, place: str, synchronous: str = "") -> None:
        def tune(connection: Any, record: object) -> None:
            connection.executescript(f"PRAGMA journal_mode = WAL; PRAGMA synchronous = {synchronous}")

        if synchronous:
            sqlalchemy.event.listen(sqlalchemy.Engine, "connect", tune)
        self._launch(f"sqlite:///{place}/dbos.db")

    def _launch(self, url: str) -> None:
        DBOS(config={"name": "benchmark", "system_database_url": url, "log_level": "ERROR"})
        DBOS.launch()
        self._run = asyncio.Runner().run

    def steps(self, name: str, size: int) -> None:
        with watch, SetWorkflowID(name):
            steps(size)

    def async_steps(self, name: str, size: int) -> None:
        with watch:
            self._run(self._async_run(name, size))

    def record(self, name: str, size: int) -> None:
        with SetWorkflowID(f"recorded-{size}"):
            recorded(size)

    def replay(self, name: str, size: int) -> None:
        DBOS.fork_workflow(f"recorded-{size}", size + 1).get_result()
        assert not watch.facts, "A step ran, and should have been replayed."

    def agent(self, name: str, size: int) -> None:
        work.script.write(size)
        with watch, SetWorkflowID(name):
            agent(size)

    def runs(self, name: str, size: int) -> None:
        with watch:
            self._run(work.together(self._async_run(f"{name}-{at}", work.STEPS_PER_RUN) for at in range(size)))

    def value(self, name: str, size: int) -> None:
        documents[:] = [work.text(size)]
        with watch, SetWorkflowID(name):
            value()

    async def _async_run(self, name: str, size: int) -> None:
        with SetWorkflowID(name):
            await async_steps(size)


class OnPostgres(Dbos):
    def __init__(self, place: str, synchronous: str) -> None:
        import psycopg

        with psycopg.connect(place, autocommit=True) as connection:
            connection.execute(f"ALTER DATABASE {connection.info.dbname} SET synchronous_commit = {synchronous}")
        self._launch(place)
