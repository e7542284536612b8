"""The end of an attempt: let work in flight finish, record how it ended, and turn a stop into its public error."""

from __future__ import annotations

import time
from asyncio import CancelledError
from contextlib import suppress
from threading import get_ident

from msgspec import Raw

from durable._calls import order
from durable._calls.attempt import Attempt, Stop
from durable._calls.call import Call, stored_error
from durable._calls.driver import SYNC, AsyncDriver, Driver
from durable._calls.failures import unwound
from durable._calls.frames import Caller, Frame, caller
from durable._errors import ApprovalPending, DurableError, OutcomeUnknown, RunCancelled, Suspended, UsageError, Waiting
from durable._format.records import Ended, Output, Status
from durable._format.trees import describe
from durable._journal import names, runs

_HURRIED = 5.0
"""Seconds for work in flight when the process is being interrupted, and for a stream whose consumer has gone quiet."""


async def end(io: Driver, root: Frame, error: BaseException | None, output: Raw | None, recovered: bool) -> None:
    attempt = root.attempt
    with suppress(Stop):
        if error is None and not attempt.stopping:
            for stream in list(attempt.streams):
                if stream.consumer == caller():
                    stream.leave_early()
            for _, name in list(attempt.unawaited.values()):
                attempt.halt(UsageError(f"Run {attempt.run_id!r} never awaited its wait for {name}."))
            order.require_finished(root)
    attempt.stopping = True
    await _drain(io, attempt, hurried=is_interruption(error))
    if attempt.lease is None:
        return
    with suppress(Stop):
        ended = await _record_end(io, root, error, output, recovered)
        # The write may have run into a cancel. A run that has succeeded by then stays so.
        if ended.status == "succeeded":
            attempt.fault = None
        elif isinstance(attempt.fault, RunCancelled) and ended.status != "cancelled":
            await _record_end(io, root, error, None, recovered)


def public_error(attempt: Attempt) -> DurableError | None:
    """What the run's boundary raises in place of whatever came out of the user's code."""
    if attempt.fault or not attempt.suspensions:
        return attempt.fault
    errors: list[Suspended] = [error for error, _ in attempt.suspensions]
    pending = [error for error in errors if isinstance(error, ApprovalPending)]
    first = next((error for error in errors if isinstance(error, OutcomeUnknown)), (pending or errors)[0])
    if isinstance(first, Waiting):
        timed = [error for error in errors if isinstance(error, Waiting) and error.until]
        return min(timed, key=lambda error: error.until or 0, default=first)
    if isinstance(first, ApprovalPending):
        others = [each for error in pending for each in error.approval_ids if each not in first.approval_ids]
        if others:
            first.approval_ids += tuple(others)
            first.args = (f"{first} It also waits for: {', '.join(others)}.",)
    return first


def is_interruption(error: BaseException | None) -> bool:
    return isinstance(error, KeyboardInterrupt | SystemExit | CancelledError | GeneratorExit)


async def _record_end(
    io: Driver, root: Frame, error: BaseException | None, output: Raw | None, recovered: bool
) -> Ended:
    attempt = root.attempt
    history, now, stopped = attempt.history, attempt.clock.time(), public_error(attempt)
    ended = Ended(
        at=now,
        attempt=history.attempts + 1,
        status=_status(attempt, error),
        detail=describe(cause) if (cause := stopped or error) else "",
        recovered=recovered,
        replayed=attempt.replayed,
        tokens_saved=attempt.tokens_saved,
    )
    if attempt.fault and ended.status != "cancelled":
        ended.diverged = True
        if history.ended:
            ended.waits, ended.error = history.ended.waits, history.ended.error
    elif ended.status == "suspended":
        ended.waits = list(dict.fromkeys(wait for _, wait in attempt.suspensions))
    elif error and not stopped:
        voided = unwound(root, error)
        if voided.reopens or voided.supersedes:
            attempt.post(voided)
        if ended.status == "failed":
            ended.error = stored_error(error, f"Run {attempt.run_id!r}")
    if ended.status in ("succeeded", "cancelled") and history.approvals:
        attempt.check_lease()
        await attempt.ask(io, runs.withdraw_approvals, attempt.backend, history, f"The run has {ended.status}.")
    if ended.status == "succeeded" and output is not None:
        attempt.post(Output(at=now, value=output, effects=list(attempt.touched)))
    attempt.post(ended, names.run_tag(ended.status, attempt.opened.at))
    await attempt.confirm(io)
    return ended


def _status(attempt: Attempt, error: BaseException | None) -> Status:
    if isinstance(attempt.fault, RunCancelled):
        return "cancelled"
    if attempt.fault:  # The run is unharmed, so it stands as it stood.
        return attempt.history.ended.status if attempt.history.ended else "interrupted"
    if attempt.suspensions:
        return "suspended"
    if error is None:
        return "succeeded"
    return "failed" if isinstance(error, Exception) else "interrupted"


async def _drain(io: Driver, attempt: Attempt, *, hurried: bool) -> None:
    me, began, pause = caller(), time.monotonic(), 0.0005
    waiting = SYNC if io is SYNC else AsyncDriver()
    while any(_can_finish(call, me, io is SYNC) for call in list(attempt.flying)):
        if hurried and time.monotonic() - began > _HURRIED:
            return
        try:
            await waiting.pause(pause)
        except CancelledError as cancelled:
            io.cancelled = cancelled
            return
        pause = min(pause * 2, 0.05)


def _can_finish(call: Call, me: Caller, blocking: bool) -> bool:
    """Waiting for anything else would never end."""
    for stream in (call, *call.frame.calls()):
        if stream.parked_at is not None:
            gone = stream.consumer == me or (not isinstance(stream.consumer, int) and stream.consumer.done())
            if gone or time.monotonic() - stream.parked_at > _HURRIED:
                return False
    if isinstance(call.who, int):
        return call.thread != get_ident()
    return call.who is not me and call.who.get_loop().is_running() and not (blocking and call.thread == get_ident())
