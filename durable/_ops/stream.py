"""Generator steps. Each chunk is recorded before its consumer sees it, and takes a turn as an outcome does.

A stream that was interrupted starts again, and may say something else. So its consumer may make no recorded call until
it has read the stream to its end, or closed it.

A rule hands a chunk over by awaiting `_Chunk`, under either driver. `as_generator` and `as_async_generator` catch that.
"""

from __future__ import annotations

import inspect
import types
import weakref
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Iterable, Iterator, Sequence
from typing import Any

from msgspec import Raw

from durable._engine import live, outcomes
from durable._engine.attempt import Attempt
from durable._engine.calls import PRECONDITIONS, Call, Frame
from durable._engine.context import FRAME
from durable._errors import NotRecordable, UsageError
from durable._format.chunks import Packer, is_edit, unpacked
from durable._format.records import Chunk, Failed, Voided
from durable._format.usage import Tally
from durable._model.calls import Past
from durable._ops.changes import Watch
from durable._scheduler import host
from durable._scheduler.barrier import Risk
from durable._scheduler.callers import caller
from durable._scheduler.order import Turn

Rule = Coroutine[Any, Any, Any]


class _LeftEarly(live.Unrecorded):
    """Stands in for `GeneratorExit`, which would forbid the rule to await its last writes."""


class _Chunk:
    def __init__(self, call: Call, value: object) -> None:
        self.call = call
        self.value = value

    def __await__(self) -> Generator[_Chunk, None, None]:
        yield self


# Live


async def pump(call: Call, source: Any, frame: Frame, watch: Watch | None) -> Any:
    """Pass on each chunk of the user's generator, and return what the generator returns."""
    is_async = inspect.isasyncgen(source)
    inside: Frame | None = frame
    kept: list[Raw] = []
    packer = Packer()
    tally = Tally(streaming=True) if call.kind == "model" else None

    async def resume(sync: Callable[[], Any], asynchronous: Callable[[], Any]) -> tuple[bool, Any]:
        nonlocal inside
        frame.owner = caller()
        token = FRAME.set(inside)
        if watch:
            watch.before()
        try:
            if is_async:
                return True, await (watch.through(asynchronous()) if watch else asynchronous())
            return True, sync()
        except (StopIteration, StopAsyncIteration) as end:
            return False, getattr(end, "value", None)
        finally:
            if watch and not is_async:
                watch.after()
            inside = FRAME.get()  # The body may hold a scope open across a yield.
            FRAME.reset(token)

    try:
        while True:
            more, chunk = await resume(lambda: next(source), lambda: anext(source))
            if tally and not call.has_reported_usage:
                tally.add(chunk)
                call.usage = tally.usage()
            if call.on_usage:
                await call.on_usage()
            if not more:
                return chunk
            if frame.stopped:
                raise call.stop()
            if watch and not call.key:
                watch.require_none()
            raw = packer.pack(call.encode(chunk, "chunk"))
            if not call.key:
                kept.clear()
            kept.append(raw)
            call.chunks = kept
            await _record_and_yield(call, chunk, raw)
    finally:
        await resume(lambda: source.close(), lambda: source.aclose())


async def give_again(call: Call, chunks: Iterable[object]) -> None:
    """For an effect whose key already holds its chunks."""
    packer = Packer()
    for chunk in chunks:
        await _record_and_yield(call, chunk, packer.pack(call.encode(chunk, "chunk")))


async def _record_and_yield(call: Call, chunk: object, raw: Raw) -> None:
    record = Chunk(at=call.attempt.now(), id=call.id, scope=call.frame.lane.id, value=raw)
    await outcomes.hand_out(call, call.attempt.post(record, keep_value=call.frame.body.call is not None))
    if call.io.cancelled:
        call.has_unseen_chunk = True
        raise call.io.cancelled
    try:
        await _Chunk(call, chunk)
    except _LeftEarly:
        _record_left_early(call)
        await call.attempt.writer.confirm(call.io)
        raise


def _record_left_early(call: Call) -> None:
    attempt = call.attempt
    if call in attempt.scheduler.room.live and not (attempt.stops.stopping or attempt.closed):
        closed = GeneratorExit()
        record = outcomes.failure(call, closed, "closed")
        position = call.post(record)
        call.give(closed, record, position)
        attempt.scheduler.order.skip(position)
        call.drop_inner_records()
    attempt.scheduler.leave(call)


# Replay


def recorded_chunks(call: Call, stored: Sequence[Raw | bytes]) -> Iterator[Any]:
    """One at a time, since together they may be far larger than what is stored."""
    for raw in unpacked(stored):
        if is_edit(raw):
            problem = "a chunk builds on an earlier one, and a line of the stream was lost. Fork the run before it."
            raise call.attempt.halt(NotRecordable(f"{call}: {problem}"))
        yield call.decode(raw, "chunk")


