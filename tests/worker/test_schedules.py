"""Scheduled workflows: which ticks there are, and that each has one run."""

import asyncio
import random
import threading
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from durable import Journal, Schedule, StoreError, UsageError, workflow
from durable._engine import opening
from tests.support.clocks import SetClock
from tests.support.modes import both_modes
from tests.support.world import until

BERLIN = "Europe/Berlin"


@pytest.fixture
def clock():
    return SetClock("2027-01-04 12:00:30Z")


def scheduled(journal, cron="0 * * * *", id="job:{at}", **options):
    ticks = []

    @workflow(id=id, journal=journal, schedule=Schedule(cron, **options), ignore="ticks")
    def job(at: datetime):
        ticks.append(f"{at:%d %H:%M%z}")

    return job, ticks


@both_modes
def test_a_tick_has_one_run_even_after_it_is_pruned(each_journal, clock, mode, caplog):
    ticks = []
    job = mode.function("\nasync def job(at, tone='dry'):\n    ticks.append(at)", ticks=ticks)
    workflow(id="job:{at}", journal=each_journal, schedule=Schedule("0 13 * * *", zone=BERLIN))(job)
    assert each_journal.ready() == each_journal.check() == []
    reports = mode.finish(mode.pick(each_journal, each_journal.aio).recover())
    assert [(each.id, each.outcome) for each in reports] == [("job:2027-01-04 13:00:00+01:00", "succeeded")]
    assert each_journal.recover() == []
    clock.now += 60
    assert len(each_journal.prune(older_than=1)) == 1
    assert each_journal.recover() == each_journal.sweep() == each_journal.runs() == []
    clock.now += 86400
    each_journal.recover()
    assert ticks == [datetime(2027, 1, day, 12, tzinfo=UTC) for day in (4, 5)]
    assert ticks[0].tzinfo is ZoneInfo(BERLIN)
    assert not caplog.text


@pytest.mark.parametrize(
    ("cron", "catch_up", "now", "expected"),
    [
        ("0 9 * * *", "1h", "04 08:59:59.9", []),
        ("0 9 * * *", "1h", "04 09:00:00", ["04 09:00+0000"]),
        ("0 9 * * *", "1h", "04 10:00:00", ["04 09:00+0000"]),
        ("0 9 * * *", "1h", "04 10:00:00.1", []),
        ("0 9 * * *", "1w", "04 08:00:00", ["03 09:00+0000"]),
        ("* * * * *", "99y", "04 08:07:30", ["04 08:07+0000"]),
        (" 0  9 * * mon-fri\n", "1w", "03 12:00:00", ["01 09:00+0000"]),
        ("@Daily", "1h", "04 00:30:00", ["04 00:00+0000"]),
    ],
)
def test_only_the_newest_tick_is_caught_up_and_only_in_time(journal, clock, cron, catch_up, now, expected):
    _, ticks = scheduled(journal, cron, catch_up=catch_up)
    clock.set(f"2027-01-{now}Z")
    journal.recover()
    assert ticks == expected


@pytest.mark.parametrize(
    ("cron", "day", "expected"),
    [
        *((cron, "03-28", ["28 03:00+0200"]) for cron in ("30 2 * * *", "0 30 2 * * *", "0 2,3 * * *")),
        *((cron, "10-31", ["31 02:30+0200"]) for cron in ("30 2 * * *", "0 30 2 * * *")),
        ("30 * * * *", "03-28", ["28 01:30+0100", "28 03:30+0200", "28 04:30+0200"]),
        ("30 * * * *", "10-31", ["31 02:30+0200", "31 02:30+0100", "31 03:30+0100"]),
    ],
)
def test_a_clock_change_neither_drops_nor_doubles_a_daily_time(journal, clock, cron, day, expected):
    _, ticks = scheduled(journal, cron, zone=BERLIN, catch_up="20m")
    clock.set(f"2027-{day} 00:05Z")
    for _ in range(12):
        assert journal.schedules()[0].next_tick.timestamp() > clock.now
        journal.recover()
        clock.now += 900
    assert ticks == expected


@pytest.mark.parametrize("zone", [BERLIN, "America/Santiago", "America/Havana", "Australia/Lord_Howe", "Africa/Cairo"])
def test_whenever_a_worker_looks_it_agrees_on_the_ticks(zone):
    """Around each clock change, those at midnight and of half an hour too."""
    chance, days = (
        random.Random(zone),
        [datetime(2027, 1, 1, 12, tzinfo=ZoneInfo(zone)) + timedelta(n) for n in range(365)],
    )
    eves = [day.timestamp() for day in days if day.utcoffset() != (day + timedelta(1)).utcoffset()]
    assert len(eves) == 2
    for cron in ("30 2 * * *", "0 0 * * *", "15 0 * * *", "45 1,23 * * *", "*/20 * * * *", "0 * * * *", "0 */2 * * *"):
        schedule = Schedule(cron, zone=zone, catch_up="3d")
        for eve in eves:
            ticks = []
            for tick in schedule._after(eve - 2 * 86400):
                ticks.append(tick.timestamp())
                if ticks[-1] > eve + 2 * 86400:
                    break
            for now in (eve + 3600 * chance.uniform(10, 17) for _ in range(25)):
                assert schedule._due(now).timestamp() == max(tick for tick in ticks if tick <= now), (cron, now)
                assert next(schedule._after(now)).timestamp() == min(tick for tick in ticks if tick > now), (cron, now)


