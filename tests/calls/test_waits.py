import asyncio
from contextlib import suppress

import pytest

import durable
from durable import Waiting, wait_for_signal


def test_a_long_sleep_suspends_until_its_recorded_deadline(journal, clock):
    @durable.workflow(id="r", journal=journal)
    async def flow():
        await durable.sleep("0s")
        await asyncio.gather(*[durable.sleep(length) for length in ("1h30m", "2 days")])
        return "awake"

    with pytest.raises(Waiting) as waiting:
        asyncio.run(flow())
    assert waiting.value.until.timestamp() == pytest.approx(clock.time() + 5400, abs=60)
    outcomes = []
    for clock.skipped in (3600, 86400, 86401, 2 * 86400):
        outcomes.append([report.outcome for report in journal.recover()])
    assert outcomes == [[], ["suspended"], [], ["succeeded"]]


def test_a_plain_function_under_a_running_loop_gets_a_plain_wait(journal):
    def plain():
        durable.sleep("1h")

    async def flow():
        async with journal.run("r"):
            plain()

    with pytest.raises(Waiting):
        asyncio.run(flow())


@pytest.mark.filterwarnings("ignore:coroutine")
def test_a_wait_that_is_not_awaited_stops_the_run(journal):
    sent = []

    async def flow():
        async with journal.run("r"):
            wait_for_signal("go")
            durable.side_effect(lambda: sent.append(1))()

    with pytest.raises(durable.UsageError, match="not awaited"):
        asyncio.run(flow())
    assert sent == []


def test_early_signals_are_delivered_once_and_in_order(each_journal):
    journal = each_journal

    @durable.workflow(id="r", journal=journal)
    def flow():
        return [wait_for_signal("go") for _ in range(3)]

    journal.submit(flow)
    for _ in range(2):
        journal.signal("r", "go", {"n": 1}, id="first")
    journal.signal("r", "other", 5), journal.signal("r", "go", None)
    with pytest.raises(durable.AlreadyDecided):
        journal.signal("r", "go", {"n": 2}, id="first")
    with pytest.raises(Waiting, match="durable signal r go"):
        flow()
    assert journal.ready() == []
    journal.signal("r", "go", 3)
    assert [report.outcome for report in journal.recover()] == ["succeeded"]
    assert flow() == [{"n": 1}, None, 3]


@pytest.mark.parametrize(("sent_at", "expected"), [(30, ["late", None]), (90, ["timed out", "late"])])
def test_a_timeout_is_decided_by_when_the_signal_was_sent_and_replays(journal, clock, sent_at, expected):
    def flow():
        with journal.run("r"):
            got = ["timed out", None]
            for place, timeout in enumerate(("1m", "0s")):
                with suppress(TimeoutError):
                    got[place] = wait_for_signal("go", timeout=timeout)
            return got

    with pytest.raises(Waiting):
        flow()
    clock.skipped = sent_at
    journal.signal("r", "go", "late")
    clock.skipped = 120
    assert flow() == expected
    with pytest.raises(durable.AlreadyDecided):
        journal.signal("r", "go", "later")
    assert flow() == expected


def test_a_signal_to_an_unknown_run_is_refused(journal):
    with pytest.raises(durable.NotFound):
        journal.signal("nobody", "go")
