"""Tasks get their outcomes in the order of the run's lines."""

import asyncio
import json
import time
from contextlib import suppress

import pytest

import durable
from durable import durable_step
from durable._ops import undo


def lines(journal):
    return [json.loads(line) for line in journal._backend.store.read("run/r")]


@pytest.mark.parametrize("depth", [0, 1, 3, 12])
def test_the_winner_of_a_race_wins_again_however_many_tasks_it_passes_through(rig, depth):
    async def nested(depth):
        return (await asyncio.gather(nested(depth - 1)))[0] if depth else await rig.step("quick")

    async def body():
        tasks = [asyncio.ensure_future(rig.step("slow", 0.1)), asyncio.ensure_future(nested(depth))]
        first = await next(asyncio.as_completed(tasks))
        await rig.act(first)
        return first, await asyncio.gather(*tasks)

    assert rig.run(body) == rig.run(body) == ("quick", ["slow", "quick"])


@pytest.mark.parametrize("what_fails", ["step", "child"])
def test_a_branch_that_leaves_a_failed_block_wins_again(rig, monkeypatch, what_fails):
    monkeypatch.setattr(undo, "effects_of_run", lambda *run, read=undo.effects_of_run: time.sleep(0.02) or read(*run))

    async def fail():
        raise LookupError

    failing = durable_step(fail) if what_fails == "step" else durable.workflow(id="child", journal=rig.journal)(fail)

    async def through_a_block():
        with durable.scope("block"), suppress(LookupError):
            async with durable.compensating():
                await asyncio.gather(failing())
        return "the block"

    async def body():
        tasks = [asyncio.ensure_future(through_a_block()), asyncio.ensure_future(rig.step("slow", 0.5))]
        order = [await each for each in asyncio.as_completed(tasks)]
        return await rig.act(order[0])

    rig.interrupt_after(body)
    assert rig.run(body) == "the block" and rig.did == ["the block"]


def test_a_later_outcome_waits_for_a_call_that_is_slower_to_be_made_on_replay(rig):
    async def body(delay):
        return await rig.race(rig.after(delay, rig.step, "first"), rig.step("second", 0.1))

    assert rig.run(lambda: body(0)) == rig.run(lambda: body(0.2)) == "first"


def test_the_order_is_that_of_the_lines_when_the_clock_runs_backwards(rig, clock):
    @durable_step
    async def step(name, takes):
        await asyncio.sleep(takes)
        clock.skipped -= 60
        return name

    async def body():
        return [await each for each in asyncio.as_completed([step("b", 0.05), step("c", 0.1), step("a", 0)])]

    assert rig.run(body) == rig.run(body) == ["a", "b", "c"]


def test_a_pool_of_workers_takes_the_same_items_on_replay(rig):
    async def body():
        items, taken = list(range(9)), {"x": [], "y": []}

        async def worker(name, takes):
            with durable.scope(name):
                while items:
                    taken[name].append(await rig.step(items.pop(), takes))

        await asyncio.gather(worker("x", 0.05), worker("y", 0.005))
        return taken

    first = rig.run(body)
    assert rig.run(body) == first and len(first["y"]) > len(first["x"]) and len(rig.ran) == 9


def test_the_chunks_of_two_streams_merge_in_the_same_order(rig):
    @durable_step
    async def talk(name, pause):
        for number in range(3):
            await asyncio.sleep(pause)
            yield f"{name}{number}"

    async def body():
        merged = []

        async def read(name, pause):
            async for chunk in talk(name, pause):
                merged.append(chunk)

        await asyncio.gather(read("a", 0.07), read("b", 0.02))
        return merged

    first = rig.run(body)
    assert rig.run(body) == first and first[0] == "b0"


def test_the_lines_inside_a_finished_step_are_not_waited_for(rig):
    @durable_step
    async def outer():
        return await asyncio.gather(rig.step("a"), rig.act("b"))

    async def body():
        await asyncio.gather(outer(), rig.step("c", 0.05))

    rig.interrupt_after(body)
    rig.run(lambda: asyncio.wait_for(asyncio.gather(body(), rig.act("new")), 5))
    assert rig.did == ["b", "new"]


def test_a_run_with_one_branch_takes_no_turns_and_stores_no_order(rig, monkeypatch):
    monkeypatch.setattr("durable._scheduler.order.Order.reserve", lambda *args, **options: 1 / 0)

    @durable_step
    async def outer():
        inner = await rig.step("inner")
        asyncio.get_running_loop().call_later(60, print)  # As a connection pool leaves one behind.
        return inner

    async def body():
        return [await rig.step("a"), await outer(), durable.now().year > 0, await rig.act("b")]

    assert rig.run(body) == rig.run(body) == ["a", "inner", True, "b"]
    assert not [line for line in lines(rig.journal) if "behind" in line]


def test_a_new_value_in_one_branch_does_not_make_a_call_in_another_seem_later_than_it_was(rig, monkeypatch):
    monkeypatch.setattr("durable._scheduler.timekeeper.STALL", 0.3)

    async def draw():
        with durable.scope("draw"):
            durable.uuid4()
        await asyncio.sleep(60)

    async def body(winner, drawing, loser):
        branches = rig.after(winner, rig.step, "won"), rig.after(drawing, draw), rig.after(loser, rig.act, "lost")
        return await rig.act(await rig.race(*branches))

    rig.interrupt_after(lambda: body(0, 60, 60))
    rig.interrupt_after(lambda: body(0.1, 0, 0.05))  # The loser is cancelled at the barrier, and so is on record.
    assert rig.run(lambda: body(0, 0, 0.1)) == "won"
    assert rig.did == ["won"]
