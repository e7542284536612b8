"""A call that is made while its run is suspending is late. No replay waits for it, and still no effect repeats."""

import asyncio
import threading
from contextlib import nullcontext, suppress

import pytest

import durable
from durable import Diverged, approval_gate, durable_step, side_effect
from durable._engine.attempt import Attempt


@pytest.fixture(autouse=True)
def quick(short_stall, monkeypatch):
    monkeypatch.setattr("durable._scheduler.timekeeper.QUIET", 0.05)


@pytest.fixture
def mail(rig):
    @side_effect
    async def mail(text):
        rig.did.append(text)

    return mail


@pytest.fixture(params=["the effect", "a function around it"])
def publish(request, rig, mail):
    """An effect with no key, behind a gate on this."""

    @approval_gate
    @side_effect(name="publish")
    async def effect(text):
        rig.did.append(text)

    @approval_gate
    @durable_step(name="publish")
    async def function(text):
        await mail(text)

    return effect if request.param == "the effect" else function


def behind_a_gate(rig, second, *, after_gate=None):
    """Two branches share a lock. The first parks with it, so the second gets it only as the run suspends."""

    async def body():
        lock = asyncio.Lock()

        async def first():
            with durable.scope("first"):
                async with lock:
                    await rig.gated("first")
                    if after_gate:
                        await after_gate()

        await asyncio.gather(first(), second(lock))

    return body


def in_a_scope(name, call):
    async def second(lock):
        async with lock:
            with durable.scope(name):
                await call()

    return second


def approve(rig, name):
    [approval] = [each for each in rig.journal.approvals() if name in each.name]
    rig.journal.approve(approval.id)


def run_and_approve(rig, body):
    for _ in range(4):
        with suppress(durable.ApprovalPending):
            return rig.run(body)
        rig.approve_all()
    raise AssertionError("It keeps asking.")


@pytest.mark.parametrize("renamed", [False, True])
def test_an_approved_effect_with_a_key_goes_ahead_and_does_not_repeat(rig, renamed):
    @durable_step
    async def write():
        return f"draft {len(rig.did)}"

    @approval_gate
    @side_effect(key="{draft}")
    async def publish(draft):
        rig.did.append(draft)

    def body(name):
        async def second(lock):
            with durable.scope(name):
                draft = await write()
                async with lock:
                    await publish(draft)

        return behind_a_gate(rig, second)

    rig.park(body("old"))
    approve(rig, "publish")
    rig.park(body("old"))
    assert rig.did == ["draft 0"]
    rig.approve_all()
    with pytest.raises(Diverged) if renamed else nullcontext():
        rig.run(body("new" if renamed else "old"))
    assert (rig.did, rig.journal.approvals()) == (["draft 0"], [])


@pytest.mark.parametrize("name", ["old", "renamed"])
def test_an_approved_effect_with_no_key_waits_for_an_attempt_in_which_it_is_not_late(rig, publish, name):
    def body(name):
        return behind_a_gate(rig, in_a_scope(name, lambda: publish("hello")))

    rig.park(body("old"))
    approve(rig, "publish")
    rig.park(body("old"))
    assert (rig.did, rig.journal.ready()) == ([], [])
    if name == "old":
        approve(rig, "gated")
        rig.run(body(name))  # Under the approval that it has.
    else:
        run_and_approve(rig, body(name))
    assert rig.did == ["hello"]


def test_two_branches_that_mean_the_same_approved_effect_both_make_it(rig):
    @approval_gate
    @side_effect
    async def publish():
        rig.did.append("hello")

    body = behind_a_gate(rig, in_a_scope("second", publish), after_gate=publish)
    rig.park(body)
    approve(rig, "publish")
    rig.park(body)
    run_and_approve(rig, body)
    assert rig.did == ["hello"] * 2


def test_a_late_effect_with_a_key_finishes_the_effects_inside_it(rig, mail):
    @approval_gate
    @side_effect(key="once")
    async def publish():
        await mail("hello")

    body = behind_a_gate(rig, in_a_scope("second", publish))
    rig.park(body)
    approve(rig, "publish")
    rig.park(body)
    assert (rig.did, rig.journal.effect("once").state) == (["hello"], "done")


@pytest.mark.parametrize("renamed", [False, True])
def test_a_scope_that_was_first_opened_late_must_be_opened_again_once_it_has_an_effect(rig, mail, renamed):
    async def wait_and_mail():
        await rig.gated("second")
        await mail("hello")

    def body(name):
        return behind_a_gate(rig, in_a_scope(name, wait_and_mail))

    rig.park(body("old"))
    rig.approve_all()
    rig.interrupt_after(body("old"))
    with pytest.raises(Diverged) if renamed else nullcontext():
        run_and_approve(rig, body("new" if renamed else "old"))
    assert rig.did == ["hello"]


def test_a_thread_that_reaches_its_gate_as_the_attempt_closes_keeps_its_approval(rig, monkeypatch):
    @approval_gate
    def publish():
        rig.did.append("published")

    def job():
        go.wait()
        with suppress(BaseException):
            publish()

    def let_it_come():
        go.set()
        threads[-1].join()

    async def body(*, waits=True):
        go.clear()
        threads.append(threading.Thread(target=job))
        threads[-1].start()
        try:
            await rig.gated("first")
        finally:
            if waits:
                await asyncio.to_thread(let_it_come)

    go, threads, refuse = threading.Event(), [], Attempt.refuse_more_records
    rig.park(body)
    approve(rig, "publish")
    with monkeypatch.context() as patch:
        patch.setattr(Attempt, "refuse_more_records", lambda attempt: (refuse(attempt), let_it_come()))
        rig.park(lambda: body(waits=False))
    approve(rig, "gated")
    rig.run(body)
    assert rig.did == ["published"]
