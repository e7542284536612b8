"""Trying a run again changes nothing that its other branches had settled."""

import asyncio
from contextlib import suppress

import pytest

import durable
from durable import durable_step, side_effect, workflow


def test_the_winner_of_a_close_race_stays_when_a_failed_sibling_is_tried_again(rig):
    @durable_step
    async def enrich():
        await asyncio.sleep(0.02)
        if is_down:
            raise ConnectionError

    async def body():
        sibling = asyncio.ensure_future(enrich())
        await rig.act(await rig.race(rig.step("a", 0.1), rig.step("b", 0.1)))
        await sibling

    is_down = True
    with pytest.raises(ConnectionError):
        rig.run(body)
    is_down = False
    rig.run(body)
    assert rig.did == ["a"]


def test_a_key_of_a_block_that_timed_out_does_not_pass_for_done(rig):
    @side_effect(key="flight", undo=lambda: rig.did.append("cancelled"))
    async def book():
        rig.did.append("booked")

    async def body():
        for takes in (60, 0):
            with suppress(TimeoutError):
                async with asyncio.timeout(None) as limit, durable.compensating():
                    await book()
                    if takes:
                        limit.reschedule(asyncio.get_running_loop().time() + 0.05)
                    await rig.step("confirm", takes)

    with pytest.raises(durable.EffectUndone, match="is to be undone"):
        rig.run(body)
    assert rig.did == ["booked", "cancelled"]


@pytest.mark.parametrize("company", ["inside a timeout", "beside a sleep"])
def test_a_fork_goes_on_from_a_point_where_a_timer_was_open(rig, company):
    @durable_step(name="write")
    async def write():
        rig.ran.append("write")

    async def work():
        await rig.step("ask", 0.02)
        await write()

    @workflow(id="r", journal=rig.journal)
    async def flow():
        if company == "beside a sleep":
            await asyncio.gather(durable.sleep(0.2), work())
        else:
            async with durable.timeout(60):
                await work()

    asyncio.run(flow())
    rig.journal.fork("r", at="write", new_id="fork")
    rig.journal.resume("fork")
    assert rig.journal.info("fork").status == "succeeded"
    assert rig.ran == ["ask", "write", "write"]


@pytest.mark.parametrize("in_a_task", [False, True])
def test_a_failed_effect_does_not_run_once_its_correction_has(rig, monkeypatch, in_a_task):
    monkeypatch.setattr("durable._scheduler.timekeeper.STALL", 0.1)

    @side_effect(key="pay:{amount}", not_applied=ConnectionError)
    async def pay(amount):
        if is_down:
            raise ConnectionError
        rig.did.append(amount)

    async def body(amount):
        await (asyncio.ensure_future(pay(amount)) if in_a_task else pay(amount))

    is_down = True
    with pytest.raises(ConnectionError):
        rig.run(lambda: body(250))
    is_down = False
    rig.interrupt_after(lambda: body(200))
    with pytest.raises(durable.Diverged):
        rig.run(lambda: body(250))
    assert rig.did == [200]


def test_a_stream_that_a_failed_sibling_cut_starts_again_though_another_branch_called_later(rig, monkeypatch):
    monkeypatch.setattr("durable._scheduler.timekeeper.STALL", 0.2)

    @durable_step
    async def talk():
        yield "one"
        await asyncio.sleep(60 if is_down else 0)
        yield "two"

    @durable_step
    async def enrich():
        await asyncio.sleep(0.05)
        if is_down:
            raise ConnectionError

    async def listen():
        return [chunk async for chunk in talk()]

    async def body():
        has_ended = asyncio.Event()

        async def group():
            try:
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(enrich())
                    heard = tasks.create_task(listen())
                return heard.result()
            finally:
                has_ended.set()

        async def later():
            await has_ended.wait()
            return await rig.step("later")

        return await asyncio.gather(group(), later())

    is_down = True
    with pytest.raises(ExceptionGroup):
        rig.run(body)
    is_down = False
    assert rig.run(body) == [["one", "two"], "later"]


def test_a_jump_of_the_clock_does_not_lengthen_the_wait_for_a_cut_that_never_comes(rig, monkeypatch):
    monkeypatch.setattr("durable._scheduler.timekeeper.STALL", 0.2)

    @durable_step
    async def fetch():
        if is_down:
            raise LookupError

    @durable_step
    async def slow():
        if is_down:
            rig.journal._backend.clock.skipped += 86_400
            await asyncio.sleep(60)
        return "in time"

    async def limited():
        await rig.step("before", 0.05)
        with suppress(TimeoutError):
            async with asyncio.timeout(0.2 if is_down else None):
                answers.append(await slow())
        await rig.step("afterwards")

    async def body():
        failure, _ = await asyncio.gather(fetch(), limited(), return_exceptions=True)
        if failure:
            raise failure

    is_down, answers = True, []
    with pytest.raises(LookupError):
        rig.run(body)
    is_down = False
    rig.run(body)
    assert answers == ["in time"]
