"""Limits on workflows."""

import asyncio
import threading
import time
from contextlib import ExitStack

import pytest

import durable
from durable import ApprovalPending, Journal, Limit, UsageError, Waiting, durable_step, workflow
from tests.limits.rig import Gauge, behind, counting, occupied
from tests.support.modes import both_modes
from tests.support.world import until

ONE = Limit("one", concurrency=1)


def recorder(journal, limit, name="limits.job"):
    ran = []
    return workflow(id=f"{name}:{{number}}", name=name, journal=journal, limit=limit)(
        lambda number: ran.append(number)
    ), ran


@both_modes
def test_a_run_that_finds_its_limit_full_waits_and_is_ready_once_there_is_room(each_journal, mode):
    journal, ran = each_journal, []
    body = mode.function("async def job(user): ran.append(user); return user", ran=ran)
    job = workflow(id="job:{user}", journal=journal, limit=Limit("user:{user}", concurrency=1))(body)
    with occupied(journal, Limit("user:ann", concurrency=1)):
        lengths = set()
        for _ in range(2):
            with pytest.raises(Waiting, match="behind the limit 'user:ann'") as waiting:
                mode.finish(job("ann"))
            lengths.add(journal._backend.store.length("run/job:ann"))
        assert (waiting.value.run_id, behind(journal, "job:ann")) == ("job:ann", [("limit", "user:ann")])
        assert (journal.show("job:ann").attempts, len(lengths)) == (0, 1)
        assert (mode.finish(job("bob")), journal.ready(), journal.recover()) == ("bob", [], [])
    assert [run.id for run in journal.ready()] == ["job:ann"]
    assert [report.outcome for report in journal.recover()] == ["succeeded"]
    with occupied(journal, Limit("user:ann", concurrency=1), "again"):
        assert mode.finish(job("ann")) == "ann"  # Its result needs no slot.
    assert (ran, journal.verify()) == (["bob", "ann"], [])
    journal.prune(0)
    assert journal._backend.store.streams("index/") == []


def test_queued_runs_start_oldest_first_across_the_workflows_of_a_limit(each_journal):
    ran = []
    flows = [
        workflow(id=f"{name}{{n}}", name=f"limits.{name}", journal=each_journal, limit=ONE)(lambda n: ran.append(n))
        for name in "ab"
    ]
    for number in reversed(range(12)):
        each_journal.submit(flows[number % 3 == 0], number)
    each_journal.recover(concurrency=1)
    assert ran == list(reversed(range(12)))


@pytest.mark.parametrize("starter", ["a worker", "a task queue"])
def test_direct_calls_do_not_pass_a_queue_that_something_would_start(journal, starter):
    job, ran = recorder(journal, ONE)
    is_busy, may_go = threading.Event(), threading.Event()
    busy = workflow(id="busy", name="limits.busy", journal=journal)(lambda: is_busy.set() or may_go.wait(60))
    with Journal(journal.url) as elsewhere, ExitStack() as stack:
        if starter == "a worker":
            journal.submit(busy)
            stack.enter_context(elsewhere.worker(concurrency=1))
            stack.callback(may_go.set)
            assert is_busy.wait(60)
        else:
            journal.on_wake(lambda run_id: None)
        job(0)
        journal.submit(job, 1)
        for _ in range(2):
            with pytest.raises(Waiting, match="behind the limit 'one'"):
                job(2)
    journal.recover()
    assert ran == [0, 1, 2]


def test_a_queue_that_nothing_would_start_holds_up_no_direct_call(journal):
    job, ran = recorder(journal, ONE)
    journal.submit(job, 0)
    with journal.worker():
        until(lambda: ran)
    journal.submit(job, 1)
    job(2)
    assert ran == [0, 2]


def test_each_of_many_keys_has_its_front_found(each_journal):
    limit = Limit("user:{user}", concurrency=2)
    job = workflow(id="{user}:{n}", name="limits.users", journal=each_journal, limit=limit)(lambda user, n: None)
    sizes = [1, 18, 3, 1, 16, 1]
    for user, size in enumerate(sizes):
        for number in range(size):
            each_journal.submit(job, user, number)
    fronts = [f"{user}:{number}" for user, size in enumerate(sizes) for number in range(min(size, 2))]
    assert [run.id for run in each_journal.ready()] == fronts


