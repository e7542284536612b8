"""The waits between tries: suspending for them, and what a resume, a crash and a drain leave of them."""

import asyncio
from contextlib import suppress
from itertools import pairwise

import pytest

import durable
from durable import ApprovalPending, Journal, Retry, Waiting, approval_gate, durable_step, side_effect, workflow
from durable.testing import replay_every_step
from tests.support.clocks import SetClock
from tests.support.modes import both_modes
from tests.support.world import World, until

PATIENT = Retry(OSError, attempts=4, initial=100, jitter=0, maximum="1h", suspend_after="30s")
FLAKY = """
    async def ask():
        tries.append(clock.time())
        if len(tries) <= failures:
            raise OSError("busy")
        return len(tries)
"""


@pytest.fixture
def clock():
    return SetClock()


def flaky(mode, clock, failures):
    tries = []
    return mode.function(FLAKY, tries=tries, clock=clock, failures=failures), tries


def gaps(tries):
    return [round(after - before, 3) for before, after in pairwise(tries)]


def calling(mode, journal, call):
    source = "\nasync def flow():\n    return await call()"
    return workflow(id="r", journal=journal)(mode.function(source, call=call))


@both_modes
def test_the_count_and_the_backoff_survive_suspensions_and_early_resumes(each_journal, clock, mode):
    ask, tries = flaky(mode, clock, 99)
    step = durable_step(retry=PATIENT)(ask)
    with pytest.raises(OSError, match="busy"):
        for _ in range(50):
            with suppress(Waiting):
                mode.run(each_journal, "r", step)
            clock.now += 40
    assert gaps(tries) == [100, 200, 400]
    assert clock.pauses == [20]  # Only a rest that is shorter than `suspend_after` is waited in place.
    with pytest.raises(Waiting):
        mode.run(each_journal, "r", step)
    assert len(tries) == 5


@both_modes
def test_a_suspended_retry_says_until_when_and_is_ready_only_then(each_journal, clock, mode):
    ask, tries = flaky(mode, clock, 1)
    flow = calling(mode, each_journal, durable_step(retry=PATIENT)(ask))
    with pytest.raises(Waiting, match="12:01:40") as waiting:
        mode.finish(flow())
    run = each_journal.show("r")
    assert [(each.on, each.ref, each.until) for each in run.waiting_for] == [("retry", "ask", waiting.value.until)]
    assert (run.events[-1].status, run.events[-1].retry_at) == ("waiting", waiting.value.until)
    assert each_journal.check() == []
    clock.now += 99
    assert each_journal.recover() == []
    clock.now += 1
    assert [report.outcome for report in each_journal.recover()] == ["succeeded"]
    assert gaps(tries) == [100]
    assert [(each.tries, each.retry_at) for each in each_journal.show("r").events if each.id] == [(2, None)]


def finish(journal, clock, flow, mode):
    """Gives how many times the run suspended for a retry, and its result."""
    for suspensions in range(10):
        try:
            return suspensions, mode.finish(flow())
        except Waiting as waiting:
            clock.now = waiting.until.timestamp()
    raise AssertionError


@both_modes
def test_a_gated_effect_suspends_between_tries_under_one_approval(journal, clock, mode):
    ask, _ = flaky(mode, clock, 2)
    flow = calling(mode, journal, approval_gate(side_effect(key="k", not_applied=OSError, retry=PATIENT)(ask)))
    with pytest.raises(ApprovalPending) as pending:
        mode.finish(flow())
    journal.approve(pending.value.approval_id)
    assert finish(journal, clock, flow, mode) == (2, 3)
    assert journal.effect("k").state == "done"


@both_modes
@pytest.mark.parametrize(
    ("outer", "suspensions"),
    [(side_effect(key="k"), 0), (durable_step(retry=Retry(OSError, attempts=1)), 3), (workflow(id="child"), 3)],
    ids=["effect", "step with one try", "child"],
)
def test_inside_another_call_it_costs_that_call_no_try_and_never_suspends_an_effect(
    journal, clock, mode, outer, suspensions
):
    ask, tries = flaky(mode, clock, 3)
    around = mode.function("\nasync def around():\n    return await ask()", ask=durable_step(retry=PATIENT)(ask))
    flow = calling(mode, journal, outer(around))
    for _ in range(suspensions):
        with pytest.raises(Waiting):
            mode.finish(flow())
        clock.now += 100 * 2 ** (len(tries) - 1)
    assert (mode.finish(flow()), gaps(tries)) == (4, [100, 200, 400])


