"""One attempt at a run: its writes, and the sticky stop."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from durable._calls.driver import SYNC, Driver
from durable._errors import DurableError, JournalCorrupt, RunBusy, RunCancelled, StoreError, Suspended
from durable._format.prefixes import Prefixes
from durable._format.records import Began, CancelAsked, Ended, Opened, Record, Touched, Wait
from durable._journal import names
from durable._journal.backend import Backend
from durable._journal.clock import Clock
from durable._journal.history import History
from durable._journal.stream import Stream
from durable._journal.writes import Write
from durable.store import Lease

if TYPE_CHECKING:
    from durable._calls.boundary import Invocation
    from durable._calls.call import Call

T = TypeVar("T")
_OVERTAKEN = ("interrupted", "suspended", "failed")


class Stop(BaseException):
    """Carries a stop through user code. It is no `Exception`, since agent loops feed those to the model."""


class Attempt:
    def __init__(self, backend: Backend, stream: Stream, history: History, opened: Opened, lease: Lease | None) -> None:
        self.backend = backend
        self.clock = backend.clock
        self.stream = stream
        self.history = history
        self.opened = opened
        self.lease = lease
        """There is none while a run that has succeeded is replayed, or any run is checked."""
        self.run_id = stream.name.removeprefix(names.RUN)
        self.lineage = (stream.name, *(names.RUN + ancestor for ancestor in opened.ancestors))
        self.checking = False
        self.accept_drift = False
        self.now: Callable[[], float] = time.time if type(self.clock) is Clock else self.clock.time
        self.began_at = self.touched_at = self.now()

        self.stopping = False
        """No new step starts. Those in flight finish, unless there is a `fault` too."""
        self.fault: DurableError | None = None
        self.suspensions: list[tuple[Suspended, Wait]] = []
        self.fenced = False
        """Nothing more may be written to the run."""
        self.closed = False

        self.flying: dict[Call, None] = {}
        self.held_up: dict[Call, None] = {}
        """Replayed calls that wait for their cancellation."""
        self.lingering: dict[Call, None] = {}
        """Waits that will suspend the run once the other branches have nothing to do."""
        self.turns: dict[object, list[Any]] = {}
        self.streams: list[Call] = []
        self.doubts: dict[str, dict[str, Any]] = {}
        """Calls that a new effect must see replayed first, each with the unreplayed calls of its scope."""
        self.unawaited: dict[object, tuple[object, str]] = {}
        """Waits that async code has asked for and not yet awaited, each with its task and name."""
        self.touched: dict[Touched, None] = {}
        self.undoers: dict[str, Invocation] = {}
        self.prefixes = Prefixes()
        self.replayed = self.tokens_saved = 0
        self.posted: deque[tuple[Write, Record]] = deque()
        self.lock = threading.RLock()

    def halt(self, error: DurableError) -> Stop:
        """Stop for a fault. The first one is what the run's boundary raises."""
        self.stopping = True
        self.fault = self.fault or error
        return self.stop()

    def stop(self) -> Stop:
        return Stop(f"Run {self.run_id!r} is stopping. Let this exception pass; the run's boundary will say why.")

    def post(self, record: Record, tag: str | None = None) -> None:
        """Queue a record. Nothing may act on it until `confirm` has returned."""
        self.check_lease()
        with self.lock:
            self.posted.append((self.stream.post(record, tag), record))

    async def write(self, io: Driver, record: Record) -> None:
        self.check_lease()
        try:
            written = self.stream.append(record) if io is SYNC else await io.append(self.stream, record)
        except StoreError as error:
            raise self.broken(error) from error
        if not written:
            self.post(record)
        if self.posted:
            await self.confirm(io)
        self.touched_at = self.now()

    async def confirm(self, io: Driver) -> None:
        with self.lock:
            while self.posted and self.posted[0][0].written is True:
                self.posted.popleft()
        if self.posted:
            await self.ask(io, self._write_posted)

    async def ask(self, io: Driver, function: Callable[..., T], *args: Any) -> T:
        """Use the store. Its failure stops the run, and never reaches user code as an `Exception`."""
        try:
            return await io.blocking(function, *args)
        except StoreError as error:
            raise self.broken(error) from error
        except JournalCorrupt as error:
            raise self.halt(error) from error

    def check_lease(self) -> None:
        if self.fenced:
            raise self.stop()
        if not (self.lease and self.lease.held()):
            raise self._lost()

    def broken(self, error: StoreError) -> Stop:
        """A failed write may have been committed all the same, so this attempt no longer knows what is on record."""
        self.fenced = True
        named = StoreError(f"Run {self.run_id!r} stopped, and can be resumed once the store works. {error}")
        named.__cause__ = error
        return self.halt(named)

    def catch_up(self) -> bool:
        """Read what others have added to the run, which is how a cancel or a new holder is noticed."""
        with self.stream.queue.turn:
            before = self.stream.position
            for record in self.stream.records():
                if isinstance(record, Began | Ended):
                    raise self._lost()
                if isinstance(record, CancelAsked):
                    self.history.apply(record)
                    self.halt(cancelled(self.run_id, record))
            return self.stream.position > before

    def _write_posted(self) -> None:
        queue = self.stream.queue
        with queue.turn:
            for write, record in list(self.posted):
                if queue.finish(write):
                    continue
                self.catch_up()
                # An end that a cancel has overtaken would hide it. The attempt ends as cancelled in its place.
                while not (self.history.cancel and isinstance(record, Ended) and record.status in _OVERTAKEN):
                    self.check_lease()
                    if self.stream.append(record, write.tag):
                        break
                    if not self.catch_up():
                        raise self._lost()  # The stream is shorter than it was, so records of this attempt are gone.
                write.written = True

    def _lost(self) -> Stop:
        self.fenced = True
        return self.halt(
            RunBusy(
                f"Run {self.run_id!r} is no longer held by this attempt, which has stopped and will write no more. "
                f"Another may have taken it over: durable show {names.shell(self.run_id)}"
            )
        )


def cancelled(run_id: str, record: CancelAsked) -> RunCancelled:
    reason = f": {record.reason!r}" if record.reason else ""
    return RunCancelled(f"Run {run_id!r} was cancelled by {record.by!r}{reason}. Use a new run id to start again.")