def test_a_full_worker_still_submits_each_tick(journal, clock):
    go, ticks = threading.Event(), []

    @workflow(id="job:{at}", journal=journal, schedule=Schedule("* * * * * *"), ignore=["go", "ticks"])
    def job(at):
        ticks.append(at.second)
        go.wait(60)

    clock.now += 0.99
    with journal.worker(concurrency=1):
        until(lambda: ticks)
        for count in (2, 3):
            clock.now += 1
            until(lambda count=count: len(journal.runs()) == count)
        go.set()
        until(lambda: len(journal.runs("succeeded")) == 3)
    assert ticks == [30, 31, 32]


def test_an_async_worker_starts_a_tick_without_polling_and_after_a_store_error(journal, monkeypatch, no_polling):
    errors, length = [StoreError("down")], journal._backend.store.length

    def failing_once(stream):
        if errors and stream.startswith("run/job"):
            raise errors.pop()
        return length(stream)

    async def serve():
        async with journal.worker():
            await asyncio.to_thread(until, lambda: ticks, 20)

    _, ticks = scheduled(journal)
    monkeypatch.setattr(journal._backend.store, "length", failing_once)
    asyncio.run(serve())
    assert (errors, ticks) == ([], ["04 12:00+0000"])


def test_a_sweep_submits_the_tick_and_then_leaves_the_store_alone(each_journal):
    woken = []
    each_journal.on_wake(woken.append)
    scheduled(each_journal)
    for _ in range(2):
        assert [run.id for run in each_journal.sweep()] == woken == ["job:2027-01-04 12:00:00+00:00"]


def test_a_submit_that_was_cut_short_is_finished_by_the_next(each_journal, monkeypatch):
    job, ticks = scheduled(each_journal)
    at, append_all = datetime(2027, 1, 4, 12, tzinfo=UTC), opening.append_all
    with monkeypatch.context() as patch:
        patch.setattr(opening, "append_all", lambda stream, records: append_all(stream, records[:1]))
        run_id = each_journal.submit(job, at)
    assert each_journal.recover(run_id)[0].outcome == "needs caller"
    each_journal.recover()
    assert ticks == ["04 12:00+0000"]
    assert each_journal.submit(job, at) == run_id


def test_a_tick_that_was_run_by_hand_is_not_run_again_and_a_taken_id_is_logged(journal, clock, caplog):
    job, ticks = scheduled(journal)
    job(datetime(2027, 1, 4, 12, tzinfo=UTC))
    assert (journal.recover(), len(ticks), caplog.text) == ([], 1, "")
    workflow(id="job:2027-01-04 13:00:00+00:00", name="other", journal=journal)(lambda: None)()
    clock.now += 3600
    assert (journal.recover(), len(ticks)) == ([], 1)
    assert "13:00:00+00:00 was not submitted" in caplog.text


def test_a_journal_has_only_its_own_schedules_as_last_defined(journal, clock):
    scheduled(journal, "@yearly")
    job, _ = scheduled(journal, "0 9 * * MON-FRI", "job:{at:%F}", zone=" europe/berlin ")
    [found] = journal.schedules()
    assert (found.cron, found.zone, found.next_run_id) == ("0 9 * * MON-FRI", BERLIN, "job:2027-01-05")
    assert found.next_tick == datetime(2027, 1, 5, 8, tzinfo=UTC)
    with Journal(journal.url, namespace="other", create=True, clock=clock) as other:
        assert other.schedules() == other.recover() == []
    workflow(id="job:{at}", journal=journal)(job.__wrapped__)
    assert journal.schedules() == []


@pytest.mark.parametrize(
    ("cron", "options", "message"),
    [
        *((cron, {}, "cron") for cron in ("", "daily", "* * * *", "60 * * * *", "*/0 * * * *", "@reboot", None, 5)),
        *((cron, {}, "cron") for cron in ("0 0 ? * MON", "0 0 * * ²L", "1," * 10**6, "0 0 L-2 * *")),
        *((cron, {}, "never fires") for cron in ("0 0 30 2 *", "0 0 31 4 *", "0 0 */31 * MON#3")),
        *(("@daily", {"zone": zone}, "zone") for zone in ("Berlin", "Europe", "", "+01:00", "localtime", None)),
        *(("@daily", {"catch_up": late}, "catch_up") for late in (0, "60", -1, None)),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_schedule_is_refused_by_name(cron, options, message):
    with pytest.raises(UsageError, match=message):
        Schedule(cron, **options)


@pytest.mark.parametrize(
    ("cron", "id"),
    [
        ("@daily", "job"),
        ("@daily", lambda at: "job"),
        ("@daily", lambda: "job"),
        ("@daily", "job:{at:%m-%d}"),
        ("0 9 * * MON", "job:{at:%m-%d}"),
        ("@daily", "job:{at:%Y-%d}"),
        ("0 9,21 * * *", "job:{at:%F}"),
        ("0 9,21 * * *", "job:{at:%F %I}"),
        ("* * * * *", "job:{at:%F %M%z}"),
        ("@hourly", "job:{at:%F %H:%M}"),  # The hour that is repeated.
    ],
)
def test_an_id_that_two_ticks_would_share_is_refused(journal, cron, id):
    with pytest.raises(UsageError, match=r"id= of .*job .* two ticks.*`at`"):
        scheduled(journal, cron, id, zone=BERLIN)
    assert journal.schedules() == []


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda at: None, {"journal": None}, "needs journal="),
        (lambda at: None, {"schedule": "@daily"}, "Pass Schedule"),
        (lambda at: None, {"ignore": "at"}, "ignore="),
        (lambda when: None, {"id": "{when}"}, "'at'"),
        (lambda at, team: None, {}, "'team'"),
    ],
)
def test_a_workflow_that_a_schedule_could_not_start_is_refused(journal, function, options, message):
    with pytest.raises(UsageError, match=message):
        workflow(**{"id": "{at}", "name": "job", "journal": journal, "schedule": Schedule("@daily")} | options)(
            function
        )
