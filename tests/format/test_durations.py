import random
from datetime import timedelta

import pytest

from durable import UsageError
from durable._format.durations import seconds


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("90s", 90),
        ("1h30m", 5400),
        ("2 days", 172800),
        ("0s", 0),
        (" 1 Hour, 30 minutes\n", 5400),
        ("1\u00a0week", 604800),
        ("1.5h", 5400),
        ("250ms", 0.25),
        ("1mo15d", 45 * 86400),
        ("1yr10mo", 665 * 86400),
        ("2mths3wks", 81 * 86400),
        ("1 hour and 30 minutes", 5400),
        ("1H30M", 5400),
        ("6M30S", 390),
        ("+.5s", 0.5),
        (timedelta(minutes=1), 60),
        (0.5, 0.5),
    ],
)
def test_durations_as_people_type_them(typed, expected):
    assert seconds(typed) == expected


@pytest.mark.parametrize(
    "typed",
    ["90", "1.5", "1:30", "1h30", "", "soon", "-1h", "1,5h", "1,000s", "9" * 40 + "d", "1.2.3s", "6M", True, None, -1],
)
def test_what_is_ambiguous_or_no_duration_is_refused(typed):
    with pytest.raises(UsageError):
        seconds(typed)


@pytest.mark.parametrize(
    "typed", [".s", "1h.m", "h", "1mox", "1h 1h", "30m1h", "1h-5m", "1 5h", "1e3s", "|1h", "1h,", "101y", "1s" * 999]
)
def test_no_part_of_the_text_is_skipped_or_guessed(typed):
    with pytest.raises(UsageError, match="is not a duration"):
        seconds(typed)


@pytest.mark.parametrize("typed", ["6M", "1Y6M", "1y6m", "1m15d", "1M2W", "6M 2h"])
def test_an_m_that_could_be_months_is_named_as_the_cause(typed):
    with pytest.raises(UsageError, match="minutes or months"):
        seconds(typed)


def test_any_choice_of_units_adds_up():
    days = {"yr": 365, "mo": 30, "w": 7, "days": 1}
    units = {unit: count * 86400 for unit, count in days.items()} | {"h": 3600, "min": 60, "s": 1, "ms": 0.001}
    chance = random.Random(1)
    for _ in range(500):
        counts = {unit: chance.randrange(60) for unit in units if chance.random() < 0.5} or {"s": 1}
        inside, between = chance.choice(["", " "]), chance.choice(["", " ", ", "])
        typed = between.join(f"{count}{inside}{unit}" for unit, count in counts.items())
        assert seconds(typed) == pytest.approx(sum(count * units[unit] for unit, count in counts.items()), abs=1e-6)
