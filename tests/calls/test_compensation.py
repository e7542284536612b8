import asyncio
from contextlib import nullcontext, suppress

import pytest

import durable
from durable import compensating, durable_step, side_effect


@pytest.fixture
def did():
    return []


@pytest.fixture
def book(did):
    def cancel(what, result):
        did.append(f"cancel {result}")
        if what == "stubborn" and did.count(f"cancel {result}") == 1:
            raise TimeoutError

    @side_effect(key="{what}", undo=cancel)
    def book(what):
        did.append(f"book {what}")
        if what == "vague":
            raise TimeoutError
        return what.upper()

    return book


def test_a_failure_undoes_in_reverse_and_every_later_attempt_meets_that_failure(journal, book, did):
    def flow(fail):
        with journal.run("r"):
            book("outside")
            with compensating():
                book("outside"), book("flight"), book("hotel")
                if fail:
                    raise LookupError("no car")
                book("car")

    for fail in (True, True, False):
        with pytest.raises(LookupError, match="no car"):
            flow(fail)
    assert did == ["book outside", "book flight", "book hotel", "cancel HOTEL", "cancel FLIGHT"]
    with pytest.raises(durable.EffectUndone), journal.run("other"):
        book("hotel")
    assert journal.effect("hotel").state == "undone"


def test_a_step_that_failed_the_block_is_not_tried_again(journal, book, did):
    step = durable_step(lambda: did.append("step") or 1 / 0)
    for _ in range(2):
        with pytest.raises(ZeroDivisionError), journal.run("r"), compensating():
            book("flight"), step()
    assert did == ["book flight", "step", "cancel FLIGHT"]


def test_a_suspension_undoes_nothing_and_replayed_steps_and_children_are_still_undone(journal, book, did):
    step = durable_step(lambda: book("flight"))
    gated = durable.approval_gate(lambda: None)

    @durable.workflow(id="child")
    async def child():
        book("hotel")

    async def flow():
        async with journal.run("r"), compensating():
            step(), await child(), gated()

    with pytest.raises(durable.ApprovalPending) as pending:
        asyncio.run(flow())
    assert did == ["book flight", "book hotel"]
    journal.deny(pending.value.approval_id)
    with pytest.raises(durable.ApprovalDenied):
        asyncio.run(flow())
    assert did[2:] == ["cancel HOTEL", "cancel FLIGHT"]


@pytest.mark.parametrize("done", [True, False])
def test_an_unknown_effect_is_settled_before_anything_is_undone(journal, book, did, done):
    def flow():
        with journal.run("r"), suppress(TimeoutError), compensating():
            book("flight"), book("vague")

    with pytest.raises(durable.OutcomeUnknown):
        flow()
    assert did == ["book flight", "book vague"]
    journal.settle("vague", done=done, result="VAGUE" if done else None)
    flow(), flow()
    assert did[2:] == ["cancel VAGUE"] * done + ["cancel FLIGHT"]


@pytest.mark.parametrize("done", [True, False])
def test_an_undo_that_fails_is_unknown_and_holds_back_the_rest(journal, book, did, done):
    def flow():
        with journal.run("r"), suppress(LookupError), compensating():
            book("flight"), book("stubborn")
            raise LookupError

    for _ in range(2):
        with pytest.raises(durable.OutcomeUnknown, match="undo:stubborn"):
            flow()
    journal.settle("undo:stubborn", done=done)
    flow(), flow()
    assert did[2:] == ["cancel STUBBORN"] * (1 if done else 2) + ["cancel FLIGHT"]


def test_an_effect_that_another_run_made_is_not_undone(journal, book, did):
    with journal.run("owner"):
        book("flight")
    with suppress(LookupError), journal.run("r"), compensating():
        book("flight")
        raise LookupError
    assert did == ["book flight"] and journal.effect("flight").state == "done"


@pytest.mark.parametrize("own_block", [True, False])
def test_the_effects_of_a_child_that_failed_are_undone_once(journal, book, did, own_block):
    @durable.workflow(id="child")
    def child():
        with compensating() if own_block else nullcontext():
            book("hotel")
            raise LookupError

    for _ in range(2):
        with pytest.raises(LookupError), journal.run("r"), compensating():
            book("flight"), child()
    assert did == ["book flight", "book hotel", "cancel HOTEL", "cancel FLIGHT"]


def test_a_fork_neither_undoes_the_originals_effects_nor_goes_on_from_an_undone_one(journal, book, did):
    failing = {"fork of good", "bad"}

    @durable.workflow(id="{name}", journal=journal)
    def flow(name):
        with compensating():
            book(name), durable_step(name="last")(lambda: 1 / (durable.current().run_id not in failing))()

    for name, error in (("good", ZeroDivisionError), ("bad", durable.EffectUndone)):
        with suppress(ZeroDivisionError):
            flow(name)
        journal.fork(name, at="last", new_id=f"fork of {name}")
        with pytest.raises(error):
            journal.resume(f"fork of {name}")
    assert did == ["book good", "book bad", "cancel BAD"]


def test_a_failed_child_cannot_be_resumed_on_an_effect_that_its_parent_undid(journal, book, did):
    @durable.workflow(id="child")
    def child():
        book("hotel"), did.append("ship" if "cancel HOTEL" in did else 1 / 0)

    with pytest.raises(ZeroDivisionError), journal.run("r"), compensating():
        child()
    with pytest.raises(durable.EffectUndone):
        journal.resume("child")
    assert did == ["book hotel", "cancel HOTEL"]


def test_a_patch_at_the_end_of_a_block_is_old_for_a_run_that_has_left_it(journal):
    step = durable_step(lambda name: name)
    with suppress(KeyboardInterrupt), journal.run("r"):
        with compensating():
            step("in")
        step("after")
        raise KeyboardInterrupt
    with journal.run("r"):
        with compensating():
            step("in")
            assert not durable.patched("fee")
        step("after")


def test_the_undo_of_a_namesake_in_another_package_is_never_called(journal):
    undone = []

    def effect_of(team):
        def book():
            return team

        book.__module__ = f"{team}.tasks"
        return durable.side_effect(key=team, undo=lambda: undone.append(team))(book)

    billing, _ = effect_of("billing"), effect_of("support")

    def attempt():
        with journal.run("r"), durable.compensating():
            durable.durable_step(name="outer")(lambda: billing())()
            durable.wait_for_signal("go")
            raise LookupError

    with pytest.raises(durable.Waiting):
        attempt()
    journal.signal("r", "go")
    with pytest.raises(durable.UsageError, match="no other effect has its name"):
        attempt()
    assert undone == []
