"""One call: its identity, what is on record of it, and the records that it writes."""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable
from threading import get_ident
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec import Raw

from durable._calls.attempt import Stop
from durable._calls.driver import Driver
from durable._calls.failures import Mark, unwound
from durable._calls.frames import CONSUMING, Caller, Frame, caller
from durable._errors import Diverged, NotRecordable, Suspended, UsageError
from durable._format import codec, identity
from durable._format.records import NULL, CallRecord, Failed, Outcome, Returned, Started, Touched, Usage, Voided, Wait
from durable._journal import names
from durable._journal.history import Past, unpacked

if TYPE_CHECKING:
    from durable._calls.boundary import Invocation

T = TypeVar("T")
R = TypeVar("R", bound=CallRecord)
STEP_KINDS = ("step", "model", "tool")
SCOPE_KINDS = ("scope", "block")


class Call:
    # fmt: off
    __slots__ = (
        "attempt", "consumer", "digests", "doubted", "emitted", "frame", "generator", "id", "in_order", "inner",
        "invocation", "io", "key", "kind", "label", "late", "name", "on_record", "ordered", "parked_at", "past",
        "retries", "since", "thread", "touched", "tracked", "twin", "usage", "who",
    )
    # fmt: on

    def __init__(self, io: Driver, frame: Frame, name: str, kind: str, digests: dict[str, str]) -> None:
        self.io = io
        self.frame = frame
        self.attempt = attempt = frame.attempt
        self.name = name
        self.kind = kind
        self.digests = digests
        self.past: Past | None = None
        self.inner: Frame | None = None
        self.invocation: Invocation | None = None
        self.usage: Usage | None = None
        self.touched: dict[Touched, None] | None = None
        self.key = self.label = ""
        self.since = 0.0
        self.thread = self.emitted = 0
        self.on_record = self.twin = self.doubted = self.retries = False
        self.in_order = False
        """Its place in the lane has been checked."""
        self.tracked = False
        """Its records go into the attempt's history too, since this attempt may have to consult them."""
        self.late = False
        """It came after a sibling's stop, so it may park and nothing more."""
        self.parked_at: float | None = None
        """When its stream handed a chunk to `consumer`, if it is waiting to be asked for the next."""
        self.consumer: Caller = 0
        self.generator: Callable[[], object] | None = None

        self.who = who = caller()
        self.ordered = who == frame.owner or frame.in_lane(who)
        if attempt.stopping and (attempt.fault or (frame.stopped and self.ordered)):
            raise self.stop()
        if attempt.streams:
            self._require_no_open_stream()
        first = identity.call_id(frame.id, name, digests)
        if self.ordered and not frame.callers:
            count = frame.counts.get(first, 0)
            frame.counts[first] = count + 1
        else:
            count = self._count_among_others(first)
        self.id: str = identity.occurrence(first, count) if count else first
        if entry := frame.pending.pop(self.id, None):
            self.past = unpacked(entry)
            self.on_record = True
        handling = sys.exception()
        if frame.trail or (handling is not None and handling is not frame.body.ambient):
            handling = None if handling is frame.body.ambient else handling
            frame.trail.append(Mark(self.id, frame, kind, self.ordered, handling=handling))

    def _count_among_others(self, first: str) -> int:
        frame = self.frame
        with self.attempt.lock:
            count = frame.counts.get(first, 0)
            frame.counts[first] = count + 1
            if not self.ordered and self.kind in (*STEP_KINDS, "signal"):
                self.twin = frame.callers.setdefault(first, self.who) != self.who
                self.attempt.history.twins |= self.twin
        return count

    def _require_no_open_stream(self) -> None:
        for stream in list(self.attempt.streams):
            consuming = stream.consumer == self.who or stream in CONSUMING.get()
            if stream.parked_at is None or stream.frame.body is not self.frame.body or not consuming:
                continue
            if stream.generator and stream.generator() is None:
                stream.leave_early()  # An async generator that was dropped is closed only later, by its loop.
            else:
                raise UsageError(
                    f"{self} was called while the stream {stream.name} is open. An interrupted stream starts again "
                    "and may say something else, so read it to its end, or close it, first."
                )

    def __str__(self) -> str:
        return f"{self.name} in run {self.attempt.run_id!r}"

    @property
    def started(self) -> Started | None:
        return self.past.started if self.past else None

    # Stopping

    def stop(self) -> Stop:
        for frame in self.frame.outward():
            frame.stopped = True
        return self.attempt.stop()

    def suspend(self, error: Suspended, wait: Wait) -> Stop:
        error.run_id = self.attempt.run_id
        self.attempt.suspensions.append((error, wait))
        self.attempt.stopping = True
        return self.stop()

    def diverge(self, problem: str) -> Stop:
        return diverge(self.frame, problem)

    def check_going(self, *, stop_for_siblings: bool = False) -> None:
        """The last check before something happens."""
        if self.attempt.stopping:
            body = self.frame.body
            if self.attempt.fault or (stop_for_siblings and (body.stopped or body.call is None)):
                raise self.stop()

    async def ask(self, function: Callable[..., T], *args: Any) -> T:
        return await self.attempt.ask(self.io, function, *args)

    async def pause(self, seconds: float) -> None:
        await self.io.pause(self.attempt.clock.wait(seconds))

    # Values

    def encode(self, value: object, what: str) -> Raw:
        try:
            return codec.encode(value, what)
        except NotRecordable as error:
            raise NotRecordable(f"{self}: {error}") from error.__cause__

    def decode(self, raw: Raw | bytes, what: str = "result") -> Any:
        """A value that cannot be rebuilt stops the run unharmed, as a change of code does."""
        try:
            return codec.decode(raw, what)
        except NotRecordable as error:
            raise self.attempt.halt(NotRecordable(f"{self}: {error}")) from error

    def touch(self, effect: Touched) -> None:
        self.attempt.touched[effect] = None
        for call in (self, *self.frame.calls()):
            if call.touched is None:
                call.touched = {}
            call.touched[effect] = None

    # Records

    def take_off(self) -> None:
        self.since, self.thread = self.attempt.now(), get_ident()
        (self.frame.outer_body or self.frame).went_live = True
        if outer := self.frame.call:
            self.tracked |= outer.retries
            self.retries |= outer.retries
        self.attempt.flying[self] = None

    def record(self, kind: type[R], **fields: Any) -> R:
        record = self._blank(kind)
        for name, value in fields.items():
            setattr(record, name, value)
        if self.tracked:
            self.attempt.history.apply(record)
        return record

    def _blank(self, kind: type[R]) -> R:
        """The next record of this call. The first one in a scope also records the start of the scopes around it."""
        frame = self.frame
        outer = frame.call
        if outer and not outer.on_record:
            with self.attempt.lock:
                if not outer.on_record:
                    outer.tracked = True
                    self.attempt.post(outer.record(Started, label=names.storable(outer.label[:200])))
                    outer.on_record = True
        record = kind(at=self.attempt.now(), id=self.id, name=self.name, args=identity.shortened(self.digests))
        record.scope, record.kind, record.unordered = frame.id, self.kind, not self.ordered
        record.twin, record.doubted = self.twin, self.doubted
        if kind is not Started and isinstance(record, Outcome):
            record.took, record.usage = int((record.at - self.since) * 1e6), self.usage
            if self.touched:
                record.effects = list(self.touched)
        return record

    def post_start(self, **fields: Any) -> None:
        self.attempt.post(self.record(Started, **fields))
        self.on_record = True

    async def start(self, **fields: Any) -> None:
        record = self.record(Started, **fields)
        await self.attempt.write(self.io, record)
        self.on_record = True
        self.check_going()

    def returned(self, value: Raw, signal: str = "") -> Awaitable[None]:
        record = self._blank(Returned)
        record.value, record.signal = value, signal
        if self.tracked:
            self.attempt.history.apply(record)
        return self.attempt.write(self.io, record)

    def failure(self, error: BaseException, how: str = "raised", *, retrying: bool = False) -> Failed:
        voided = unwound(self.inner, error) if self.inner else Voided(at=0.0)
        self.tracked |= self.id in self.attempt.history.lanes  # A repeat of it must find the effects that it finished.
        return self.record(
            Failed,
            how=how,
            error=stored_error(error, str(self)) if how == "raised" else NULL,
            retrying=retrying,
            waited=self.attempt.now() - self.attempt.began_at if how == "cancelled" else 0.0,
            reopens=voided.reopens,
            supersedes=voided.supersedes,
            loosens=voided.loosens,
        )

    def raises(self, error: BaseException, record: Failed) -> None:
        """Note that the caller is given this failure, in case it goes on to end the run."""
        self.frame.trail.append(Mark(self.id, self.frame, self.kind, self.ordered, error=error, record=record))

    def replayed(self, outcome: Outcome) -> None:
        attempt = self.attempt
        attempt.replayed += 1
        if outcome.usage:
            attempt.tokens_saved += outcome.usage.input + outcome.usage.output
        for effect in outcome.effects:
            self.touch(effect)

    def leave_early(self) -> None:
        """Record that the consumer of this stream went on without its end."""
        if self in self.attempt.streams:
            self.attempt.streams.remove(self)
            if self.attempt.flying.pop(self, False) is None and not (self.attempt.stopping or self.attempt.closed):
                cut = GeneratorExit()
                record = self.failure(cut, "closed")
                self.attempt.post(record)
                self.raises(cut, record)


def stored_error(error: BaseException, where: str) -> Raw:
    """An error is never refused: one that cannot be rebuilt is stored as the `NotRecordable` that says so."""
    try:
        raw = codec.encode(error, "its error")
        codec.decode(raw, "error")
    except NotRecordable as refusal:
        return codec.encode(NotRecordable(f"{where} raised a {type(error).__qualname__}, but {refusal}"))
    return raw


def diverge(frame: Frame, problem: str) -> Stop:
    run_id = frame.attempt.run_id
    error = Diverged(
        f"Run {run_id!r} has diverged from its journal: {problem}. The run is unharmed. Put the code right and run it "
        f"again; for what it recorded: durable show {names.shell(run_id)}"
    )
    return frame.attempt.halt(error)
