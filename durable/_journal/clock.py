"""The journal's source of time."""

from __future__ import annotations

import time


class Clock:
    """Real time. A test passes a subclass as `Journal(clock=...)` to skip ahead."""

    def time(self) -> float:
        """Seconds since the Unix epoch."""
        return time.time()

    def wait(self, seconds: float) -> float:
        """Told that a run is about to pause for `seconds`; returns how long it should really pause."""
        return seconds
