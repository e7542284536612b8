"""Running the user's function, in a frame of its own.

A step's body runs in its caller's task, and is cancelled as a plain function is. An effect's body is shielded, since
cutting it would only lose its outcome.
"""

from __future__ import annotations

from contextlib import suppress
from copy import copy
from functools import partial
from types import CoroutineType
from typing import Any

from durable._declare import forwarding
from durable._declare.invocation import Invocation
from durable._engine import live, seams
from durable._engine.calls import Call, Frame
from durable._engine.context import FRAME
from durable._engine.live import Result
from durable._errors import UsageError
from durable._format.usage import usage_of
from durable._ops import changes, stream
from durable._ops.changes import Watch
from durable._scheduler import deadlines
from durable._scheduler.callers import caller


class NeverBegan(UsageError):
    """No line of the body has run, so an effect's key can be released."""


async def run_step(call: Call, invocation: Invocation) -> Result:
    if not call.attempt.writer.is_up_to_date():
        await call.attempt.writer.look(call.io)
    if call.slot:
        await call.slot.before_body()
    call.require_no_fault()
    call.io.deliver()
    watch = changes.watch(call, invocation)
    try:
        value = await run(call, invocation, watch)
    finally:
        if watch:
            watch.require_none()
    return Result(value, call.encode(value, "result"))


async def run(call: Call, invocation: Invocation, watch: Watch | None) -> Any:
    frame = call.open()
    call.usage, call.has_reported_usage = None, False  # Each try reports its own.
    if (own := call.attempt.wrappers) or seams.wrappers:
        to_run = copy(invocation)
        to_run.wrapped = seams.function_to_call(invocation.boundary, invocation.instance, invocation.wrapped)
        proceed = partial(_run_in, frame, call, to_run, watch)
        value = await seams.wrapped(proceed, lambda wrapper, inner: wrapper.body(call, invocation, inner), own)
    else:
        value = await _run_in(frame, call, invocation, watch)
    if frame.stopped or (call.attempt.stops.fault and frame.lane.has_calls):
        raise call.stop()  # The body may have swallowed a stop, and then its result rests on a call that never ran.
    live.require_finished(frame)
    if call.kind == "model" and not (invocation.boundary.streams or call.has_reported_usage):
        call.usage = usage_of(value)
    return value


async def _run_in(frame: Frame, call: Call, invocation: Invocation, watch: Watch | None) -> Any:
    boundary = invocation.boundary
    if boundary.streams:
        return await stream.pump(call, invocation.wrapped(*invocation.args, **invocation.kwargs), frame, watch)
    if boundary.is_async and boundary.effect:
        call.shielded = True
        in_own_task = partial(_in_own_task, frame, invocation, watch)
        return await call.io.shielded(in_own_task, deadlines.watch_for_firing())
    token = FRAME.set(frame)
    try:
        value = invocation.wrapped(*invocation.args, **invocation.kwargs)
        if boundary.is_async:
            return await (watch.through(value) if watch else value)
        if type(value) is CoroutineType and forwarding.is_unstarted_body(value, boundary.function):
            value.close()
            raise NeverBegan(
                f"{call} did not run: it is async, and a plain wrapper under the kit's decorator hides that. Make the "
                "wrapper an `async def` that awaits it, or put that decorator above the kit's."
            )
        return value
    except Exception as error:
        if call.kind == "model" and not call.has_reported_usage:
            call.usage = usage_of(error)  # A reply that the SDK could not parse was paid for all the same.
        raise
    finally:
        if watch and not boundary.is_async:
            watch.after()
        with suppress(ValueError):  # The collector closes an abandoned task from whatever context it runs in.
            FRAME.reset(token)


async def _in_own_task(frame: Frame, invocation: Invocation, watch: Watch | None) -> Any:
    frame.owner = caller()
    FRAME.set(frame)
    if watch:
        watch.before()
    body = invocation.wrapped(*invocation.args, **invocation.kwargs)
    return await (watch.through(body) if watch else body)
