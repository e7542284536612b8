"""What a turn of a PraisonAI agent costs bare and with `durable_agent`, beside what LangGraph's checkpointer adds.

python -m benchmarks.praisonai_turns [--turns 200] [--rounds 5]
"""

import gc
import json
import logging
import os
import tempfile
import time
from functools import partial
from types import SimpleNamespace

_home = tempfile.TemporaryDirectory()
os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", DO_NOT_TRACK="true", PRAISONAI_HOME=_home.name)
os.environ["OPENAI_API_KEY"] = "never sent"

import litellm  # noqa: E402
from durable_praisonai import durable_agent  # noqa: E402
from openai.types.chat import ChatCompletion  # noqa: E402
from praisonaiagents import Agent, ExecutionConfig  # noqa: E402

from benchmarks import langchain_turns  # noqa: E402
from benchmarks.turns import YARDSTICK, report, sizes_asked  # noqa: E402
from durable import Journal  # noqa: E402

MODELS = {"OpenAI": "gpt-3.5-turbo", "LiteLLM": "openai/gpt-3.5-turbo"}


def reply(kind, *, model, messages, **request):
    turn = sum(message["role"] == "tool" for message in messages)
    message = {"role": "assistant", "content": "Let me look at the next order."}
    if turn < int(next(each["content"] for each in messages if each["role"] == "user").split()[1]):
        call = {"name": "look_up", "arguments": json.dumps({"order": turn})}
        message["tool_calls"] = [{"id": f"call_{turn}", "type": "function", "function": call}]
    else:
        message["content"] = f"Checked {turn}."
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
    usage = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
    return kind(id=f"reply_{turn}", object="chat.completion", created=1, model=model, choices=[choice], usage=usage)


async def create(**request):
    return reply(ChatCompletion, **request)


def look_up(order: int) -> str:
    """Find an order."""
    return langchain_turns.look_up.func(order)


def timed(route, turns, wrap):
    limits = ExecutionConfig(max_steps=turns + 2, max_tool_calls_per_turn=turns + 2)
    agent = wrap(Agent(name="support", instructions="Help.", model=MODELS[route], tools=[look_up], execution=limits))
    if route == "OpenAI":
        client = SimpleNamespace(chat=SimpleNamespace(completions=SimpleNamespace(create=create)))
        agent._openai_client._async_client, agent._openai_client._async_client_owned = client, False
    gc.collect()
    began = time.perf_counter()
    answer = agent.chat(f"Check {turns} orders.")
    seconds = time.perf_counter() - began
    assert answer == f"Checked {turns}.", answer
    return seconds


def bare(route, turns, path):
    return timed(route, turns, lambda agent: agent)


def durable(route, turns, path):
    with Journal(f"sqlite:///{path}") as journal, journal.run("1"):
        seconds = timed(route, turns, durable_agent)
        assert sum(event.kind == "model" for event in journal.show("1").events) == turns + 1
    return seconds


def main(**sizes):
    logging.disable(logging.WARNING)  # PraisonAI warns at each turn that one tool is called often.
    litellm.completion = partial(reply, litellm.ModelResponse)  # Before the first `durable_agent`, which wraps it.
    pairs = {f"`durable_agent`, {route}": (partial(bare, route), partial(durable, route)) for route in MODELS}
    yardstick = [partial(each, langchain_turns.agent) for each in (langchain_turns.bare, langchain_turns.checkpointer)]
    report(pairs | {YARDSTICK: yardstick}, **sizes)


if __name__ == "__main__":
    main(**sizes_asked(__doc__))
