import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal

import pytest

import durable
from durable import ApprovalDenied, ApprovalPending, approval_gate, durable_step, side_effect


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(paid):
    @approval_gate(when=lambda amount: amount > 100, summary="Refund {amount}", standing="{order}")
    @side_effect(key="refund:{order}:{amount}")
    def refund(order: str, amount: int):
        paid.append(amount)
        return amount

    return refund


def park(journal, call, run="r"):
    with pytest.raises(ApprovalPending) as pending, journal.run(run):
        call()
    return pending.value.approval_id


def test_a_parked_approval_keeps_its_id_and_carries_its_context(journal, refund, paid):
    ids = set()
    for _ in range(2):
        with pytest.raises(ApprovalPending) as pending, journal.run("r", task="help", metadata={"chat": 9}):
            refund("a", 50), refund("a", 250)
        ids.add(pending.value.approval_id)
    [approval] = journal.approvals()
    assert ids == {approval.id} and paid == [50]
    assert (approval.summary, approval.task, approval.metadata) == ("Refund 250", "help", {"chat": 9})
    assert journal.info("r").status == "suspended"


def test_the_gate_comes_before_the_key_in_either_order(journal):
    act = side_effect(key="k")(approval_gate(lambda: "done"))
    approval = park(journal, act)
    assert journal.effects() == []
    journal.approve(approval)
    with journal.run("r"):
        assert act() == "done"


@pytest.mark.parametrize("swallowed", [Exception, BaseException])
def test_a_swallowed_gate_still_suspends_and_nothing_after_it_runs(journal, refund, paid, swallowed):
    @durable_step
    def careless():
        with suppress(swallowed):
            refund("a", 250)
        return "made up"

    def flow():
        for call in (careless, lambda: refund("b", 1), lambda: refund("c", 300), durable_step(lambda: paid.append(0))):
            with suppress(swallowed):
                call()

    approval = park(journal, flow)
    assert paid == [] and [each.id for each in journal.approvals()] == [approval]
    journal.approve(approval)
    park(journal, flow)
    assert paid == [250, 1]


async def gathered(calls):
    return await asyncio.gather(*calls)


async def grouped(calls):
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(call) for call in calls]
    return [task.result() for task in tasks]


@pytest.mark.parametrize("together", [gathered, grouped])
@pytest.mark.parametrize("inside", [True, False], ids=["async with", "with around asyncio.run"])
def test_three_gates_in_a_turn_get_their_own_answers_and_a_sibling_effect_finishes(journal, paid, together, inside):
    @approval_gate
    @side_effect(key="{amount}")
    async def pay(amount):
        paid.append(amount)
        return amount

    @durable_step
    async def slow():
        await asyncio.sleep(0.1)
        return await mail()

    @side_effect(key="mail")
    async def mail():
        await asyncio.sleep(0.05)
        paid.append("mail")

    async def tool(amount):
        try:
            return await pay(amount)
        except ApprovalDenied as denied:
            return denied.reason

    async def turn():
        return await together([slow(), *map(tool, (1, 2, 3))])

    async def in_run():
        async with journal.run("r"):
            return await turn()

    def flow():
        if inside:
            return asyncio.run(in_run())
        with journal.run("r"):
            return asyncio.run(turn())

    with pytest.raises(ApprovalPending) as pending:
        flow()
    ids = {each.arguments["amount"]: each.id for each in journal.approvals()}
    assert set(pending.value.approval_ids) == set(ids.values()) and len(ids) == 3
    assert paid == ["mail"] and journal.effect("mail").state == "done"
    journal.deny(ids[3], "no"), journal.approve(ids[1])
    with pytest.raises(ApprovalPending) as pending:
        flow()
    assert pending.value.approval_ids == (ids[2],)
    journal.approve(ids[2])
    assert flow() == [None, 1, 2, "no"]
    assert paid == ["mail", 1, 2]


def test_gates_in_a_pool_of_one_thread_all_park(journal, refund):
    def submitted():
        with ThreadPoolExecutor(1) as pool:
            futures = [pool.submit(durable.bind(refund), order, 101) for order in "abc"]
        return [future.result() for future in futures]

    park(journal, submitted)
    assert len(journal.approvals()) == 3


def test_in_a_branch_other_arguments_never_use_the_approval(journal, refund, paid, short_stall):
    def flow(amount):
        return lambda: asyncio.run(asyncio.to_thread(refund, "a", amount))

    journal.approve(park(journal, flow(250)))
    with pytest.raises(durable.Diverged, match="refund"), journal.run("r"):
        flow(2500)()
    with journal.run("r"):
        flow(250)()
    assert paid == [250]


