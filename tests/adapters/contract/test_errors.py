"""Whose error it is decides who sees it, and no error makes an effect repeat."""

import asyncio
import time

import pytest

from durable import (
    ApprovalPending,
    Diverged,
    KeyConflict,
    OutcomeUnknown,
    UsageError,
    approval_gate,
    durable_step,
    side_effect,
)
from tests.adapters.contract.scenario import did, done, parked, pay, raising, refund_tool
from tests.support.model_server import Reply, ToolCall, calls, turns

KEYED = side_effect(key="refund:{order}")
EFFECTS = {
    "keyless": ([side_effect], {}),
    "keyed": ([KEYED], {}),
    "by name": ([], {"tools": {"refund": KEYED}}),
    "effects=True": ([], {"effects": True}),
}
GOING_WRONG = {
    "a tool that raises": calls(ToolCall("broken")),
    "a missing argument": calls(ToolCall("refund", {"order": "7"})),
    "an unknown tool": calls(ToolCall("teleport")),
    "a reused id": calls(*(ToolCall("refund", {"order": "7", "amount": amount}, "same") for amount in (1, 2))),
}


def broken() -> str:
    """Fail."""
    did("failed")
    raise ValueError("No such order.")


def ending(ask):
    try:
        return ask()
    except Exception as error:
        return type(error)


@pytest.mark.parametrize("case", GOING_WRONG)
def test_an_ordinary_error_goes_as_without_the_adapter_and_replays_unasked(agent, journal, server, case):
    server.script, tools = turns(GOING_WRONG[case], "Done."), [refund_tool(), broken]
    expected = ending(lambda: agent.ask(tools, bare=True))
    sent, ran = server.bodies, done()
    for _ in range(2):
        with journal.run("r"):
            assert ending(lambda: agent.ask(tools)) == expected
        assert (server.bodies, sorted(done())) == (sent * 2, sorted(ran * 2))
    assert journal.effects() == []


@pytest.mark.parametrize("how", EFFECTS)
def test_an_effect_that_lands_and_times_out_is_not_repeated_by_a_retry_or_by_the_model(agent, journal, server, how):
    decorators, options = EFFECTS[how]
    tools = [refund_tool(*decorators, then=raising(OSError("The provider went quiet.")))]
    server.script = lambda request: "Done." if "after all" in str(request.results) else calls(pay())
    with pytest.raises(OutcomeUnknown) as unknown:
        agent.attempt(tools, **options)
    journal.settle(unknown.value.key, done=True, result="Paid after all.")
    assert (agent.attempt(tools, **options), done()) == ("Done.", ["paid 250"])


@pytest.mark.parametrize("decorators", [[], [durable_step]], ids=["undecorated", "a step"])
def test_a_tool_that_raised_is_called_again_and_the_keyless_effect_inside_it_is_not(agent, server, decorators):
    def then():
        email()
        if done().count("paid 250") == 1:
            raise OSError("The ledger is down.")

    email = side_effect(name="email")(lambda: did("emailed"))
    server.script = lambda request: "Done." if "Paid" in str(request.results) else calls(pay())
    assert agent.attempt([refund_tool(*decorators, then=then)]) == "Done."
    assert done() == ["paid 250", "emailed", "paid 250"]


@pytest.mark.parametrize("decorators", [[], [durable_step]], ids=["undecorated", "a step"])
def test_nor_is_it_when_the_tool_returned_its_failure(agent, server, decorators):
    def then():
        email()
        return {"error": "timeout"} if done().count("paid 250") == 1 else None

    email = side_effect(name="email")(lambda: did("emailed"))
    server.script = lambda request: "Done." if "Paid" in str(request.results) else calls(pay())
    assert [agent.attempt([refund_tool(*decorators, then=then)]) for _ in range(2)] == ["Done."] * 2
    assert done() == ["paid 250", "emailed", "paid 250"]


