"""What a turn of a Pydantic AI agent costs bare, with `DurableCapability`, and with its DBOS integration, on SQLite.

DBOS records a tool only if it is a step, which may run again after a crash. So its like is `effects=False`. Our default
also flushes each tool's start.

python -m benchmarks.pydantic_ai_turns [--turns 200] [--rounds 5]
"""

import asyncio
import gc
import time
from functools import partial

from dbos import DBOS
from durable_pydantic_ai import DurableCapability
from pydantic_ai import Agent, ModelResponse, RequestUsage, TextPart, ToolCallPart, UsageLimits
from pydantic_ai.durable_exec.dbos import DBOSDurability
from pydantic_ai.models.function import FunctionModel

from benchmarks.turns import report, sizes_asked
from durable import Journal


async def scripted(messages, info):
    turn, turns = len(messages) // 2, int(messages[0].parts[0].content)
    calls = [ToolCallPart("look_up", {"order": turn}, f"call_{turn}")] if turn < turns else []
    usage = RequestUsage(input_tokens=100, output_tokens=20)
    return ModelResponse([TextPart("Let me look at the next order."), *calls], usage=usage)


async def look_up(order: int) -> str:
    """Find an order."""
    return f"Order {order} left the warehouse on Monday. " * 5


def agent_with(tool, *capabilities):
    return Agent(FunctionModel(scripted), name="clerk", tools=[tool], capabilities=capabilities)


UNDER_DBOS = agent_with(DBOS.step()(look_up), DBOSDurability())


async def timed(agent, turns):
    gc.collect()
    began = time.perf_counter()
    result = await agent.run(str(turns), usage_limits=UsageLimits(request_limit=None))
    seconds = time.perf_counter() - began
    assert len(result.all_messages()) == 2 * turns + 2 and "warehouse" in result.all_messages()[-2].parts[0].content
    return seconds


def bare(turns, path):
    return asyncio.run(timed(agent_with(look_up), turns))


def ours(turns, path, effects=None):
    async def run():
        async with journal.run("1"):
            return await timed(agent_with(look_up, DurableCapability(effects=effects)), turns)

    with Journal(f"sqlite:///{path}") as journal:
        return asyncio.run(run())


@DBOS.workflow()
async def in_a_dbos_workflow(turns):
    return await timed(UNDER_DBOS, turns)


def dbos(turns, path):
    async def run():
        return await in_a_dbos_workflow(turns)

    DBOS(config={"name": "turns", "system_database_url": f"sqlite:///{path}", "log_level": "ERROR"})
    DBOS.launch()
    try:
        return asyncio.run(run())
    finally:
        DBOS.destroy()


def main(**sizes):
    recorders = {"`DurableCapability`": ours, "The same, `effects=False`": partial(ours, effects=False), "DBOS": dbos}
    report({name: (bare, recorder) for name, recorder in recorders.items()}, yardstick="DBOS", **sizes)


if __name__ == "__main__":
    main(**sizes_asked(__doc__))
