"""A call with no outcome waits until the replay has ended. After a stall, the records alone decide."""

import asyncio
from contextlib import suppress

import pytest

import durable
from durable import Diverged, durable_step, side_effect


def test_a_loser_that_was_killed_in_flight_does_not_run_before_the_winner_is_replayed(rig):
    async def loser():
        await rig.step("loser", takes)
        return await rig.act("the loser's")

    async def body():
        tasks = [asyncio.ensure_future(loser()), asyncio.ensure_future(rig.after(delay, rig.step, "winner"))]
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        if tasks[1].done():
            await rig.act("the winner's")
        if not takes:
            tasks[0].cancel()

    takes, delay = 60, 0
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("durable._scheduler.in_flight.HURRIED", 0)
        rig.interrupt_after(body)
    takes, delay = 0, 0.1
    rig.run(body)
    assert rig.did == ["the winner's"]


def test_a_call_that_is_cancelled_at_the_barrier_is_expected_by_later_replays(rig):
    async def branch():
        with durable.scope("branch"):
            try:
                await rig.after(delay, rig.step, "only on replay")
            except asyncio.CancelledError:
                await rig.step("clean up")

    async def body():
        task = asyncio.ensure_future(branch())
        await rig.after(0.05, rig.step, "first")
        if not delay:
            task.cancel()
            await task
            await rig.gated("end")

    delay = 60
    rig.interrupt_after(body)
    delay = 0
    rig.park(body), rig.park(body)
    assert rig.ran == ["first", "clean up"]


def test_a_step_that_was_killed_is_re_entered_for_its_inner_records(rig):
    @durable_step
    async def outer():
        await rig.act("inner")
        await rig.gated("inside")

    async def body():
        await asyncio.wait_for(asyncio.gather(outer(), rig.after(0.05, rig.act, "beside")), 5)

    rig.park(body), rig.approve_all(), rig.run(body)
    assert rig.did == ["inner", "beside"]


def test_after_a_stall_a_step_goes_ahead_and_an_effect_does_not(rig, short_stall):
    async def body(word):
        async def branch():
            await rig.act(await rig.step(word))

        await asyncio.gather(branch())

    rig.interrupt_after(lambda: body("old"))
    with pytest.raises(Diverged, match="independent=True"):
        rig.run(lambda: body("new"))
    assert (rig.ran, rig.did) == (["old", "new"], ["old"])


def test_an_effect_goes_ahead_of_an_old_prompt_and_later_replays_do_not_wait_for_that(rig, short_stall, monkeypatch):
    async def body(prompt):
        await asyncio.gather(rig.step(prompt))
        await rig.act("sent")
        await rig.gated("end")

    rig.interrupt_after(lambda: asyncio.gather(rig.step("old")))
    rig.park(lambda: body("new")), rig.approve_all()
    monkeypatch.setattr("durable._scheduler.timekeeper.STALL", 3600)
    rig.run(lambda: body("new"))
    assert rig.did == ["sent"]


@pytest.mark.parametrize("independent", [True, False])
def test_only_an_independent_scope_goes_ahead_of_an_effect_that_is_queued_behind_it(rig, short_stall, independent):
    async def body(names):
        slot = asyncio.Semaphore(1)

        async def one(name):
            async with slot, durable.scope(name, independent=independent):
                await rig.act(name)

        await asyncio.gather(*map(one, names))

    rig.interrupt_after(lambda: body(["old"]))
    with suppress(Diverged):
        rig.run(lambda: body(["new", "old"]))
    assert rig.did == ["old", "new"][: 1 + independent]


def test_a_run_does_not_succeed_by_another_path_than_the_one_that_made_its_effects(rig, short_stall):
    rig.interrupt_after(lambda: asyncio.gather(rig.act("sent")))
    with pytest.raises(Diverged, match="recorded call to act"):
        rig.run(lambda: asyncio.sleep(0))
    assert rig.journal.info("r").status == "interrupted"


def test_a_sync_call_on_the_loop_is_judged_at_once(rig):
    new = side_effect(name="new", key="new")(lambda: rig.did.append("new"))
    approved = durable.approval_gate(lambda: rig.did.append("approved"))

    async def body(call):
        async def sync_branch():
            call()

        await asyncio.gather(rig.after(delay, rig.act, "other"), rig.after(0.1 - delay, sync_branch))

    delay = 0
    rig.park(lambda: body(approved)), rig.approve_all()
    delay = 0.1
    with pytest.raises(Diverged, match="could be a repeat"):
        rig.run(lambda: body(new))
    rig.run(lambda: body(approved))
    assert rig.did == ["other", "approved"]


@pytest.mark.parametrize("through", [lambda call: call, lambda call: asyncio.wait_for(call, 60)], ids=["", "a task"])
def test_a_retry_under_a_semaphore_finishes_and_so_do_its_replays(rig, short_stall, through):
    down = [True]

    @durable_step
    async def draft(number):
        if down and number < 2:
            raise ConnectionError

    async def body():
        slots = asyncio.Semaphore(2)

        async def one(number):
            async with slots:
                await through(draft(number))
                await rig.act(number + 1)

        if errors := list(filter(None, await asyncio.gather(*map(one, range(5)), return_exceptions=True))):
            raise BaseExceptionGroup("some failed", errors)
        await rig.gated("end")

    with pytest.raises(ExceptionGroup):
        rig.run(body)
    down.clear()
    rig.park(body), rig.approve_all(), rig.run(body)
    assert sorted(rig.did) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("around", [lambda body: body, durable_step], ids=["in the run", "in a step"])
def test_the_task_that_gets_a_slot_from_a_retried_one_repeats_no_effect_under_a_new_key(rig, short_stall, around):
    @durable_step
    async def draft():
        if prompts == ["old"]:
            raise ConnectionError

    @around
    async def body():
        slot = asyncio.Semaphore(1)

        async def failing():
            async with slot:
                await draft()

        async def sending():
            async with slot:
                await rig.act(await rig.step(f"the answer to the {prompts[0]} prompt"))

        if errors := list(filter(None, await asyncio.gather(failing(), sending(), return_exceptions=True))):
            raise errors[0]

    prompts = ["old"]
    with pytest.raises(ConnectionError):
        rig.run(body)
    prompts[0] = "new"
    with pytest.raises(Diverged):
        rig.run(body)
    assert rig.did == ["the answer to the old prompt"]


@pytest.mark.parametrize("how", ["another error", "from it", "itself"])
@pytest.mark.parametrize("through", [lambda branch: branch, asyncio.gather], ids=["in the lane", "in a task"])
def test_an_error_in_a_handler_during_a_replay_does_not_reopen_what_it_was_handling(rig, how, through):
    declined, broken = [True], []

    @side_effect(key="visa", not_applied=LookupError)
    async def visa():
        if declined:
            raise LookupError
        rig.did.append("visa")

    async def pay():
        try:
            await visa()
        except LookupError as error:
            if broken and how == "itself":
                raise
            if broken:
                raise RuntimeError from (error if how == "from it" else None)
            await rig.act("amex")

    async def body():
        await through(pay())
        await rig.gated("end")

    rig.park(body), rig.approve_all(), declined.clear(), broken.append(True)
    with pytest.raises((RuntimeError, LookupError)):
        rig.run(body)
    broken.clear()
    rig.run(body)
    assert rig.did == ["amex"]
