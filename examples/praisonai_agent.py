"""A PraisonAI support agent that survives crashes, and waits for a person before a large refund.

    pip install ".[praisonai]"
    OPENAI_API_KEY=... python examples/praisonai_agent.py 42 "Order A-7 never arrived. I want my money back."

Kill it anywhere, or approve what it asks for, and run the same command again.
"""

import argparse
import os
import sys

from durable_praisonai import durable_agent
from praisonaiagents import Agent

from durable import Suspended, approval_gate, side_effect, workflow


def look_up(order_id: str) -> dict:
    """Find an order."""
    return {"order_id": order_id, "total": 250, "delivered": False}


@approval_gate(when=lambda amount: amount > 100, summary="Refund ${amount} for order {order_id}")
@side_effect(key="refund:{order_id}")
def refund(order_id: str, amount: int) -> str:
    """Pay an order back, in whole dollars."""
    print(f"Refunding ${amount} for order {order_id!r}")
    return f"Refunded ${amount}."


@workflow(id="ticket:{ticket_id}")
def handle(ticket_id: str, text: str) -> str:
    agent = Agent(
        name="support",
        model=os.environ.get("MODEL", "gpt-4.1-mini"),
        instructions="You answer support tickets. Refund an order only if it was not delivered.",
        tools=[look_up, refund],
    )
    return durable_agent(agent).chat(text)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Answer a support ticket.")
    parser.add_argument("ticket_id")
    parser.add_argument("text")
    try:
        print(handle(**vars(parser.parse_args())))
    except Suspended as suspended:
        sys.exit(str(suspended))
