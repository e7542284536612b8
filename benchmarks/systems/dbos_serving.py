"""DBOS's side of `benchmarks.serving`, tuned as in the other sections and with its default polling."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

import sqlalchemy
from dbos import DBOS, DBOSClient, SetWorkflowID

from benchmarks.systems.dbos import Dbos

wakes: asyncio.Queue[float] = asyncio.Queue()
finished: asyncio.Queue[str] = asyncio.Queue()
begun: asyncio.Queue[None] = asyncio.Queue()


@DBOS.step()
async def woke(sent: float) -> None:
    wakes.put_nowait(time.monotonic() - sent)


@DBOS.step()
async def slow_model(number: int) -> str:
    await asyncio.sleep(0.1)
    return "x" * 200


@DBOS.step()
async def speak(chunks: int) -> None:
    for number in range(chunks):
        await asyncio.sleep(0.1)
        await DBOS.write_stream_async("reply", number)


@DBOS.workflow()
async def chat() -> None:
    begun.put_nowait(None)
    while True:
        await woke(await DBOS.recv_async("message", timeout_seconds=86400))


@DBOS.workflow()
async def slow_agent(name: str, calls: int) -> None:
    for number in range(calls):
        await slow_model(number)
    finished.put_nowait(name)


@DBOS.workflow()
async def speech(chunks: int) -> None:
    await speak(chunks)
    await DBOS.close_stream_async("reply")


class System:
    name, wakes, finished, reads = "dbos", wakes, finished, 0

    def __init__(self, place: str) -> None:
        self.place = place
        path = f"{place}/dbos.db"
        is_sender = os.path.exists(path)  # Another process serves.
        self._client = DBOSClient(system_database_url=f"sqlite:///{path}") if is_sender else None

    @asynccontextmanager
    async def serving(self, waiting: Sequence[str] = (), idle: int = 0) -> AsyncIterator[None]:
        Dbos(self.place, "NORMAL")
        for name in [*waiting, *(f"idle-{number}" for number in range(idle))]:
            await self._start(name, chat)
            await begun.get()
        yield

    async def signal(self, name: str, sent: float) -> None:
        await (self._client or DBOS).send_async(name, sent, "message")

    async def start_agent(self, name: str, calls: int) -> None:
        await self._start(name, slow_agent, name, calls)

    async def start_speech(self, name: str, chunks: int) -> None:
        if not self.reads:
            sqlalchemy.event.listen(sqlalchemy.Engine, "before_cursor_execute", self._count)
        await self._start(name, speech, chunks)

    async def follow(self, name: str) -> list[int]:
        return [value async for value in DBOS.read_stream_async(name, "reply")]

    async def _start(self, name: str, workflow: Any, *args: object) -> None:
        with SetWorkflowID(name):
            await DBOS.start_workflow_async(workflow, *args)

    def _count(self, connection: object, cursor: object, statement: str, *rest: object) -> None:
        self.reads += statement.startswith("SELECT") and "streams.value" in statement
