"""A PraisonAI team with a manager, a clerk, a judge and a payer. One line makes it durable.

    pip install ".[praisonai]"
    python examples/praisonai_team/team.py

It stops before the refund, and says how to approve it. Do so and run it again: the model is asked only for what is new.
The model is scripted, unless you set MODEL (such as openai/gpt-4.1-mini) and its key.
"""

import os
import sys

import stand_in

if "MODEL" not in os.environ:
    stand_in.start()

from durable_praisonai import durable_agent
from praisonaiagents import Agent, AgentTeam, Task

from durable import Suspended, approval_gate, side_effect, workflow


def look_up(order_id: str) -> dict:
    """Find an order."""
    return {"order_id": order_id, "total": 250, "delivered": False}


@approval_gate(when=lambda amount: amount > 100, summary="Refund ${amount} for order {order_id}")
@side_effect(key="refund:{order_id}")
def refund(order_id: str, amount: int) -> str:
    """Pay an order back, in whole dollars."""
    print(f"Refunding ${amount} for order {order_id}")
    return f"Refunded ${amount}."


@workflow(id="claim:{order_id}")
def settle(order_id: str) -> str:
    model = os.environ["MODEL"]
    clerk = Agent(name="clerk", model=model, instructions="You check claims.", tools=[look_up])
    payer = Agent(name="payer", model=model, instructions="You refund orders that never arrived.", tools=[refund])
    check = Task(
        description=f"Find out whether order {order_id} arrived.",
        expected_output="One sentence.",
        agent=clerk,
        guardrails="It must give the order's price.",
    )
    pay = Task(description="Settle the claim.", expected_output="A note to the customer.", agent=payer, context=[check])
    team = AgentTeam(agents=[clerk, payer], tasks=[check, pay], process="hierarchical", manager_llm=model)
    return durable_agent(team).run()


if __name__ == "__main__":
    try:
        print(settle("A-7"))
    except Suspended as suspended:
        sys.exit(str(suspended))
