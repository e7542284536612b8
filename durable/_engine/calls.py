"""The tree of an attempt: a frame is an open scope, a call is made in a frame, and a call's body is a frame in turn.

Making a `Call` gives it its id and takes its record, if it has one, from its frame's lane. That is the only time that a
record is asked for, and it does no I/O and never waits.
"""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

from msgspec import Raw

from durable._declare.forms import Forms
from durable._engine import earlier
from durable._engine.attempt import Attempt
from durable._engine.plan import CallSlot
from durable._errors import NotRecordable, Suspended
from durable._format import codec, identity
from durable._format.records import CallRecord, Claimed, Failed, Started, Touched, Usage, Wait
from durable._journal import names, runs
from durable._journal.stream import log
from durable._model.calls import SCOPE_KINDS, STEP_KINDS, Past, unpacked
from durable._replay.divergence import diverged
from durable._replay.failures import Given, Made, Trail
from durable._replay.lanes import Lane
from durable._replay.unasked import Unasked
from durable._scheduler import host
from durable._scheduler.callers import Caller, caller, main_task, weakly
from durable._scheduler.deadlines import DEADLINES, recorded_cut
from durable._scheduler.drivers import Driver
from durable._scheduler.stops import Stop, Suspension
from durable._scheduler.tickets import Ticket

T = TypeVar("T")
R = TypeVar("R", bound=CallRecord)
PRECONDITIONS: ContextVar[tuple[Callable[[Call], None], ...]] = ContextVar("durable_preconditions", default=())
"""What an open stream requires of the calls that its reader makes, and that the reader's tasks and threads do."""
_PREVIOUS: ContextVar[tuple[Lane, str] | None] = ContextVar("durable_previous", default=None)


class Frame:
    """The run itself, the body of a call, or a `scope` or compensating block within one of those."""

    __slots__ = (
        "ambient", "amendments", "attempt", "call", "callers", "ended", "failure", "is_left", "lane", "main_task",
        "open_scopes", "outer_body", "owner", "stopped", "trail", "unasked", "went_live",
    )  # fmt: skip

    def __init__(self, attempt: Attempt, call: Call | None, lane: Lane, *, is_body: bool = True) -> None:
        self.attempt = attempt
        self.call = call
        self.lane = lane
        self.outer_body: Frame | None = None if is_body or call is None else call.frame.body
        self.unasked: tuple[Unasked, ...] = call.unasked if call else (attempt.scheduler.unasked,)
        """Where its records count: in the run, and then in each independent scope around it."""
        self.owner: Caller | None = call.who if call else caller()
        self.main_task: Caller | None = None
        self.stopped = False
        """A stop has passed through it, so whatever its code does next rests on a result that never came."""
        self.ended = False
        """The run's own code has returned or raised. Only the calls in flight may make more."""
        self.failure: BaseException | None = None
        """That of a block which has failed. No call may start in it."""
        self.is_left = False
        """The code of this block has returned or raised. Until then, its failure is known only from the record."""
        self.went_live = False
        self.ambient = sys.exception()
        """What was already being handled when it opened."""
        self.trail: Trail = self.outer_body.trail if self.outer_body else []
        self.callers: dict[str, object] = {}
        self.open_scopes: dict[str, None] = {}
        self.amendments: tuple[Any, ...] = ()

    @property
    def body(self) -> Frame:
        """The run or the call that it is part of. Stored, this would make each frame a cycle for the collector."""
        return self.outer_body or self

    def in_lane(self, who: Caller) -> bool:
        if who == self.owner or who is self.main_task:
            return True
        if isinstance(who, int) or self.owner != host.get_ident() or main_task() is not who:
            return False
        self.main_task = who
        return True

    def outward(self) -> Iterator[Frame]:
        frame: Frame | None = self
        while frame:
            yield frame
            frame = frame.call.frame if frame.call else None

    def calls(self) -> Iterator[Call]:
        """The calls and scopes that are open around this one, the nearest first."""
        return (frame.call for frame in self.outward() if frame.call)

    @property
    def is_inside_an_effect(self) -> bool:
        """An effect's body is never run again, so nothing inside it may stop to be carried on later."""
        return any(outer.kind == "effect" for outer in self.calls())

    def block_yet_to_fail(self) -> Frame | None:
        """The nearest block around it whose failure is on record, unless a failed block has been left by now."""
        failed = [each for each in self.outward() if each.failure]
        return failed[0] if failed and not any(each.is_left for each in failed) else None

    def previous_call(self) -> str:
        """The id of the last call from outside the lane by this task or, before it started, by its starter."""
        previous = _PREVIOUS.get()
        return previous[1] if previous and previous[0] is self.lane else ""

    def stop(self) -> Stop:
        for frame in self.outward():
            frame.stopped = True
        return self.attempt.stops.stop()

    def diverge(self, problem: str) -> Stop:
        return self.attempt.halt(diverged(self.attempt.run_id, problem, self.attempt.stream.damage))


