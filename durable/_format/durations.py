"""Durations as people write them: numbers with units, from the largest unit down.

Every character must belong to a part, and a unit must be in the table. A lenient parser skips what it does not know,
and then a timer fires early.
"""

from __future__ import annotations

import math
import re
from datetime import UTC, datetime, timedelta
from itertools import pairwise

from durable._errors import UsageError

Duration = str | timedelta | float
"""Text with units (`90s`, `1h30m`, `2 days`), a `timedelta`, or a number of seconds."""

_DAY = 86400
_WEEK = 7 * _DAY
_YEAR = 365 * _DAY
_LIMIT = 100 * 365.25 * _DAY
_LONGEST_TEXT = 100
_SPELLINGS = {
    "y ys yr yrs year years": _YEAR,
    "mo mos mon mons mth mths month months": 30 * _DAY,
    "w wk wks week weeks": _WEEK,
    "d dy dys day days": _DAY,
    "h hr hrs hour hours": 3600,
    "m min mins minute minutes": 60,
    "s sec secs second seconds": 1,
    "ms msec msecs millis millisecond milliseconds": 0.001,
}
_UNITS = {unit: size for units, size in _SPELLINGS.items() for unit in units.split()}
_PART = re.compile(r"(\d+(?:\.\d*)?|\.\d+)\s*([A-Za-z]+)")
_PARTS = re.compile(rf"\+? ?{_PART.pattern}(?:(?: ?[,/] ?|,? and | )?{_PART.pattern})*")


def seconds(duration: Duration, what: str = "duration") -> float:
    found: object = duration
    if isinstance(duration, timedelta):
        found = duration.total_seconds()
    elif isinstance(duration, str):
        found = _read(duration, what) if len(duration) <= _LONGEST_TEXT else None
    if isinstance(found, bool) or not isinstance(found, int | float) or math.isnan(found) or not 0 <= found <= _LIMIT:
        raise UsageError(
            f"The {what} {duration!r:.80} is not a duration from zero to 100 years. Write it like 90s, 1h30m or 2 days."
        )
    return float(found)


def _read(text: str, what: str) -> float | None:
    if not any(map(str.isalpha, text)) and any(map(str.isdigit, text)):
        raise UsageError(f"The {what} {text!r:.80} has no unit, so it is ambiguous. Write it like 90s or 2h.")
    if not _PARTS.fullmatch(" ".join(text.split())):
        return None
    parts = _PART.findall(text)
    sizes = [_UNITS.get(unit.lower(), 0) for _, unit in parts]
    for (_, unit), before, after in zip(parts, [0, *sizes], [*sizes[1:], 0], strict=False):
        if _may_be_months(unit, before, after):
            raise UsageError(f"The {what} {text!r:.80} could be minutes or months. Write the unit out.")
    if not all(sizes) or any(larger <= smaller for larger, smaller in pairwise(sizes)):
        return None
    return math.fsum(float(number) * size for (number, _), size in zip(parts, sizes, strict=True))


def _may_be_months(unit: str, before: float, after: float) -> bool:
    """`before` and `after` are the sizes of the units beside it, or 0."""
    if unit.lower() != "m":
        return False
    return before == _YEAR or after in (_WEEK, _DAY) or (unit == "M" and not before and after != 1)


def to_seconds(duration: Duration) -> float:
    """A duration as the kit reads it: text with units, a `timedelta` or a number of seconds."""
    return seconds(duration)


def moment(unix: float) -> datetime:
    return datetime.fromtimestamp(unix, UTC)


def stamp(unix: float) -> str:
    return f"{moment(unix):%Y-%m-%d %H:%M:%S} UTC"
