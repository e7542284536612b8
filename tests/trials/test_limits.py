"""Limits across real processes that are killed at random. Each body writes down when it ran."""

import pytest

from tests.limits.rig import most_in_a_window

RATE, WINDOW = 40, 2
PROGRAM = f"""
import random

provider = Limit("provider", concurrency=3, rate=({RATE}, {WINDOW}))

def note(what, number):
    did(f"{{what}} {{number}} {{os.getpid()}} {{time.time()}}")

@durable_step(limit=provider)
def ask(number):
    note("began", number)
    time.sleep(0.03)
    note("ended", number)

@side_effect(key="sent:{{number}}", limit=provider, reconcile=lambda: Done(None))
async def send(number):
    note("began", number)
    await asyncio.sleep(0.03)
    note("ended", number)

@workflow(id="job:{{first}}", journal=journal)
def asking(first):
    for number in range(first, first + 5):
        ask(number)

@workflow(id="job:{{first}}", journal=journal)
async def sending(first):
    await asyncio.gather(*map(send, range(first, first + 5)))

def submit(calls):
    for first in range(0, calls, 5):
        journal.submit(sending if first % 10 else asking, first)

def start_worker():
    if not (process := os.fork()):  # A fork spares each new worker the imports, during which it would ask for nothing.
        with journal.worker(concurrency=3):
            wait_for_file("done")
        os._exit(0)
    return process

def kill_workers_until_done(calls):
    chance, deaths, deadline = random.Random(calls), {{}}, time.monotonic() + 100
    submit(calls)
    workers = [start_worker() for _ in range(4)]
    try:
        while len(journal.runs("succeeded")) < calls // 5:
            assert time.monotonic() < deadline, "The runs have not finished."
            for run in journal.runs(stuck=True):  # Bad luck can kill one run five times in a row.
                journal.retry(run.id)
            time.sleep(chance.uniform(0.4, 1.2))
            victim = workers.pop(chance.randrange(4))
            deaths[victim] = time.time()
            os.kill(victim, signal.SIGKILL)
            os.waitpid(victim, 0)
            workers.append(start_worker())
    finally:
        for worker in workers:
            os.kill(worker, signal.SIGKILL)
    return deaths
"""


def trial(world, calls):
    """Gives the most at once, the most in any window, and the share of the rate that was used."""
    world.write(PROGRAM)
    ending = world.call(f"kill_workers_until_done({calls})")
    assert ending.error is None, ending.message
    deaths = ending.value
    spans = {}
    for what, number, process, moment in map(str.split, world.did):
        span = spans.setdefault((number, process), [float(moment), max(deaths.get(process, 0), float(moment))])
        if what == "ended":
            span[1] = float(moment)
    starts = sorted(began for began, _ in spans.values())
    at_once = max(sum(began <= moment < ended for began, ended in spans.values()) for moment in starts)
    in_a_window = most_in_a_window(starts, WINDOW)
    used = (len(starts) - RATE) * WINDOW / RATE / (starts[-1] - starts[RATE - 1])  # The first window's come at once.
    print(f"{len(starts)} starts, {len(deaths)} kills: {at_once} at once, {in_a_window} in a window, {used:.0%} used")
    assert len(starts) >= calls - len(deaths) * 3  # An effect that was killed before its body is settled as done.
    return at_once, in_a_window, used


def test_killed_processes_never_exceed_a_limit(world):
    at_once, in_a_window, _ = trial(world, 60)
    assert at_once <= 3
    assert in_a_window <= RATE


@pytest.mark.long
@pytest.mark.timeout(0)
def test_four_hundred_calls_use_most_of_a_rate_and_never_exceed_it(world):
    at_once, in_a_window, used = trial(world, 400)
    assert at_once == 3
    assert in_a_window <= RATE
    assert used >= 0.8