def test_a_denial_stands_against_a_looser_gate_a_standing_grant_and_a_new_scope(journal, refund, paid):
    loosened = approval_gate(when=lambda: False)(side_effect(key="k", name=refund.__qualname__)(refund.__wrapped__))
    journal.deny(park(journal, lambda: refund("a", 250)), "too much", by="ops")
    journal.approve(park(journal, lambda: refund("a", 101), run="other"), standing="1h")
    for call in (loosened, refund, refund):
        with pytest.raises(ApprovalDenied, match="too much") as denied, journal.run("r"):
            call("a", 250)
    with journal.run("r"):
        for number in range(3):
            with pytest.raises(ApprovalDenied), durable.scope(number):
                refund("a", 250)
    assert denied.value.reason == "too much" and paid == [] and journal.approvals() == []


def test_a_park_stands_when_the_gate_is_loosened_or_removed(journal, refund, paid):
    approval = park(journal, lambda: refund("a", 250))
    ungated = side_effect(key="k", name=refund.__qualname__)(refund.__wrapped__)
    for changed in (approval_gate(when=lambda: False)(ungated), ungated):
        assert park(journal, lambda: changed("a", 250)) == approval  # noqa: B023
    assert paid == []


def test_an_effect_that_is_done_asks_nobody(journal, refund, paid):
    journal.approve(park(journal, lambda: refund("a", 250)))
    for run in ("r", "other"):
        with journal.run(run):
            assert refund("a", 250) == 250
    assert paid == [250]


def test_a_gated_body_with_no_key_that_failed_asks_again(journal):
    act = approval_gate(lambda: 1 / 0)
    first = park(journal, act)
    journal.approve(first)
    with pytest.raises(ZeroDivisionError), journal.run("r"):
        act()
    assert park(journal, act) != first


def test_the_first_decision_wins(journal, refund):
    approval = park(journal, lambda: refund("a", 250))
    first = journal.approve(f" {approval.upper()}\n", by="ops", reason="fine")
    assert journal.approve(approval, by="someone else") == first
    assert (first.status, first.decided_by, first.reason) == ("approved", "ops", "fine")
    for contradict in (journal.deny, journal.extend, lambda each: journal.approve(each, set={"amount": 1})):
        with pytest.raises(durable.AlreadyDecided):
            contradict(approval)
    with pytest.raises(durable.NotFound):
        journal.approve("nothing")


def test_an_amendment_runs_with_its_own_key_and_keeps_both_versions(journal, refund, paid):
    approval = park(journal, lambda: refund("a", 250))
    for bad in ({"amont": 1}, {"amount": "100"}, {"amount": True}):
        with pytest.raises(durable.UsageError):
            journal.approve(approval, set=bad)
    decided = journal.approve(approval, set={"amount": 120})
    for _ in range(2):
        with journal.run("r"):
            assert refund("a", 250) == 120
            assert [each.changes for each in durable.current().amendments] == [{"amount": 120}]
    assert (decided.arguments["amount"], decided.amended) == (250, {"amount": 120})
    assert paid == [120] and journal.effects()[0].key == "refund:a:120"


def test_an_amendment_typed_as_json_takes_the_type_that_was_asked_for(journal):
    class Till:
        __durable_id__ = "till 1"

        @approval_gate
        def pay(self, amount, /, *rest, **options):
            return amount, rest, options

    def call():
        return Till().pay(Decimal("2.50"), 1, note="x")

    journal.approve(park(journal, call), set={"amount": 1.1, "note": "y"})
    with journal.run("r"):
        assert call() == (Decimal("1.1"), (1,), {"note": "y"})


def test_silence_is_a_denial_and_a_run_that_it_ended_asks_again(journal, clock, refund, paid):
    approval = park(journal, lambda: refund("a", 250))
    clock.skipped = 6 * 86400
    journal.extend(approval)
    clock.skipped = 12 * 86400
    assert journal.ready() == [] and len(journal.approvals()) == 1
    clock.skipped = 14 * 86400
    assert journal.approvals() == [] and len(journal.ready()) == 1
    with pytest.raises(durable.AlreadyDecided, match="expired"):
        journal.approve(approval)
    with pytest.raises(ApprovalDenied) as denied, journal.run("r"):
        refund("a", 250)
    assert denied.value.expired and paid == []
    assert park(journal, lambda: refund("a", 250)) != approval


