"""The rules that every adapter runs a tool call by."""

import asyncio
import warnings

import pytest

import durable
from durable import ApprovalPending, NoActiveRun, OutcomeUnknown, UsageError, approval_gate, side_effect
from durable.tools import Toolbox, warn_outside_run


@pytest.fixture(params=["sync", "async"])
def call(request):
    def called(toolbox, function, lane="1", **arguments):
        async def awaited(given):
            return function(**given)

        async def in_a_task():
            return await asyncio.create_task(toolbox.acall("pay", arguments, awaited, lane=lane, function=function))

        if request.param == "async":
            return asyncio.run(in_a_task())
        return toolbox.call("pay", arguments, lambda given: function(**given), lane=lane, function=function)

    return called


def pending(journal, work):
    with pytest.raises(ApprovalPending) as caught, journal.run("r"):
        work()
    return caught.value.approval_id


def test_an_undecorated_tool_is_a_step_with_a_lane_and_no_key(journal, call):
    values = []
    for _ in range(2):
        with journal.run("r"):
            values.append(call(Toolbox(), lambda: (durable.uuid4(), len(values))).for_model)
    assert values[0] == values[1]
    assert journal.effects() == []


def test_a_key_by_name_holds_across_runs(journal, call):
    ran, toolbox = [], Toolbox({"pay": side_effect(key="pay:{order}")})
    for run_id in "ab":
        with journal.run(run_id):
            call(toolbox, lambda order: ran.append(order), order=7)
    assert (ran, [effect.key for effect in journal.effects()]) == ([7], ["pay:7"])


@pytest.mark.parametrize("rules", [None, {"pay": approval_gate(when=lambda: False)}])
def test_with_effects_a_call_that_timed_out_is_not_made_again_in_another_lane(journal, call, rules):
    ran, toolbox = [], Toolbox(rules, effects=True)

    def pay():
        ran.append(1)
        raise TimeoutError

    with pytest.raises(OutcomeUnknown), journal.run("r"):
        with pytest.raises(TimeoutError):
            call(toolbox, pay)
        call(toolbox, pay, lane="2")
    assert ran == [1]


def test_effects_leaves_alone_a_tool_that_is_a_step_by_decorator_or_by_name(journal, call):
    with journal.run("r"):
        assert call(Toolbox(effects=True), durable.durable_step(lambda: 1)).value == 1
        assert call(Toolbox({"pay": durable.durable_step(kind="tool")}, effects=True), lambda: 2).value == 2
    assert journal.effects() == []


def test_effects_refuses_a_tool_that_has_only_a_gate_unless_it_is_named_as_a_step(journal, call):
    gated = approval_gate(when=lambda: False)(lambda: 1)
    with journal.run("r"):
        with pytest.raises(UsageError, match="Add @side_effect"):
            call(Toolbox(effects=True), gated)
        assert call(Toolbox({"pay": durable.durable_step()}, effects=True), gated).value == 1


def test_a_denial_inside_a_tool_does_not_claim_that_nothing_ran_and_asking_again_repeats_no_effect(journal, call):
    held = []
    hold = side_effect(name="hold")(lambda: held.append(1))
    charge = approval_gate(side_effect(name="charge")(lambda: pytest.fail("It was denied.")))

    def book():
        return hold(), charge()

    journal.deny(pending(journal, lambda: call(Toolbox(), book)), "No.")
    for _ in range(2):
        with journal.run("r"):
            told = {call(Toolbox(), book, lane).for_model for lane in "12"}
        assert told == {"This call stopped partway. Its step charge was denied and did not run: No."}
    assert held == [1]


def test_an_amendment_by_name_keeps_the_kind_of_each_value(journal, call):
    approval = pending(journal, lambda: call(Toolbox({"pay": approval_gate()}), pytest.fail, amount=250, note="x"))
    for bad in ({"amount": "100"}, {"amount": True}, {"note": [1]}):
        with pytest.raises(UsageError, match="was asked for as"):
            journal.approve(approval, set=bad)
    assert journal.approve(approval, set={"amount": 99.5, "note": None}).status == "approved"


def test_a_denial_is_a_result_with_its_reason(journal, call):
    toolbox = Toolbox({"pay": approval_gate()})
    journal.deny(pending(journal, lambda: call(toolbox, pytest.fail)), "Too much.")
    for _ in range(2):
        with journal.run("r"):
            assert call(toolbox, pytest.fail).for_model == "This call was denied and did not run: Too much."


@pytest.mark.parametrize("where", ["by name", "on the tool", "inside the tool"])
def test_the_model_is_told_of_an_amendment_on_replay_too_and_only_for_that_call(journal, call, where):
    def pay(amount):
        return f"Paid {amount}."

    gate = approval_gate(when=lambda amount: amount > 100)
    gated, toolbox = gate(pay), Toolbox({"pay": gate} if where == "by name" else None)
    function = {"by name": pay, "on the tool": gated, "inside the tool": lambda amount: gated(amount)}[where]
    journal.approve(pending(journal, lambda: call(toolbox, function, amount=250)), set={"amount": 200})
    for _ in range(2):
        with journal.run("r"):
            amended, other = call(toolbox, function, amount=250), call(toolbox, function, lane="2", amount=5)
        assert amended.value == "Paid 200."
        assert (
            amended.for_model.startswith("Paid 200.\n\nA person amended") and amended.note.count('"amount": 200') == 1
        )
        assert other.for_model == "Paid 5."


def test_outside_a_run_a_step_is_a_plain_call_and_a_guarantee_is_never_dropped(call):
    assert call(Toolbox(), lambda: 1).value == 1
    for toolbox in (Toolbox(effects=True), Toolbox({"pay": approval_gate()})):
        with pytest.raises(NoActiveRun):
            call(toolbox, pytest.fail)


@pytest.mark.parametrize("tools", [["pay"], {"pay": "pay:{order}"}, {"pay": lambda function: function}, {"pay": []}])
def test_a_rule_that_would_protect_nothing_is_refused_at_once(tools):
    with pytest.raises(UsageError, match="approval_gate"):
        Toolbox(tools)


def test_each_adapter_warns_once_and_only_outside_a_run(journal, monkeypatch):
    monkeypatch.setattr("durable.tools._warned", set())
    with warnings.catch_warnings(record=True, action="always") as caught:
        with journal.run("r"):
            warn_outside_run("inside")
        for adapter in ("one", "one", "two"):
            warn_outside_run(adapter)
    assert [str(each.message).split()[0] for each in caught if each.category is RuntimeWarning] == ["one", "two"]
