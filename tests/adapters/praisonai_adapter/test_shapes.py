"""Each team, flow and handoff, in one process. test_kills.py kills the same ones."""

import openai
import pytest

from durable import ApprovalPending, approval_gate, side_effect
from tests.adapters.praisonai_adapter import shapes
from tests.adapters.praisonai_adapter.shapes import RACING, SHAPES
from tests.support.model_server import Reply

# isort: split
from durable_praisonai import durable_agent

pytestmark = [pytest.mark.xdist_group("praisonai"), pytest.mark.usefixtures("scripted")]


def build(shape, shop):
    whole, start = SHAPES[shape]([side_effect(shop.send_email), shop.refund])
    return durable_agent(whole, tools={"refund": [approval_gate(), side_effect(key="refund:{order}")]}), start


def see_through(journal, attempt):
    for approved in range(5):
        try:
            with journal.run("r"):
                return attempt(), approved
        except ApprovalPending:
            for approval in journal.approvals():
                journal.approve(approval.id)
    raise AssertionError("The run never ended.")


def marks(server):
    found = sorted(request.mark for request in server.requests)
    server.requests.clear()
    return found


def unhindered(shape, journal, server, shop):
    """The answer, the requests and the effects, with no adapter or, where that is a race, with no gate."""
    whole, start = SHAPES[shape]([shop.send_email, shop.refund])
    with journal.run("unhindered"):
        answer = start(durable_agent(whole) if shape in RACING else whole)
    done, shop.done[:] = sorted(shop.done), []
    return answer, marks(server), done


@pytest.mark.parametrize("shape", SHAPES)
def test_it_waits_for_approval_and_resumes_with_the_same_requests(journal, server, shop, shape):
    expected = unhindered(shape, journal, server, shop)
    reused = build(shape, shop)

    def afresh():
        whole, start = build(shape, shop)
        return start(whole)

    answer, suspensions = see_through(journal, lambda: reused[1](reused[0]))
    assert (answer, marks(server), sorted(shop.done)) == expected
    assert suspensions > 0
    assert see_through(journal, afresh) == see_through(journal, lambda: reused[1](reused[0])) == (answer, 0)
    assert (marks(server), sorted(shop.done)) == ([], expected[2])
    assert all(event.agent for event in journal.show("r").events if event.kind in ("model", "effect"))


OUTAGES = {
    "sequential team": "You are reader",
    "hierarchical team": "current status of all tasks",
    "awaited hierarchical team": "current status of all tasks",
    "async tasks": "You are payer2",
    "team with a guardrail": "quality assurance validator",
    "awaited team with a guardrail": "quality assurance validator",
    "team with a plan": "Complete: Refund",
    "awaited team with a plan": "steps",
    "handoff": "You are payer",
    "awaited handoff": "You are payer",
    "agent as a tool": "You are payer",
    "agent with a guardrail": "validator",
    "agent with a plan": "steps",
    "awaited flow with branches": "You are payer",
    "parallel flow": "Refund A2",
    "parallel loop": "Refund A2",
    "flow with a plan and an agent_config": "workflow planner",
    "hierarchical flow": "workflow quality manager",
}


@pytest.mark.parametrize(("shape", "who"), OUTAGES.items())
def test_an_outage_of_any_model_fails_the_run_and_the_next_attempt_asks_again(journal, server, shop, shape, who):
    def attempt():
        whole, start = build(shape, shop)
        return start(whole)

    answer, _, done = unhindered(shape, journal, server, shop)
    server.script = lambda request: Reply("Down.", status=401) if who in str(request.body) else shapes.script(request)
    with pytest.raises(openai.AuthenticationError):
        see_through(journal, attempt)
    assert journal.info("r").status == "failed"
    server.script = shapes.script
    assert (see_through(journal, attempt)[0], sorted(shop.done)) == (answer, done)
