"""The one writer of a run's stream during an attempt.

Records are queued in order, and nothing may act on one until `confirm` has returned. The conditional append is the
only lock: a write that finds another's line reads it, which is how a cancel or a new holder is noticed. After a failed
write the attempt no longer knows what is on record, so it writes no more.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

from durable._errors import JournalCorrupt, RunBusy, StoreError
from durable._format.records import Began, CancelAsked, Ended, Record
from durable._journal import names, runs
from durable._journal.stream import Stream
from durable._journal.writes import Write, WriteQueue
from durable._model.history import History
from durable._scheduler import host
from durable._scheduler.callers import running_loop
from durable._scheduler.drivers import SYNC, Driver, drive
from durable._scheduler.stops import Stop, Stops
from durable.store import Lease

T = TypeVar("T")
_OVERTAKEN = ("interrupted", "suspended", "failed")
_LOOK_AFTER = 0.02


class Writer:
    def __init__(self, stream: Stream, history: History, lease: Lease | None, stops: Stops) -> None:
        self._stream = stream
        self._history = history
        self._lease = lease
        self._stops = stops
        self._run_id = stream.name.removeprefix(names.RUN)
        self._posted: deque[tuple[Write, Record]] = deque()
        self._lock = threading.Lock()
        self._fenced = False
        self._looked_at = host.monotonic()

    def post(self, record: Record, tag: str | None = None) -> None:
        self.require_lease()
        with self._lock:
            self._posted.append((self._stream.post(record, tag), record))

    async def confirm(self, io: Driver) -> None:
        """Return once every record that has been posted is in the store."""
        try:
            last, _ = self._posted[-1]
        except IndexError:
            return
        await self.finish(io, self._stream.queue, last)
        with self._lock:
            while self._posted and self._posted[0][0].written is True:
                self._posted.popleft()
            refused = bool(self._posted) and self._posted[0][0].written is not None
        if refused:
            await self.ask(io, self._write_again)
        self._looked_at = host.monotonic()

    def send(self) -> None:
        """For a caller that cannot await. On a loop the write goes on behind, and no body runs before it lands."""
        if running_loop():
            self._stream.queue.start()
        else:
            drive(self.confirm(SYNC))

    def is_up_to_date(self) -> bool:
        """Whether a body may run with no `look`."""
        return not self._posted and host.monotonic() - self._looked_at < _LOOK_AFTER

    async def look(self, io: Driver) -> None:
        """A cancel shows only at the next write, so after a pause with no write, read."""
        await self.confirm(io)
        if host.monotonic() - self._looked_at >= _LOOK_AFTER:
            await self.ask(io, self._catch_up)
            self._looked_at = host.monotonic()

    def expect_news(self) -> None:
        self._looked_at = -_LOOK_AFTER

    async def finish(self, io: Driver, queue: WriteQueue, write: Write) -> bool:
        """Wait for a write to any stream."""
        try:
            return await io.finish(queue, write)
        except StoreError as error:
            raise self.broken(error) from error

    async def ask(self, io: Driver, function: Callable[..., T], *args: Any) -> T:
        """Use the store. Its failure stops the run, and never reaches user code as an `Exception`."""
        try:
            return await io.blocking(function, *args)
        except StoreError as error:
            raise self.broken(error) from error
        except JournalCorrupt as error:
            raise self._stops.halt(error) from error

    def require_lease(self) -> None:
        if self._fenced:
            raise self._stops.stop()
        if not (self._lease and self._lease.held()):
            raise self._lost()

    def broken(self, error: StoreError) -> Stop:
        self._fenced = True
        named = StoreError(f"Run {self._run_id!r} stopped, and can be resumed once the store works. {error}")
        named.__cause__ = error
        return self._stops.halt(named)

    def close(self) -> None:
        self._fenced = True

    def _catch_up(self) -> bool:
        """Read what others have added to the run, and say whether there was anything."""
        with self._stream.queue.turn:
            before = self._stream.position
            for record in self._stream.records():
                if isinstance(record, Began | Ended):
                    raise self._lost()
                if isinstance(record, CancelAsked):
                    self._history.apply(record)
                    self._stops.halt(runs.cancelled(self._run_id, record))
            return self._stream.position > before

    def _write_again(self) -> None:
        queue = self._stream.queue
        with queue.turn:
            with self._lock:
                posted = list(self._posted)
            for write, record in posted:
                if queue.finish(write):
                    continue
                self._catch_up()
                # An end that a cancel has overtaken would hide it. The attempt ends as cancelled in its place.
                while not (self._history.run.cancel and isinstance(record, Ended) and record.status in _OVERTAKEN):
                    self.require_lease()
                    if self._stream.append(record, write.tag):
                        break
                    if not self._catch_up():
                        raise self._lost()  # The stream is shorter than it was, so records of this attempt are gone.
                write.written = True

    def _lost(self) -> Stop:
        self._fenced = True
        return self._stops.halt(
            RunBusy(
                f"Run {self._run_id!r} is no longer held by this attempt, which has stopped and will write no more. "
                f"Another may have taken it over: durable show {names.shell(self._run_id)}"
            )
        )
