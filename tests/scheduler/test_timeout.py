"""`durable.timeout` is recorded, and has a place in the order."""

import asyncio
from contextlib import suppress

import pytest

import durable
from durable import durable_step


async def limited(duration, work):
    try:
        async with durable.timeout(duration):
            return await work()
    except TimeoutError:
        return "timed out"


def test_it_replays_with_no_wait_even_if_the_duration_was_edited(rig):
    async def body(duration):
        return await rig.act(await limited(duration, lambda: rig.step("stuck", 3600)))

    assert rig.run(lambda: body(0.05)) == rig.run(lambda: body("1h")) == "timed out"
    assert rig.ran == ["stuck"]


@pytest.mark.parametrize("pause", [0, 0.03], ids=["a quicker replay", "the same"])
@pytest.mark.parametrize("what", ["poll", "stream"])
def test_one_that_fired_between_calls_cuts_the_replay_at_the_same_point(rig, what, pause):
    @durable_step
    async def talk():
        for number in range(10**6):
            yield number

    async def body(pause):
        seen = []

        async def poll():
            while True:
                seen.append(await rig.step(len(seen)))
                await asyncio.sleep(pause)

        async def stream():
            async for chunk in talk():
                seen.append(chunk)
                await asyncio.sleep(pause)

        return await limited(0.2, poll if what == "poll" else stream), await rig.act(len(seen) + 1)

    assert rig.run(lambda: body(0.03)) == rig.run(lambda: body(pause))


def test_a_native_timeout_between_calls_diverges_and_names_this_one(rig):
    async def body(pause):
        with suppress(TimeoutError):
            async with asyncio.timeout(0.2):
                await rig.step("first")
                await rig.after(pause, rig.step, "second")
        await rig.act("went on")

    rig.interrupt_after(lambda: body(60))
    with pytest.raises(durable.Diverged, match=r"durable\.timeout"):
        rig.run(lambda: body(0))


def test_one_that_ended_in_time_never_fires_on_replay(rig, clock):
    async def work():
        await rig.step("in time")
        await asyncio.sleep(0.1)
        return "finished"

    rig.interrupt_after(lambda: limited("1m", work))
    clock.skipped = 3600
    assert rig.run(lambda: limited("1m", work)) == "finished"


@pytest.mark.parametrize(("skipped", "expected"), [(60, "paid"), (3601, "timed out")])
def test_it_outlasts_a_suspension_and_once_overdue_starts_nothing(rig, clock, skipped, expected):
    async def pay():
        return await rig.act(await rig.gated("paid"))

    @durable.workflow(id="r", journal=rig.journal)
    async def flow():
        return await limited("1h", pay)

    with pytest.raises(durable.ApprovalPending):
        asyncio.run(flow())
    clock.skipped = skipped
    assert len(rig.journal.ready()) == (expected == "timed out")
    rig.approve_all(), rig.journal.recover()
    assert rig.journal.result("r") == expected and rig.did == ["paid"] * (expected == "paid")


def test_it_cuts_an_effect_at_once(rig, monkeypatch):
    monkeypatch.setattr("durable._scheduler.drivers.SHIELD", 3600)
    assert rig.run(lambda: limited(0.2, lambda: rig.act("stuck", 3600))) == "timed out"
    assert rig.journal.effect("stuck").state == "unknown"


def test_its_firing_keeps_its_place_in_a_race(rig):
    async def body():
        return await rig.race(limited(0.2, lambda: asyncio.sleep(60)), rig.step("step", takes))

    takes = 0.01
    assert rig.run(body) == rig.run(body) == "step"


def test_in_tasks_with_no_scope_each_replays_its_own_outcome(rig):
    async def body():
        branches = (limited(0.3, lambda n=n: rig.step(n, 60 * (n % 2))) for n in range(4))
        return await asyncio.gather(*branches)

    assert rig.run(body) == rig.run(body) == [0, "timed out", 2, "timed out"]


def test_the_outer_of_two_fires_through_the_inner(rig):
    async def body():
        return await limited(0.1, lambda: limited("1h", lambda: rig.step("stuck", 60)))

    assert rig.run(body) == rig.run(body) == "timed out"
    assert [event.status for event in rig.journal.show("r").events if event.kind == "timeout"] == [
        "failed",
        "cancelled",
    ]


@pytest.mark.parametrize("error", [TimeoutError, LookupError])
def test_a_run_that_failed_inside_one_is_tried_again_with_its_time_afresh(rig, clock, error):
    down = [True]

    @durable_step
    async def flaky():
        await asyncio.sleep(60 if down and error is TimeoutError else 0)
        if down:
            raise LookupError
        return "finished"

    async def body():
        async with durable.timeout(0.3 if down else "1m"):
            return await flaky()

    with pytest.raises(error):
        rig.run(body)
    down.clear()
    clock.skipped = 3600
    assert rig.run(body) == "finished"


def test_outside_a_run_it_is_plain_and_in_sync_code_it_is_refused():
    assert asyncio.run(limited(0.01, lambda: asyncio.sleep(60))) == "timed out"
    with pytest.raises(durable.UsageError, match="async with"), durable.timeout(1):
        pass


def test_a_replay_that_gets_further_before_its_timeout_leaves_later_calls_their_records(rig):
    @durable.side_effect
    async def notify():
        rig.did.append("notify")

    async def body(connecting):
        try:
            async with durable.timeout(0.05):
                await asyncio.sleep(connecting)
                durable.uuid4()
                await notify()
        except TimeoutError:
            reference = durable.uuid4()
            await notify()
            return reference

    first = []

    async def slow():
        first.append(await body(60))

    rig.interrupt_after(slow)
    assert [rig.run(lambda: body(0))] == first
    assert rig.did == ["notify"]


def test_a_call_that_a_timeout_turned_away_takes_no_id_from_the_one_after_it(rig, clock):
    async def body(connecting):
        try:
            async with durable.timeout("1h"):
                await asyncio.sleep(connecting)
                clock.skipped += 7200
                await rig.step("ask")
        except TimeoutError:
            await rig.step("ask")

    rig.interrupt_after(lambda: body(0))
    rig.run(lambda: body(60))
    assert rig.ran == ["ask"]


def test_a_block_that_timed_out_is_cut_again_before_it_fails(rig):
    @durable.side_effect(key="flight", undo=lambda: rig.did.append("undone"))
    async def book():
        pass

    async def body():
        try:
            async with durable.timeout(0.5):
                try:
                    async with durable.compensating():
                        await book()
                        await asyncio.sleep(connecting)
                        await rig.act("never")
                except TimeoutError:
                    await rig.act("only if the block's own code times out")
        except TimeoutError:
            return await rig.act("apologise")

    connecting = 60
    rig.interrupt_after(body)
    connecting = 0
    assert rig.run(body) == "apologise"
    assert rig.did == ["undone", "apologise"]
