"""The end of a run waits for the calls in flight, and refuses later ones aloud."""

import asyncio

import pytest

import durable


def test_an_effect_that_was_started_and_not_awaited_is_made(rig):
    tasks = []

    async def body():
        tasks.append(asyncio.ensure_future(rig.act("receipt", 0.1)))

    rig.run(body)
    assert rig.did == ["receipt"] and rig.journal.info("r").status == "succeeded"


@pytest.mark.parametrize("kind", ["step", "act"])
@pytest.mark.parametrize("when", ["while it ends", "after its end"])
def test_a_later_call_from_a_leftover_task_is_refused_and_logged(rig, caplog, when, kind):
    async def leftover():
        await (rig.step("first", 0.05) if when == "while it ends" else asyncio.sleep(0.2))
        await getattr(rig, kind)("later")

    async def main():
        async with rig.journal.run("r"):
            task = asyncio.ensure_future(leftover())
        return await asyncio.gather(task, return_exceptions=True)

    [refusal] = asyncio.run(main())
    assert "has ended" in str(refusal) and "was refused" in caplog.text
    assert "later" not in rig.ran + rig.did


def test_a_leftover_wait_is_let_go_and_a_leftover_gate_is_not(rig):
    tasks = []

    async def body(wait):
        tasks.append(asyncio.ensure_future(wait))
        await rig.step("work", 0.1)

    async def sleep():
        await durable.sleep("1h")

    async def main(run_id, wait):
        async with rig.journal.run(run_id):
            await body(wait)

    asyncio.run(main("sleep", sleep()))
    with pytest.raises(durable.ApprovalPending):
        asyncio.run(main("gate", rig.gated("pending")))
    assert [run.status for run in rig.journal.runs()] == ["suspended", "succeeded"]


def test_a_failure_is_not_hidden_by_a_parked_sibling_and_a_retry_keeps_its_approval(rig):
    down = [True]

    @durable.durable_step
    async def flaky():
        await asyncio.sleep(0.1)
        assert not down

    async def body():
        return await asyncio.gather(rig.gated("pending"), flaky())

    with pytest.raises(AssertionError):
        rig.run(body)
    rig.approve_all(), down.clear()
    assert rig.run(body) == ["pending", None]


@pytest.mark.parametrize("wait", [asyncio.sleep, durable.sleep], ids=["unrecorded work", "a timer"])
def test_the_blocks_that_a_leftover_task_is_still_inside_are_undone_the_last_first(rig, wait):
    @durable.side_effect(key="{what}", undo=lambda what: rig.did.append(f"undo {what}"))
    async def book(what):
        pass

    async def trip():
        with durable.scope("trip"):
            async with durable.compensating():
                await book("car")
            async with durable.compensating():
                await book("flight")
                async with durable.compensating():
                    await book("hotel")
                    booked.set()
                    await wait(60)

    async def body():
        tasks.append(asyncio.create_task(trip()))
        await booked.wait()
        await rig.step("last", 0.05)

    booked, tasks = asyncio.Event(), []
    rig.run(body)
    assert rig.did == ["undo hotel", "undo flight"]
