"""This kit, as it comes."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from typing import Any

from benchmarks import work
from benchmarks.systems.raw import call_often
from benchmarks.watch import watch
from durable import (
    ApprovalPending,
    Journal,
    Limit,
    Waiting,
    approval_gate,
    current,
    durable_step,
    side_effect,
    wait_for_signal,
    workflow,
)


@durable_step
def step(number: int) -> int:
    return number


@durable_step
async def async_step(number: int) -> int:
    return number


@durable_step(limit=Limit("provider", concurrency=8, rate=(10_000_000, "1m")))
def limited_step(number: int) -> int:
    return number


@durable_step(name="step")
def recorded_step(number: int) -> int:
    raise AssertionError(f"Step {number} of {current().run_id} ran, and should have been replayed.")


@side_effect(key="refund:{ticket}")
def effect(ticket: str) -> bool:
    return True


@side_effect(key="refund:{ticket}")
async def async_effect(ticket: str) -> bool:
    return True


@durable_step(kind="model")
def model(history: list[Any]) -> Any:
    return work.script.model(history)


@durable_step(kind="tool")
def tool(arguments: str) -> str:
    return work.script.tool(arguments)


@approval_gate
def gated(name: str) -> None:
    pass


@approval_gate
async def async_gated(number: int) -> None: ...


@approval_gate(standing="all")
def under_a_grant(number: int) -> None: ...


@side_effect(not_applied=LookupError)
def bounce(number: int) -> None:
    raise LookupError


class Kit:
    def __init__(self, place: str, url: str = "{}") -> None:
        self.url = url.format(place)
        self.journal = Journal(self.url)
        self._run = asyncio.Runner().run

        @workflow(id="{name}", name="waiter", journal=self.journal)
        def waiter(name: str) -> None:
            step(0)
            gated(name)

        self._waiter = waiter

    def steps(self, name: str, size: int) -> None:
        with watch, self.journal.run(name):
            for number in range(size):
                watch.lap()
                step(number)

    def limited_steps(self, name: str, size: int) -> None:
        with watch, self.journal.run(name):
            for number in range(size):
                watch.lap()
                limited_step(number)

    def async_steps(self, name: str, size: int) -> None:
        async def run() -> None:
            async with self.journal.run(name):
                for number in range(size):
                    watch.lap()
                    await async_step(number)

        with watch:
            self._run(run())

    def effects(self, name: str, size: int) -> None:
        tickets = [work.ticket(name, number) for number in range(size)]
        with watch, self.journal.run(name):
            for ticket in tickets:
                watch.lap()
                effect(ticket)

    def effects_at_once(self, name: str, size: int) -> None:
        tickets = [work.ticket(name, number) for number in range(size)]

        async def run() -> None:
            async with self.journal.run(name):
                for start in range(0, size, work.AT_ONCE):
                    await work.together(map(async_effect, tickets[start : start + work.AT_ONCE]))

        with watch:
            self._run(run())

    def record(self, name: str, size: int) -> None:
        with suppress(work.Interrupted), self.journal.run(f"recorded-{size}"):
            for number in range(size):
                step(number)
            raise work.Interrupted

    def replay(self, name: str, size: int) -> None:
        with watch, suppress(work.Interrupted), self.journal.run(f"recorded-{size}"):
            for number in range(size):
                watch.lap()
                recorded_step(number)
            raise work.Interrupted

    def branches(self, name: str, size: int) -> None:
        """A gather is resumed with its later half on record."""

        async def gather(numbers: range) -> None:
            async with self.journal.run(name):
                await asyncio.gather(*map(async_step, numbers))
                raise work.Interrupted

        with suppress(work.Interrupted):
            self._run(gather(range(size // 2, size)))
        with watch, suppress(work.Interrupted):
            self._run(gather(range(size)))

    def signals(self, name: str, size: int) -> None:
        with suppress(Waiting), self.journal.run(name):
            wait_for_signal("message")
        with watch:
            for number in range(size):
                self.journal.signal(name, "message", number, id=str(number))
            with self.journal.run(name):
                for _ in range(size):
                    wait_for_signal("message")

    def gates(self, name: str, size: int) -> None:
        async def park() -> None:
            async with self.journal.run(name):
                await asyncio.gather(*map(async_gated, range(size)))

        with watch, suppress(ApprovalPending):
            self._run(park())

    def grant_uses(self, name: str, size: int) -> None:
        try:
            with self.journal.run(f"{name}-asks"):
                under_a_grant(-1)
        except ApprovalPending as pending:
            self.journal.approve(pending.approval_id, standing="1 day")
        with watch, self.journal.run(name):
            for number in range(size):
                under_a_grant(number)

    def keyless_effects(self, name: str, size: int) -> None:
        with watch, self.journal.run(name):
            for number in range(size):
                with suppress(LookupError):
                    bounce(number)

    def outside(self, name: str, size: int) -> None:
        call_often(step, size)

    def agent(self, name: str, size: int) -> None:
        work.script.write(size)
        history = work.opening()
        with watch, self.journal.run(name):
            for _ in range(size):
                response = model(history)
                history += response.choices[0].message, work.answer_to(response, tool(work.arguments_in(response)))

    def runs(self, name: str, size: int) -> None:
        async def run(run_id: str) -> None:
            async with self.journal.run(run_id):
                for number in range(work.STEPS_PER_RUN):
                    await async_step(number)

        with watch:
            self._run(work.together(run(f"{name}-{number}") for number in range(size)))

    def value(self, name: str, size: int) -> None:
        document = work.text(size)
        fetch = durable_step(name="fetch")(lambda: document)
        with watch, self.journal.run(name):
            fetch()

    def store_keys(self, name: str, size: int) -> None:
        from benchmarks.big_journals import copy_stream

        self.effects(name, 1)
        keys = (f"key/refund:{work.ticket(name, number)}" for number in range(size))
        copy_stream(self.url, next(keys), keys)
        assert self.journal.effect(f"refund:{work.ticket(name, size - 1)}").state == "done"

    def store_runs(self, name: str, size: int) -> None:
        from benchmarks.big_journals import copy_stream

        if size:
            self.steps(work.ticket(name, 0), 1)
            runs = (f"run/{work.ticket(name, number)}" for number in range(size))
            copy_stream(self.url, next(runs), runs)
            assert self.journal.info(work.ticket(name, size - 1)).status == "succeeded"
        for number in range(work.WAITING):
            with suppress(ApprovalPending):
                self._waiter(work.ticket("waiting", number))

    def approvals(self, name: str, size: int) -> None:
        with watch:
            found = self.journal.approvals()
        assert len(found) == work.WAITING

    def recover(self, name: str, size: int) -> None:
        with watch:
            moved = self.journal.recover()
        assert not moved


class Counted(Kit):
    """On MongoDB, counting commands. What a run costs anyway is counted once more and taken off."""

    def __init__(self, place: str) -> None:
        self._commands: list[object] = []
        self.listen()
        super().__init__(place)

    def listen(self) -> None:
        from pymongo import monitoring

        commands = self._commands

        class Listener(monitoring.CommandListener):
            started = commands.append
            succeeded = failed = id

        monitoring.register(Listener())

    def steps(self, name: str, size: int) -> None:
        self._count(super().steps, name, size)

    def effects(self, name: str, size: int) -> None:
        self._count(super().effects, name, size)

    def _count(self, workload: Any, name: str, size: int) -> None:
        self._commands.clear()
        workload(f"{name}-empty", 0)
        empty = len(self._commands)
        workload(name, size)
        watch.facts["trips"] = (len(self._commands) - 2 * empty) / size
