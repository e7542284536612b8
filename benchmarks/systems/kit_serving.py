"""This kit's side of `benchmarks.serving`."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import cached_property
from typing import Any

import durable
from benchmarks.big_journals import copy_stream
from durable import Journal, durable_step, workflow

wakes: asyncio.Queue[float] = asyncio.Queue()
finished: asyncio.Queue[str] = asyncio.Queue()


@durable_step
async def woke(sent: float) -> None:
    wakes.put_nowait(time.monotonic() - sent)


@durable_step(kind="model")
async def model(number: int) -> str:
    await asyncio.sleep(0.1)
    return "x" * 200


@durable_step
async def speak(chunks: int) -> AsyncIterator[int]:
    for number in range(chunks):
        await asyncio.sleep(0.1)
        yield number


@workflow(id="{name}")
async def chat(name: str) -> None:
    while True:
        await woke(await durable.wait_for_signal("message"))


@workflow(id="{name}")
async def agent(name: str, calls: int) -> None:
    for number in range(calls):
        await model(number)
    finished.put_nowait(name)


@workflow(id="{name}")
async def speech(name: str, chunks: int) -> None:
    async for _ in speak(chunks):
        pass


class System:
    name, wakes, finished, reads = "kit", wakes, finished, 0

    def __init__(self, place: str) -> None:
        self.place = place
        self._journal = Journal(f"sqlite:///{place}/journal.db")

    @asynccontextmanager
    async def serving(self, waiting: Sequence[str] = (), idle: int = 0) -> AsyncIterator[None]:
        for name in waiting:
            await self._journal.aio.submit(chat, name)
            with suppress(durable.Waiting):
                await self._journal.aio.resume(name)
        if idle:
            copy_stream(self._journal.url, f"run/{waiting[0]}", (f"run/idle-{number}" for number in range(idle)))
        async with self._journal.worker(concurrency=1000):
            yield

    async def signal(self, name: str, sent: float) -> None:
        await self._journal.aio.signal(name, "message", sent)

    async def start_agent(self, name: str, calls: int) -> None:
        await self._journal.aio.submit(agent, name, calls)

    async def start_speech(self, name: str, chunks: int) -> None:
        await self._journal.aio.submit(speech, name, chunks)

    async def follow(self, name: str) -> list[int]:
        return [update.value async for update in self._counted.aio.follow(name) if update.kind == "value"]

    @cached_property
    def _counted(self) -> Journal:
        """The followers' own, so that the worker's reads do not hide theirs."""

        def counting(method: Callable[..., Any]) -> Callable[..., Any]:
            def counted(*args: Any, **kwargs: Any) -> Any:
                self.reads += 1
                return method(*args, **kwargs)

            return counted

        journal = Journal(self._journal.url)
        store = journal._backend.store
        for name in ("read", "length", "streams", "tagged"):
            setattr(store, name, counting(getattr(store, name)))
        return journal
