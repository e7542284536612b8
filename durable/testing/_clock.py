"""A clock that tests can move."""

from __future__ import annotations

import time

from durable._format.durations import Duration, seconds
from durable._journal.clock import Clock

_REALLY_WAITED = 0.1
"""Pauses this short are how the kit waits for another thread, which skipping would not hurry."""


class SkippableClock(Clock):
    """Real time plus all that has been skipped. Short sleeps and the waits between retries skip themselves."""

    _skipped = 0.0

    def advance(self, duration: Duration) -> None:
        """Jump ahead, as in `advance("2 days")`. Nothing runs by itself: call the workflow again, or `recover`."""
        self._skipped += seconds(duration)

    def time(self) -> float:
        """Seconds since the Unix epoch."""
        return time.time() + self._skipped

    def wait(self, seconds: float) -> float:
        """Skip a pause, and return how much of it is left to wait."""
        if seconds <= _REALLY_WAITED:
            return seconds
        self._skipped += seconds
        return 0.0
