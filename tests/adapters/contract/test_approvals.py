"""A suspension never reaches the model, and a person's decision always does."""

import pytest

import durable
from durable import ApprovalPending, Waiting, approval_gate, side_effect
from tests.adapters.contract.scenario import did, done, parked, pay, refund_tool
from tests.adapters.rigs import RIGS
from tests.support.model_server import ToolCall, calls, turns

RULES = [approval_gate(when=lambda amount: amount > 100), side_effect(key="refund:{order}")]
GUARDED = {"decorated": ([refund_tool(*RULES)], {}), "by name": ([refund_tool()], {"tools": {"refund": RULES}})}


@pytest.mark.parametrize("how", GUARDED)
def test_a_gate_suspends_the_run_unseen_and_an_approval_pays_once(agent, journal, server, how):
    tools, options = GUARDED[how]
    server.script = turns(calls(pay()), "Done.")
    approval = parked(agent.attempt, tools, **options)
    assert (done(), len(server.requests)) == ([], 1)
    assert journal.approve(approval).arguments == {"order": "7", "amount": 250}
    assert agent.attempt(tools, **options) == "Done."
    sent = server.bodies
    assert (agent.attempt(tools, **options), server.bodies) == ("Done.", sent)
    assert (done(), agent.turns, agent.told) == (["paid 250"], [0, 1], ["Paid 250."])


def test_a_denial_reaches_the_model_and_asking_again_is_denied_with_no_new_approval(agent, journal, server):
    tools = [refund_tool(approval_gate)]
    server.script = turns(calls(pay()), lambda request: calls(pay()) if "tools" in request.body else "Sorry.", "Sorry.")
    journal.deny(parked(agent.attempt, tools), "Too old.")
    assert agent.attempt(tools) == "Sorry."
    assert set(agent.told) == {"This call was denied and did not run: Too old."}
    assert done() == journal.approvals() == []


@pytest.mark.parametrize("how", GUARDED)
def test_each_of_three_gated_calls_in_a_turn_gets_its_own_answer(agent, journal, server, how):
    tools, options = GUARDED[how]
    decide = {
        "a": lambda approval: journal.deny(approval, "No."),
        "b": journal.approve,
        "c": lambda approval: journal.approve(approval, set={"amount": 30}),
    }
    server.script = turns(calls(*(pay(250, order) for order in "abc")), "Done.")
    while decide:
        with pytest.raises(ApprovalPending):
            agent.attempt(tools, **options)
        for approval in journal.approvals():
            decide.pop(approval.arguments["order"])(approval.id)
    assert [agent.attempt(tools, **options) for _ in range(2)] == ["Done."] * 2
    denied, plain, amended = agent.told
    assert denied.startswith("This call was denied and did not run: No.")
    assert plain.startswith("Paid 250.") and "amended" not in plain
    assert amended.startswith("Paid 30.") and '{"amount": 30}' in amended
    assert (sorted(done()), agent.turns) == (["paid 250", "paid 30"], [0, 1])


def test_a_denial_inside_a_tool_says_that_it_stopped_partway(agent, journal, server):
    hold, charge = side_effect(name="hold")(lambda: did("held")), approval_gate(side_effect(name="charge")(did))

    def book() -> str:
        """Book a room."""
        return hold() or charge("charged")

    server.script = turns(calls(ToolCall("book")), "Sorry.")
    journal.deny(parked(agent.attempt, [book]), "No.")
    assert (agent.attempt([book]), done()) == ("Sorry.", ["held"])
    assert agent.told == ["This call stopped partway. Its step charge was denied and did not run: No."]


def test_an_undecorated_tool_may_wait(agent, journal, server):
    def ask_customer() -> str:
        """Wait for an answer."""
        return durable.wait_for_signal("answer")

    server.script = turns(calls(ToolCall("ask_customer")), "Done.")
    with pytest.raises(Waiting):
        agent.attempt([ask_customer])
    journal.signal("r", "answer", "Yes.")
    assert (agent.attempt([ask_customer]), agent.told) == ("Done.", ["Yes."])


def test_an_undecorated_tool_may_hold_an_agent_that_suspends(agent, journal, server):
    def delegate() -> str:
        """Ask another agent."""
        return agent.ask([refund_tool(approval_gate, side_effect)], "inner", way=RIGS[agent.rig].ways[0])

    scripts = turns(calls(ToolCall("delegate")), "Done."), turns(calls(pay()), "Paid.")
    server.script = lambda request: scripts["inner" in str(request.messages)](request)
    journal.approve(parked(agent.attempt, [delegate]))
    assert agent.attempt([delegate]) == "Done."
    assert (done(), agent.turns, agent.told) == (["paid 250"], [0, 0, 1], ["Paid."])


def test_a_gate_given_by_name_holds_an_amendment_to_its_policy(agent, journal, server):
    gate = approval_gate(approvers=lambda amount: 2 if amount > 1000 else 1, role="finance", amend="amount")
    tools, options = [refund_tool()], {"tools": {"refund": [gate, side_effect(key="refund:{order}")]}}
    server.script = turns(calls(pay()), "Done.")
    journal.approve(parked(agent.attempt, tools, **options), by="ann", roles="finance", set={"amount": 5000})
    again = parked(agent.attempt, tools, **options)
    assert done() == []
    for name in ("ann", "bob"):
        journal.approve(again, by=name, roles="finance")
    assert (agent.attempt(tools, **options), done()) == ("Done.", ["paid 5000"])


def test_a_gate_given_by_name_checks_an_amendment_against_the_tools_annotations(agent, journal, server):
    tools, options = GUARDED["by name"]
    server.script = turns(calls(pay()), "Done.")
    approval = parked(agent.attempt, tools, **options)
    for amount in (99.5, None):
        with pytest.raises(durable.UsageError, match="'amount' of refund takes a whole number"):
            journal.approve(approval, set={"amount": amount})
    journal.approve(approval, set={"amount": 30.0})
    assert (agent.attempt(tools, **options), done()) == ("Done.", ["paid 30"])
