"""An ordinary tool loop on the `openai` client. The decorators are all that makes it survive a crash.

    python -m examples.support_agent.agent 42 "Order A-1001 arrived broken."

Each call reads its settings afresh: OPENAI_BASE_URL, OPENAI_API_KEY and OPENAI_MODEL for the model (without a URL it
is a scripted one, on loopback), SUPPORT_LEDGER for the ledger's file, and DURABLE_URL for the journal.
"""

import json
import os
import sys
from typing import Any

import openai
from openai.types.chat import ChatCompletion

import durable
from durable import Done, NotDone, Retry, approval_gate, durable_step, side_effect, workflow

from . import ledger, model

PROMPT = (
    "You are the support agent of a shop. Look the order up. If it arrived broken, refund its total. "
    "Then send the customer one email, and say in one sentence what you did."
)
MOST_TURNS = 10
ORDERS = {
    "A-1001": {"item": "espresso machine", "total": 250, "email": "customer@example.com"},
    "A-1002": {"item": "milk jug", "total": 20, "email": "customer@example.com"},
}


@durable_step(kind="model", retry=Retry((openai.APIConnectionError, openai.RateLimitError, openai.InternalServerError)))
def ask(messages: list[Any]) -> ChatCompletion:
    name = os.environ.get("OPENAI_MODEL", "gpt-4o-mini")
    with model.connect() as client:
        ledger.add("model request")
        return client.chat.completions.create(model=name, messages=messages, tools=SCHEMAS)


@durable_step(kind="tool")
def look_up_order(order_id: str) -> dict[str, Any]:
    """Get an order's item, its total in dollars and the customer's email address."""
    ledger.add("lookup", order_id=order_id)
    return ORDERS.get(order_id, {"error": "There is no such order."})


def ask_provider(effect_key: str) -> Done[str] | NotDone:
    """After a crash inside an effect: did the request arrive?

    The ledger is a local file, so a request cannot land late. Over a network it can: leave `final` out.
    """
    arrived = [entry["id"] for entry in ledger.entries() if entry.get("key") == effect_key]
    return Done(arrived[0]) if arrived else NotDone(final=True)


@approval_gate(when=lambda amount: amount > 100, summary="Refund ${amount} for order {order_id}")
@side_effect(key="refund:{order_id}", reconcile=ask_provider)
def refund(order_id: str, amount: int) -> str:
    """Refund an order, in whole dollars."""
    return ledger.add("refund", key=durable.current().effect_key, order_id=order_id, amount=amount)


@side_effect(key="email:{run_id}", reconcile=ask_provider)
def send_email(to: str, text: str) -> str:
    """Email the customer."""
    return ledger.add("email", key=durable.current().effect_key, to=to, text=text)


TOOLS = {tool.__name__: tool for tool in (look_up_order, refund, send_email)}
SCHEMAS = [model.schema_of(tool) for tool in TOOLS.values()]


@workflow(id="ticket:{ticket_id}")
def handle(ticket_id: str, message: str = "Order A-1001 arrived broken.") -> str:
    messages: list[Any] = [{"role": "system", "content": PROMPT}, {"role": "user", "content": message}]
    for turn in range(MOST_TURNS):
        durable.iteration(turn)
        reply = ask(messages).choices[0].message
        if not reply.tool_calls:
            return reply.content or ""
        messages.append(reply)
        for call in reply.tool_calls:
            try:
                result = TOOLS[call.function.name](**json.loads(call.function.arguments))
            except Exception as error:  # A denial is told to the model too. A suspension is not caught here.
                result = {"error": str(error)}
            messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)})
    raise RuntimeError(f"The model did not finish in {MOST_TURNS} turns.")


if __name__ == "__main__":
    try:
        print(json.dumps(handle(*sys.argv[1:] or ["42"])))
    except durable.Suspended as suspended:
        print(suspended)