def test_the_rate_counts_a_start_and_a_retry_and_not_a_run_that_carries_on(each_journal, clock):
    journal = each_journal

    @workflow(id="{name}", journal=journal, limit=Limit("runs", concurrency=1, rate=(2, "1h")))
    def rated(name):
        if name == "fails":
            raise KeyError
        return durable.wait_for_signal("go")

    for name in ("fails", "waits", "third", "fourth"):
        journal.submit(rated, name)
    assert [(each.id, each.outcome) for each in journal.recover()] == [("fails", "failed"), ("waits", "suspended")]
    journal.retry("fails")
    journal.signal("waits", "go")
    journal.recover(concurrency=1)
    assert (journal.info("waits").status, behind(journal, "fails")) == ("succeeded", [("limit", "runs")])
    clock.skipped += 3601
    assert [each.id for each in journal.recover()] == ["fails", "third"]


def test_the_death_of_a_holder_frees_its_slot_for_a_worker_that_nobody_tells(world):
    world.write("""
        @durable_step(limit=Limit("one", concurrency=1))
        def hog():
            did("holding")
            wait_for_file("never")

        def hold():
            with journal.run("holder"):
                hog()
    """)
    holder = world.start("hold()")
    until(lambda: world.did)
    job, ran = recorder(world.journal, ONE)
    with world.journal.worker():
        for number in range(3):
            world.journal.submit(job, number)
        time.sleep(0.3)
        assert ran == []
        holder.kill()
        until(lambda: len(ran) == 3)
    assert ran == [0, 1, 2]


def test_a_run_that_is_cancelled_or_that_nobody_can_start_holds_up_no_other(journal):
    ran = []

    @workflow(id="{number}", journal=journal, limit=ONE, ignore="connection")
    def needy(number, connection=None):
        ran.append(number)

    journal.submit(needy, 0)
    journal.submit(needy, 1, connection=object())
    journal.submit(needy, 2)
    journal.cancel("0")
    assert [each.outcome for each in journal.recover()] == ["needs caller", "succeeded"]
    journal.on_wake(lambda run_id: None)
    journal.submit(needy, 3)
    journal.recover("3")
    assert (ran, len(journal._backend.store.tagged("queue/"))) == ([2, 3], 1)


@pytest.mark.parametrize("limit", [Limit("one", concurrency=5), None])
def test_a_deploy_that_raises_or_drops_a_limit_applies_to_the_runs_that_are_queued(journal, limit):
    job, _ = recorder(journal, ONE)
    with occupied(journal, ONE):
        journal.submit(job, 1)
        assert journal.recover() == []
        _, ran = recorder(journal, limit)
        journal.recover()
        assert ran == [1]


def test_the_queue_survives_a_migration(journal, tmp_path):
    for number in range(3):
        journal.submit(recorder(journal, ONE)[0], number)
    durable.migrate(journal.url, f"file://{tmp_path}/copy")
    with Journal(f"file://{tmp_path}/copy") as copy:
        _, ran = recorder(copy, ONE)
        with occupied(copy, ONE):
            assert copy.recover() == []
        copy.recover(concurrency=1)
    assert ran == [0, 1, 2]


def test_waiting_for_a_limit_does_not_hide_that_a_gated_body_was_interrupted(journal):
    @durable.approval_gate
    def risky():
        raise KeyboardInterrupt

    flow = workflow(id="r", name="limits.risky", journal=journal, limit=ONE)(lambda: risky())
    with pytest.raises(ApprovalPending) as pending:
        flow()
    journal.approve(pending.value.approval_id)
    with pytest.raises(KeyboardInterrupt):
        flow()
    with occupied(journal, ONE), pytest.raises(Waiting):
        flow()
    with pytest.raises(ApprovalPending, match="was interrupted"):
        flow()


