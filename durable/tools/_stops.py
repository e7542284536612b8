"""What must pass through a framework to the run's boundary, and never reach the model."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from durable._engine import context
from durable._engine.calls import Frame
from durable._errors import EffectUndone, KeyConflict, NoActiveRun, NotRecordable, UsageError
from durable._replay.failures import unwound

_REFUSALS = (UsageError, NotRecordable, KeyConflict, EffectUndone, NoActiveRun)


@contextmanager
def stop_on_refusal() -> Iterator[None]:
    """Turn a refusal by the kit, such as `KeyConflict`, into a stop. The run's boundary then raises the refusal.

    A framework gives a tool's `Exception` to the model, which would look for another way to do what was refused.
    `Toolbox` does this for each call. Use it around an adapter's own checks.
    """
    try:
        yield
    except _REFUSALS as refusal:
        frame = context.running()
        if frame is None or _was_given_to_the_model(frame):
            raise
        attempt = frame.attempt
        # The refusal may be on record as a call's failure, which the corrected code must not be given again.
        voided = unwound(frame.trail, frame.body.lane, refusal, attempt.history, attempt.now())
        if voided.reopens and attempt.lease and not attempt.stops.fault:
            attempt.post(voided)
        attempt.halt(refusal)
        raise frame.stop() from refusal


def _was_given_to_the_model(frame: Frame) -> bool:
    """Format 1 let a run go on past a refusal, and its replay must go the same way."""
    return frame.attempt.history.began_in_format_1 and next(frame.body.lane.unasked(), None) is not None
