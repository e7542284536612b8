"""The end of an attempt: let the calls in flight finish, and record how it ended.

No call that the run has begun is dropped. The end gives the loop its turns, refuses whatever comes later, and waits for
the rest. Only then is the end written.
"""

from __future__ import annotations

from asyncio import CancelledError
from contextlib import suppress
from typing import Protocol

from msgspec import Raw

from durable._engine import live
from durable._engine.attempt import Attempt
from durable._engine.calls import Frame
from durable._engine.outcomes import stored_error
from durable._errors import RunCancelled
from durable._format import tracebacks
from durable._format.records import Ended, Output, Status, Voided
from durable._format.trees import describe
from durable._journal import names, run_tags, runs
from durable._journal.stream import log
from durable._model.runs import trouble
from durable._replay import divergence
from durable._replay.failures import unwound
from durable._scheduler import in_flight
from durable._scheduler.barrier import Claim, Risk
from durable._scheduler.drivers import Driver
from durable._scheduler.scheduler import Blocked
from durable._scheduler.stops import Stop
from durable._scheduler.tickets import Ticket


class Finishing(Protocol):
    """What the operations have to do at the end of an attempt."""

    def returned(self, root: Frame) -> None:
        """The run's code has returned."""

    async def settle(self, io: Driver, root: Frame, error: BaseException | None) -> None:
        """No call is in flight, and the run is about to succeed or fail. This may still make calls, and suspend."""

    async def ending(self, io: Driver, attempt: Attempt, status: Status) -> None:
        """The end is about to be written."""


def is_interruption(error: BaseException | None) -> bool:
    return isinstance(error, KeyboardInterrupt | SystemExit | CancelledError | GeneratorExit)


async def end(
    waiter: Ticket, root: Frame, error: BaseException | None, output: Raw | None, finishing: Finishing
) -> Ended | None:
    """Returns the end, if one was recorded."""
    io, attempt = waiter.io, root.attempt
    scheduler, stops = attempt.scheduler, attempt.stops
    if is_interruption(error):
        stops.stop()
    if error is None and not stops.stopping:
        with suppress(Stop):
            finishing.returned(root)
            await _require_replayed(waiter, root)
    error = error or (io.cancelled if stops.stopping else None)
    root.ended = True
    scheduler.begin_ending()
    await in_flight.wait_for_calls(scheduler, waiter, hurried=is_interruption(error))
    if error is None and not stops.stopping:
        _leave_parked_calls(attempt)
    scheduler.finish_ending()
    if attempt.lease and not stops.stopping and isinstance(error, Exception | None):
        with suppress(Stop):
            await finishing.settle(io, root, error)
    stops.stop()
    if scheduler.room.everyone:  # The stop has woken the parked calls. Let them unwind.
        await in_flight.wait_for_calls(scheduler, waiter, hurried=True)
    attempt.refuse_more_records()
    if attempt.lease is None:
        return None
    with suppress(Stop):
        ended = await _record_end(io, root, error, output, finishing)
        # The write may have run into a cancel. A run that has succeeded by then stays so.
        if ended.status == "succeeded":
            stops.fault = None
        elif isinstance(stops.fault, RunCancelled) and ended.status != "cancelled":
            ended = await _record_end(io, root, error, None, finishing)
        return ended
    return None


async def _require_replayed(waiter: Ticket, root: Frame) -> None:
    """A result must not come from another path than the one that led to the effects on record."""
    attempt = root.attempt
    scheduler = attempt.scheduler
    live.require_finished(root)
    if not waiter.alone:
        await waiter.io.give_turns()
    if scheduler.unasked.first_guarded() is None or not (attempt.lease or attempt.plan.checking):
        return
    try:
        await scheduler.pass_barrier(waiter, Claim(Risk.NAMED, scheduler.unasked))
    except Blocked as blocked:
        raise root.diverge(divergence.never_asked(blocked.unasked)) from None
    except CancelledError:
        raise attempt.stops.stop() from None


def _leave_parked_calls(attempt: Attempt) -> None:
    """A timer or a signal that lost a race is let go. Anything else holds an action, so the run waits for it."""
    parked = attempt.scheduler.parked
    if any(suspension.wait.on not in ("timer", "signal") for suspension in parked):
        attempt.scheduler.suspend()
    elif parked:
        log.warning("Run %r has ended, and had not waited for its task that sleeps or awaits a signal", attempt.run_id)


async def _record_end(
    io: Driver, root: Frame, error: BaseException | None, output: Raw | None, finishing: Finishing
) -> Ended:
    attempt = root.attempt
    found, now, stops = attempt.found, attempt.now(), attempt.stops
    stopped = stops.public_error()
    ended = Ended(
        at=now,
        attempt=found.attempts + 1,
        status=_status(attempt, error),
        detail=describe(cause) if (cause := stopped or error) else "",
        recovered=attempt.plan.recovering,
        budgeted=attempt.run_id in attempt.budgets,
        replayed=attempt.replayed,
        tokens_saved=attempt.tokens_saved,
        cut_bodies=stops.has_cut_bodies,
    )
    if stops.fault and ended.status != "cancelled":
        ended.diverged = True
        if found.ended:
            ended.waits, ended.error, ended.traceback = found.ended.waits, found.ended.error, found.ended.traceback
    elif ended.status == "suspended":
        ended.waits = list(dict.fromkeys(suspension.wait for suspension in stops.suspensions))
        _post_if_any(attempt, _never_asked_for(root))
    elif error and not stopped:
        _post_if_any(attempt, unwound(root.trail, root.lane, error, attempt.history, now))
        if ended.status == "failed":
            ended.error, ended.traceback = stored_error(error, f"Run {attempt.run_id!r}"), tracebacks.of(error)
        elif attempt.plan.is_child and not isinstance(error, KeyboardInterrupt | SystemExit):
            ended.cut, ended.detail = True, runs.CUT_BY_PARENT
    ended.notified = found.notified and trouble(ended) == trouble(found.ended)
    await finishing.ending(io, attempt, ended.status)
    if ended.status == "succeeded" and output is not None:
        attempt.writer.post(Output(at=now, value=output, effects=list(attempt.touched)))
    attempt.writer.post(ended, names.run_tag(run_tags.at_end(ended), attempt.opened.at))
    await attempt.writer.confirm(io)
    return ended


def _never_asked_for(root: Frame) -> Voided:
    """Steps that a stalled replay went on without, such as those with an old prompt. Later ones need not wait."""
    stale = root.lane.unasked() if root.attempt.scheduler.has_stalled else ()
    plain = [past for past in stale if past.movable or (past.latest.unordered and not root.lane.guards(past))]
    return Voided(at=root.attempt.now(), loosens=[(past.latest.scope, past.id) for past in plain])


def _post_if_any(attempt: Attempt, voided: Voided) -> None:
    if voided.reopens or voided.supersedes or voided.loosens:
        attempt.post(voided)


def _status(attempt: Attempt, error: BaseException | None) -> Status:
    stops = attempt.stops
    if isinstance(stops.fault, RunCancelled):
        return "cancelled"
    if stops.fault:  # The run is unharmed, so it stands as it stood.
        return attempt.found.ended.status if attempt.found.ended else "interrupted"
    if stops.suspensions:
        return "suspended"
    if error is None:
        return "succeeded"
    return "failed" if isinstance(error, Exception) else "interrupted"
