import asyncio
from contextlib import suppress

import pytest

import durable
from durable import durable_step, side_effect


class Killed(KeyboardInterrupt):
    """Ends an attempt with nothing more written than that it was interrupted."""


class Rig:
    """Steps that take as long as they are told to, an effect, a gate, and one run to use them in."""

    def __init__(self, journal):
        self.journal, self.did, self.ran = journal, [], []

        @durable_step(name="step", ignore="takes")
        async def step(name, takes=0.0):
            self.ran.append(name)
            await asyncio.sleep(takes)
            return name

        @side_effect(name="act", key="{name}", ignore="takes")
        async def act(name, takes=0.0):
            await asyncio.sleep(takes)
            self.did.append(name)
            return name

        @durable.approval_gate
        @durable_step(name="gated")
        async def gated(name):
            return name

        self.step, self.act, self.gated = step, act, gated

    def run(self, body):
        async def flow():
            async with self.journal.run("r"):
                return await body()

        return asyncio.run(flow())

    def interrupt_after(self, body):
        async def then_die():
            await body()
            raise Killed

        with suppress(Killed):
            self.run(then_die)

    def park(self, body):
        with pytest.raises(durable.Suspended) as suspended:
            self.run(body)
        return suspended.value

    def approve_all(self):
        for approval in self.journal.approvals():
            self.journal.approve(approval.id)

    @staticmethod
    async def race(*branches):
        tasks = [asyncio.ensure_future(branch) for branch in branches]
        done, losers = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for loser in losers:
            loser.cancel()
        await asyncio.gather(*losers, return_exceptions=True)
        return next(task.result() for task in tasks if task in done)

    @staticmethod
    async def after(seconds, call, *args):
        """A delay that is not recorded, and then the call."""
        await asyncio.sleep(seconds)
        return await call(*args)


@pytest.fixture
def rig(journal):
    return Rig(journal)
