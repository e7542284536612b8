"""Two agents of the OpenAI Agents SDK that survive crashes, and wait for a person before a large refund.

    pip install ".[openai-agents]"
    python examples/openai_agents_team.py 42 "Order A-7 never arrived. I want my money back."

Kill it anywhere, or approve what it asks for, and run the same command again. It runs offline, on a scripted model.
For a real one, set MODEL and OPENAI_API_KEY.
"""

import argparse
import json
import os
import sys
from typing import Any

from agents import Agent, Model, ModelResponse, Runner, Usage, function_tool, set_tracing_disabled
from durable_openai_agents import durable_agent
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseOutputText

from durable import Suspended, approval_gate, side_effect, workflow


class Scripted(Model):
    """Stands in for a model. It hands over, looks the order up, refunds it, and repeats what it was told."""

    CALLS = (
        ("transfer_to_billing", {}),
        ("look_up", {"order_id": "A-7"}),
        ("refund", {"order_id": "A-7", "amount": 250}),
    )

    async def get_response(self, system_instructions: Any, input: Any, *args: Any, **kwargs: Any) -> ModelResponse:
        results = [item["output"] for item in input if "output" in item]
        print(f"Asking the model, turn {len(results) + 1}")
        if len(results) < len(self.CALLS):
            name, arguments = self.CALLS[len(results)]
            item = ResponseFunctionToolCall(
                type="function_call", call_id=name, name=name, arguments=json.dumps(arguments)
            )
        else:
            text = ResponseOutputText(type="output_text", text=results[-1], annotations=[])
            item = ResponseOutputMessage(type="message", id="1", role="assistant", status="completed", content=[text])
        return ModelResponse(output=[item], usage=Usage(), response_id=None)

    def stream_response(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("This example does not stream.")


@function_tool
def look_up(order_id: str) -> dict:
    """Find an order."""
    return {"order_id": order_id, "total": 250, "delivered": False}


@function_tool
@approval_gate(when=lambda amount: amount > 100, summary="Refund ${amount} for order {order_id}")
@side_effect(key="refund:{order_id}")
def refund(order_id: str, amount: int) -> str:
    """Pay an order back, in whole dollars."""
    print(f"Refunding ${amount} for order {order_id!r}")
    return f"Refunded ${amount}."


set_tracing_disabled(True)  # The SDK would send its traces to OpenAI.
model = os.environ.get("MODEL") or Scripted()
billing = Agent(
    "billing", instructions="Refund an order only if it was not delivered.", tools=[look_up, refund], model=model
)
triage = durable_agent(Agent("triage", instructions="Pass each ticket on.", handoffs=[billing], model=model))


@workflow(id="ticket:{ticket_id}")
def handle(ticket_id: str, text: str) -> str:
    return Runner.run_sync(triage, text).final_output


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Answer a support ticket.")
    parser.add_argument("ticket_id")
    parser.add_argument("text")
    try:
        print(handle(**vars(parser.parse_args())))
    except Suspended as suspended:
        sys.exit(str(suspended))
