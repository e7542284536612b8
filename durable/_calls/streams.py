"""Generator steps. A rule hands a chunk to the consumer by awaiting `_Emit`, under either driver."""

from __future__ import annotations

import inspect
import time
import types
from asyncio import CancelledError
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Iterable
from typing import Any

from msgspec import Raw

from durable._calls.call import Call
from durable._calls.frames import CONSUMING, FRAME, Frame, caller
from durable._errors import UsageError
from durable._format.records import Chunk, Failed, Voided
from durable._format.usage import merged, usage_of
from durable._journal.history import Past

Rule = Coroutine[Any, Any, Any]


class _LeftEarly(BaseException):
    """Stands in for `GeneratorExit`, which would forbid the rule to await its last writes."""


class _Emit:
    def __init__(self, chunk: object) -> None:
        self.chunk = chunk

    def __await__(self) -> Generator[_Emit, None, None]:
        yield self


async def pump(call: Call, source: Any, frame: Frame, chunks: list[Raw]) -> Any:
    """Pass on each chunk of the user's generator once it is recorded, and return what the generator returns."""
    is_async = inspect.isasyncgen(source)
    inside: Frame | None = frame

    async def resume(sync: Callable[[], Any], asynchronous: Callable[[], Any]) -> tuple[bool, Any]:
        nonlocal inside
        frame.owner = caller()
        token = FRAME.set(inside)
        try:
            return True, await asynchronous() if is_async else sync()
        except (StopIteration, StopAsyncIteration) as end:
            return False, getattr(end, "value", None)
        except CancelledError as error:
            call.io.cancelled = error
            raise
        finally:
            inside = FRAME.get()  # The body may hold a scope open across a yield.
            FRAME.reset(token)

    try:
        while True:
            more, chunk = await resume(lambda: next(source), lambda: anext(source))
            if not more:
                return chunk
            if frame.stopped:
                raise call.stop()
            chunks.append(call.encode(chunk, "chunk"))
            if call.kind == "model":
                call.usage = merged(call.usage, usage_of(chunk))
            await record_and_emit(call, chunk, chunks[-1])
            if not call.key:
                chunks.clear()  # Only a key's outcome holds them all.
    finally:
        await resume(lambda: source.close(), lambda: source.aclose())


async def record_and_emit(call: Call, chunk: object, raw: Raw) -> None:
    attempt = call.attempt
    record = Chunk(at=attempt.clock.time(), id=call.id, scope=call.frame.id, value=raw)
    if call.tracked:
        attempt.history.apply(record)
    await attempt.write(call.io, record)
    call.io.deliver()
    call.emitted += 1
    await _emit(call, [chunk])


async def replay(call: Call, past: Past) -> None:
    outcome = past.outcome
    try:
        await _emit(call, (call.decode(raw, "chunk") for raw in past.chunks))
    except _LeftEarly:
        if isinstance(outcome, Failed) and outcome.how == "closed":
            call.raises(GeneratorExit(), outcome)
        raise
    if isinstance(outcome, Failed) and outcome.how == "closed":
        attempt = call.attempt
        problem = f"it left the stream {call.name} after {len(past.chunks)} chunks, and now asks for more"
        if attempt.lease and attempt.history.last_call == call.id:
            await attempt.write(call.io, Voided(at=attempt.clock.time(), reopens=[(call.frame.id, call.id)]))
            problem += " (nothing came after it, so the next attempt starts that stream again)"
        raise call.diverge(problem)


async def _emit(call: Call, chunks: Iterable[object]) -> None:
    attempt = call.attempt
    attempt.streams.append(call)
    reading = CONSUMING.get()
    if call not in reading:
        CONSUMING.set((*(other for other in reading if other in attempt.streams), call))
    try:
        for chunk in chunks:
            call.consumer, call.parked_at = caller(), time.monotonic()
            await _Emit(chunk)
            call.parked_at = None
            if call not in attempt.streams:
                raise UsageError(f"The stream {call} was read after its run had ended. Read it inside the run.")
    except _LeftEarly:
        call.leave_early()
        await attempt.confirm(call.io)
        raise
    finally:
        if call in attempt.streams:
            attempt.streams.remove(call)


@types.coroutine
def _advance(rule: Rule, error: BaseException | None = None) -> Generator[Any, None, _Emit | tuple[Any]]:
    """Run the rule to its next chunk or its end, passing whatever else it waits for up to the event loop."""
    while True:
        try:
            waited_for = rule.throw(error) if error else rule.send(None)
        except StopIteration as end:
            return (end.value,)
        except _LeftEarly:
            return (None,)
        if isinstance(waited_for, _Emit):
            return waited_for
        try:
            error = yield waited_for
        except BaseException as thrown:
            error = thrown


def _refuse(sent: object) -> None:
    if sent is not None:
        raise UsageError("A generator step cannot be sent values, since they are not recorded. Pass them as arguments.")


def as_generator(begin: Callable[[], Rule]) -> Generator[Any, Any, Any]:
    rule = begin()
    while isinstance(item := (yield from _advance(rule)), _Emit):
        try:
            _refuse((yield item.chunk))
        except BaseException:
            yield from _advance(rule, _LeftEarly())
            raise
    return item[0]


async def as_async_generator(begin: Callable[[], Rule]) -> AsyncGenerator[Any, Any]:
    rule = begin()
    while isinstance(item := await _advance(rule), _Emit):
        try:
            _refuse((yield item.chunk))
        except BaseException:
            await _advance(rule, _LeftEarly())
            raise
