"""Durations as people write them."""

from __future__ import annotations

import math
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from durable._errors import UsageError

Duration = str | timedelta | float
"""Text with units (`90s`, `1h30m`, `2 days`), a `timedelta`, or a number of seconds."""

_LIMIT = 100 * 365.25 * 86400


def seconds(duration: Duration, what: str = "duration") -> float:
    found: object = duration
    if isinstance(duration, timedelta):
        found = duration.total_seconds()
    elif isinstance(duration, str):
        if not any(map(str.isalpha, duration)) and any(map(str.isdigit, duration)):
            raise UsageError(f"The {what} {duration!r:.80} has no unit, so it is ambiguous. Write it like 90s or 2h.")
        if re.fullmatch(r"[\d\s.]+M\s*", duration):
            raise UsageError(f"The {what} {duration!r:.80} could be minutes or months. Write the unit out.")
        from pytimeparse2 import parse  # type: ignore[import-untyped]

        # The library reads a trailing bare number as seconds, and one with two points as zero.
        clear = duration.strip()[-1:].isalpha() and len(duration) <= 100 and not re.search(r"\.\d*\.", duration)
        with suppress(ValueError, OverflowError):
            found = parse(" ".join(duration.split()), raise_exception=True) if clear else None
    if isinstance(found, bool) or not isinstance(found, int | float) or math.isnan(found) or not 0 <= found <= _LIMIT:
        raise UsageError(
            f"The {what} {duration!r:.80} is not a duration from zero to 100 years. Write it like 90s, 1h30m or 2 days."
        )
    return float(found)


def to_seconds(duration: Duration) -> float:
    """A duration as the kit reads it: text with units, a `timedelta` or a number of seconds."""
    return seconds(duration)


def moment(unix: float) -> datetime:
    return datetime.fromtimestamp(unix, UTC)


def stamp(unix: float) -> str:
    return f"{moment(unix):%Y-%m-%d %H:%M:%S} UTC"
