"""`crash_test` on real frameworks, with the model scripted behind real HTTP."""

import asyncio
from pathlib import Path

import pytest

from durable import approval_gate, side_effect, workflow
from durable.testing import crash_test
from tests.support.model_server import ModelServer, ToolCall, calls, turns

SCRIPT = turns(calls(ToolCall("refund", {"order": "7"})), "Refunded.")


def refund_tool(outbox):
    @approval_gate
    @side_effect(key="refund:{order}", name="refund")
    def refund(order: str) -> str:
        """Refund an order."""
        return outbox.send(f"refund {order}")

    return refund


@pytest.fixture(params=["at the worst point", pytest.param("at every point", marks=pytest.mark.long)])
def survives(request):
    def survives(flow, **callbacks):
        only = None
        if request.param == "at the worst point":
            only = crash_test(flow, **callbacks, only=1).points.index("just after the body of refund returns") + 1
        report = crash_test(flow, **callbacks, only=only)
        assert (report.killed, report.undecided) == (1 if only else len(report.points), ())
        print(report.killed, "kills")
        return report.points

    return survives


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_langchain_agent_survives(outbox, mode, survives):
    from durable_langchain import DurableMiddleware
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    with ModelServer(SCRIPT) as server:
        model = ChatOpenAI(model="scripted", base_url=server.openai_url, api_key="test")
        agent = create_agent(model, [refund_tool(outbox)], middleware=[DurableMiddleware()])

        @workflow(id="ticket", name="ticket")
        def handle():
            request = {"messages": [{"role": "user", "content": "Refund order 7."}]}
            return agent.invoke(request) if mode == "sync" else asyncio.run(agent.ainvoke(request))

        points = survives(handle, **outbox.holds("refund 7"))
        # The whole state is replayed here, and LangGraph gives its messages new ids.
        assert crash_test(handle, only=points.index("before the record 'output' is written to 'run/ticket'") + 1).killed


def test_a_praisonai_agent_survives(outbox, survives, monkeypatch):
    from durable_praisonai import durable_agent

    from tests.adapters.praisonai_adapter.agents import make_agent

    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.setenv(name, "")  # So that what make_agent sets is undone.
    with ModelServer(SCRIPT) as server:
        agent = durable_agent(make_agent("openai", server.openai_url, [refund_tool(outbox)]))
        survives(
            workflow(id="ticket", name="ticket")(lambda: agent.chat("Refund order 7.")), **outbox.holds("refund 7")
        )


def test_the_support_example_survives(outbox, survives):
    from examples.support_agent import agent, ledger

    def check(result):
        assert result == "I refunded the espresso machine and emailed the customer."
        assert (len(ledger.entries("refund")), len(ledger.entries("email"))) == (1, 1)

    survives(lambda: agent.handle("42"), reset=lambda: Path("ledger.jsonl").unlink(missing_ok=True), check=check)
