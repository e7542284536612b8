"""A branch parks where it is, and the run suspends only once the others have nothing to do."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import durable
from durable import durable_step


async def gathered(*branches):
    return await asyncio.gather(*branches)


async def grouped(*branches):
    async with asyncio.TaskGroup() as group:
        tasks = list(map(group.create_task, branches))
    return [task.result() for task in tasks]


@pytest.mark.parametrize("together", [gathered, grouped])
def test_the_other_branches_go_on_past_long_steps_and_short_unrecorded_delays(rig, together):
    async def work():
        await rig.step("long", 0.8)
        await rig.after(0.2, rig.act, "sent")

    rig.park(lambda: together(rig.gated("pending"), work()))
    assert rig.did == ["sent"]


@pytest.mark.parametrize("on", ["approval", "signal", "timer", "child"])
def test_a_parked_branch_goes_on_when_its_answer_arrives_meanwhile(rig, clock, on):
    @durable.workflow(id="child")
    async def child():
        await rig.gated("in the child")

    @durable_step
    async def answer():
        await asyncio.sleep(0.2)
        rig.approve_all(), rig.journal.signal("r", "go")
        clock.skipped += 3600
        while not rig.did:
            await asyncio.sleep(0.01)

    async def waiting():
        if on == "signal":
            await durable.wait_for_signal("go")
        elif on == "timer":
            await durable.sleep("1h")
        else:
            await (child() if on == "child" else rig.gated("here"))
        await rig.act("went on")

    rig.run(lambda: gathered(waiting(), answer()))
    assert rig.journal.show("r").attempts == 1


def test_a_step_whose_inner_call_is_parked_does_not_hold_the_run(rig):
    @durable_step
    async def outer():
        await rig.gated("inside")

    pending = rig.park(lambda: gathered(outer(), rig.gated("beside")))
    assert len(pending.approval_ids) == 2


@pytest.mark.parametrize("after_branches", [False, True])
def test_a_run_with_no_other_branch_suspends_at_once(rig, monkeypatch, after_branches):
    monkeypatch.setattr("durable._scheduler.timekeeper.QUIET", 3600)

    async def body():
        if after_branches:
            await gathered(rig.step("a"), rig.step("b"))
            await asyncio.sleep(0)
        await rig.gated("pending")

    assert isinstance(rig.park(body), durable.ApprovalPending)
    with pytest.raises(durable.Waiting), rig.journal.run("sync"):
        durable_step(lambda: durable.sleep("1h"))()


def test_a_thread_parks_while_another_goes_on(journal):
    did = []
    gated = durable.approval_gate(lambda: None)
    slow = durable_step(name="slow")(lambda: time.sleep(0.7))
    send = durable.side_effect(key="send")(lambda: did.append("sent"))
    with pytest.raises(durable.ApprovalPending), journal.run("r"), ThreadPoolExecutor() as pool:
        for job in [pool.submit(durable.bind(gated)), pool.submit(durable.bind(lambda: (slow(), send())))]:
            job.result()
    assert did == ["sent"]


@pytest.mark.parametrize("first", ["a", "b"])
def test_gates_that_queue_behind_a_parked_one_can_be_approved_in_any_order(rig, first):
    async def body():
        slot = asyncio.Semaphore(1)

        async def one(name):
            async with slot:
                return await rig.gated(name)

        return await gathered(one("a"), one("b"))

    rig.park(body)
    ids = {approval.arguments["name"]: approval.id for approval in rig.journal.approvals()}
    rig.journal.approve(ids[first])
    rig.park(body), rig.approve_all()
    assert rig.run(body) == ["a", "b"]


def test_a_sleep_keeps_its_deadline_when_a_failed_sibling_is_tried_again(rig, clock):
    down = [True]

    @durable_step
    async def flaky():
        await asyncio.sleep(0.1)
        assert not down

    async def body():
        await grouped(durable.sleep("1h"), flaky())

    with pytest.raises(ExceptionGroup):
        rig.run(body)
    down.clear()
    clock.skipped = 3601
    rig.run(body)


def test_nobody_is_asked_about_a_gate_that_has_lost_a_race(rig):
    async def body():
        await rig.race(rig.gated("loser"), rig.step("winner", 0.1))
        await durable.wait_for_signal("go")

    rig.park(body)
    assert rig.journal.approvals() == []


def test_a_run_suspends_though_its_own_task_waits_on_a_queue_that_a_parked_branch_feeds(rig, monkeypatch):
    monkeypatch.setattr("durable._scheduler.owner.UNWIND", 0.1)

    async def body():
        queue = asyncio.Queue()

        async def listen():
            await queue.put(await durable.wait_for_signal("message"))

        listener = asyncio.ensure_future(listen())
        return await queue.get(), await listener

    rig.park(body)
    rig.journal.signal("r", "message", "hello")
    assert rig.run(body) == ("hello", None)