@pytest.mark.parametrize(
    ("guard", "error"),
    [(approval_gate, ApprovalPending), (side_effect(key=lambda: ""), UsageError)],
    ids=["a gate", "a refusal"],
)
def test_a_call_that_stops_the_run_does_not_cut_off_a_slow_tool_beside_it(agent, server, guard, error):
    def blocking() -> str:
        """Take longer than a run waits before it suspends."""
        did("began")
        time.sleep(0.7)
        return did("finished") or "Finished."

    async def awaiting() -> str:
        """The same."""
        did("began")
        await asyncio.sleep(0.7)
        return did("finished") or "Finished."

    slow = awaiting if agent.is_async else blocking
    server.script = turns(calls(ToolCall(slow.__name__), pay()), "Done.")
    for _ in range(2):
        with pytest.raises(error):
            agent.attempt([slow, refund_tool(guard)])
    assert done() in (["began", "finished"], [])  # A refusal may come before it starts.


@pytest.mark.parametrize("where", ["on the tool", "by name", "inside the tool"])
def test_a_refusal_by_the_kit_stops_the_run_and_is_never_given_to_the_model(agent, server, where):
    keyed = refund_tool(KEYED)

    def refund(order: str, amount: int) -> str:
        """Pay an order back."""
        return keyed(order, amount)

    tools = [{"on the tool": keyed, "by name": refund_tool(), "inside the tool": refund}[where]]
    options = {"tools": {"refund": KEYED}} if where == "by name" else {}
    server.script = lambda request: "Done." if request.results else calls(pay(len(server.requests)))
    agent.attempt(tools, run_id="first", **options)
    for _ in range(2):
        with pytest.raises(KeyConflict):
            agent.attempt(tools, **options)
    assert (done(), agent.turns) == (["paid 1"], [0, 1, 0])


@pytest.mark.parametrize(
    ("decorators", "options", "message"),
    [([], {"tools": {"refnud": approval_gate()}}, "'refnud'"), ([approval_gate], {"effects": True}, "@side_effect")],
    ids=["a misspelt name", "a gate over no effect"],
)
def test_options_that_would_protect_nothing_are_refused_before_the_tool_runs(
    agent, server, decorators, options, message
):
    server.script = turns(calls(pay()), "Done.")
    with pytest.raises(UsageError, match=message):
        agent.attempt([refund_tool(*decorators)], **options)
    assert (done(), [request for request in server.requests if request.results]) == ([], [])


def test_a_models_outage_fails_the_run_and_a_retry_asks_for_that_turn_alone(agent, journal, server):
    server.script = turns(calls(pay()), Reply("Down.", status=400))
    with pytest.raises(Exception, match="Down"):
        agent.attempt([refund_tool()])
    assert journal.show("r").status == "failed"
    server.script, before = turns(calls(pay()), "Done."), len(server.requests)
    assert (agent.attempt([refund_tool()]), done()) == ("Done.", ["paid 250"])
    assert {request.turn for request in server.requests[before:]} == {1}


def test_another_prompt_diverges_before_any_request_unless_drift_is_allowed(agent, journal, server):
    server.script, tools = turns(calls(pay()), "Done."), [refund_tool(approval_gate, side_effect)]
    journal.approve(parked(agent.attempt, tools))
    with pytest.raises(Diverged):
        agent.attempt(tools, "Please refund order 7.")
    assert (done(), len(server.requests)) == ([], 1)
    assert agent.attempt(tools, "Please refund order 7.", on_drift="replay") == "Done."
    assert (done(), agent.turns) == (["paid 250"], [0, 1])


def test_outside_a_run_the_agent_warns_once_and_an_effect_does_not_run(agent, server, monkeypatch):
    monkeypatch.setattr("durable.tools._warned", set())
    server.script = turns(calls(pay()), "Done.")
    with pytest.warns(RuntimeWarning, match="outside a run") as caught:
        assert agent.ask([refund_tool()]) == "Done."
        ending(lambda: agent.ask([refund_tool(side_effect)]))
    assert sum("outside a run" in str(warning.message) for warning in caught) == 1
    assert done() == ["paid 250"]
