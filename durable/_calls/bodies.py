"""Running the user's function in a scope of its own."""

from __future__ import annotations

from functools import partial
from typing import Any

from msgspec import Raw

from durable._calls import order, streams
from durable._calls.boundary import Invocation
from durable._calls.call import Call
from durable._calls.driver import Canceller
from durable._calls.frames import FRAME, Frame, caller
from durable._format.usage import usage_of

_GRACE = 10.0
_LOOK_AFTER = 0.02
"""A cancel shows as a conflict at the next write. A plain step writes only afterwards, so after a lull it looks."""


async def run_and_record(call: Call, invocation: Invocation) -> Any:
    attempt = call.attempt
    if attempt.posted:
        await attempt.confirm(call.io)
    if call.since - attempt.touched_at >= _LOOK_AFTER:
        await call.ask(attempt.catch_up)
        attempt.touched_at = call.since
    if attempt.fault:
        raise call.stop()
    if call.io.cancelled:
        raise call.io.cancelled
    value = await run(call, invocation, [])
    await call.returned(call.encode(value, "result"))
    return value


async def run(call: Call, invocation: Invocation, chunks: list[Raw]) -> Any:
    frame = call.inner = Frame(call.attempt, call)
    boundary = invocation.boundary
    if boundary.streams:
        value = await streams.pump(call, invocation.wrapped(*invocation.args, **invocation.kwargs), frame, chunks)
    elif boundary.is_async:
        value = await call.io.body(partial(_awaited, frame, invocation), partial(patience, call))
    else:
        token = FRAME.set(frame)
        try:
            value = invocation.wrapped(*invocation.args, **invocation.kwargs)
        finally:
            FRAME.reset(token)
    if frame.stopped or (call.attempt.fault and frame.counts):
        raise call.stop()  # The body may have swallowed a stop, and then its result rests on a call that never ran.
    if frame.pending:
        order.require_finished(frame)
    if call.kind == "model" and not boundary.streams:
        call.usage = usage_of(value)
    return value


def _awaited(frame: Frame, invocation: Invocation) -> Any:
    frame.owner = caller()
    FRAME.set(frame)
    return invocation.wrapped(*invocation.args, **invocation.kwargs)


def patience(call: Call, canceller: Canceller) -> float | None:
    """A stop lets work in flight finish. A sibling's failure gives an effect time to, and a timeout gives none."""
    if call.attempt.stopping and canceller != "timeout":
        return None
    holds_effect = any(
        other.kind == "effect" and call in (other, *other.frame.calls()) for other in [*call.attempt.flying]
    )
    return _GRACE if canceller == "sibling" and holds_effect else 0
