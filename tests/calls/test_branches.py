"""Parallel branches: their failures, their timeouts and their waits."""

import asyncio
from contextlib import suppress

import pytest

import durable
from durable import durable_step, side_effect


def run(journal, body):
    async def flow():
        async with journal.run("r"):
            return await body()

    return asyncio.run(flow())


def test_tasks_finish_on_replay_in_the_order_that_they_did(journal):
    async def body():
        turns = [asyncio.Event() for _ in range(4)]
        turns[3].set()

        @durable_step
        async def work(number):
            await turns[number].wait()
            return number

        finished = []
        for task in asyncio.as_completed([work(number) for number in range(4)]):
            finished.append(await task)
            turns[finished[-1] - 1].set()
        return finished

    assert run(journal, body) == run(journal, body) == [3, 2, 1, 0]


def test_one_more_attempt_retries_every_branch_that_failed(journal):
    down = [True]

    @durable_step
    async def fetch(number):
        if down:
            raise ConnectionError
        return number

    def body():
        return asyncio.gather(*map(fetch, range(4)))

    with pytest.raises(ConnectionError):
        run(journal, body)
    down.clear()
    assert run(journal, body) == [0, 1, 2, 3]


def test_a_timeout_still_cancels_a_step_after_a_sibling_has_parked(journal):
    hang = durable_step(name="hang")(asyncio.sleep)

    @durable.approval_gate
    async def gated(): ...

    async def body():
        parked = asyncio.ensure_future(gated())
        with suppress(TimeoutError):
            async with asyncio.timeout(0.8):
                await hang(3600)
        await parked

    with pytest.raises(durable.ApprovalPending):
        run(journal, body)


def test_a_waiting_branch_holds_up_neither_a_working_one_nor_an_approved_one(journal):
    did = []

    @durable_step
    async def draft():
        await asyncio.sleep(0.1)

    @side_effect(key="mail")
    async def mail():
        did.append("mail")

    @durable.approval_gate
    async def refund():
        did.append("refund")

    async def work():
        await draft(), await mail(), await refund()

    async def body():
        await asyncio.gather(durable.sleep("14 days"), work())

    with pytest.raises(durable.ApprovalPending) as pending:
        run(journal, body)
    journal.approve(pending.value.approval_id)
    with pytest.raises(durable.Waiting):
        run(journal, body)
    assert did == ["mail", "refund"]


def test_the_first_of_two_signals_wins(journal):
    async def body():
        waits = [asyncio.ensure_future(durable.wait_for_signal(name)) for name in ("paid", "abort")]
        [first], [other] = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        other.cancel()
        with suppress(asyncio.CancelledError):
            await other
        return first.result()

    with pytest.raises(durable.Waiting):
        run(journal, body)
    journal.signal("r", "abort", "aborted")
    assert run(journal, body) == run(journal, body) == "aborted"


def test_a_task_that_a_streams_consumer_starts_cannot_make_calls_either(journal):
    @durable_step
    def talk():
        yield "refund"

    @side_effect(key="k")
    async def act(): ...

    async def body():
        for _ in talk():
            await asyncio.gather(act())

    with pytest.raises(durable.UsageError, match="is open"):
        run(journal, body)


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_an_async_run_in_a_thread_outlives_the_main_thread(world):
    world.write("""
        import threading

        @side_effect
        async def act(): did("act")

        @workflow(id="r", journal=journal)
        async def flow():
            threading.main_thread().join()
            await act()

        def start():
            threading.Thread(target=asyncio.run, args=[flow()]).start()
    """)
    world.call("start()")
    assert world.did == ["act"] and world.journal.info("r").status == "succeeded"
