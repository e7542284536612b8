"""Temporal, with the client and the worker in one process. A step is an activity, or a local one."""

from __future__ import annotations

import asyncio
from datetime import timedelta
from typing import Any

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.common import RetryPolicy
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner, Worker

from benchmarks import work
from benchmarks.watch import watch

_ONCE = {"start_to_close_timeout": timedelta(minutes=5), "retry_policy": RetryPolicy(maximum_attempts=1)}


@activity.defn
async def step(number: int) -> int:
    return number


@activity.defn
async def model(history: list[Any]) -> Any:
    return work.script.model(history)


@activity.defn
async def tool(arguments: str) -> str:
    return work.script.tool(arguments)


def execute(local: bool, name: str, argument: object, result: type) -> Any:
    start = workflow.execute_local_activity if local else workflow.execute_activity
    return start(name, argument, result_type=result, **_ONCE)


@workflow.defn(failure_exception_types=[Exception])
class Steps:
    @workflow.run
    async def run(self, local: bool, size: int) -> None:
        for number in range(size):
            watch.lap()
            await execute(local, "step", number, int)


@workflow.defn(failure_exception_types=[Exception])
class Agent:
    @workflow.run
    async def run(self, local: bool, turns: int) -> None:
        from openai.types.chat import ChatCompletion

        history = work.opening()
        for _ in range(turns):
            response = await execute(local, "model", history, ChatCompletion)
            page = await execute(local, "tool", work.arguments_in(response), str)
            history += response.choices[0].message.to_dict(), work.answer_to(response, page)


class Temporal:
    def __init__(self, place: str, local: bool = False) -> None:
        self._local, self._run = local, asyncio.Runner().run
        self._prefix = place.rpartition("/")[2]
        self._run(self._start(place.rpartition("/")[0]))

    def steps(self, name: str, size: int) -> None:
        with watch:
            self._run(self._execute(Steps, name, size))

    async_steps = steps

    def record(self, name: str, size: int) -> None:
        self.steps(f"recorded-{size}", size)

    def replay(self, name: str, size: int) -> None:
        replayer = Replayer(workflows=[Steps], workflow_runner=UnsandboxedWorkflowRunner())
        handle = self._client.get_workflow_handle(f"{self._prefix}-recorded-{size}")
        with watch:
            self._run(replayer.replay_workflow(self._run(handle.fetch_history())))

    def agent(self, name: str, size: int) -> None:
        work.script.write(size)
        with watch:
            self._run(self._execute(Agent, name, size))

    def runs(self, name: str, size: int) -> None:
        with watch:
            self._run(work.together(self._execute(Steps, f"{name}-{at}", work.STEPS_PER_RUN) for at in range(size)))

    async def _start(self, address: str) -> None:
        self._client = await Client.connect(address, data_converter=pydantic_data_converter)
        self._queue = self._client.identity  # A process does its own work, as in the other systems.
        worker = Worker(
            self._client,
            task_queue=self._queue,
            workflows=[Steps, Agent],
            activities=[step, model, tool],
            workflow_runner=UnsandboxedWorkflowRunner(),
        )
        self._working = asyncio.create_task(worker.run())

    async def _execute(self, flow: Any, name: str, size: int) -> None:
        await self._client.execute_workflow(
            flow.run,
            args=[self._local, size],
            id=f"{self._prefix}-{name}",
            task_queue=self._queue,
            request_eager_start=self._local,
        )