async def replay(call: Call, past: Past) -> Any:
    scheduler, outcome, chunks = call.attempt.scheduler, past.outcome, past.chunks or []
    assert outcome
    closed = outcome if isinstance(outcome, Failed) and outcome.how == "closed" else None
    positions = [position for position, _ in chunks] + ([] if closed else [past.position])

    def reserve(place: int) -> Turn | None:
        if place >= len(positions):
            return None
        return scheduler.reserve(call, positions[place], recorded=True, optional=past.optional)

    values = recorded_chunks(call, [raw for _, raw in chunks])
    turn = reserve(0)
    try:
        await outcomes.require_not_undone(call.io, call.attempt, outcome.effects)
        outcomes.count_as_replayed(call, outcome)
        for place in range(len(chunks)):
            if turn:
                await scheduler.take_turn(turn)
                scheduler.order.withdraw(turn)
            if call.io.cancelled:
                turn = reserve(len(chunks))
                break
            # The next turn is held while the consumer is busy, so that no later outcome overtakes it.
            turn = turn and reserve(place + 1)
            await _Chunk(call, next(values))
            turn = turn or reserve(place + 1)
        if closed:
            raise await _asked_for_more(call, len(chunks))
        value = await outcomes.replay_in(turn, call, past)
    except _LeftEarly:
        if closed:
            call.give(GeneratorExit(), closed, past.position)
        raise
    finally:
        if turn:
            scheduler.order.withdraw(turn)
    if value is outcomes.NOT_REPLAYED and chunks:
        raise call.diverge(f"the stream {call.name} was cancelled part of the way through, and now is not")
    return value


async def _asked_for_more(call: Call, chunks: int) -> BaseException:
    """The consumer may only be ahead of the cancellation that made it leave, so the replay gets the time to send it."""
    attempt = call.attempt
    call.io.deliver()
    await live.wait_out_deadlines(call, call.frame)
    await live.pass_barrier(call, Risk.STEP)
    problem = f"it left the stream {call.name} after {chunks} chunks, and now asks for more"
    if attempt.lease and attempt.history.last_call == call.id:
        await attempt.write(call.io, Voided(at=attempt.now(), reopens=[(call.frame.lane.id, call.id)]))
        problem += " (nothing came after it, so the next attempt starts that stream again)"
    return call.diverge(problem)


# The consumer's side


class _Reading:
    """A stream, as its consumer has it."""

    def __init__(self) -> None:
        self.generator: Callable[[], object] = lambda: None
        self.call: Call | None = None
        """While the consumer holds a chunk, and has not asked for the next."""

    def gave(self, call: Call) -> None:
        self.call = call
        call.attempt.scheduler.forget_branches(call)
        call.alone, call.consumer, call.yielded_at = False, caller(), host.monotonic()
        call.attempt.state(_Open)[self] = None
        if self not in (preconditions := PRECONDITIONS.get()):
            still_open = (each for each in preconditions if not isinstance(each, _Reading) or each.call)
            PRECONDITIONS.set((*still_open, self))

    def asked_again(self, call: Call) -> None:
        if self.call is None or call.attempt.closed:
            raise UsageError(f"The stream {call} was read after its run had ended. Read it inside the run.")
        self.end()
        call.yielded_at = None
        call.attempt.scheduler.note_branches(call)

    def end(self) -> None:
        if self.call:
            self.call.attempt.state(_Open).pop(self, None)
        self.call = None

    def leave_early(self) -> None:
        if self.call:
            _record_left_early(self.call)
        self.end()

    def __call__(self, other: Call) -> None:
        """Refuse a call that the consumer makes meanwhile."""
        if self.call is None or self.call.frame.body is not other.frame.body:
            return
        if self.generator() is not None:
            raise UsageError(
                f"{other} was called while the stream {self.call.name} is open. An interrupted stream starts again "
                "and may say something else, so read it to its end, or close it, first."
            )
        self.leave_early()  # An async generator that was dropped is closed only later, by its loop.


class _Open(dict[_Reading, None]):
    """An attempt's streams that wait to be asked for a chunk."""


def leave_open_streams(attempt: Attempt) -> None:
    """The run's code has returned, so it has gone on without the end of those that it was reading."""
    for reading in list(attempt.state(_Open)):
        if reading.call and reading.call.consumer == caller():
            reading.leave_early()


def as_generator(begin: Callable[[], Rule]) -> Generator[Any, Any, Any]:
    def generate() -> Generator[Any, Any, Any]:
        rule = begin()
        while isinstance(item := (yield from _advance(rule)), _Chunk):
            reading.gave(item.call)
            try:
                _refuse((yield item.value))
                reading.asked_again(item.call)
            except BaseException:
                reading.end()
                yield from _advance(rule, _LeftEarly())
                raise
        return item[0]

    reading, generator = _Reading(), generate()
    reading.generator = weakref.ref(generator)
    return generator


def as_async_generator(begin: Callable[[], Rule]) -> AsyncGenerator[Any, Any]:
    async def generate() -> AsyncGenerator[Any, Any]:
        rule = begin()
        while isinstance(item := await _advance(rule), _Chunk):
            reading.gave(item.call)
            try:
                _refuse((yield item.value))
                reading.asked_again(item.call)
            except BaseException:
                reading.end()
                await _advance(rule, _LeftEarly())
                item.call.io.deliver()  # A cancellation may have come while the close was being written.
                raise

    reading, generator = _Reading(), generate()
    reading.generator = weakref.ref(generator)
    return generator


@types.coroutine
def _advance(rule: Rule, error: BaseException | None = None) -> Generator[Any, None, _Chunk | tuple[Any]]:
    """Run the rule to its next chunk or its end, passing whatever else it waits for up to the event loop."""
    while True:
        try:
            waited_for = rule.throw(error) if error else rule.send(None)
        except StopIteration as end:
            return (end.value,)
        except _LeftEarly:
            return (None,)
        if isinstance(waited_for, _Chunk):
            return waited_for
        try:
            error = yield waited_for
        except BaseException as thrown:
            error = thrown


def _refuse(sent: object) -> None:
    if sent is not None:
        raise UsageError("A generator step cannot be sent values, since they are not recorded. Pass them as arguments.")
