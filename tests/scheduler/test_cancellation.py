"""Cancellation is the same whoever sends it."""

import asyncio
import signal
from contextlib import suppress

import anyio
import pytest

import durable
from durable import durable_step


async def by_timeout(work):
    with suppress(TimeoutError):
        async with asyncio.timeout(0.1):
            await work()


async def by_hand(work):
    task = asyncio.ensure_future(work())
    await asyncio.sleep(0.1)
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)


async def by_anyio(work):
    with anyio.move_on_after(0.1):
        await work()


senders = pytest.mark.parametrize("cancel", [by_timeout, by_hand, by_anyio])


@senders
def test_a_step_is_cut_in_its_callers_task_and_replays_by_being_cut_again(rig, cancel):
    tasks = []

    @durable_step
    async def stuck():
        tasks.append(asyncio.current_task())
        await asyncio.sleep(60)

    async def work():
        tasks.append(asyncio.current_task())
        await stuck()

    async def body():
        await cancel(work)
        return await rig.act("fallback")

    assert rig.run(body) == rig.run(body) == "fallback"
    assert len(tasks) == 3 and tasks[0] is tasks[1]


@senders
def test_an_effect_that_has_begun_finishes(rig, cancel):
    rig.run(lambda: cancel(lambda: rig.act("sent", 0.3)))
    assert rig.did == ["sent"] and rig.journal.effect("sent").state == "done"


@senders
def test_an_effect_that_outlasts_its_shield_is_cut_and_unknown(rig, cancel, monkeypatch):
    monkeypatch.setattr("durable._scheduler.drivers.SHIELD", 0.1)
    rig.run(lambda: cancel(lambda: rig.act("sent", 60)))
    assert rig.did == [] and rig.journal.effect("sent").state == "unknown"


@pytest.mark.parametrize("has_finished", [False, True])
def test_a_branch_that_waited_for_its_shielded_effect_loses_again(rig, monkeypatch, has_finished):
    async def waits_for_its_loser():
        return await rig.race(rig.step("quick", 0.05), rig.act("slow", 0.6 if has_finished else 60))

    async def body():
        tasks = [asyncio.ensure_future(waits_for_its_loser()), asyncio.ensure_future(rig.step("other", 0.2))]
        return await rig.act(await next(asyncio.as_completed(tasks)))

    async def then_wait():
        await body()
        await durable.wait_for_signal("go")

    monkeypatch.setattr("durable._scheduler.in_flight.SHIELD", 0)
    with monkeypatch.context() as patch:
        patch.setattr("durable._scheduler.drivers.SHIELD", 0.8)
        rig.interrupt_after(body)
    assert [type(rig.park(then_wait)) for _ in range(2)] == [durable.Waiting] * 2
    assert rig.did == ["other", "slow"][: 1 + has_finished]


def test_a_branch_whose_timeout_waited_for_its_shielded_effect_loses_again(rig, monkeypatch):
    async def within(seconds, call, name):
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await call(name, 60)
        return name

    async def body():
        tasks = [asyncio.ensure_future(each) for each in (within(0.1, rig.act, "held"), within(0.3, rig.step, "free"))]
        return await rig.act(await next(asyncio.as_completed(tasks)))

    async def then_wait():
        await body()
        await durable.wait_for_signal("go")

    monkeypatch.setattr("durable._scheduler.in_flight.SHIELD", 0)
    with monkeypatch.context() as patch:
        patch.setattr("durable._scheduler.drivers.SHIELD", 0.8)
        rig.interrupt_after(body)
    assert [type(rig.park(then_wait)) for _ in range(2)] == [durable.Waiting] * 2
    assert rig.did == ["free"]


def test_a_shielded_effect_does_not_spin_the_loop_under_anyio(rig):
    async def body():
        loop, turns = asyncio.get_running_loop(), []
        run_once = loop._run_once
        loop._run_once = lambda: turns.append(run_once())
        await by_anyio(lambda: rig.act("sent", 0.6))
        return len(turns)

    assert rig.run(body) < 500


def test_a_timeout_that_never_fired_live_does_not_cut_a_replay_that_is_idle(rig):
    async def limited():
        async with asyncio.timeout(limit):
            return await rig.step("in time", 0.05)

    async def body():
        return await asyncio.gather(limited(), rig.after(delay, rig.step, "first"))

    limit, delay = 30, 0
    first = rig.run(body)
    limit, delay = 0.05, 0.3
    assert rig.run(body) == first


