"""A budget counts an adapter's model calls. Neither its wait nor its denial is hidden by the framework."""

from functools import partial

import pytest

from durable import ApprovalDenied, Budget, durable_step
from tests.adapters.contract.scenario import PROMPT, parked
from tests.support.model_server import ToolCall, calls


def look(page: int) -> str:
    """Look at a page."""
    return f"Page {page}."


def for_ever(request):
    return calls(ToolCall("look", {"page": len(request.results)}))


@pytest.fixture
def attempt(agent, journal):
    def made(budget, tools=(look,)):
        with journal.run("r", budget=budget):
            return agent.ask(list(tools), PROMPT)

    return made


def test_an_agent_that_loops_parks_at_its_budget_and_a_replay_adds_nothing(attempt, journal, server):
    server.script, go = for_ever, partial(attempt, Budget(calls=2))
    approval = parked(go)
    assert (parked(go), len(server.requests), journal.info("r").spend.calls) == (approval, 2, 2)
    journal.approve(approval)
    assert parked(go) != approval
    assert (len(server.requests), journal.info("r").spend.calls) == (4, 4)
    assert "budget" not in str(server.bodies)


def test_the_tokens_of_each_reply_are_counted_once_or_else_are_unknown(attempt, journal, server):
    server.script = for_ever
    parked(attempt, Budget(tokens=30))
    spend = journal.info("r").spend
    found = (len(server.requests), spend.calls, spend.tokens, spend.unknown_replies)
    asked_for_no_usage = server.bodies[0].get("stream") and not server.bodies[0].get("stream_options")
    assert found == (2, 2, 36, 0) or (asked_for_no_usage and found == (1, 1, 0, 1))


@pytest.mark.parametrize("final", [True, False])
def test_a_denial_reaches_the_caller_and_the_model_is_asked_no_more(attempt, journal, server, final):
    server.script, go = for_ever, partial(attempt, Budget(calls=1))
    journal.deny(parked(go), "Enough.", final=final)
    with pytest.raises(ApprovalDenied, match="Enough"):
        go()
    assert (len(server.requests), journal.info("r").status, journal.approvals()) == (1, "failed", [])


def test_a_model_step_inside_a_tool_parks_unseen_and_goes_on_once_approved(attempt, agent, journal, server):
    summarise = durable_step(name="summarise", kind="model")(lambda: "Short.")

    def look(page: int) -> str:
        """Look at a page."""
        return summarise()

    server.script = lambda request: "Done." if request.results else for_ever(request)
    go = partial(attempt, Budget(calls=1), [look])
    for _ in range(2):
        journal.approve(parked(go))
        assert len(server.requests) == 1
    if agent.way == "litellm achat":  # Called this way, PraisonAI asks twice about the results of its tools.
        journal.approve(parked(go))
    assert (go(), agent.told) == ("Done.", ["Short."])
