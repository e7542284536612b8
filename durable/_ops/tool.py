"""A framework's tool that carries no decorator. Nobody has said that it is safe to repeat, nor that it is an effect.

It is recorded as a step is, and may hold gates, waits and agents. But if it is cut short in mid-call, it does not run
again until a person has settled it. `_model.tools` has the table of when that is. The order of its writes:

    1. the run says that it has started, flushed    and names a key, which is not claimed
    2. the tool runs
    3. the run gets the outcome

Only an attempt that finds 1 without 3 claims the key, as already stopped. From there it is any unknown effect. So a
tool that ends leaves no key behind, and its arguments are not stored.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from durable._declare.boundary import Boundary, Options
from durable._declare.invocation import Invocation
from durable._engine import context, live, outcomes, seams
from durable._engine.calls import Call, Frame
from durable._engine.live import Result
from durable._errors import NotRecordable
from durable._format import identity
from durable._format.records import Claimed, Started, Stopped
from durable._journal.keys import Key
from durable._ops import body, effect, step
from durable._ops.terms import Terms
from durable._ops.unknown import Asker
from durable._scheduler.drivers import SYNC, AsyncDriver, drive
from durable._scheduler.stops import Stop

T = TypeVar("T")


def once(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` as such a tool. Its calls have the ids that a step's would, so each replays the other's records."""
    boundary = Boundary(function, Options(kind="tool"))

    def called(**arguments: Any) -> Any:
        if (frame := context.active(boundary.name)) is None:
            context.warn_if_lost(boundary.name)
            return function(**arguments)
        invocation = Invocation(boundary, function, None, (), arguments)
        call = step.make(AsyncDriver() if boundary.is_async else SYNC, frame, invocation)
        performing = step.perform(call, invocation, rule=_run)
        return performing if boundary.is_async else drive(performing)

    return called


async def _run(call: Call, invocation: Invocation) -> Result:
    if settled := await _settlement(call, invocation):
        return settled
    return await _watched(call, partial(body.run_step, call, invocation))


@contextmanager
def once_if_unasked(frame: Frame) -> Iterator[None]:
    """The same for a tool in this frame that has only a gate, which must not leave it less safe than having none.

    A call that a person approved needs none of this, since the gate asks again after a kill.
    """

    class Unasked(seams.Wrapper):
        async def body(self, call: Call, invocation: Invocation, proceed: seams.Proceed) -> Any:
            boundary = invocation.boundary
            has_only_a_gate = boundary.gate and not (boundary.effect or boundary.options.repeatable or boundary.streams)
            if not (call.frame is frame and has_only_a_gate) or (call.started and call.started.approval):
                return await proceed()
            settled = await _settlement(call, invocation)
            return settled.value if settled else await _watched(call, proceed)

    with seams.installed(frame.attempt.wrappers, Unasked()):
        yield


async def _settlement(call: Call, invocation: Invocation) -> Result | None:
    """What a person has said that it returned, or nothing if it may run. Until they have said, this suspends."""
    live.require_whole(call)
    if unfinished := call.attempt.history.tools.starts.get(call.id):
        key = await _unknown_key(call, invocation, unfinished)
        if await effect.has_outcome(call, Asker(f"The tool {call}", None, None), key):
            assert key.outcome
            await call.ask(key.stream.flush)  # The run must not rest on a settlement that could still be lost.
            return Result(call.decode(key.outcome.value), key.outcome.value)
    return None


async def _watched(call: Call, run: Callable[[], Awaitable[T]]) -> T:
    attempt = call.attempt
    if attempt.history.scopes.get(call.id):  # It has recorded calls of its own, which say how far it got.
        await call.start(**_from_its_gate(call))
        return await run()

    watch = _Running(call)
    try:
        with seams.installed(attempt.admissions, watch.admit):
            # Each start has a key of its own, so that an earlier settlement never answers for a later kill.
            await call.start(once=f"{attempt.run_id}/{call.id}/{attempt.stream.position}", **_from_its_gate(call))
            return await run()
    except BaseException as error:
        if isinstance(error, NotRecordable) and watch.is_unfinished:
            raise attempt.halt(error) from error  # It has done its work. As a failure, it would be tried again.
        if _has_ended_with_no_outcome(call, error):
            with suppress(Stop):  # If this cannot be written, the tool is merely unknown.
                watch.allow_reentry()
        raise
    finally:
        watch.close()


