"""A function that gains a parameter with a default makes the same calls as before."""

from contextlib import suppress

import pytest

import durable
from durable import ApprovalPending, approval_gate, durable_step, side_effect, workflow
from durable.tools import Toolbox
from tests.support.modes import both_modes

pytestmark = both_modes
ADDED = ", urgent='no'"


@pytest.fixture
def ran():
    return []


@pytest.fixture
def act(mode, ran):
    """The body, with these parameters added. It gives the number of times that it has run."""
    return lambda added="", then="": mode.function(
        f"async def act(what{added}): return ran.append(what) or {then or 'len(ran)'}", ran=ran
    )


@pytest.mark.parametrize("decorator", [durable_step, side_effect])
def test_recorded_calls_replay_in_order_beside_new_ones(journal, mode, act, ran, decorator):
    def attempt(function, times):
        results = []

        async def collect():
            results.append(await function("a"))

        with pytest.raises(ZeroDivisionError):
            calls = [mode.pick(lambda: results.append(function("a")), collect)] * times
            mode.run(journal, "r", *calls, lambda: 1 / 0)
        return results

    assert attempt(decorator(act()), 2) == [1, 2]
    assert attempt(decorator(act(ADDED)), 3) == attempt(decorator(act(ADDED)), 3) == [1, 2, 3]
    assert attempt(decorator(act(ADDED + ", *more, note=None")), 4) == [1, 2, 3, 4]


def test_a_waiting_gate_keeps_its_approval_and_its_key(journal, mode, act, ran):
    with pytest.raises(ApprovalPending) as pending:
        mode.run(journal, "r", lambda: approval_gate(side_effect(act()))("a"))
    [waiting] = [event.id for event in journal.show("r").events if event.id]
    journal.approve(pending.value.approval_id)
    grown = approval_gate(side_effect(act(ADDED)))
    with pytest.raises(durable.Diverged, match="'urgent'"):
        mode.run(journal, "r", lambda: grown("a", "yes"))
    assert mode.run(journal, "r", lambda: grown("a", urgent="".join("no"))) == 1
    assert journal.effect(f"r/{waiting}").state == "done"


def test_a_changed_default_never_uses_an_old_approval(journal, mode, act, ran):
    with pytest.raises(ApprovalPending) as pending:
        mode.run(journal, "r", lambda: approval_gate(act(ADDED))("a"))
    journal.approve(pending.value.approval_id)
    with pytest.raises(durable.Diverged, match="'urgent'"):
        mode.run(journal, "r", lambda: approval_gate(act(", urgent='yes'"))("a"))
    assert ran == []


def test_an_old_key_gives_its_result_only_for_the_default(journal, mode, act):
    keyed = side_effect(key="k")
    assert mode.run(journal, "1", lambda: keyed(act())("a")) == mode.run(journal, "2", lambda: keyed(act(ADDED))("a"))
    with pytest.raises(durable.KeyConflict):
        mode.run(journal, "3", lambda: keyed(act(ADDED))("a", "yes"))


def caught(mode, function):
    source = "\nasync def call():\n with suppress(Exception): await function('a')"
    return mode.function(source, function=function, suppress=suppress)


def test_a_denial_covers_a_repeat_that_has_the_new_parameter(journal, mode, act):
    with pytest.raises(ApprovalPending) as pending:
        mode.run(journal, "r", lambda: approval_gate(act())("a"))
    journal.deny(pending.value.approval_id)
    grown = approval_gate(act(ADDED))
    with pytest.raises(durable.ApprovalDenied):
        mode.run(journal, "r", caught(mode, grown), lambda: grown("a"))


def test_a_repeat_of_a_keyless_effect_that_failed_is_not_sent_again(journal, mode, act, ran):
    wait = approval_gate(mode.function("async def wait(): ..."))
    with pytest.raises(ApprovalPending) as pending:
        mode.run(journal, "r", caught(mode, side_effect(act(then="1 / 0"))), wait)
    journal.approve(pending.value.approval_id)
    grown = side_effect(act(ADDED))
    with pytest.raises(durable.OutcomeUnknown):
        mode.run(journal, "r", caught(mode, grown), wait, lambda: grown("a"))
    assert ran == ["a"]


def test_a_fork_does_not_send_a_keyless_effect_again(journal, mode, act, ran):
    first = durable_step(mode.function("async def first(): ..."))
    mode.run(journal, "r", first, lambda: side_effect(act())("a"))
    journal.fork("r", at="first", new_id="fork")
    assert mode.run(journal, "fork", first, lambda: side_effect(act(ADDED))("a")) == 1


def test_an_undo_is_given_the_default_that_its_record_lacks(journal, mode, act):
    undone = []
    source = """
        async def book():
            async with durable.compensating():
                await step()
                await wait()
                1 / 0
    """

    def attempt(effect):
        step = durable_step(mode.function("async def step(): await effect('a')", effect=effect))
        wait = approval_gate(mode.function("async def wait(): ..."))
        mode.run(journal, "r", mode.function(source, durable=durable, step=step, wait=wait))

    with pytest.raises(ApprovalPending) as pending:
        attempt(side_effect(key="k", undo=lambda: None)(act()))
    journal.approve(pending.value.approval_id)
    with pytest.raises(ZeroDivisionError):
        attempt(side_effect(key="k", undo=lambda urgent: undone.append(urgent))(act(ADDED)))
    assert undone == ["no"]


def test_a_waiting_child_is_carried_on(journal, mode):
    def parent(added):
        wait = approval_gate(mode.function("async def wait(): return 'done'"))
        child = workflow(id="child")(mode.function(f"async def child(what{added}): return await wait()", wait=wait))
        return mode.run(journal, "r", lambda: child("a"))

    with pytest.raises(ApprovalPending):
        parent("")
    journal.approve(journal.approvals()[0].id)
    assert parent(ADDED) == "done"


def test_a_tool_that_is_gated_by_name_keeps_its_approval(journal, mode, act):
    def call(function, **arguments):
        toolbox = Toolbox({"act": [approval_gate(), side_effect()]})
        call = mode.pick(toolbox.call, toolbox.acall)
        return mode.run(
            journal, "r", lambda: call("act", arguments, lambda given: function(**given), lane="1", function=function)
        )

    with pytest.raises(ApprovalPending) as pending:
        call(act(), what="a")
    journal.approve(pending.value.approval_id)
    assert call(act(ADDED), what="a", urgent="no").value == 1
