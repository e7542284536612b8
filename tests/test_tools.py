"""The rules that every adapter runs a tool call by."""

import asyncio
import warnings
from contextlib import suppress

import pytest

import durable
from durable import (
    ApprovalPending,
    NoActiveRun,
    NotRecordable,
    OutcomeUnknown,
    UsageError,
    approval_gate,
    side_effect,
)
from durable.tools import Siblings, Toolbox, ignore_type, is_stop, report_usage, warn_outside_run


@pytest.fixture(params=["sync", "async"])
def call(request):
    def called(toolbox, function, lane="1", options=None, **arguments):
        async def awaited(given):
            return function(**given)

        async def in_a_task():
            return await asyncio.create_task(toolbox.acall("pay", arguments, awaited, **options))

        options = {"lane": lane, "function": function} | (options or {})
        if request.param == "async":
            return asyncio.run(in_a_task())
        return toolbox.call("pay", arguments, lambda given: function(**given), **options)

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
    with pytest.raises(UsageError, match="Add @side_effect"), journal.run("r"):
        call(Toolbox(effects=True), gated)
    with journal.run("r"):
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
        with pytest.raises(UsageError, match=r"takes (a number|text) or null"):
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


STEP = durable.durable_step(name="pay")
KINDS = {
    "undecorated": lambda function: (Toolbox(), function),
    "safe to repeat": lambda function: (Toolbox(effects=False), function),
    "a step": lambda function: (Toolbox(), STEP(function)),
    "a step by name": lambda function: (Toolbox({"pay": STEP}), function),
    "a gate": lambda function: (Toolbox(), approval_gate(when=lambda: False)(function)),
    "a gate by name": lambda function: (Toolbox({"pay": approval_gate(when=lambda: False)}), function),
}
BY_VALUE = {"is_failure": lambda value: "error" in value}


@pytest.mark.parametrize("kind", KINDS)
def test_a_failure_that_is_returned_repeats_no_keyless_effect_inside_the_tool(journal, call, kind):
    sent, answers = [], [{"error": "timeout"}, {"sent": True}, {"sent": "again"}]
    send, left = side_effect(name="send")(lambda: sent.append(1)), iter(answers)
    toolbox, function = KINDS[kind](lambda: send() or next(left))
    for _ in range(2):
        with journal.run("r"):
            results = [call(toolbox, function, lane, BY_VALUE) for lane in "123"]
        assert [result.value for result in results] == answers
        assert [bool(result.failure) for result in results] == [True, False, False]
    assert sent == [1, 1]  # The third call follows a success, so it is a new one.


def test_the_failure_that_an_effect_returns_is_its_result(journal, call):
    with journal.run("r"):
        result = call(Toolbox(effects=True), lambda: {"error": "declined"}, options=BY_VALUE)
    assert (result.failure, [effect.state for effect in journal.effects()]) == (None, ["done"])


def test_a_returned_failure_keeps_its_amendment_on_replay(journal, call):
    def attempt():
        return call(Toolbox(), gated, options=BY_VALUE, amount=250)

    gated = approval_gate(lambda amount: {"error": amount})
    journal.approve(pending(journal, attempt), set={"amount": 200})
    for _ in range(2):
        with journal.run("r"):
            result = attempt()
        assert (result.value, result.note.count('"amount": 200')) == ({"error": 200}, 1)


@pytest.mark.parametrize("effects", [None, True])
def test_a_tool_that_delegates_is_never_an_effect(journal, call, effects):
    def attempt():
        return call(Toolbox(effects=effects), lambda: gated(), options={"delegates": True}).value

    gated = approval_gate(lambda: "Paid.")
    journal.approve(pending(journal, attempt))
    with journal.run("r"):
        assert (attempt(), journal.effects()) == ("Paid.", [])
    with pytest.raises(UsageError, match="cannot be an effect"), journal.run("other"):
        call(Toolbox({"pay": side_effect}), pytest.fail, options={"delegates": True})


@pytest.mark.parametrize("where", ["on the tool", "inside the tool"])
def test_a_refusal_stops_the_run_and_corrected_code_carries_it_on(journal, call, where):
    def attempt(key):
        pay = side_effect(name="pay", key=key)(lambda amount: paid.append(amount))
        function = pay if where == "on the tool" else lambda amount: pay(amount)
        with journal.run("r"):
            for amount in (1, 2):
                try:
                    call(Toolbox(), function, str(amount), amount=amount)
                except BaseException as error:
                    assert is_stop(error) and not isinstance(error, Exception)

    paid = []
    for _ in range(2):
        with pytest.raises(UsageError, match="must be text that is not empty"):
            attempt(lambda amount: "pay:1" if amount == 1 else "")
    attempt("pay:{amount}")
    assert paid == [1, 2]


def test_a_tool_whose_result_cannot_be_recorded_is_settled_and_not_run_again(journal, call):
    def send():
        sent.append(1)
        return object()

    sent = []
    with pytest.raises(NotRecordable), journal.run("r"):
        call(Toolbox(), send)
    with pytest.raises(OutcomeUnknown) as unknown, journal.run("r"):
        call(Toolbox(), send)
    journal.settle(unknown.value.key, done=True, result="Sent.")
    with journal.run("r"):
        assert (call(Toolbox(), send).value, sent) == ("Sent.", [1])


@pytest.mark.parametrize(("error", "is_held"), [(OSError, True), (asyncio.CancelledError, False)])
def test_an_error_is_held_until_its_siblings_finish_and_a_cancellation_is_not(error, is_held):
    async def slow():
        async with siblings.member("slow"):
            await asyncio.sleep(0.05)

    async def main():
        beside = asyncio.create_task(slow())
        await asyncio.sleep(0)
        with pytest.raises(error):
            async with siblings.member("failing"):
                raise error
        return beside.done()

    siblings = Siblings(2)
    assert asyncio.run(main()) is is_held


def test_an_ignored_type_is_no_part_of_a_call_and_the_function_still_gets_it(journal):
    class Injected:
        pass

    @approval_gate
    @side_effect
    def pay(context, amount):
        seen.append(context)

    ignore_type(Injected, name="tests.Injected")
    seen, last = [], Injected()
    with pytest.raises(ApprovalPending) as parked, journal.run("r"):
        pay(Injected(), 250)
    assert journal.approve(parked.value.approval_id, set={"amount": 30}).arguments["context"] is None
    for context in (last, Injected()):
        with journal.run("r"):
            pay(context, 250)
    assert seen == [last]


@pytest.mark.parametrize("ending", ["returns", "raises", "streams"])
@pytest.mark.parametrize(
    ("reported", "recorded"),
    [((5, 3, "small"), (5, 3, "small")), ((0, 0), (None, None, None)), ((5, None), (None, None, None))],
)
def test_reported_usage_replaces_what_a_reply_holds_and_unknown_is_never_zero(journal, ending, reported, recorded):
    reply = {"usage": {"input_tokens": 90, "output_tokens": 90}}

    def ask():
        report_usage(1, 1)
        report_usage(*reported)
        if ending == "raises":
            raise OSError
        return reply

    def stream():
        yield ask()

    step = durable.durable_step(kind="model")(stream if ending == "streams" else ask)
    with journal.run("r"), suppress(OSError):
        list(step())
    [event] = [each for each in journal.show("r").events if each.name == step.__qualname__]
    assert (event.input_tokens, event.output_tokens, event.model) == recorded


def test_usage_is_refused_where_no_model_step_would_record_it(journal):
    report_usage(5, 3)
    with journal.run("r"), pytest.raises(UsageError, match='kind="model"'):
        durable.durable_step(lambda: report_usage(5, 3))()
