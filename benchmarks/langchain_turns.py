"""What a turn of a LangChain agent costs bare, with each of our lines, and with LangGraph's SQLite checkpointer.

A second table is for a graph with no model, whose turn is one step of a node that adds a message.

python -m benchmarks.langchain_turns [--turns 200] [--rounds 5]
"""

import gc
import time
from functools import partial

from durable_langchain import DurableMiddleware, durable_graph
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, MessagesState, StateGraph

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


def agent(turns, **options):
    return create_agent(Scripted(turns=turns), [look_up], **options), 2 * turns + 2


def loop(turns, **options):
    graph = StateGraph(MessagesState).add_node(
        "speak", lambda state: {"messages": [AIMessage("The next order. " * 15)]}
    )
    graph.add_conditional_edges("speak", lambda state: "speak" if len(state["messages"]) <= turns else END)
    return graph.add_edge(START, "speak").compile(**options), turns + 1


def timed(graph, messages):
    gc.collect()
    began = time.perf_counter()
    state = graph.invoke({"messages": ["Check every order."]}, CONFIG)
    seconds = time.perf_counter() - began
    assert len(state["messages"]) == messages
    return seconds


def bare(build, turns, path):
    return timed(*build(turns))


def middleware(build, turns, path):
    with Journal(f"sqlite:///{path}") as journal, journal.run("1"):
        return timed(*build(turns, middleware=[DurableMiddleware()]))


def whole_graph(build, turns, path):
    graph, messages = build(turns)
    with Journal(f"sqlite:///{path}") as journal, journal.run("1"):
        return timed(durable_graph(graph), messages)


def checkpointer(build, turns, path):
    with SqliteSaver.from_conn_string(str(path)) as saver:
        saver.setup()
        return timed(*build(turns, checkpointer=saver))


def main(**sizes):
    recorders = {"`durable_graph`": whole_graph, YARDSTICK: checkpointer}
    for build, each in ((agent, {"`DurableMiddleware`": middleware} | recorders), (loop, recorders)):
        without = partial(bare, build)
        report({name: (without, partial(recorder, build)) for name, recorder in each.items()}, **sizes)
        print()


if __name__ == "__main__":
    main(**sizes_asked(__doc__))
