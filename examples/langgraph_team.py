"""A team of two LangGraph agents that survives crashes. It runs offline, on a scripted model.

    pip install ".[langchain]"
    python examples/langgraph_team.py 42

The front desk looks the order up and hands over to billing, whose refund waits for a person. Kill it anywhere, or
approve what it asks for, and run the same command again. For a real model, set MODEL=openai:gpt-4.1-mini.
"""

import argparse
import os
import sys

from durable_langchain import durable_graph
from langchain.agents import create_agent
from langchain.messages import AIMessage, ToolMessage
from langchain.tools import ToolRuntime, tool
from langchain_core.language_models import BaseChatModel
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from durable import Suspended, approval_gate, durable_step, side_effect, workflow

SCRIPT = [
    ("look_up", {"order_id": "A-7"}),
    ("transfer_to_billing", {}),
    ("refund", {"order_id": "A-7", "amount": 250}),
    "Your $250 is on its way.",
]


class Scripted(BaseChatModel):
    _llm_type = property(lambda self: "scripted")

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, **options):
        turn = sum(message.type == "ai" for message in messages)
        print(f"Asking the model for turn {turn + 1}")
        if isinstance(line := SCRIPT[turn], str):
            reply = AIMessage(line)
        else:
            reply = AIMessage("", tool_calls=[{"name": line[0], "args": line[1], "id": f"call_{turn}"}])
        return ChatResult(generations=[ChatGeneration(message=reply)])


@tool
def look_up(order_id: str) -> dict:
    """Find an order."""
    return {"order_id": order_id, "total": 250, "delivered": False}


@tool
def transfer_to_billing(runtime: ToolRuntime) -> Command:
    """Hand the customer over to billing, which can pay refunds."""
    answer = ToolMessage("Billing has the ticket.", tool_call_id=runtime.tool_call_id)
    return Command(graph=Command.PARENT, goto="billing", update={"messages": [*runtime.state["messages"], answer]})


@tool
def refund(order_id: str, amount: int) -> str:
    """Pay an order back, in whole dollars."""
    print(f"Refunding ${amount} for order {order_id!r}")
    return f"Refunded ${amount}."


model = os.environ.get("MODEL") or Scripted()
builder = StateGraph(MessagesState)
builder.add_node("desk", create_agent(model, [look_up, transfer_to_billing], system_prompt="You are the front desk."))
builder.add_node("billing", create_agent(model, [refund], system_prompt="Refund an order if it was not delivered."))
builder.add_edge(START, "desk")

team = durable_graph(
    builder.compile(),
    tools={
        "look_up": durable_step(kind="tool"),
        "transfer_to_billing": durable_step(kind="tool"),
        "refund": [
            approval_gate(summary="Refund ${amount} for order {order_id}"),
            side_effect(key="refund:{order_id}"),
        ],
    },
)


@workflow(id="ticket:{ticket_id}")
def handle(ticket_id: str, text: str) -> str:
    return team.invoke({"messages": [text]})["messages"][-1].text


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Answer a support ticket.")
    parser.add_argument("ticket_id")
    parser.add_argument("text", nargs="?", default="Order A-7 never arrived. I want my money back.")
    try:
        print(handle(**vars(parser.parse_args())))
    except Suspended as suspended:
        sys.exit(str(suspended))
