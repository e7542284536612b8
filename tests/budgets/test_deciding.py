"""The approval that a budget asks for, through the life of a run."""

import asyncio
from contextlib import suppress
from functools import partial

import pytest

import durable
from durable import (
    ApprovalDenied,
    Budget,
    JournalCorrupt,
    NotAllowed,
    Retry,
    UsageError,
    Waiting,
    approval_gate,
    durable_step,
    workflow,
)
from durable._journal import wake_index
from tests.budgets.rig import Model, attempt, parked, spent

TWO = Budget(calls=2)


@pytest.fixture
def model():
    return Model()


@pytest.fixture
def go(journal, model):
    return partial(attempt, journal, TWO, model.loop)


def test_the_approval_shows_the_spend_and_can_be_neither_amended_nor_made_standing(journal, model):
    with pytest.raises(durable.ApprovalPending), journal.run("r", agent="ann", budget=Budget(tokens=15, calls=9)):
        model.loop()
    [approval] = journal.approvals(run_id="r")
    assert (approval.name, approval.agent) == ("budget", "ann")
    assert approval.arguments == {"tokens": 20, "calls": 2, "more_tokens": 15, "more_calls": 9}
    assert approval.summary == (
        "The budget is used up: 20 of 15 tokens in 2 of 9 calls. Approving allows 15 more tokens and 9 more calls."
    )
    with pytest.raises(NotAllowed):
        journal.approve(approval.id, set={"more_tokens": 10**6})
    with pytest.raises(UsageError):
        journal.approve(approval.id, standing="1h")


def test_a_hook_may_decide_at_once(journal, model, go):
    journal.on_approval(lambda asked: (journal.approve if asked.arguments["calls"] < 6 else journal.deny)(asked.id))
    with pytest.raises(ApprovalDenied):
        go()
    assert len(model.asked) == 6
    assert [each.status for each in journal.show("r").budget_approvals] == ["approved", "approved", "denied"]


def test_a_denial_raises_at_every_later_model_step_whatever_is_retried_or_deployed(journal):
    model, seen = Model(retry=Retry(on=Exception, attempts=3)), []

    def body():
        for turn in range(4):
            try:
                model.ask(turn)
            except ApprovalDenied as denial:
                seen.append((turn, denial.name, denial.reason, denial.over_budget))
        model.ask("last")

    journal.deny(parked(attempt, journal, TWO, body), "Enough.")
    for budget in (TWO, Budget(calls=100)):
        with pytest.raises(ApprovalDenied, match="denied more budget for run 'r'"):
            attempt(journal, budget, body)
    assert seen == [(turn, "budget", "Enough.", True) for turn in (2, 3)] * 2
    assert (model.asked, journal.approvals()) == ([0, 1], [])


def test_not_yet_refuses_one_step_and_the_next_asks_again(journal, model, go):
    journal.deny(first := parked(go), final=False)
    with pytest.raises(ApprovalDenied) as denial:
        go()
    assert not denial.value.final and parked(go) != first and len(model.asked) == 2


def test_silence_is_a_denial_until_the_failed_run_is_tried_again(journal, clock, model, go):
    for _ in range(2):
        approval = parked(go)
        assert parked(go) == approval
        clock.skipped += 8 * 86400
        with pytest.raises(ApprovalDenied) as denial:
            go()
        assert (denial.value.expired, denial.value.approval_id) == (True, approval)
    journal.approve(parked(go))
    parked(go)
    assert len(model.asked) == 4


def test_a_run_that_is_cancelled_or_ends_without_the_step_withdraws_its_approval(journal, model, go):
    approval = parked(go)
    journal.cancel("r")
    assert journal.approval(approval).status == "withdrawn"

    async def body():
        asked = asyncio.Event()
        journal.on_approval(lambda approval: asked.set())
        await model.aask(1)
        waiting = asyncio.create_task(model.aask(2))
        await asked.wait()
        waiting.cancel()
        with suppress(asyncio.CancelledError):
            await waiting

    attempt(journal, Budget(calls=1), body, "other")
    assert [each.status for each in journal.show("other").budget_approvals] == ["withdrawn"]


# Deploys


def test_a_raised_budget_withdraws_the_approval_and_a_lowered_one_asks_sooner(journal, model, go):
    first = parked(go)
    journal.approve(parked(attempt, journal, Budget(calls=5), model.loop))
    assert (journal.approval(first).status, len(model.asked)) == ("withdrawn", 5)
    parked(attempt, journal, Budget(calls=1), model.loop)
    assert len(model.asked) == 1 + 5  # Today's budget, and what was granted.


def test_a_new_budget_counts_what_is_on_record_and_a_removed_one_stops_nothing(journal, model):
    child = workflow(id="child", name="before the budget")(lambda: model.ask("child"))

    def body():
        child()
        model.ask(0)
        durable.wait_for_signal("deployed")
        for turn in range(1, 9):
            model.ask(turn)
        durable.wait_for_signal("end")

    with pytest.raises(Waiting):
        attempt(journal, None, body)
    journal.signal("r", "deployed")
    approval = parked(attempt, journal, Budget(calls=3), body)
    assert len(model.asked) == spent(journal)[0] == 3
    with pytest.raises(Waiting):
        attempt(journal, None, body)
    assert (len(model.asked), journal.info("r").spend, journal.approval(approval).status) == (10, None, "withdrawn")


