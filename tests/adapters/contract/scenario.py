"""What the contract's tests share. What the tools did is kept in the current folder, so that it outlives a kill."""

from pathlib import Path

import pytest

from durable import ApprovalPending
from tests.support.model_server import ToolCall

PROMPT = "Refund order 7."


def did(what):
    with open("did.log", "a") as log:
        log.write(f"{what}\n")


def done():
    return Path("did.log").read_text().splitlines() if Path("did.log").exists() else []


def pay(amount=250, order="7"):
    return ToolCall("refund", {"order": order, "amount": amount})


def refund_tool(*decorators, then=lambda: None):
    """`then` is called once it has paid, and may raise or give another result."""

    def refund(order: str, amount: int) -> str:
        """Pay an order back."""
        did(f"paid {amount}")
        return then() or f"Paid {amount}."

    for decorator in reversed(decorators):
        refund = decorator(refund)
    return refund


def raising(error):
    def then():
        raise error

    return then


def parked(attempt, *args, **options):
    with pytest.raises(ApprovalPending) as pending:
        attempt(*args, **options)
    return pending.value.approval_id