def test_a_result_that_its_caller_never_saw_is_replayed_as_a_cut_and_kept_for_a_retry(rig):
    down = [True]

    @durable_step
    async def together(name):
        rig.ran.append(name)
        if down:
            await barrier.wait()
        if name == "fails" and down:
            raise LookupError
        await asyncio.sleep(0)

    async def body():
        async with asyncio.TaskGroup() as group:
            group.create_task(together("fails")), group.create_task(together("finishes"))

    barrier = asyncio.Barrier(2)
    with pytest.raises(ExceptionGroup):
        rig.run(body)
    assert [event.status for event in rig.journal.show("r").events][1:] == ["failed", "cancelled"]
    down.clear()
    rig.run(body)
    assert sorted(rig.ran) == ["fails", "fails", "finishes"]


def test_a_step_that_swallowed_its_cancellation_does_so_on_replay(rig):
    @durable_step
    async def stubborn():
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(60)
        return "went on"

    async def body():
        task = asyncio.ensure_future(stubborn())
        await rig.step("first", 0.05)
        task.cancel()
        return await task

    assert rig.run(body) == rig.run(body) == "went on"


def test_a_signal_that_a_cancelled_wait_took_goes_to_the_next(rig):
    async def body():
        rig.journal.signal("r", "a", 1, id="a"), rig.journal.signal("r", "b", 2, id="b")
        first = await rig.race(durable.wait_for_signal("a"), durable.wait_for_signal("b"))
        return first + await durable.wait_for_signal("b" if first == 1 else "a")

    rig.interrupt_after(body)
    assert rig.run(body) == 3


def test_a_sync_call_that_a_base_exception_cut_replays_by_waiting_for_it(journal):
    class Timeout(BaseException):
        """As gevent's is."""

    def ring(*_):
        raise Timeout

    ran = []
    stuck = durable_step(name="stuck")(lambda: ran.append("stuck") or signal.pause())
    previous = signal.signal(signal.SIGALRM, ring)
    try:
        for _ in range(2):
            with journal.run("r"):
                signal.setitimer(signal.ITIMER_REAL, 0.2)
                with pytest.raises(Timeout):
                    stuck()
                durable_step(name="fallback")(lambda: ran.append("fallback"))()
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert ran == ["stuck", "fallback"]


def test_a_cancellation_that_an_idle_replay_put_off_stops_the_next_new_call(rig):
    async def body():
        beside = asyncio.ensure_future(rig.after(delay, rig.step, "beside"))
        if delay:
            asyncio.get_running_loop().call_later(delay / 4, asyncio.current_task().cancel)
        await rig.step("main", 0.05)
        await beside
        await rig.gated("pay")
        await rig.act("paid")

    delay = 0
    rig.park(body), rig.approve_all()
    delay = 0.4
    with pytest.raises(asyncio.CancelledError):
        rig.run(body)
    assert rig.did == []
    delay = 0
    rig.run(body)
    assert rig.did == ["paid"]


def test_a_stream_that_was_cancelled_just_before_a_kill_starts_again(world):
    world.write("""
        @durable_step
        async def talk():
            did("talk")
            yield "one"
            await asyncio.sleep(0 if os.path.exists("died-here") else 60)
            yield "two"

        @workflow(id="r", journal=journal)
        async def flow():
            chunks, task = [], asyncio.current_task()
            try:
                async for chunk in talk():
                    chunks.append(chunk)
                    if not os.path.exists("died-here"):
                        asyncio.get_running_loop().call_later(0.05, task.cancel)
            finally:
                die_once()
            return chunks
    """)
    assert world.call("flow()").killed
    assert world.call("flow()").value == ["one", "two"]
    assert world.did == ["talk", "talk"]


def test_a_cancellation_that_comes_while_a_stream_is_being_closed_is_not_lost(rig, monkeypatch):
    monkeypatch.setattr(rig.journal._backend.store, "append_at_once", lambda append: None)  # So that the close waits.

    @durable.durable_step
    async def talk():
        yield "one"
        yield "two"

    async def listen():
        stream = talk()
        await anext(stream)
        asyncio.current_task().cancel()
        await stream.aclose()
        await rig.act("went on")

    async def body():
        [ending] = await asyncio.gather(listen(), return_exceptions=True)
        return type(ending)

    assert rig.run(body) is asyncio.CancelledError
    assert rig.did == []


def test_undos_that_were_cancelled_and_are_not_cancelled_again_leave_their_end_on_record(rig, monkeypatch):
    async def cancel_booking():
        rig.did.append("undone")
        tasks[-1].cancel()
        await asyncio.sleep(0.05)

    @durable.side_effect(key="flight", undo=cancel_booking)
    async def book():
        pass

    async def body():
        tasks.append(asyncio.current_task())
        with suppress(LookupError):
            async with durable.compensating():
                await book()
                raise LookupError
        await rig.act("apologise")

    tasks = []
    with pytest.raises(asyncio.CancelledError):
        rig.run(body)
    rig.interrupt_after(body)
    monkeypatch.delattr("durable._scheduler.scheduler.Scheduler.wait_to_be_cut")
    rig.run(body)
    assert rig.did == ["undone", "apologise"]