@pytest.mark.parametrize("end", ["revoke", "expire"])
def test_a_standing_grant_covers_one_scope_until_it_ends(journal, clock, refund, paid, end):
    journal.approve(park(journal, lambda: refund("a", 101)), standing="1h")
    with journal.run("r"):
        refund("a", 101), refund("a", 102)
    park(journal, lambda: refund("ab", 103), run="other scope")
    [grant] = journal.grants()
    assert (grant.scope, grant.uses) == ("a", 1)
    if end == "revoke":
        journal.revoke(grant.id)
    else:
        clock.skipped = 3601
    park(journal, lambda: refund("a", 104), run="later")
    assert paid == [101, 102] and journal.grants() == []


def test_repeating_an_approval_does_not_revive_its_revoked_grant(journal, refund):
    approval = park(journal, lambda: refund("a", 101))
    journal.approve(approval, standing="1h")
    journal.revoke(journal.grants()[0].id)
    journal.approve(approval, standing="1h")
    assert journal.grants() == []


def test_a_standing_grant_that_is_too_long_or_not_declared_changes_nothing(journal, refund):
    approval, plain = park(journal, lambda: refund("a", 101)), park(journal, approval_gate(lambda: 1), run="plain")
    for each, standing in ((approval, "31 days"), (approval, "60"), (approval, "0s"), (plain, "1h")):
        with pytest.raises(durable.UsageError):
            journal.approve(each, standing=standing)
    assert len(journal.approvals()) == 2 and journal.grants() == []


def test_a_hook_that_fails_loses_no_approval_and_is_tried_until_it_works(journal, refund):
    told = []

    @journal.on_approval
    def hook(approval):
        told.append(approval.id)
        if len(told) == 1:
            raise ConnectionError

    approval = park(journal, lambda: refund("a", 250))
    journal.recover(), journal.recover(), park(journal, lambda: refund("a", 250))
    assert told == [approval, approval]


def test_a_gate_on_a_method_must_tell_objects_apart(journal):
    class Account:
        def __init__(self, name):
            self.__durable_id__ = name

        @approval_gate
        def pay(self, amount):
            return amount

    with journal.run("anonymous"), pytest.raises(durable.UsageError, match="__durable_id__"):
        Account(None).pay(5)
    journal.approve(park(journal, lambda: Account("a").pay(5)))
    with pytest.raises(durable.Diverged, match="self"), journal.run("r"):
        Account("b").pay(5)


@pytest.mark.parametrize("decorate", [lambda function: function, side_effect(key="k")], ids=["step", "effect"])
def test_an_argument_changed_in_place_after_the_grant_is_checked_is_not_paid(journal, paid, decorate):
    @approval_gate
    @decorate
    async def pay(order):
        paid.append(order["amount"])

    async def flow():
        order = {"amount": 250}
        asyncio.get_running_loop().call_soon(order.update, {"amount": 2500})
        await pay(order)

    journal.approve(park(journal, lambda: asyncio.run(flow())))
    with pytest.raises(durable.Diverged, match="in place"), journal.run("r"):
        asyncio.run(flow())
    assert paid == []


def test_a_standing_grant_does_not_cover_a_gate_of_the_same_name_in_another_module(journal):
    def gate_in(module):
        def send(): ...

        send.__module__ = module
        return approval_gate(standing="all")(send)

    journal.approve(park(journal, gate_in("emails")), standing="1h")
    with journal.run("same"):
        gate_in("emails")()
    park(journal, gate_in("payouts"), run="other")


@pytest.mark.parametrize("options", [{"summary": "Refund {amount}"}, {"when": lambda amount: True}])
def test_a_gate_cannot_rest_on_an_argument_that_another_decorator_ignores(options):
    with pytest.raises(durable.UsageError, match="'amount'"):
        approval_gate(**options)(side_effect(ignore="amount")(lambda amount: None))


def test_a_gated_body_that_suspended_is_re_entered_on_the_same_approval(journal):
    outer = approval_gate(lambda: [durable.wait_for_signal("go") for _ in range(2)])
    journal.approve(park(journal, outer))
    for payload in (1, 2):
        with pytest.raises(durable.Waiting), journal.run("r"):
            outer()
        journal.signal("r", "go", payload)
    with journal.run("r"):
        assert outer() == [1, 2]