def test_a_run_that_keeps_dying_is_set_aside_though_it_queues_in_between(journal):
    @workflow(id="r", journal=journal, limit=ONE)
    def dies():
        raise SystemExit

    journal.submit(dies)
    for number in range(5):
        with occupied(journal, ONE, f"occupier{number}"):
            journal.recover("r")
        assert behind(journal, "r") == [("limit", "one")]
        journal.recover("r")
    assert [each.outcome for each in journal.recover("r")] == ["set aside"]


def test_children_take_turns_and_finish_within_their_parents_attempt(journal):
    gauge = Gauge()

    @durable_step
    async def work():
        with gauge:
            await asyncio.sleep(0.02)

    @workflow(id="{run_id}/{number}", limit=Limit("children of {run_id}", concurrency=2))
    async def child(number):
        await work()
        return number

    @workflow(id="parent", journal=journal)
    async def parent():
        return await asyncio.gather(*map(child, range(12)))

    assert (asyncio.run(parent()), gauge.most) == (list(range(12)), 2)


@both_modes
def test_a_parent_goes_on_when_its_queued_child_has_room(each_journal, mode):
    journal = each_journal
    child = workflow(id="child", limit=ONE)(mode.function("async def queued_child(): return 7"))
    body = mode.function("async def patient_parent(): return await child()", child=child)
    with occupied(journal, ONE):
        with pytest.raises(Waiting, match="limit 'one'"):
            mode.finish(workflow(id="parent", journal=journal)(body)())
        assert (behind(journal, "child"), journal.ready()) == ([("limit", "one")], [])
    assert [run.id for run in journal.sweep(lambda run: run.parent is None)] == ["parent"]
    journal.recover()
    assert journal.result("parent") == 7


@pytest.mark.parametrize(
    ("outer", "inner", "is_refused"),
    [
        ("workflow", "step", True),
        ("workflow", "workflow", True),
        ("step", "other workflow", True),
        ("workflow", "other step", False),
        ("workflow", "other workflow", False),
    ],
)
def test_only_what_could_deadlock_is_refused_inside_a_limit(journal, outer, inner, is_refused):
    def limited(kind, name, body):
        limit = Limit("other", concurrency=1) if "other" in kind else ONE
        name = f"limits.{name}"
        return (durable_step(name=name, limit=limit) if "step" in kind else workflow(id=name, name=name, limit=limit))(
            body
        )

    inside = limited(inner, "inner", lambda: 7)
    flow = workflow(id="r", name="limits.top", journal=journal)(lambda: limited(outer, "outer", lambda: inside())())
    if is_refused:
        with pytest.raises(UsageError, match="limit"):
            flow()
    else:
        assert flow() == 7


def drain_a_queue(url, size, monkeypatch):
    """Gives the uses of the store for each run, and the furthest that any was from its turn."""
    gauge, ran = Gauge(), []
    with Journal(url, namespace=f"of{size}") as journal:

        @workflow(id="{number}", journal=journal, limit=Limit("three", concurrency=3))
        def queued(number):
            with gauge:
                ran.append(number)
                time.sleep(0.002)

        for number in range(size):
            journal.submit(queued, number)
        uses, began = counting(journal, monkeypatch), time.process_time()
        with journal.worker(concurrency=8):
            until(lambda: len(ran) == size, 200)
        print(f"{size} runs: {uses.total() / size:.0f} uses, {1000 * (time.process_time() - began) / size:.1f} ms each")
        assert (len(journal.runs("succeeded")), gauge.most <= 3) == (size, True)
    return uses.total() / size, max(abs(number - place) for place, number in enumerate(ran))


def test_a_long_queue_drains_in_order_at_a_flat_cost(journal, monkeypatch):
    (few, _), (many, disorder) = (drain_a_queue(journal.url, size, monkeypatch) for size in (20, 160))
    assert many < 1.5 * few
    assert disorder < 50


@pytest.mark.long
@pytest.mark.timeout(0)
def test_a_thousand_runs_behind_a_limit_all_finish_at_a_flat_cost(url, monkeypatch):
    (few, _), (many, disorder) = (drain_a_queue(url, size, monkeypatch) for size in (100, 1000))
    print(f"at most {disorder} places out of turn")
    assert many < 1.5 * few
    assert disorder < 50
