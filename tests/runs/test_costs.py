"""Ten times the calls cost about ten times the work. Work is counted in Python calls, so no test is timed."""

import asyncio
import sys
from contextlib import suppress

import pytest

import durable
from durable import Journal, approval_gate, durable_step, side_effect


def work_of(action):
    """Only this thread's, which is where the engine's own rules run."""
    calls = 0

    def count(*_):
        nonlocal calls
        calls += 1

    sys.setprofile(count)
    try:
        with suppress(durable.Suspended, ExceptionGroup):
            action()
    finally:
        sys.setprofile(None)
    return calls


@durable_step
async def fetch(number):
    if number < 0:
        raise LookupError


@approval_gate
async def publish(number): ...


@side_effect(not_applied=LookupError)
def bounce(number):
    raise LookupError


def in_run(journal, body):
    async def flow():
        async with journal.run("r"):
            await body()

    return lambda: asyncio.run(flow())


def signals(journal, count):
    async def listen():
        while True:
            await durable.wait_for_signal("message")

    work_of(in_run(journal, listen))
    for number in range(count):
        journal.signal("r", "message", number)
    return in_run(journal, listen)


def keyless_effects(journal, count):
    async def send():
        for number in range(count):
            with suppress(LookupError):
                bounce(number)

    return in_run(journal, send)


def parked_gates(journal, count):
    return in_run(journal, lambda: asyncio.gather(*map(publish, range(count))))


def sleeping_branches(journal, count):
    async def sleep():
        await asyncio.gather(*[durable.sleep(3600 + number) for number in range(count)])

    return in_run(journal, sleep)


def a_resumed_gather(journal, count):
    async def later_half():
        await asyncio.gather(*map(fetch, range(count // 2, count)))
        raise KeyboardInterrupt

    with suppress(KeyboardInterrupt):
        in_run(journal, later_half)()
    return in_run(journal, lambda: asyncio.gather(*map(fetch, range(count))))


def collected_errors(journal, count):
    async def collect():
        errors = []
        for number in range(count):
            try:
                await fetch(-1 - number)
            except LookupError as error:
                errors.append(error)
        raise ExceptionGroup("all failed", errors)

    return in_run(journal, collect)


@pytest.mark.parametrize(
    "prepare", [signals, keyless_effects, parked_gates, sleeping_branches, a_resumed_gather, collected_errors]
)
def test_the_work_for_each_call_is_flat(prepare):
    small, large = (work_of(prepare(Journal("memory://"), count)) / count for count in (40, 400))
    assert large < 1.5 * small
