import asyncio

import pytest

from durable import (
    ApprovalDenied,
    ApprovalPending,
    Journal,
    NotAllowed,
    UsageError,
    approval_gate,
    side_effect,
    workflow,
)
from durable.testing import Approve, Deny, in_a_run, temporary_journal

ANN, BOB = Approve(by="ann", roles="finance"), Approve(by="bob", roles=["finance"])


@pytest.fixture
def paid():
    return []


@pytest.fixture(params=["sync", "async"])
def refund(request, paid):
    def pay(order, amount):
        paid.append(amount)
        return amount

    async def pay_async(order, amount):
        return pay(order, amount)

    gate = approval_gate(when=lambda amount: amount > 100, approvers=2, role="finance")
    return gate(side_effect(key="refund:{order}", name="refund")(pay if request.param == "sync" else pay_async))


def finish(value):
    return asyncio.run(value) if asyncio.iscoroutine(value) else value


@pytest.mark.parametrize(
    ("amount", "decisions", "result"),
    [
        (5, [], 5),
        (250, [ANN, BOB], 250),
        (250, [Approve(by=name, roles="finance", set={"amount": 200}) for name in ("ann", "bob")], 200),
    ],
)
def test_a_call_runs_once_when_it_has_the_decisions_that_it_needs(refund, paid, amount, decisions, result):
    assert finish(in_a_run(refund, *decisions)("A-7", amount=amount)) == result
    assert paid == [result]


@pytest.mark.parametrize(
    ("decisions", "error"),
    [
        ([], ApprovalPending),
        ([ANN], ApprovalPending),
        ([ANN, ANN], ApprovalPending),
        ([Approve(by="eve")], NotAllowed),
        ([Approve()], UsageError),
        ([ANN, Deny("Too much.", by="bob", roles="finance")], ApprovalDenied),
    ],
)
def test_the_gates_real_policy_judges_the_decisions(refund, paid, decisions, error):
    with pytest.raises(error):
        finish(in_a_run(refund, *decisions)("A-7", 250))
    assert paid == []


def test_a_decision_that_nobody_asked_for_fails_the_test(refund):
    with pytest.raises(AssertionError, match=r"without waiting for Approve\(by='ann'"):
        finish(in_a_run(refund, ANN)("A-7", 5))


def test_the_real_journal_is_never_opened_and_only_a_temporary_one_shares_keys(refund, paid, tmp_path, monkeypatch):
    monkeypatch.setenv("DURABLE_URL", f"sqlite:///{tmp_path}/real.db")
    for _ in range(2):
        finish(in_a_run(refund)("A-7", 5))
    with temporary_journal() as journal:
        for _ in range(2):
            finish(in_a_run(refund)("A-7", 6))
        assert journal.effect("refund:A-7").state == "done"
    assert paid == [5, 5, 6]
    assert not list(tmp_path.iterdir())


def test_a_call_cannot_open_a_run_in_the_real_journal(tmp_path):
    effect = side_effect(key="k")(lambda: "sent")

    def serve():
        with real.run("real"):
            return effect()

    with Journal(f"sqlite:///{tmp_path}/real.db") as real:
        with pytest.raises(UsageError, match="temporary_journal"):
            in_a_run(serve)()
        with temporary_journal():
            assert in_a_run(serve)() == "sent"
        assert (real.runs(), real.effects()) == ([], [])
        assert in_a_run(in_a_run(effect))() == serve() == "sent"


def test_a_missing_decision_is_named(refund):
    with pytest.raises(ApprovalPending) as raised:
        finish(in_a_run(refund, ANN)("A-7", 250))
    assert "Approve()" in raised.value.__notes__[0]


def test_a_generator_that_a_plain_function_returns_is_read_inside_the_run():
    @side_effect
    def chunks(count):
        yield from range(count)

    assert in_a_run(lambda: chunks(2))() == [0, 1]


async def async_chunks():
    yield 1


def test_decisions_go_to_each_gate_in_turn_and_into_a_child_run():
    ask = approval_gate(lambda number: number)
    child = workflow(id="child", name="child")(lambda: ask(2))
    assert in_a_run(lambda: [ask(1), child()], Approve(), Approve(set={"number": 3}))() == [1, 3]


@pytest.mark.parametrize(
    ("mistake", "problem"),
    [
        (lambda: in_a_run(print, "A-7"), "arguments come afterwards"),
        (lambda: in_a_run(print, Approve), "no Approve"),
        (lambda: in_a_run(asyncio.sleep(0)), "takes a function"),
        (lambda: in_a_run(lambda: asyncio.sleep(0))(), "async def"),
        (lambda: in_a_run(lambda: async_chunks())(), "async def"),
    ],
)
def test_a_slip_is_named(mistake, problem):
    with pytest.raises(UsageError, match=problem):
        mistake()
