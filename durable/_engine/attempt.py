"""One attempt at a run: what is on record, its writer and its scheduler.

Every record of the attempt goes through `post`, which folds it into the history and queues it in one step. So the
positions that the scheduler hands outcomes out by are the positions that the next attempt will read.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from durable._engine.plan import Plan
from durable._engine.writer import Writer
from durable._errors import DurableError
from durable._format.prefixes import Prefixes
from durable._format.records import CallRecord, Chunk, Record, Returned, Touched, Voided
from durable._journal import names, runs
from durable._journal.stream import Stream
from durable._model.calls import Past
from durable._model.history import History
from durable._replay.lanes import Lane
from durable._scheduler import host
from durable._scheduler.drivers import AsyncDriver, Driver
from durable._scheduler.scheduler import Scheduler
from durable._scheduler.stops import Stop
from durable._scheduler.tickets import Bystander, Ticket
from durable.store import Lease

T = TypeVar("T")


class Attempt:
    def __init__(self, plan: Plan, stream: Stream, history: History, lease: Lease | None) -> None:
        self.plan = plan
        self.backend = plan.backend
        self.run_id = plan.run_id
        self.now = plan.backend.clock.time
        self.stream = stream
        self.history = history
        self.found = history.run
        """How the run stood when the attempt began."""
        self.opened = history.run.opened or runs.stand_in(plan.run_id)
        self.original: History | None = None
        """In a fork or its child, that of the run whose keys it shares."""
        self.lineage = (stream.name, *(names.RUN + ancestor for ancestor in self.opened.ancestors))
        self.budgets: list[str] = []
        """The runs whose budgets its model steps draw on, the outermost first."""
        self.lease = lease
        """There is none while a run that has succeeded is replayed, or any run is checked."""
        self.began_at = host.monotonic()
        self.scheduler = Scheduler(plan.run_id, history)
        self.stops = self.scheduler.stops
        self.writer = Writer(stream, history, lease, self.stops)
        self.prefixes = Prefixes()
        self.touched: dict[Touched, None] = {}
        self.replayed = self.tokens_saved = 0
        self.admissions: list[Callable[..., Any]] = [plan.drain.admit] if plan.drain else []
        """Those that a worker or an operation has added to the process's, for this attempt alone."""
        self.wrappers: list[Any] = []
        """The same for wrappers. These go around bodies only, outside the process's."""
        self.closed = False
        self.senders: list[Ticket] = []
        """The effects that were still running when it closed."""
        self._is_writing_its_end = False
        self._pinned: set[str] = set()
        self._states: dict[object, Any] = {}

    def state(self, kind: Callable[[], T]) -> T:
        """What an operation keeps for the length of the attempt. It is made at its first use."""
        if kind not in self._states:
            self._states.setdefault(kind, kind())
        state: T = self._states[kind]
        return state

    def halt(self, error: DurableError) -> Stop:
        return self.stops.halt(error)

    def refuse_more_records(self) -> None:
        """The end of an attempt is its last line, whatever its leftover branches go on to do."""
        with self.scheduler.lock:
            self._is_writing_its_end = True

    def close(self) -> None:
        """Call it from the run's own task or thread. No key is claimed after this, so no sender can be missed."""
        self.writer.close()
        closer = Bystander(AsyncDriver(), None, self.stops)  # It does not wait, so it holds up no task of its loop.
        self.senders = [call for call in list(self.scheduler.room.live) if _is_sending(call, closer)]
        self.closed = True

    def release_unless_sending(self) -> None:
        """Letting go says that every sender has stopped, and `reconcile` may then free its key. So the last does it."""
        if self.lease and not any(call in self.scheduler.room.live for call in self.senders):
            self.lease.release()

    # Records

    def post(self, record: Record, *, made_after: int | None = None, keep_value: bool = True) -> int:
        """Queue a record, and return the position of the last outcome, which may be this one.

        Args:
            record: Nothing may act on it until the writer has confirmed it.
            made_after: For the first record of a call, the last outcome that had been handed out when it was made.
            keep_value: Whether this attempt may yet replay it, as it does inside a step that is tried again.
        """
        with self.scheduler.lock:
            if self._is_writing_its_end and not isinstance(record, Voided):
                raise self.stops.stop()
            if made_after is not None and isinstance(record, CallRecord):
                record.behind = self.history.outcomes - made_after
            self.writer.post(record)
            if not keep_value and isinstance(record, Returned | Chunk):
                self.history.apply_without_value(record)
            else:
                self.history.apply(record)
            return self.history.outcomes

    async def write(self, io: Driver, record: Record) -> None:
        self.post(record)
        await self.writer.confirm(io)

    def lane(self, scope: str, outer: Lane | None) -> Lane:
        return Lane(scope, outer, self.history, self._pinned)

    def pin_failures(self, scope: str) -> None:
        """Find the reopened calls that must be made again as they were. This reads their keys, so it blocks."""
        for past in self.history.within(scope) if self.history.has_reopened else ():
            if past.reopened and self._could_repeat(past):
                self._pinned.add(past.id)
            else:
                self._pinned.discard(past.id)

    def _could_repeat(self, failed: Past) -> bool:
        """A step may be corrected around a keyed effect that is done, unless a race may have chosen its arguments."""
        for past in (failed, *self.history.within(failed.id)):
            if past.started and past.started.key:
                key = self.backend.key(past.started.key)
                is_ours = key.claim is None or key.claim.run == self.run_id
                is_fixed = past.started.keyless or (is_ours and (past is failed or self.history.has_branches))
                if (key.open and is_ours) or (is_fixed and key.state in ("done", "undone")):
                    return True
        return False


def _is_sending(call: Ticket, closer: Ticket) -> bool:
    has_lost_its_task = not isinstance(call.who, int) and call.who.done()  # A Ctrl-C kept it from leaving.
    return call.kind == "effect" and not has_lost_its_task and call.can_go_on(closer)