def _from_its_gate(call: Call) -> dict[str, Any]:
    """A call's latest start replaces its others, so each must repeat what a gate has recorded."""
    return {name: getattr(call.started, name) for name in ("digest", "values", "grant")} if call.started else {}


def _has_ended_with_no_outcome(call: Call, error: BaseException) -> bool:
    """It never began, or a stop met it at a call of its own, or it raised when a fault had stopped the records."""
    if call.inner is None or call.inner.stopped:
        return True
    return bool(call.attempt.stops.fault) and not outcomes.is_cut(call, error)


class _Running:
    """A step's start is not recorded, so the tool's record must say that one has begun inside it."""

    def __init__(self, tool: Call) -> None:
        self._tool = tool
        self._is_open = True

    @property
    def is_unfinished(self) -> bool:
        return self._is_open and self._tool.id in self._tool.attempt.history.tools.starts

    async def admit(self, call: Call, terms: None) -> seams.Go[None]:
        if self.is_unfinished and self._tool in call.frame.calls():
            self.allow_reentry()
            await call.attempt.writer.confirm(call.io)
        return seams.Go(terms)

    def allow_reentry(self) -> None:
        with self._tool.attempt.scheduler.lock:
            if self.is_unfinished:
                self._tool.post(self._tool.record(Started, reenter=True, **_from_its_gate(self._tool)))

    def close(self) -> None:
        """A thread that the tool left behind must not record a start after the outcome."""
        with self._tool.attempt.scheduler.lock:
            self._is_open = False


async def _unknown_key(call: Call, invocation: Invocation, unfinished: Started) -> Key:
    attempt = call.attempt
    assert attempt.lease
    digest, values = identity.combined(call.digests), call.encode({}, "arguments")
    with suppress(NotRecordable):  # They are only for the person who settles it.
        values = Terms.asked_for(call, invocation).stored
    if not (call.started and call.started.key == unfinished.once):
        await call.start(key=unfinished.once, digest=digest, values=values)
    claim = Claimed(
        at=unfinished.at,
        name=call.name,
        digest=digest,
        values=values,
        run=attempt.run_id,
        call=call.id,
        holder=attempt.lease.holder,
    )
    key = await call.ask(attempt.backend.key, unfinished.once)
    if key.state == "free" and await call.ask(key.append, claim):
        await call.ask(key.append, Stopped(at=attempt.now(), detail="The tool was cut short in mid-call."))
    return await call.ask(key.refresh)


@contextmanager
def converting_results(frame: Frame, convert: Callable[[Any], Any]) -> Iterator[None]:
    """Have each call in this frame record and return what `convert` makes of its body's result."""

    class Converted(seams.Wrapper):
        async def body(self, call: Call, invocation: Invocation, proceed: seams.Proceed) -> Any:
            value = await proceed()
            return convert(value) if call.frame is frame and not invocation.boundary.streams else value

    with seams.installed(frame.attempt.wrappers, Converted()):
        yield


@contextmanager
def failing_by_value(frame: Frame, require_success: Callable[[Any], None]) -> Iterator[None]:
    """Let `require_success` raise for what a step in this frame returns, so that the step is recorded as failed.

    The next try then meets the keyless effects that this one finished. An effect's own result always stands.
    """

    class Checked(seams.Wrapper):
        async def body(self, call: Call, invocation: Invocation, proceed: seams.Proceed) -> Any:
            value = await proceed()
            if call.frame is frame and call.kind != "effect":
                try:
                    require_success(value)
                except Exception:
                    call.encode(value, "result")  # An error is never refused, and a replay needs this one whole.
                    raise
            return value

    with seams.installed(frame.attempt.wrappers, Checked()):
        yield
