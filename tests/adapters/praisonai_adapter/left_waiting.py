"""Programs as the released docs have them. Run with that release on the path, this leaves each waiting at a gate."""

import asyncio
import os
import socket
import sys

import durable
from tests.adapters.praisonai_adapter import offline, shapes

# isort: split
from durable_praisonai import durable_agent
from praisonaiagents import handoff


def did(what):
    with open("did.log", "a") as log:
        print(durable.current().run_id, what, file=log)


@durable.side_effect(name="send_email")
def send_email(to: str) -> str:
    """Email the customer."""
    did("email")
    return "sent"


@durable.approval_gate
@durable.side_effect(name="refund")
def refund(order: str, amount: int) -> str:
    """Refund an order."""
    did("refund")
    return "refunded"


def wrapped(name, tools=(), **options):
    return durable_agent(shapes.agent(name, tools, **options))


def payer():
    return wrapped("payer", [send_email, refund])


def triage():
    return wrapped("triage", handoffs=[handoff(payer(), tool_policy_mode="passthrough")])


def twice():
    agent = triage()
    return [agent.chat("Read."), agent.chat("Refund A1.")][-1]


def past_an_outage():
    assert wrapped("down").chat("Read.") is None
    return payer().chat("Refund A1.")


def team(whole):
    tasks = [shapes.task("Read.", wrapped("reader")), shapes.task("Refund A1.", payer())]
    return whole(shapes.team(tasks)).start()


PROGRAMS = {
    "chat": lambda whole: payer().chat("Refund A1."),
    "achat": lambda whole: asyncio.run(payer().achat("Refund A1.")),
    "handoff": lambda whole: twice(),
    "awaited-handoff": lambda whole: asyncio.run(triage().achat("Refund A1.")),
    "past-an-outage": lambda whole: past_an_outage(),
    "team": team,
}

if __name__ == "__main__":
    code, url, store = sys.argv[1:]
    assert sys.modules["durable_praisonai"].__file__.startswith(code)
    socket.getaddrinfo = offline.loopback_only([])
    shapes.point_at(url)
    with durable.Journal(store) as journal:
        for name, program in PROGRAMS.items():
            try:
                with journal.run(name):
                    program(lambda whole: whole)
            except durable.ApprovalPending as pending:
                journal.approve(pending.approval_id)
    os._exit(0)  # Tearing LiteLLM down takes seconds.