@both_modes
def test_an_effect_inside_the_failed_try_is_not_repeated_and_forced_replays_change_nothing(journal, clock, mode):
    sent = []
    ask, tries = flaky(mode, clock, 2)
    send = side_effect(mode.function("\nasync def send():\n    sent.append(1)", sent=sent))
    both = mode.function("\nasync def both():\n    await send()\n    return await ask()", send=send, ask=ask)
    with replay_every_step():
        assert finish(journal, clock, calling(mode, journal, durable_step(retry=PATIENT)(both)), mode) == (2, 3)
    assert (sent, gaps(tries)) == ([1], [100, 200])


def test_branches_wait_each_for_its_own_time_and_a_timeout_cuts_the_wait(journal, clock):
    tries, began = [], clock.now

    @durable_step(retry=Retry(TimeoutError, maximum="1h", suspend_after=0, after=lambda error: error.args[0]))
    async def ask(wait):
        tries.append((wait, clock.now - began))
        if clock.now == began:
            raise TimeoutError(wait)
        return wait

    async def impatient():
        with suppress(TimeoutError):
            async with durable.timeout(200):
                return await ask(900)

    @workflow(id="r", journal=journal)
    async def flow():
        return await asyncio.gather(ask(300), ask(100), impatient())

    for _ in range(3):
        with pytest.raises(Waiting) as waiting:
            asyncio.run(flow())
        clock.now = waiting.value.until.timestamp()
    assert asyncio.run(flow()) == [300, 100, None]
    assert tries[3:] == [(100, 100), (300, 300)]


class StillClock(SetClock):
    def wait(self, seconds):
        self.pauses.append(seconds)
        return seconds


@both_modes
def test_a_drain_leaves_a_wait_at_once_and_the_next_worker_waits_out_the_rest(tmp_path, mode):
    clock = StillClock()
    with Journal(f"sqlite:///{tmp_path}/j.db", clock=clock) as journal:
        ask, tries = flaky(mode, clock, 1)
        step = durable_step(retry=Retry(OSError, initial="1h", maximum="1h"))(ask)
        journal.submit(calling(mode, journal, step))
        with journal.worker():
            until(lambda: clock.pauses)
            assert journal.info("r").detail == "Waits for a retry of ask until 2027-01-04 13:00:00 UTC."
        clock.now += 3599.75
        with journal.worker():
            assert journal.result("r", timeout=60) == 2
    assert (clock.pauses, len(tries)) == ([3600, 0.25], 2)


def test_a_worker_wakes_a_suspended_retry_and_is_free_meanwhile(journal, clock):
    tries = []

    @durable_step(retry=PATIENT)
    def ask(name):
        tries.append(name)
        if tries == ["first"]:
            raise OSError

    flow = workflow(id="{name}", name="flow", journal=journal)(lambda name: ask(name))
    with journal.worker(concurrency=1):
        journal.submit(flow, "first")
        until(lambda: tries)
        journal.result(journal.submit(flow, "second"), timeout=60)
        clock.now += 100
        journal.result("first", timeout=60)
    assert tries == ["first", "second", "first"]


def test_a_kill_during_a_wait_does_not_shorten_it(tmp_path):
    with World(f"sqlite:///{tmp_path}/j.db", tmp_path) as world:
        world.write("""
            journal._backend.clock.wait = lambda seconds: die_once() or did(round(seconds, -2)) or 0

            @durable_step(retry=Retry(OSError, attempts=2, initial=1000, jitter=0, maximum="1h"))
            def ask():
                did("try")
                raise OSError

            @workflow(id="r", journal=journal)
            def flow():
                ask()
        """)
        assert world.call("flow()").killed
        world.clock.skipped = 400
        assert world.call("flow()").error == "OSError"
        assert world.did == ["try", "600.0", "try"]
