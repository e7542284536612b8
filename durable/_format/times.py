"""The ends of a period, as people write them. A period includes its start and leaves out its end.

A day or a month is itself a period, so as an end it counts whole. Text that names no zone is in UTC, as is all that the
kit prints.
"""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from typing import Literal

from durable._errors import UsageError
from durable._format.durations import Duration, moment, seconds

When = datetime | date | Duration
"""A time, a day, text for either (`2026-03-01 14:30`, `yesterday`), or a duration before now (`7d`)."""

_DAY = timedelta(days=1)
_DAYS_AGO = {"today": 0, "yesterday": 1}
_DAY_FORMATS = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_MONTH_FORMATS = ("%Y-%m", "%b %Y", "%B %Y")
_DAY_AND_TIME = re.compile(r"(.+?)[ t](\d\d?:\d\d(?::\d\d(?:\.\d+)?)?) ?(z|utc|gmt|[+-]\d\d(?::?\d\d)?)?")
_YEAR_LAST = re.compile(r"\d\d?[./-]\d\d?[./-]\d{2,4}\b")
_UNIX_TIMES = (1e9, 1e11)
_LONGEST_TEXT = 100


def boundary(when: When, now: float, end: Literal["since", "until"]) -> float:
    """In Unix seconds."""
    found = _read(when, now, end) if isinstance(when, str) else when
    if isinstance(found, datetime):
        if found.utcoffset() is None:
            raise UsageError(f"{end}= is a datetime with no zone, so it is ambiguous. Give it one, such as tzinfo=UTC.")
        return found.timestamp()
    if isinstance(found, date):
        return datetime.combine(found, time(), UTC).timestamp() + (_DAY.total_seconds() if end == "until" else 0)
    if isinstance(found, int | float) and _UNIX_TIMES[0] <= found < _UNIX_TIMES[1]:
        return moment(found).timestamp()
    try:
        return now - seconds(found)
    except UsageError:
        raise UsageError(
            f"The time {when!r:.80}, given for {end}, cannot be read with certainty. Write it like 2026-03-01, "
            "'2026-03-01 14:30' (in UTC), 2026-03-01T14:30+01:00, yesterday, 90min or 7d."
        ) from None


def _read(typed: str, now: float, end: str) -> When:
    """A time or a day, or else text that may be a duration."""
    if len(typed) > _LONGEST_TEXT:
        return typed
    text = " ".join(typed.lower().split())
    if text == "now":
        return timedelta()
    if _YEAR_LAST.match(text):
        raise UsageError(f"The date {typed!r} could have its day or its month first. Write it like 2026-03-01.")
    parts = _DAY_AND_TIME.fullmatch(text)
    if day := _day(parts[1] if parts else text, now):
        if not parts:
            return day
        zone = parts[3] if parts[3] and parts[3][0] in "+-" else "Z"
        with suppress(ValueError):
            return datetime.fromisoformat(f"{day}T{'0' * (parts[2][1] == ':')}{parts[2]}{zone}")
    if first := _parsed(text, _MONTH_FORMATS):
        return first if end == "since" or first.year == date.max.year else (first + 31 * _DAY).replace(day=1) - _DAY
    return re.sub(r"(?i)^\s*(-|last |past )|\sago\s*$", "", typed)  # In its own case, since 1M may be a month.


def _day(text: str, now: float) -> date | None:
    if text in _DAYS_AGO:
        return moment(now).date() - _DAYS_AGO[text] * _DAY
    return _parsed(text.replace(",", ""), ("%Y%m%d",) if len(text) == 8 and text.isdecimal() else _DAY_FORMATS)


def _parsed(text: str, formats: tuple[str, ...]) -> date | None:
    for each in formats:
        with suppress(ValueError):
            return datetime.strptime(text, each).date()
    return None
