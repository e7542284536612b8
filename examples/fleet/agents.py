"""A support agent. Nothing in it knows of Celery."""

import time
from collections.abc import Callable
from typing import Any

from durable import ApprovalDenied, Done, NotDone, approval_gate, durable_step, side_effect, workflow
from examples.fleet.provider import post

LATENCY = 0.05
"""What a network would add to each request."""


@durable_step(kind="model")
def ask(messages: list[dict[str, Any]]) -> Any:
    time.sleep(LATENCY)
    return post("/model", messages)


def find_refund(order: int, amount: int) -> Done[str] | NotDone:
    return Done(f"Refunded ${amount}.") if post("/find", f"refund:{order}") else NotDone(quiet="5s")


@approval_gate(when=lambda amount: amount > 100, summary="Refund ${amount} on order {order}")
@side_effect(key="refund:{order}", reconcile=find_refund)
def refund(order: int, amount: int) -> str:
    time.sleep(LATENCY)
    post("/do", f"refund:{order}")
    time.sleep(LATENCY)
    return f"Refunded ${amount}."


@side_effect(key="email:{ticket}")
def email(ticket: int, text: str) -> str:
    time.sleep(LATENCY)
    post("/do", f"email:{ticket}")
    time.sleep(LATENCY)
    return "Sent."


TOOLS: dict[str, Callable[..., str]] = {"refund": refund, "email": email}


@workflow(id="ticket:{ticket}")
def handle(ticket: int) -> str:
    messages: list[dict[str, Any]] = [{"ticket": ticket}]
    while "tool" in (reply := ask(messages)):
        try:
            result = TOOLS[reply["tool"]](**reply["arguments"])
        except ApprovalDenied:
            result = "The refund was denied."
        messages += [reply, {"result": result}]
    return str(reply["answer"])


WORKFLOWS = [handle]
