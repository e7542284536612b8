"""What a turn of a LangChain agent costs bare, with `DurableMiddleware`, and with LangGraph's SQLite checkpointer.

    python benchmarks/langchain_turns.py [--turns 200] [--rounds 5]

A turn is a model call and a tool call. The model is scripted and in this process, so that the time is the framework's
and the recorder's alone. Each round runs every contender once, in rotating order, on a new file, with its default
settings. An overhead is the median over the rounds of a contender's time less the bare time of the same round.
"""

import argparse
import gc
import json
import statistics
import tempfile
import time
from pathlib import Path

from durable_langchain import DurableMiddleware
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.checkpoint.sqlite import SqliteSaver

from durable import Journal

CONFIG = {"recursion_limit": 100_000, "configurable": {"thread_id": "1"}}


class Scripted(BaseChatModel):
    turns: int
    _llm_type = property(lambda self: "scripted")

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, **options):
        turn = len(messages) // 2
        calls = [{"name": "look_up", "args": {"order": turn}, "id": f"call_{turn}"}] if turn < self.turns else []
        usage = {"input_tokens": 100, "output_tokens": 20, "total_tokens": 120}
        reply = AIMessage("Let me look at the next order.", tool_calls=calls, usage_metadata=usage)
        return ChatResult(generations=[ChatGeneration(message=reply)])


@tool
def look_up(order: int) -> str:
    """Find an order."""
    return f"Order {order} left the warehouse on Monday. " * 5


def timed(turns, **options):
    agent = create_agent(Scripted(turns=turns), [look_up], **options)
    gc.collect()
    began = time.perf_counter()
    state = agent.invoke({"messages": ["Check every order."]}, CONFIG)
    seconds = time.perf_counter() - began
    assert len(state["messages"]) == 2 * turns + 2
    return seconds


def bare(turns, path):
    return timed(turns)


def durable(turns, path):
    with Journal(f"sqlite:///{path}") as journal, journal.run("1"):
        return timed(turns, middleware=[DurableMiddleware()])


def checkpointer(turns, path):
    with SqliteSaver.from_conn_string(str(path)) as saver:
        saver.setup()
        return timed(turns, checkpointer=saver)


def measure(contender, turns):
    """Milliseconds a turn, and the bytes left on disk."""
    with tempfile.TemporaryDirectory() as folder:
        seconds = contender(turns, Path(folder) / "store.db")
        return 1000 * seconds / turns, sum(path.stat().st_size for path in Path(folder).iterdir() if path.is_file())


def compare(turns, rounds):
    contenders = [bare, durable, checkpointer]
    times, sizes = {each.__name__: [] for each in contenders}, {}
    for start in range(rounds):
        for each in contenders[start % 3 :] + contenders[: start % 3]:
            took, sizes[each.__name__] = measure(each, turns)
            times[each.__name__].append(took)
    added = {
        name: statistics.median(took - base for took, base in zip(times[name], times["bare"], strict=True))
        for name in ("durable", "checkpointer")
    }
    base = statistics.median(times["bare"])
    return {
        "turns": turns,
        "bare_ms": round(base, 2),
        "added_ms": {name: round(value, 2) for name, value in added.items()},
        "times_bare": {name: round(1 + value / base, 2) for name, value in added.items()},
        "overhead_ratio": round(added["durable"] / added["checkpointer"], 2),
        "bytes": {name: sizes[name] for name in added},
    }


def main(turns=200, rounds=5, compare=compare):
    """Print and return the figures for a short run, and for half of `turns` and all of them."""
    compare(3, 1)  # Loads what is imported lazily.
    rows = []
    for length, repeats in ((10, 8 * rounds), (turns // 2, rounds), (turns, rounds)):
        rows.append(compare(length, repeats))
        print(json.dumps(rows[-1]), flush=True)
    growth = {name: round(size / rows[1]["bytes"][name], 2) for name, size in rows[2]["bytes"].items()}
    print(json.dumps({"storage_growth_when_turns_double": growth}))
    return {"rows": rows, "storage_growth": growth}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--turns", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=5)
    main(**vars(parser.parse_args()))
