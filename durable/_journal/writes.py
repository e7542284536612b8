"""Group commit: appends queue up, and whoever has the turn writes all of them at once.

Lines reach the store in the order in which they were queued, and each gets the answer that it would have got alone.
The exception is a cursor that has conflicted: its later lines in that flush conflict too, since they rest on the first.
For the same reason, a cursor writes nothing more once one of its lines has failed.
"""

from __future__ import annotations

import asyncio
import contextvars
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any, Protocol, TypeVar

from durable._errors import StoreError
from durable._platform import at_fork
from durable.store import Append, Durability, Store

T = TypeVar("T")
_AT_ONCE_IN_A_ROW = 50
"""Then one write goes by a thread, so that the loop's other tasks get a turn and the store can do its upkeep."""
listener: Callable[[str], None] | None = None
"""Told the name of each stream that is written to, once this process follows a run. It must not wait."""


class Cursor(Protocol):
    """One reader's place in a stream. A stream can have several, as when two runs meet on a key."""

    name: str
    position: int
    failure: StoreError | None


class Write:
    """A line that waits for its position. `written` is `False` after a conflict."""

    __slots__ = ("after", "cursor", "durability", "line", "tag", "waiters", "written")

    def __init__(
        self, cursor: Cursor, line: bytes, durability: Durability, tag: str | None, after: Sequence[str]
    ) -> None:
        self.cursor = cursor
        self.line = line
        self.durability = durability
        self.tag = tag
        self.after = after
        self.waiters: list[asyncio.Future[None]] = []
        self.written: bool | StoreError | None = None

    def at(self, position: int) -> Append:
        return Append(self.cursor.name, position, self.line, self.durability, self.tag, self.after)

    def answer(self, written: bool) -> None:
        # The cursor moves first, since another thread goes on as soon as it sees `written`.
        if written:
            self.cursor.position += 1
        self.written = written

    def result(self) -> bool:
        if isinstance(self.written, StoreError):
            raise StoreError(*self.written.args) from self.written
        return bool(self.written)


@cache
def _workers() -> ThreadPoolExecutor:
    """Threads of the journal's own, so that user code which fills the loop's default pool cannot starve a write."""
    return ThreadPoolExecutor(32, thread_name_prefix="durable")


at_fork(after_in_child=_workers.cache_clear)


def offload(function: Callable[..., T], *args: Any) -> Future[T]:
    try:
        return contextvars.Context().run(_workers().submit, function, *args)  # The store's work is in no run.
    except RuntimeError:  # Pools take no work once the main thread has returned, and another thread may be in a run.
        future: Future[T] = Future()
        try:
            future.set_result(function(*args))
        except Exception as error:
            future.set_exception(error)
        return future


class WriteQueue:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.turn = threading.RLock()
        self._pending: deque[Write] = deque()
        self._scheduled = False
        self._written_at_once = 0

    def add(self, write: Write) -> None:
        """Queue it for the next flush."""
        self._pending.append(write)

    def start(self) -> None:
        """Have a worker flush, and wake the waiters."""
        if not self._scheduled:
            try:
                self._scheduled = True
                offload(self._drain)
            except BaseException:
                self._scheduled = False
                raise

    def finish(self, write: Write) -> bool:
        """Flush on this thread, unless another flush has already taken the write."""
        with self.turn:
            if write.written is None:
                self._flush()
        return write.result()

    def finish_at_once(self, write: Write) -> None:
        """On an event loop: write it here if it is alone in the queue and nothing has to be waited for."""
        self._written_at_once += 1
        if self._written_at_once % _AT_ONCE_IN_A_ROW == 0:
            return
        try:
            is_alone = self.turn.acquire(False) and len(self._pending) == 1 and self._pending[0] is write
            if is_alone and not write.cursor.failure:
                self._write_at_once(write)
        finally:
            try:  # noqa: SIM105 - An interrupt could land as `suppress` begins.
                self.turn.release()
            except RuntimeError:  # It is another thread's.
                pass

    def _write_at_once(self, write: Write) -> None:
        try:
            written = self.store.append_at_once(write.at(write.cursor.position))
            if written is not None:
                write.answer(written)
        except BaseException as error:
            _fail([write], error)
            if not isinstance(error, Exception):
                raise
        finally:
            if write.written is not None:
                del self._pending[0]
                _wake([write])

    def _drain(self) -> None:
        with self.turn:
            self._scheduled = False
            self._flush()

    def _flush(self) -> None:
        batch: list[Write] = []
        try:
            for _ in range(len(self._pending)):  # Other threads go on adding, and their lines wait for the next flush.
                batch += (self._pending[0],)  # With no call, no interrupt can leave a write in neither or in both.
                del self._pending[0]
            for write in batch:
                write.written = write.cursor.failure
            sound = [write for write in batch if write.written is None]
            if len(sound) == 1:  # A store can write one line without the cost of opening a transaction.
                [write] = sound
                write.answer(self.store.append(write.at(write.cursor.position)))
            elif sound:
                self._send(sound)
            _wake(batch)
        except BaseException as error:
            _fail(batch, error)
            _wake(batch)
            if not isinstance(error, Exception):
                raise

    def _send(self, batch: list[Write]) -> None:
        conflicted: set[Cursor] = set()
        for part in _parts(batch):
            for write in part:
                if write.cursor in conflicted:
                    write.answer(False)
            sent = [write for write in part if write.cursor not in conflicted]
            for write, written in zip(sent, self.store.append_many(_appends(sent)), strict=True):
                write.answer(written)
                if not written:
                    conflicted.add(write.cursor)


def _parts(batch: list[Write]) -> Iterator[list[Write]]:
    """Cut the batch, in order, so that no part has two cursors of one stream.

    After one conflict `append_many` fails the rest of that stream. A cursor that is behind would thus fail one that is
    up to date, whose owner would then find nothing new to read and could not tell why.
    """
    part: list[Write] = []
    cursors: dict[str, Cursor] = {}
    for write in batch:
        if cursors.get(write.cursor.name, write.cursor) is not write.cursor:
            yield part
            part, cursors = [], {}
        cursors[write.cursor.name] = write.cursor
        part.append(write)
    if part:
        yield part


def _appends(writes: list[Write]) -> list[Append]:
    """Each cursor's lines take the positions that follow it."""
    positions: dict[Cursor, int] = {}
    appends = []
    for write in writes:
        position = positions.get(write.cursor, write.cursor.position)
        appends.append(write.at(position))
        positions[write.cursor] = position + 1
    return appends


def _fail(batch: list[Write], error: BaseException) -> None:
    """A write that has its answer keeps it, since its owner may already have gone on."""
    if isinstance(error, StoreError):
        failure = error
    else:
        failure = StoreError(f"A write failed: {error!r}")
        failure.__cause__ = error
    for write in batch:
        if write.written is None:
            write.written = write.cursor.failure = failure


def _wake(batch: list[Write]) -> None:
    """Each loop is called once, however many of its tasks wait."""
    waiters: dict[asyncio.AbstractEventLoop, list[asyncio.Future[None]]] = {}
    for write in batch:
        for waiter in write.waiters:
            waiters.setdefault(waiter.get_loop(), []).append(waiter)
    for loop in waiters:
        with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
            loop.call_soon_threadsafe(_resolve, waiters[loop])
    if listener:
        for stream in {write.cursor.name for write in batch}:
            listener(stream)


def _resolve(waiters: list[asyncio.Future[None]]) -> None:
    for waiter in waiters:
        if not waiter.done():
            waiter.set_result(None)
