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
