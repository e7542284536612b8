"""Limits on steps and effects."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count, pairwise

import pytest

import durable
from durable import (
    ApprovalPending,
    Journal,
    Limit,
    NotDone,
    Retry,
    RunCancelled,
    UsageError,
    approval_gate,
    durable_step,
    side_effect,
    workflow,
)
from durable.testing import SkippableClock, replay_every_step
from durable.tools import InDoubt
from tests.limits.rig import Gauge, behind, counting, most_in_a_window, occupied
from tests.support.modes import both_modes
from tests.support.world import until

ONE = Limit("one", concurrency=1)


@pytest.fixture
def pool():
    with ThreadPoolExecutor(8) as made:
        yield made


@pytest.fixture
def skipping(url):
    clock = SkippableClock()
    with Journal(url, clock=clock) as made:
        yield made, clock


def is_free(journal, key="one"):
    return not journal._backend.store.is_held(f"limit/0/{key}")


@pytest.mark.parametrize("kind", ["step", "effect", "stream"])
@both_modes
def test_no_more_bodies_run_at_once_than_the_limit_allows(each_journal, mode, kind, pool):
    gauge, limit = Gauge(), Limit("two", concurrency=2)
    decorator = side_effect(key="k:{number}", limit=limit) if kind == "effect" else durable_step(limit=limit)
    body = f"""
        async def body(number):
            with gauge:
                await wait_for_company()
                {"yield" if kind == "stream" else "return"} number
                await sleep(0.01)
    """
    sleep = mode.pick(time.sleep, asyncio.sleep)
    waiting = "async def wait():\n    while gauge.most < 2: await sleep(0.005)\n    await sleep(0.01)"
    wait_for_company = mode.function("\n" + waiting, gauge=gauge, sleep=sleep)
    work = decorator(mode.function(body, gauge=gauge, sleep=sleep, wait_for_company=wait_for_company))
    reading = "[each async for each in work(number)][0]" if kind == "stream" else "await work(number)"
    call = mode.function(f"async def call(number): return {reading}", work=work)

    results = pool.map(lambda number: mode.run(each_journal, f"r{number}", lambda: call(number)), range(8))
    assert (list(results), gauge.most) == (list(range(8)), 2)


def test_each_value_of_a_templated_key_has_a_limit_of_its_own(journal):
    gauges, everyone = {"a": Gauge(), "b": Gauge()}, Gauge()

    @durable_step(limit=Limit("user:{user}", concurrency=1))
    async def work(user, number):
        with gauges[user], everyone:
            while everyone.most < 2:
                await asyncio.sleep(0.005)
            await asyncio.sleep(0.005)

    async def main():
        async with journal.run("r"):
            await asyncio.gather(*(work(user, number) for user in "ab" for number in range(4)))

    asyncio.run(main())
    assert (gauges["a"].most, gauges["b"].most, everyone.most) == (1, 1, 2)


@both_modes
def test_no_window_holds_more_starts_than_the_rate_and_none_is_wasted(skipping, mode):
    journal, clock = skipping
    starts = []
    body = mode.function("async def body(): starts.append(clock.time())", starts=starts, clock=clock)
    work = durable_step(limit=Limit("api", rate=(3, "1h")))(body)
    for number, gap in enumerate([0, 1500, 1500, 0, 0, 700, 0, 0, 0, 5000, 0, 0, 0, 0]):
        clock.advance(gap)
        asked = clock.time()
        mode.run(journal, f"r{number}", work)
        assert starts[-1] < max(asked, starts[-4] + 3600 if number > 2 else 0) + 60
    assert most_in_a_window(starts, 3600) == 3


def test_a_start_that_comes_late_is_counted_from_when_it_came(skipping, monkeypatch):
    journal, clock = skipping
    starts, claim = [], durable._ops.effect._claim

    @side_effect(key="k:{number}", limit=Limit("api", rate=(1, "1h")))
    def send(number):
        starts.append(clock.time())

    with journal.run("r"):
        with monkeypatch.context() as patch:
            patch.setattr(durable._ops.effect, "_claim", lambda *args: (clock.advance("10m"), claim(*args))[1])
            send(1)
        send(2)
    assert starts[1] - starts[0] >= 3600


def test_a_slow_store_does_not_halve_a_rate(skipping, monkeypatch):
    journal, clock = skipping
    starts, claim = [], durable._ops.effect._claim
    monkeypatch.setattr(durable._ops.effect, "_claim", lambda *args: (clock.advance(0.5), claim(*args))[1])
    send = side_effect(key="k:{number}", limit=Limit("api", rate=(10, "1m")), name="send")
    send = send(lambda number: starts.append(clock.time()))
    with journal.run("r"):
        for number in range(30):
            send(number)
    assert (most_in_a_window(starts, 60), starts[-1] - starts[0] < 200) == (10, True)


def test_a_store_that_is_slower_than_the_window_still_lets_calls_start(skipping, monkeypatch):
    journal, clock = skipping
    reads, length = count(), journal._backend.store.length

    def slow_length(stream):
        assert next(reads) < 100
        clock.advance(0.05)
        return length(stream)

    work = durable_step(limit=Limit("api", rate=(1, "50ms")), name="work")(lambda number: number)
    with journal.run("r"):
        monkeypatch.setattr(journal._backend.store, "length", slow_length)
        assert [work(1), work(2)] == [1, 2]


def test_an_effect_that_is_sent_again_after_a_doubt_counts_again(skipping):
    journal, clock = skipping
    starts = []

    @side_effect(key="k:{number}", limit=Limit("api", rate=(2, "1h")), reconcile=lambda: NotDone(final=True))
    def send(number):
        starts.append(clock.time())
        if len(starts) == 1:
            raise InDoubt

    with journal.run("r"):
        send(1), send(2)
    assert (len(starts), most_in_a_window(starts, 3600)) == (3, 2)


def test_each_try_counts_and_neither_a_replay_nor_a_finished_key_does(skipping):
    journal, clock = skipping
    tries, limit = [], Limit("api", rate=(1, "1h"))

    @side_effect(key="once", limit=limit, not_applied=KeyError, retry=Retry(KeyError, initial=0))
    def flaky():
        tries.append(clock.time())
        if len(tries) < 3:
            raise KeyError

    for run_id in ("r", "r", "another"):
        with journal.run(run_id):
            flaky()
    assert [round((after - before) / 3600) for before, after in pairwise(tries)] == [1, 1]
    assert clock.time() - tries[-1] < 600


@both_modes
def test_no_slot_is_held_during_a_backoff_or_a_suspension_or_after_a_failure(journal, clock, mode, monkeypatch):
    seen = []
    monkeypatch.setattr(clock, "wait", lambda seconds: seen.append(is_free(journal)) or 0)
    failing = durable_step(limit=ONE, retry=Retry(KeyError))(mode.function("async def failing(): raise KeyError"))
    with pytest.raises(KeyError):
        mode.run(journal, "fails", failing)
    waiting = mode.function("async def waiting(): await durable.sleep('1d')", durable=durable)
    with pytest.raises(durable.Waiting):
        mode.run(journal, "waits", durable_step(limit=ONE)(waiting))
    assert [*seen, is_free(journal)] == [True] * 3


def test_a_stream_holds_its_slot_until_it_is_closed_or_its_run_ends(journal):
    @durable_step(limit=ONE)
    def words(number):
        yield from "abc"

    with journal.run("r"):
        first = words(1)
        assert (is_free(journal), next(first), is_free(journal)) == (True, "a", False)
        first.close()
        assert is_free(journal)
        next(kept := words(2))
    assert (is_free(journal), kept.gi_frame is None) == (True, False)


def test_a_call_waits_after_its_gate_and_before_its_key_and_says_what_it_waits_behind(each_journal, pool):
    journal = each_journal

    @approval_gate
    @side_effect(key="paid", limit=ONE)
    def pay():
        return "paid"

    flow = workflow(id="r", name="limits.pay", journal=journal)(lambda: pay())
    with occupied(journal, ONE):
        with pytest.raises(ApprovalPending) as pending:
            flow()
        journal.approve(pending.value.approval_id)
        result = pool.submit(flow)
        until(lambda: behind(journal, "r") == [("limit", "one")])
        assert (journal.show("r").waiting_for[0].ref, journal.info("r").status) == ("one", "running")
        assert journal.effects() == []
    assert (result.result(), behind(journal, "r"), journal.verify()) == ("paid", [], [])


@pytest.mark.parametrize("is_freed", [True, False])
@both_modes
def test_a_run_that_is_cancelled_while_it_waits_runs_nothing(journal, mode, pool, is_freed):
    ran = []
    work = durable_step(limit=ONE)(mode.function("async def work(): ran.append(1)", ran=ran))
    with occupied(journal, ONE), Journal(journal.url) as operator:
        result = pool.submit(mode.run, journal, "r", work)
        until(lambda: behind(journal, "r"))
        operator.cancel("r")
        if not is_freed:
            result.exception(30)
    assert (type(result.exception()), ran, is_free(journal)) == (RunCancelled, [], True)


@both_modes
def test_a_grant_that_is_revoked_during_the_wait_lets_nothing_run(journal, mode, pool):
    paid = []
    body = mode.function("async def pay(number): paid.append(number)", paid=paid)
    pay = approval_gate(standing="all")(side_effect(key="paid:{number}", limit=ONE)(body))
    with pytest.raises(ApprovalPending) as pending:
        mode.run(journal, "first", lambda: pay(1))
    journal.approve(pending.value.approval_id, standing="1h")
    with occupied(journal, ONE):
        result = pool.submit(mode.run, journal, "r", lambda: pay(2))
        until(lambda: behind(journal, "r"))
        journal.revoke(journal.grants()[0].id)
    assert (type(result.exception()), paid, is_free(journal)) == (ApprovalPending, [], True)
    journal.approve(result.exception().approval_id)
    mode.run(journal, "r", lambda: pay(2))
    assert paid == [2]


@both_modes
def test_a_drain_ends_a_wait_and_leaves_the_run_ready(journal, mode):
    work = durable_step(limit=ONE)(mode.function("async def work(): return 'done'"))
    flow = workflow(id="r", journal=journal)(mode.function("async def drained(): return await work()", work=work))
    journal.submit(flow)
    with occupied(journal, ONE):
        with journal.worker(drain="1m"):
            until(lambda: journal.info("r").status == "running" and behind(journal, "r"))
        assert "drained" in journal.info("r").detail
    assert [report.outcome for report in journal.recover()] == ["succeeded"]


def test_a_timeout_cuts_a_wait_and_the_line_goes_on(journal):
    @durable_step(limit=ONE)
    async def work(number):
        return number

    async def main():
        async with journal.run("r"):
            with occupied(journal, ONE):
                first = asyncio.create_task(asyncio.wait_for(work(1), 0.1))
                await asyncio.sleep(0.02)
                second = asyncio.create_task(work(2))
                with pytest.raises(TimeoutError):
                    await first
            return await second

    assert (asyncio.run(main()), is_free(journal)) == (2, True)


def test_many_waiters_leave_the_loop_free_and_do_not_each_ask_the_store(journal, monkeypatch):
    order, on_the_loop = [], []

    @durable_step(limit=ONE)
    async def work(number):
        order.append(number)

    async def main():
        async with journal.run("r"):
            with Journal(journal.url) as other, occupied(other, ONE):
                tasks = [asyncio.create_task(work(number)) for number in range(300)]
                await asyncio.sleep(0.1)
                uses, began = counting(journal, monkeypatch), time.monotonic()
                await asyncio.sleep(1)
                assert uses.total() < 100 * (time.monotonic() - began)
            await asyncio.gather(*tasks)

    hold = journal._backend.store.hold
    spy = lambda *args, **options: (on_the_loop.append(asyncio._get_running_loop()), hold(*args, **options))[1]  # noqa: E731
    monkeypatch.setattr(journal._backend.store, "hold", spy)
    asyncio.run(main())
    assert (order, any(on_the_loop)) == (list(range(300)), False)


def test_a_process_with_a_long_line_does_not_keep_a_slot_from_another(journal, pool):
    """Two journal objects share nothing but the store, as two processes do."""
    is_served, calls = threading.Event(), []

    @durable_step(limit=ONE)
    def greedy():
        calls.append(1)
        time.sleep(0.3)

    def hog(number):
        with journal.run(f"hog{number}"):
            while not is_served.is_set() and len(calls) < 12:
                greedy()

    hogs = [pool.submit(hog, number) for number in range(3)]
    until(lambda: calls)
    with Journal(journal.url) as other, other.run("modest"):
        passed_by = durable_step(limit=ONE, name="modest")(lambda: len(calls))()
    is_served.set()
    assert [each.result() for each in hogs] == [None] * 3
    assert passed_by < 8


@pytest.mark.parametrize("between", ["nothing", "a step", "a child", "a thread"])
def test_a_limited_call_inside_another_is_refused(journal, between):
    inner = durable_step(limit=Limit("other", rate=(9, "1s")), name="inner")(lambda: None)

    def in_a_thread():
        with ThreadPoolExecutor(1) as threads:
            threads.submit(durable.bind(inner)).result()

    middle = {
        "nothing": inner,
        "a step": durable_step(name="middle")(lambda: inner()),
        "a child": workflow(id="child", name="limits.middle")(lambda: inner()),
        "a thread": in_a_thread,
    }[between]
    with pytest.raises(UsageError, match=r"inner in run .* is inside outer"), journal.run("r"):
        durable_step(limit=ONE, name="outer")(lambda: middle())()
    assert is_free(journal)


def test_a_sync_call_on_a_loops_thread_is_refused_and_one_in_a_thread_is_not(journal):
    work = durable_step(limit=ONE, name="work")(lambda number: number)

    async def main():
        async with journal.run("r"):
            with pytest.raises(UsageError, match=r"asyncio\.to_thread"):
                work(1)
            return await asyncio.to_thread(work, 2)

    assert asyncio.run(main()) == 2


def test_a_holder_that_waits_for_a_person_does_not_keep_its_run_from_suspending(journal):
    gauge = Gauge()

    @approval_gate
    async def confirm(number):
        with gauge:
            await asyncio.sleep(0.05)

    @durable_step(limit=ONE)
    async def tool(number):
        await confirm(number)
        return number

    @workflow(id="r", journal=journal)
    async def both():
        return await asyncio.gather(tool(1), tool(2))

    with pytest.raises(ApprovalPending) as pending:
        asyncio.run(asyncio.wait_for(both(), 20))
    for approval in pending.value.approval_ids:
        journal.approve(approval)
    assert (asyncio.run(asyncio.wait_for(both(), 20)), gauge.most, is_free(journal)) == ([1, 2], 1, True)


def test_storage_follows_the_keys_in_use_and_prune_takes_the_rest(skipping):
    journal, clock = skipping
    work = durable_step(limit=Limit("user:{user}", concurrency=1, rate=(2, "1m")), name="work")(lambda user: None)
    store, sizes = journal._backend.store, []
    with journal.run("r"):
        for number in range(60):
            work(number), work("regular")
            clock.advance("40s")
            sizes.append(len(store.streams("index/")))
    assert max(sizes) <= 8
    clock.advance("1h")
    journal.prune("1s")
    assert store.streams("index/") == []


def test_a_damaged_count_holds_calls_back_for_a_while_and_no_longer(tmp_path):
    clock = SkippableClock()
    work = durable_step(limit=Limit("api", rate=(1, "1h")), name="work")(lambda number: clock.time())
    with Journal(f"file://{tmp_path}/journal", clock=clock) as journal, journal.run("r"):
        first = work(1)
        [counts] = tmp_path.glob("journal/*/index/starts*.jsonl")
        counts.write_bytes(counts.read_bytes().replace(b"counted", b"cOunted"))
        assert 3600 <= work(2) - first < 7300


def test_limits_work_under_a_forced_replay_and_are_not_there_outside_a_run(journal):
    ran = []
    work = durable_step(limit=Limit("api", concurrency=1, rate=(3, "1h")), name="work")(lambda n: ran.append(n))

    @workflow(id="r", journal=journal, limit=Limit("runs", concurrency=1, rate=(1, "1h")))
    def replayed():
        work(1), work(2), work(3)

    with replay_every_step():
        replayed()
    work(4)
    assert ran == [1, 2, 3, 4]


@both_modes
def test_no_slot_is_held_while_a_retry_has_suspended_its_run(journal, mode):
    retry = Retry(KeyError, initial="1h", maximum="1h", suspend_after="1s")
    failing = durable_step(limit=ONE, retry=retry)(mode.function("async def failing(): raise KeyError"))
    with occupied(journal, Limit("other", concurrency=1)), pytest.raises(durable.Waiting):
        mode.run(journal, "r", failing)
    with occupied(journal, ONE, "next"), pytest.raises(durable.Waiting):
        mode.run(journal, "r", failing)  # It waits out the rest without asking for a slot.


def test_a_schedules_tick_queues_behind_its_limit(journal):
    @workflow(id="tick:{at}", journal=journal, limit=ONE, schedule=durable.Schedule("* * * * *"))
    def ticking(at): ...

    with occupied(journal, ONE):
        assert journal.recover() == []
        assert journal.runs(workflow=durable.describe(ticking).name)[0].waiting_for[0].on == "limit"
    assert {report.outcome for report in journal.recover()} == {"succeeded"}


@pytest.mark.parametrize("timeout", [asyncio.timeout, durable.timeout])
def test_a_holder_whose_wait_is_cancelled_has_its_slot_back_before_it_goes_on(journal, timeout):
    gauge, order = Gauge(), []

    @durable_step(limit=ONE)
    async def holder():
        with suppress(TimeoutError):
            async with timeout(0.8):
                await durable.wait_for_signal("never")
        with gauge:
            order.append("holder")

    @durable_step(limit=ONE)
    async def borrower(number):
        with gauge:
            order.append(number)
            if number == 0:
                await asyncio.sleep(1)

    async def main():
        async with journal.run("r"):
            await asyncio.gather(holder(), borrower(0), borrower(1))

    for _ in ("live", "replayed"):
        asyncio.run(main())
    assert (gauge.most, order.index("holder") < order.index(1), is_free(journal)) == (1, True, True)


def test_a_holder_that_takes_its_slot_back_does_not_wait_for_the_rate(journal):
    limit, order = Limit("one", concurrency=1, rate=(2, "1h")), []

    @durable_step(limit=limit)
    async def work(number):
        if number == 0:
            await durable.wait_for_signal("go")
        elif number == 1:
            await journal.aio.signal("r", "go", None)
        order.append(number)

    async def main():
        async with Journal(journal.url).run("r"):  # Its clock skips no wait.
            first, *others = [asyncio.create_task(work(number)) for number in range(3)]
            await asyncio.wait([first], timeout=10)
            for task in (first, *others):
                task.cancel()

    asyncio.run(main())
    assert order == [1, 0]


def test_a_call_that_the_rate_holds_back_takes_no_slot_and_does_not_keep_asking(journal, monkeypatch):
    @durable_step(limit=Limit("api", concurrency=3, rate=(1, "1h")))
    async def work(): ...

    async def main(patience):
        with Journal(journal.url) as mine:  # Its clock skips no wait.
            async with mine.run(f"r{patience}"):
                uses = counting(mine, monkeypatch)
                with suppress(TimeoutError):
                    await asyncio.wait_for(work(), patience)
                return uses

    asyncio.run(main(60))
    claim_of_another = journal._backend.hold_name("limit/next/api")
    assert asyncio.run(main(0.4))["is_held"] <= 2
    claim_of_another.release()
    assert asyncio.run(main(0.3))["hold"] <= 1  # Only its claim to be next.
