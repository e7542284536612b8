"""What a turn of a LangChain agent costs bare, with `DurableMiddleware`, and with LangGraph's SQLite checkpointer.

python -m benchmarks.langchain_turns [--turns 200] [--rounds 5]
"""

import gc
import time

from durable_langchain import DurableMiddleware
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.checkpoint.sqlite import SqliteSaver

from benchmarks.turns import YARDSTICK, report, sizes_asked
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


def main(**sizes):
    report({"`DurableMiddleware`": (bare, durable), YARDSTICK: (bare, checkpointer)}, **sizes)


if __name__ == "__main__":
    main(**sizes_asked(__doc__))