class Call(Ticket):
    label = ""
    """What a scope is shown as."""
    agent = ""
    """Whose scope it is, if an adapter has said."""
    key = ""
    """That of an effect, once it is known."""
    slot: CallSlot | None = None
    """During a try of a call that has a limit."""
    claim: Claimed | None = None
    """That under which an effect's body runs."""
    usage: Usage | None = None
    on_usage: Callable[[], Awaitable[None]] | None = None
    """Awaited each time that its stream may have reported more."""
    has_reported_usage = False
    """Its body has said what it used, so that is not read from its result."""
    touched: dict[Touched, None] | None = None
    inner: Frame | None = None
    """Its body, or its scope."""
    chunks: Sequence[Raw] = ()
    """What its stream has yielded: all of it for an effect, whose key must hold it, and otherwise the latest."""
    has_unseen_chunk = False
    """Its stream has recorded a chunk that has not been handed out."""
    cut_after: int | None = None
    """The position of the outcome that had just been handed out when it was cut."""
    since = 0.0
    identical = False
    optional = False
    on_record = False
    _has_written = False
    _inner_lane: Lane | None = None

    def __init__(
        self,
        io: Driver,
        frame: Frame,
        name: str,
        kind: str,
        digests: dict[str, str],
        forms: Forms | None = None,
        *,
        independent: bool = False,
    ) -> None:
        super().__init__(io, caller(), frame.call)
        self.frame = frame
        self.attempt = attempt = frame.attempt
        self.name = name
        self.kind = kind
        self.digests = digests
        self.forms = forms
        self.form = digests
        """The digests that its id is made from. They differ if it was recorded before its function changed."""
        self.unasked = (*frame.unasked, Unasked()) if independent else frame.unasked
        self.ordered = frame.in_lane(self.who)
        """It is in its frame's lane."""
        self.past: Past | None = None
        """What was on record when it was made."""
        self.started: Started | None = None
        """Its latest start, of this attempt or an earlier one."""
        if attempt.stops.stopping or frame.call or frame.ended:
            self._require_going()
        for precondition in PRECONDITIONS.get():
            precondition(self)
        self.id = self._identify()
        if self.id in frame.lane.pending:
            self.take(self.id)
        else:
            attempt.scheduler.arrive(self, None)
        handling = sys.exception()
        handling = None if handling is frame.body.ambient else handling
        if frame.trail or handling is not None:
            is_cancelled = attempt.scheduler.owner.is_cancelled
            frame.trail.append(Made((frame.lane.id, self.id), frame.lane, kind, self.ordered, handling, is_cancelled))

    def __str__(self) -> str:
        return f"{self.name} in run {self.attempt.run_id!r}"

    def _require_going(self) -> None:
        stops, frame = self.attempt.stops, self.frame
        if stops.fault or (frame.stopped and self.ordered):
            raise self.stop()
        self.optional = self.is_late or bool(frame.call and frame.call.optional and frame.outer_body)
        if not stops.stopping and self.is_left_over:
            log.warning("%s was refused: the run has ended, and had not waited for this thread or task", self)
            raise Stop(f"Run {self.attempt.run_id!r} has ended. Let this exception pass.")

    def _first_id(self) -> str:
        lane = self.frame.lane
        if self.forms and (lane.pending or self.attempt.original):
            self.form = earlier.form_on_record(self.attempt, lane, self.name, self.forms)
        first = identity.call_id(lane.id, self.name, self.form)
        if lane.pending and DEADLINES.get() and (cut := recorded_cut(self.who)):
            # A replay can get further before a timeout than the run did, and must leave a later call its own record.
            entry = lane.pending.get(lane.peek_id(first))
            if entry and unpacked(entry).made_after >= cut:
                return identity.call_id(lane.id, f"{self.name}, too late", self.form)
        return first

    def _identify(self) -> str:
        frame = self.frame
        if self.ordered and not frame.callers:
            return frame.lane.next_id(self._first_id())
        with self.attempt.scheduler.lock:
            first = self._first_id()
            found = frame.lane.next_id(first)
            if not self.ordered:
                _PREVIOUS.set((frame.lane, found))
                if self.kind in (*STEP_KINDS, "signal"):
                    self.identical = frame.callers.setdefault(first, weakly(self.who)) != weakly(self.who)
                    self.attempt.history.has_identical_calls |= self.identical
            return found

    def take(self, recorded: str) -> None:
        """Ask for this record."""
        past = self.past = unpacked(self.frame.lane.pending[recorded])
        self.id, self.started = recorded, past.started
        # A scope that a replay may skip starts anew with its next record, which a replay must not skip.
        self.on_record = self.optional or not (self.kind in SCOPE_KINDS and past.optional and past.outcome is None)
        # The records inside it count before its own stops counting, so that the barrier is never open in between.
        if past.outcome is None and not past.reopened and self.kind != "effect":
            self._inner_lane = self._open_lane()
        del self.frame.lane.pending[recorded]
        self.attempt.scheduler.arrive(self, past)

    # Where it stands

    @property
    def is_reentered(self) -> bool:
        """Whether it has inner records that the replay cannot end without. A timeout's are in the lane around it."""
        if self.kind == "timeout":
            return self.past is not None
        return bool(self._inner_lane and next(self._inner_lane.unasked(), None))

    @property
    def holds_records(self) -> bool:
        return bool(self.inner and self.inner.lane.pending)

    @property
    def was_shielded(self) -> bool:
        past = self.past
        if not (past and past.started and past.started.key) or self.attempt.history.began_in_format_1:
            return False  # Format 1 has no order to keep.
        return past.reopened.how == "cancelled" if past.reopened else not past.was_cut

    @property
    def is_tried_again(self) -> bool:
        """Whether its failure was voided, or its cut did not come again, and it has not started again since."""
        past = self.past
        return bool(past and (past.reopened or past.was_cut) and self.started is past.started)

    def keeps_its_deadline(self, length: float | None) -> bool:
        """A wait gets a new one in a fork, and when it is tried again after failing. Being cancelled is no failure."""
        reopened, started = self.past and self.past.reopened, self.started
        if started is None or (reopened and reopened.how != "cancelled"):
            return False
        return started.deadline is not None or length is None

    @property
    def is_late(self) -> bool:
        """Whether the run is stopping, and this is no part of a call that is being let finish."""
        body = self.frame.body
        return self.attempt.stops.stopping and (body.stopped or body.call is None)

    @property
    def is_left_over(self) -> bool:
        """Whether the run's own code has ended, and this is no part of a call in flight."""
        is_inside_a_call = self.frame.body.call in self.attempt.scheduler.room.live
        return not is_inside_a_call and any(outer.ended for outer in self.frame.outward())

    @property
    def in_a_branch(self) -> bool:
        return not all(each.ordered for each in (self, *self.frame.calls()))

    def repeats(self, record: CallRecord) -> bool:
        """Whether the record is of a call with this name and these arguments."""
        forms = self.forms.among(record.args) if self.forms else [self.digests]
        return record.name == self.name and record.args in map(identity.shortened, forms)

    # Its body

    def open(self, *, is_body: bool = True) -> Frame:
        lane, self._inner_lane = self._inner_lane or self._open_lane(), None
        if not is_body and lane.pending:
            self.frame.lane.inner_scopes.append(lane)
        self.inner = Frame(self.attempt, self, lane, is_body=is_body)
        return self.inner

    def drop_inner_records(self) -> None:
        """Its body has ended, or is not about to run, so the replay cannot wait for what is recorded inside it."""
        lane, self._inner_lane = self._inner_lane or (self.inner and self.inner.lane), None
        if lane and (lane.pending or lane.inner_scopes):
            lane.closed = True
            self.attempt.scheduler.drop_records()

    def _open_lane(self) -> Lane:
        lane = self.attempt.lane(self.id, self.frame.lane)
        for unasked in self.unasked if lane.pending else ():
            unasked.add(lane)
        return lane

    # Stopping and waiting

    def stop(self) -> Stop:
        return self.frame.stop()

    def diverge(self, problem: str) -> Stop:
        return self.frame.diverge(problem)

    def require_no_fault(self) -> None:
        if self.attempt.stops.fault:
            raise self.stop()

    def require_in_time(self) -> None:
        """A call that comes after a stop may park, so that a person is asked now. It may start nothing new."""
        if self.attempt.stops.fault or self.is_late:
            raise self.stop()

    def require_wanted(self) -> None:
        for frame in self.frame.outward():
            if frame.failure:
                if not self.ordered:
                    log.warning("%s was refused: the compensating block around it has failed", self)
                raise frame.failure

    async def park(self, error: Suspended, wait: Wait) -> None:
        """Wait for an answer, or suspend the run. It can return with no answer, so ask again afterwards."""
        self.drop_inner_records()
        backend, run_id = self.attempt.backend, self.attempt.run_id
        await self.attempt.scheduler.park(
            self, Suspension(error, wait), lambda: self.ask(runs.is_over, backend, run_id, wait)
        )
        if drain := self.attempt.plan.drain:
            drain.require_going(self)
        await self.regain_slots()

    async def regain_slots(self) -> None:
        for outer in (self, *self.frame.calls()):
            if outer.slot:
                await outer.slot.regain(self)

    async def regain_slots_when_cancelled(self) -> None:
        """The body around it may catch the cancellation and work on. Only a second cancellation ends this wait."""
        cancelled_io, self.io = self.io, self.io.fresh()
        try:
            await self.regain_slots()
        finally:
            self.io = cancelled_io

    def suspend(self, error: Suspended, wait: Wait) -> Stop:
        """Suspend the run now, whatever its other branches are doing."""
        self.attempt.scheduler.suspend(Suspension(error, wait))
        return self.stop()

    def ask(self, function: Callable[..., T], *args: Any) -> Awaitable[T]:
        return self.attempt.writer.ask(self.io, function, *args)

    async def pause(self, seconds: float) -> None:
        drain, seconds = self.attempt.plan.drain, self.attempt.backend.clock.wait(seconds)
        await (drain.pause(self, seconds) if drain else self.io.pause(seconds))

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
        """Answer for an effect, as do the calls and blocks around this one."""
        self.attempt.touched[effect] = None
        for call in (self, *self.frame.calls()):
            if call.touched is None:
                call.touched = {}
            call.touched[effect] = None

    # Records

    def record(self, kind: type[R], **fields: Any) -> R:
        return kind(
            at=self.attempt.now(),
            id=self.id,
            name=self.name,
            scope=self.frame.lane.id,
            kind=self.kind,
            args=identity.shortened(self.form),
            unordered=not self.ordered,
            identical=self.identical,
            optional=self.optional,
            **fields,
        )

    def post(self, record: CallRecord) -> int:
        """Queue one of its records. The first in a scope also records the start of the scopes around it."""
        outer = self.frame.call
        if outer and not outer.on_record:
            with self.attempt.scheduler.lock:
                if not outer.on_record:
                    label, agent = names.storable(outer.label[:200]), names.storable(outer.agent[:200])
                    outer.post(outer.record(Started, label=label, agent=agent))
        made_after = None if self._has_written else self.made_after
        position = self.attempt.post(record, made_after=made_after, keep_value=self.frame.body.call is not None)
        self.on_record = self._has_written = True
        if isinstance(record, Started):
            self.started = record
        return position

    async def start(self, **fields: Any) -> None:
        self.post(self.record(Started, **fields))
        await self.attempt.writer.confirm(self.io)
        self.require_no_fault()

    def give(self, error: BaseException, record: Failed, position: int) -> None:
        """Note that the caller is given this failure, in case it goes on to end the body."""
        frame = self.frame
        scopes = (outer.call for outer in frame.outward() if outer.outer_body is frame.body)
        in_a_branch = not self.ordered or any(scope and not scope.ordered for scope in scopes)
        since = self.io.first_cancelled_at or host.monotonic()
        ref = (frame.lane.id, self.id)
        frame.trail.append(Given(ref, frame.lane, in_a_branch, error, record, position, since, self.cut_after))