def test_a_fork_counts_the_steps_that_it_copied_and_inherits_no_decision(journal, model):
    flow = workflow(id="r", name="forked", journal=journal, budget=TWO)(lambda: model.loop())
    journal.approve(parked(flow))
    journal.deny(parked(flow))
    journal.fork("r", at=[event.id for event in journal.show("r").events if event.kind == "model"][1], new_id="fork")
    parked(journal.resume, "fork")
    assert (spent(journal, "fork"), spent(journal), len(model.asked)) == ((2, 20, 0), (4, 40, 0), 5)


# Children


def test_a_child_with_a_budget_answers_to_both(journal, model):
    child = workflow(id="child", name="with its own", budget=TWO)(lambda: model.loop())
    go = partial(attempt, journal, Budget(calls=3), child)
    asked = []
    for _ in range(4):
        asked.append((journal.approve(parked(go)).run_id, len(model.asked)))
        assert spent(journal) == spent(journal, "child")
    assert asked == [("child", 2), ("r", 3), ("child", 4), ("r", 6)]


def test_a_child_that_goes_on_without_its_parent_draws_on_its_budget_and_is_woken(each_journal, clock, model):
    journal = each_journal

    @workflow(id="grandchild", journal=journal)
    def grandchild():
        durable.sleep("1h")
        model.loop()

    child = workflow(id="child", name="in between", journal=journal)(lambda: grandchild())
    with pytest.raises(Waiting):
        attempt(journal, TWO, lambda: [model.ask("parent"), child()])
    clock.skipped += 3601
    for calls in (2, 4):
        with suppress(durable.Suspended):
            journal.recover()
        [approval] = journal.approvals()
        assert (approval.run_id, len(model.asked), spent(journal)[0]) == ("r", calls, calls)
        journal.approve(approval.id)
        assert "grandchild" in wake_index.runs_behind(journal._backend, f"approval/{approval.id}")


def test_a_submitted_run_is_held_to_its_budget(journal, model):
    flow = workflow(id="r", name="submitted", journal=journal, budget=TWO)(lambda: model.loop())
    journal.submit(flow)
    journal.recover()
    assert len(model.asked) == spent(journal)[0] == 2


# Upkeep


def test_export_holds_a_budget_and_pruning_leaves_nothing_of_it(journal, clock, go):
    journal.approve(first := parked(go))
    second = parked(go)
    assert set(journal.export("r")["streams"]) == {"run/r", "budget/r", f"approval/{first}", f"approval/{second}"}
    journal.cancel("r")
    assert journal.verify() == []
    clock.skipped += 86400
    journal.prune("1h")
    left = {each.stream.partition("/")[0] for each in journal._backend.store.streams("")}
    assert not left & {"run", "budget", "approval"}
    assert first in str(journal.audit(run_id="r"))


def test_a_damaged_balance_stops_the_run_until_the_loss_is_accepted(tmp_path, model):
    with durable.Journal(f"file://{tmp_path}/journal") as journal:
        go = partial(attempt, journal, TWO, model.loop)
        journal.approve(parked(go))
        stream = journal._backend.store
        stream.append(durable.store.Append("budget/r", stream.length("budget/r"), b"damage"))
        with pytest.raises(JournalCorrupt, match="budget of run 'r'"):
            go()
        assert len(model.asked) == 2
        journal.accept_loss()
        parked(go)
        assert len(model.asked) == 4


def test_a_migrated_journal_keeps_the_spend_and_the_approval(journal, tmp_path, model, go):
    approval = parked(go)
    with durable.Journal(f"file://{tmp_path}/moved", import_from=journal.url) as moved:
        moved.approve(approval)
        parked(attempt, moved, TWO, model.loop)
        assert len(model.asked) == spent(moved)[0] == 4


def test_a_standing_grant_that_is_revoked_during_a_wait_for_budget_lets_nothing_run(journal, model):
    gated = approval_gate(standing="all")(model.aask)

    async def first():
        await gated("first")

    journal.approve(parked(attempt, journal, None, first, "other"), standing="1h")

    @durable_step
    async def operate():
        while not (asked := await journal.aio.approvals()):
            await asyncio.sleep(0.01)
        await journal.aio.revoke(journal.grants()[0].id)
        await journal.aio.approve(asked[0].id)
        while not (await journal.aio.approvals() or len(model.asked) > 1):
            await asyncio.sleep(0.01)

    async def body():
        await gated(0)
        await asyncio.gather(gated(1), operate())

    assert journal.approval(parked(attempt, journal, Budget(calls=1), body)).name == "ask"
    assert model.asked == [0]
