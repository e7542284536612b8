"""The `durable.timeout` blocks that are open around a call.

Once one of them is due, or is on record as having fired, no new call starts inside it. So it does not matter how far a
replay gets before the cut: it gets no further than the records.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

from durable._scheduler.stops import Suspension

DEADLINES: ContextVar[tuple[Deadline, ...]] = ContextVar("durable_deadlines", default=())


class Deadline:
    def __init__(self, suspension: Suspension, now: Callable[[], float], ring: Callable[[], None]) -> None:
        """`ring` starts the firing. It may be called more than once."""
        self.suspension = suspension
        """What wakes the run, should it suspend first."""
        self.state: Literal["armed", "firing", "fired", "closed"] = "armed"
        self.recorded_firing: tuple[object, int] | None = None
        """The task that it is going to cut again, and the position of that in the order."""
        self._now = now
        self._ring = ring

    def is_about_to_cut(self) -> bool:
        until = self.suspension.wait.until
        if self.state == "armed" and until is not None and self._now() >= until:
            self._ring()  # The journal's clock can be ahead of the loop's timer.
            return True
        return self.state == "firing"


def cut_is_coming() -> bool:
    return any(deadline.is_about_to_cut() for deadline in DEADLINES.get())


def recorded_cut(who: object) -> int | None:
    """The position at which the replay is going to cut this task."""
    firings = (deadline.recorded_firing for deadline in DEADLINES.get() if deadline.state == "firing")
    return min((firing[1] for firing in firings if firing and firing[0] is who), default=None)


def watch_for_firing() -> Callable[[], bool]:
    """Says whether one of the deadlines that are open now has fired since."""
    unfired = [deadline for deadline in DEADLINES.get() if deadline.state != "fired"]
    return lambda: any(deadline.state == "fired" for deadline in unfired)


@contextmanager
def beyond_deadlines() -> Iterator[None]:
    """For work that no deadline may refuse or cut at once."""
    token = DEADLINES.set(())
    try:
        yield
    finally:
        DEADLINES.reset(token)
