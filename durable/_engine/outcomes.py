"""An outcome on its way to its caller: written and then handed out, or read and then handed out.

The last outcome on record is always what the caller saw. If a cancellation comes between a result and its turn, a
second line says that the call was cut.
"""

from __future__ import annotations

from asyncio import CancelledError
from typing import Any, Literal, TypeVar

from msgspec import Raw

from durable._engine.attempt import Attempt
from durable._engine.calls import Call
from durable._errors import DurableError, EffectUndone, NotRecordable
from durable._format import codec, tracebacks
from durable._format.records import Failed, Outcome, Returned, Touched
from durable._model import tokens
from durable._model.calls import Past
from durable._replay.failures import unwound
from durable._scheduler import host
from durable._scheduler.drivers import Driver
from durable._scheduler.order import Turn
from durable._scheduler.stops import Stop

R = TypeVar("R", bound=Outcome)
NOT_REPLAYED: Any = object()


# Live


def outcome(call: Call, kind: type[R], **fields: Any) -> R:
    record = call.record(kind, usage=call.usage, **fields)
    record.took = int((record.at - call.since) * 1e6) if call.since else 0
    if call.touched:
        record.effects = list(call.touched)
    return record


def failure(call: Call, error: BaseException, how: Literal["raised", "cancelled", "closed"], **fields: Any) -> Failed:
    attempt, inner = call.attempt, call.inner
    record = outcome(call, Failed, how=how, **fields)
    if how == "raised":
        record.error, record.traceback = stored_error(error, str(call)), tracebacks.of(error)
    if how == "cancelled":
        record.waited, record.times = host.monotonic() - attempt.began_at, max(call.io.times_cancelled, 1)
    if inner:
        voided = unwound(inner.trail, inner.lane, error, attempt.history, record.at)
        record.reopens, record.supersedes, record.loosens = voided.reopens, voided.supersedes, voided.loosens
    return record


def stored_error(error: BaseException, where: str) -> Raw:
    """An error is never refused: one that cannot be rebuilt is stored as the `NotRecordable` that says so."""
    try:
        raw = codec.encode_error(error, "its error")
        codec.decode(raw, "error")
    except NotRecordable as refusal:
        return codec.encode(NotRecordable(f"{where} raised a {type(error).__qualname__}, but {refusal}"))
    return raw


async def hand_out(call: Call, position: int, *, keep_waiting: bool = False) -> None:
    """Return when the line just posted is written and has had its turn, or when the caller is cancelled."""
    scheduler = call.attempt.scheduler
    turn = scheduler.reserve(call, position)
    try:
        await call.attempt.writer.confirm(call.io)
        if turn:
            await scheduler.take_turn(turn, keep_waiting=keep_waiting)
    finally:
        if turn:
            scheduler.order.withdraw(turn)


async def record_cut(call: Call, error: BaseException) -> None:
    """While the run is stopping, a cut is the stop's own doing, and the call is simply made again."""
    if not call.attempt.stops.stopping:
        call.cut_after = call.attempt.scheduler.order.handed_out
        record = failure(call, error, "cancelled", unseen=call.has_unseen_chunk)
        position = call.post(record)
        await hand_out(call, position, keep_waiting=True)
        call.give(error, record, position)


# Replay


async def replay(call: Call, past: Past) -> Any:
    """Return or raise the recorded outcome, in its turn. Returns `NOT_REPLAYED` for a cut that does not come again."""
    scheduler, record = call.attempt.scheduler, past.outcome
    assert record
    turn = scheduler.reserve(call, past.position, recorded=True, optional=past.optional)
    try:
        if record.effects:
            await require_not_undone(call.io, call.attempt, record.effects)
        count_as_replayed(call, record)
        return await replay_in(turn, call, past)
    finally:
        if turn:
            scheduler.order.withdraw(turn)


def count_as_replayed(call: Call, record: Outcome) -> None:
    call.attempt.replayed += 1
    call.attempt.tokens_saved += tokens.of_call(call.attempt.history, record)
    for effect in record.effects:
        call.touch(effect)


async def replay_in(turn: Turn | None, call: Call, past: Past) -> Any:
    attempt, record = call.attempt, past.outcome
    assert record
    if isinstance(record, Failed) and record.how == "cancelled":
        return await _be_cut_again(turn, call, past, record)
    if turn:
        await attempt.scheduler.take_turn(turn, keep_waiting=record.absorbed)
    if call.io.cancelled and not record.absorbed:
        raise call.io.cancelled
    if isinstance(record, Returned):
        return call.decode(record.value)
    assert isinstance(record, Failed)
    error = recorded_error(call, record)
    call.give(error, record, past.position)
    raise error


async def _be_cut_again(turn: Turn | None, call: Call, past: Past, record: Failed) -> Any:
    scheduler, first_retry = call.attempt.scheduler, call.attempt.history.first_retry
    # A timeout may have begun long before the call. A failure that is being tried again may not cut it at all.
    waited = record.waited
    if first_retry is not None and first_retry < past.position:
        waited = min(waited, record.took / 1e6)
    try:
        await scheduler.wait_to_be_cut(call, turn, waited * 1.5 + 2, record.times)
        call.cut_after = scheduler.order.handed_out
        if call.io.cancelled and turn and not record.unstarted:
            await scheduler.take_turn(turn, keep_waiting=True)
        call.io.deliver()
    except Stop:
        raise
    except BaseException as error:
        call.give(error, record, past.position)
        raise
    return NOT_REPLAYED


def recorded_error(call: Call, record: Failed) -> BaseException:
    error = call.decode(record.error, "error")
    return error if isinstance(error, BaseException) else DurableError(f"{call} failed, with no error on record.")


def is_cut(call: Call, error: BaseException) -> bool:
    """Whether this came from outside the body: a cancellation, or a greenlet's timeout."""
    if isinstance(error, CancelledError):
        return bool(call.io.cancelled or call.io.cancellations())
    return not isinstance(error, Exception)


async def require_not_undone(io: Driver, attempt: Attempt, touched: list[Touched]) -> None:
    """A child or a fork must not go on from a result that the run above it, or its original, has since undone."""
    opened = attempt.opened
    others = {*opened.ancestors, *([opened.forked_from, opened.root] if opened.forked_from else [])}
    for effect in touched if others else ():
        if not effect.undoable or any(effect in block.effects for block in attempt.history.compensating.values()):
            continue
        undone = (await attempt.writer.ask(io, attempt.backend.key, effect.key)).undone
        if undone and undone.run in others:
            raise attempt.halt(
                EffectUndone(
                    f"Run {attempt.run_id!r} rests on {effect.name} with the key {effect.key!r}, which run "
                    f"{undone.run!r} has undone. Start a new run, with new keys."
                )
            )
