"""Order, filters, pages, and what they cost."""

import random
from datetime import UTC, date, datetime, timedelta, timezone

import pytest

from durable import Clock, Journal, UsageError
from durable._format.times import boundary
from tests.audit.scenes import Meter, park

NOON = datetime(2026, 3, 10, 12, tzinfo=UTC).timestamp()


class SetClock(Clock):
    now = NOON

    def time(self):
        return self.now


def with_signals(sent, url="memory://"):
    """A journal with an entry for each (time, person, run)."""
    clock = SetClock()
    journal = Journal(url, clock=clock)
    for run in {run for _, _, run in sent}:
        park(journal, run)
    for number, (clock.now, by, run) in enumerate(sent):
        journal.signal(run, str(number), by=by)
    return journal


def paged(journal, size, **filters):
    found = []
    while page := journal.audit(**filters, after=found[-1].id if found else None, limit=size):
        found += page
    return found


@pytest.mark.parametrize("seed", range(6))
def test_any_filter_and_page_size_gives_the_newest_first_however_clocks_disagree(seed):
    chance = random.Random(seed)
    step, skew = [(1, 0), (1, 5), (0, 0), (2000, 90_000), (0.001, 0.01), (9000, 0)][seed]
    times = [
        round(NOON + number // 2 * step + chance.choice([0, 0, skew]) * chance.random(), 6) for number in range(120)
    ]
    sent = [(at, chance.choice(["Ana", " ana", "Bo"]), chance.choice("ab")) for at in times]
    journal = with_signals(sent)
    for _ in range(20):
        since, until = sorted(chance.sample(times, 2))
        options = {"since": since, "until": until, "by": "ANA ", "run_id": "a"}
        filters = {name: value for name, value in options.items() if chance.random() < 0.5}
        wanted = [
            (at, number)
            for number, (at, by, run) in enumerate(sent)
            if filters.get("since", 0) <= at < filters.get("until", 1e11)
            if ("by" not in filters or by != "Bo") and filters.get("run_id", run) == run
        ]
        found = paged(journal, chance.choice([3, 7, 200]), **filters)
        assert [(entry.at.timestamp(), int(entry.target)) for entry in found] == sorted(wanted, reverse=True)


def test_pages_cross_days_on_every_store(url):
    with with_signals([(NOON + 43200 * number, "Ana", "r") for number in range(40)], url) as journal:
        for filters in ({}, {"by": "ana"}, {"run_id": "r"}):
            assert [int(entry.target) for entry in paged(journal, 25, **filters)] == list(range(40))[::-1]
        assert [entry.target for entry in journal.audit(since="2026-03-12", until="2026-03-12")] == ["4", "3"]


@pytest.mark.parametrize("apart", [1, 7200], ids=["in one day", "over months"])
def test_a_query_costs_what_it_finds_and_not_what_the_audit_holds(monkeypatch, apart):
    def costs(others):
        crowd = [(NOON + number * apart, "Bo", "crowd") for number in range(-others, others) if abs(number) > 12]
        journal = with_signals(sorted(crowd + [(NOON + number / 10, "Ana", "r") for number in range(20)]))
        middle, meter = journal.audit(by="Ana")[0], Meter(journal, monkeypatch)
        period = {"since": NOON, "until": NOON + 10}
        queries = [period, {"by": "Ana"}, {"run_id": "r"}, {"limit": 20}, {"after": middle.id, "limit": 20}]
        assert [len(journal.audit(**query)) for query in queries] == [20] * 5
        return [meter.cost(lambda query=query: journal.audit(**query)) for query in queries]

    for few, many in zip(costs(150), costs(1500), strict=True):
        assert many <= 1.15 * few


@pytest.mark.parametrize(
    ("typed", "since", "until"),
    [
        *[
            (day, "03-01T00:00", "03-02T00:00")
            for day in ("2026-03-01", " 2026-3-1\n", "2026/03/01", "20260301", "1 Mar 2026", "March 1, 2026")
        ],
        (date(2026, 3, 1), "03-01T00:00", "03-02T00:00"),
        *[(month, "02-01T00:00", "03-01T00:00") for month in ("2026-02", "Feb 2026")],
        ("Today", "03-10T00:00", "03-11T00:00"),
        ("yesterday", "03-09T00:00", "03-10T00:00"),
        *[
            (time, "03-09T09:30", "03-09T09:30")
            for time in (
                "2026-03-09 9:30",
                "2026-03-09 09:30:00Z",
                "2026-03-09 09:30:00 UTC",
                "2026-03-09T09:30:00.000000+00:00",
                "2026-03-09T10:30+01:00",
                "2026-03-09 04:30 -0500",
                "yesterday 09:30",
                "26h30m",
                "1 day 2 hours 30 minutes ago",
                timedelta(hours=26.5),
                26.5 * 3600,
                NOON - 26.5 * 3600,
                datetime(2026, 3, 9, 11, 30, tzinfo=timezone(timedelta(hours=2))),
            )
        ],
        *[(week, "03-03T12:00", "03-03T12:00") for week in ("7d", "-7d", "last 7 days", "1 Week Ago")],
        ("now", "03-10T12:00", "03-10T12:00"),
    ],
)
def test_a_period_is_read_as_people_type_it(typed, since, until):
    wanted = [datetime.fromisoformat(f"2026-{each}Z").timestamp() for each in (since, until)]
    assert [boundary(typed, NOON, end) for end in ("since", "until")] == wanted


@pytest.mark.parametrize(
    ("given", "says"),
    [
        ({"since": "03/04/2026"}, "day or its month first"),
        ({"since": datetime(2026, 3, 1)}, "no zone"),
        *[
            ({"until": bad}, "given for until")
            for bad in ("7", "2026", "1M", "2026-02-30", "2026-03-01 25:00", "2026-03-01 9:30 PST", "", "9" * 10**6)
        ],
        ({"since": True}, "given for since"),
        ({"since": "1d", "until": "7d"}, "Swap"),
        ({"after": "3f9c2a71d04be856"}, "not the id of an audit entry"),
        ({"by": " "}, "not empty"),
        ({"limit": -1}, "whole number"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_what_is_unclear_is_refused_with_its_cause(given, says):
    with pytest.raises(UsageError, match=says):
        Journal("memory://").audit(**given)


def test_the_ends_of_the_calendar_are_periods_like_any_other():
    journal = with_signals([(NOON, "Ana", "r")])
    assert len(journal.audit(since=date.min, until=date.max)) == len(journal.audit(since="100y", until="9999-12")) == 1
    assert journal.audit(until="1960-01-01") == journal.audit(since="9999-01-01") == []
