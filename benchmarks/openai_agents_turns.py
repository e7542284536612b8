"""What a turn of the OpenAI Agents SDK costs bare, under `durable_agent`, and under DBOS's integration, on SQLite.

DBOS records a tool only if it is a step, which may run again after a crash. So its like is `effects=False`. Our default
also flushes each tool's start.

python -m benchmarks.openai_agents_turns [--turns 200] [--rounds 5]
"""

import asyncio
import gc
import time
from functools import partial

from agents import Agent, Model, ModelResponse, Runner, Usage, function_tool, set_tracing_disabled
from dbos import DBOS
from dbos_openai_agents import DBOSRunner
from durable_openai_agents import durable_agent
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseOutputText

from benchmarks.turns import report, sizes_asked
from durable import Journal


class Scripted(Model):
    def __init__(self, turns):
        self.turns = turns

    async def get_response(self, system_instructions, input, *args, **options):
        turn = len(input) // 3
        text = ResponseOutputText(type="output_text", text="Let me look at the next order.", annotations=[])
        output = [
            ResponseOutputMessage(
                type="message", id=f"msg_{turn}", role="assistant", status="completed", content=[text]
            )
        ]
        if turn < self.turns:
            call = {"call_id": f"call_{turn}", "name": "look_up", "arguments": f'{{"order": {turn}}}'}
            output.append(ResponseFunctionToolCall(type="function_call", **call))
        return ModelResponse(output, Usage(1, input_tokens=100, output_tokens=20, total_tokens=120), None)

    def stream_response(self, *args, **options):
        raise NotImplementedError("DBOS's integration does not stream.")


async def look_up(order: int) -> str:
    """Find an order."""
    return f"Order {order} left the warehouse on Monday. " * 5


PLAIN, AS_A_DBOS_STEP = function_tool(look_up), function_tool(DBOS.step()(look_up))


async def timed(turns, runner=Runner, tool=PLAIN, wrap=lambda agent: agent):
    agent = wrap(Agent("clerk", model=Scripted(turns), tools=[tool]))
    gc.collect()
    began = time.perf_counter()
    result = await runner.run(agent, "Check every order.", max_turns=None)
    seconds = time.perf_counter() - began
    assert len(result.new_items) == 3 * turns + 1 and "warehouse" in result.new_items[-2].output
    return seconds


def bare(turns, path):
    return asyncio.run(timed(turns))


def ours(turns, path, effects=None):
    async def run():
        async with journal.run("1"):
            return await timed(turns, wrap=partial(durable_agent, effects=effects))

    with Journal(f"sqlite:///{path}") as journal:
        return asyncio.run(run())


@DBOS.workflow()
async def in_a_dbos_workflow(turns):
    return await timed(turns, DBOSRunner, AS_A_DBOS_STEP)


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
    set_tracing_disabled(True)
    recorders = {
        "`durable_agent`": ours,
        "`durable_agent`, `effects=False`": partial(ours, effects=False),
        "DBOS": dbos,
    }
    report({name: (bare, recorder) for name, recorder in recorders.items()}, yardstick="DBOS", **sizes)


if __name__ == "__main__":
    main(**sizes_asked(__doc__))
