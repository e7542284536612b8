"""Why an attempt is stopping.

A stop is not an `Exception`, since agent loops feed those to the model. It is noted here first and raised as `Stop`
second. The note is what counts, so swallowing `Stop` changes nothing.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from durable._errors import ApprovalPending, DurableError, OutcomeUnknown, Suspended, Waiting
from durable._format.records import Wait

_NAMED_APPROVALS = 20


class Stop(BaseException):
    """Carries a stop through user code."""


def is_stop(error: BaseException) -> bool:
    """Whether this is, or holds, the kit's way of suspending or stopping a run. Let it pass: it is no failure."""
    # A task group raises the stops of its tasks in a group.
    return isinstance(error, Stop) or (isinstance(error, BaseExceptionGroup) and error.subgroup(Stop) is not None)


class Suspension(NamedTuple):
    """What a parked call waits for, and what the run's boundary raises for it."""

    error: Suspended
    wait: Wait


class Stops:
    def __init__(self, run_id: str, on_stop: Callable[[], None]) -> None:
        self._run_id = run_id
        self._on_stop = on_stop
        self.stopping = False
        """No new call starts. Those in flight finish, unless there is a `fault` too."""
        self.fault: DurableError | None = None
        self.suspensions: list[Suspension] = []
        self.has_cut_bodies = False
        """A drain ran out, and cancelled the calls in flight."""

    def stop(self) -> Stop:
        if not self.stopping:
            self.stopping = True
            self._on_stop()
        return Stop(f"Run {self._run_id!r} is stopping. Let this exception pass; the run's boundary will say why.")

    def halt(self, error: DurableError) -> Stop:
        """Stop for a fault. The first one is what the run's boundary raises."""
        self.fault = self.fault or error
        return self.stop()

    def suspend(self, *suspensions: Suspension) -> Stop:
        for suspension in suspensions:
            suspension.error.run_id = self._run_id
        self.suspensions += suspensions
        return self.stop()

    def public_error(self) -> DurableError | None:
        """What the run's boundary raises in place of whatever came out of the user's code."""
        if self.fault or not self.suspensions:
            return self.fault
        errors = [suspension.error for suspension in self.suspensions]
        unknown = [error for error in errors if isinstance(error, OutcomeUnknown)]
        pending = [error for error in errors if isinstance(error, ApprovalPending)]
        if unknown:
            return unknown[0]
        if pending:
            return _all_in_one(pending)
        timed = [error for error in errors if isinstance(error, Waiting) and error.until]
        return min(timed, key=lambda error: error.until or 0, default=errors[0])


def _all_in_one(pending: list[ApprovalPending]) -> ApprovalPending:
    first = pending[0]
    ids = tuple(dict.fromkeys(each for error in pending for each in error.approval_ids))
    if others := ids[len(first.approval_ids) :]:
        more = f" and {len(others) - _NAMED_APPROVALS:,} more" if len(others) > _NAMED_APPROVALS else ""
        first.args = (f"{first} It also waits for: {', '.join(others[:_NAMED_APPROVALS])}{more}.",)
        first.approval_ids = ids
    return first
