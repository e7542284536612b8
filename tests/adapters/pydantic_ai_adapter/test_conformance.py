"""Pydantic AI's own suite for durable engines, which runs each of its capabilities and then recovers the run."""

import pytest
from durable_pydantic_ai import DurableCapability
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun


class Engine:
    name = "durable"
    durability = DurableCapability

    def __init__(self, journal):
        self._journal = journal

    async def run(self, agent, prompt):
        self._asked = agent, prompt
        return await self._attempt("r")

    async def recover(self, run, *, after=None):
        return await self._attempt(run.id)

    async def _attempt(self, run_id):
        agent, prompt = self._asked
        try:
            async with self._journal.run(run_id):
                output = (await agent.run(prompt)).output
        except Exception as error:
            output = error
        calls = [event for event in self._journal.show(run_id).events if event.kind in ("model", "tool", "step")]
        done, failed = ([call.name for call in calls if call.status == status] for status in ("done", "failed"))
        return EngineRun(run_id, output, done, failed=failed)


class TestPydanticAIsOwnSuite(DurableEngineSuite):
    test_concurrent_units_keep_their_results = None  # It needs the base class of Pydantic AI's own engines.

    def marks(self, name):
        reason = "A tool that is replayed does not emit its events again."
        return [pytest.mark.xfail(reason=reason, strict=True)] if name == "RunContext.emit_from_tool" else []

    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    @pytest.fixture
    def engine(self, journal):
        return Engine(journal)

    @pytest.fixture
    def can_fork_mid_run(self):
        return False  # `test_kills.py` resumes from every point.
