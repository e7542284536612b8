"""A Pydantic AI support agent that survives crashes, and waits for a person before a large refund.

    pip install ".[pydantic-ai]"
    python examples/pydantic_ai_agent.py 42 "Order A-7 never arrived. I want my money back."

Kill it anywhere, or approve what it asks for, and run the same command again. It runs offline, on a scripted model.
For a real one, install its provider's package, and set its key and MODEL, such as MODEL=openai:gpt-4.1-mini.
"""

import argparse
import os
import sys

from durable_pydantic_ai import DurableCapability
from pydantic_ai import Agent, ModelMessage, ModelResponse, RunContext, TextPart, ToolCallPart
from pydantic_ai.models.function import AgentInfo, FunctionModel

from durable import Suspended, approval_gate, durable_step, side_effect, workflow


def scripted(messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
    """Stands in for a model. It looks the order up, refunds it, and repeats what it was told."""
    turn = len(messages) // 2
    print(f"Asking the model, turn {turn + 1}")
    calls = [ToolCallPart("look_up", {"order_id": "A-7"}), ToolCallPart("refund", {"order_id": "A-7", "amount": 250})]
    return ModelResponse([calls[turn] if turn < len(calls) else TextPart(messages[-1].parts[-1].content)])


agent = Agent(
    os.environ.get("MODEL") or FunctionModel(scripted),
    name="support",
    deps_type=str,
    instructions="You answer support tickets. Refund an order only if it was not delivered.",
    capabilities=[DurableCapability()],
)


@agent.tool_plain
@durable_step
def look_up(order_id: str) -> dict:
    """Find an order."""
    return {"order_id": order_id, "total": 250, "delivered": False}


@agent.tool
@approval_gate(when=lambda amount: amount > 100, summary="Refund ${amount} for order {order_id}")
@side_effect(key="refund:{order_id}")
def refund(ctx: RunContext[str], order_id: str, amount: int) -> str:
    """Pay an order back, in whole dollars."""
    print(f"Refunding ${amount} for ticket {ctx.deps}")
    return f"Refunded ${amount}."


@workflow(id="ticket:{ticket_id}")
def handle(ticket_id: str, text: str) -> str:
    return agent.run_sync(text, deps=ticket_id).output


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Answer a support ticket.")
    parser.add_argument("ticket_id")
    parser.add_argument("text")
    try:
        print(handle(**vars(parser.parse_args())))
    except Suspended as suspended:
        sys.exit(str(suspended))
