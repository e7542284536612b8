"""Group commit: appends queue up, and whoever has the turn writes all of them at once."""

from __future__ import annotations

import asyncio
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any, Protocol, TypeVar

from durable._errors import StoreError
from durable.store import Append, Durability, Store

T = TypeVar("T")
_tuple = tuple.__new__
"""Builds a named tuple without its constructor, which is written in Python."""


class Cursor(Protocol):
    name: str
    position: int


class Write:
    """A line that waits for its position. `written` is `False` after a conflict."""

    __slots__ = ("after", "cursor", "durability", "line", "tag", "waiter", "written")

    def __init__(
        self, cursor: Cursor, line: bytes, durability: Durability, tag: str | None, after: Sequence[str]
    ) -> None:
        self.cursor = cursor
        self.line = line
        self.durability = durability
        self.tag = tag
        self.after = after
        self.waiter: asyncio.Future[None] | None = None
        self.written: bool | StoreError | None = None

    def result(self) -> bool:
        if isinstance(self.written, StoreError):
            raise StoreError(*self.written.args) from self.written
        return bool(self.written)


@cache
def _workers() -> ThreadPoolExecutor:
    """Threads of the journal's own, so that user code which fills the loop's default pool cannot starve a write."""
    return ThreadPoolExecutor(32, thread_name_prefix="durable")


os.register_at_fork(after_in_child=_workers.cache_clear)


def offload(function: Callable[..., T], *args: Any) -> Future[T]:
    try:
        return _workers().submit(function, *args)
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

    def write(self, cursor: Cursor, line: bytes, durability: Durability, tag: str | None, after: Sequence[str]) -> bool:
        if not self._pending and self.turn.acquire(False):
            try:
                written = self.store.append(
                    _tuple(Append, (cursor.name, cursor.position, line, durability, tag, after))
                )
                cursor.position += written
                return written
            finally:
                self.turn.release()
        write = Write(cursor, line, durability, tag, after)
        self._pending.append(write)
        return self.finish(write)

    def add(self, write: Write) -> None:
        """Queue it for the next flush."""
        self._pending.append(write)

    def start(self) -> None:
        """Have a worker flush, and wake the waiters."""
        if not self._scheduled:
            self._scheduled = True
            offload(self._drain)

    def finish(self, write: Write) -> bool:
        with self.turn:
            if write.written is None:
                self._flush()
        return write.result()

    def _drain(self) -> None:
        with self.turn:
            self._scheduled = False
            self._flush()

    def _flush(self) -> None:
        batch = [self._pending.popleft() for _ in range(len(self._pending))]
        if not batch:
            return
        ahead: dict[int, int] = {}
        appends = []
        for write in batch:
            cursor = write.cursor
            position = ahead[id(cursor)] = ahead.get(id(cursor), cursor.position - 1) + 1
            appends.append(
                _tuple(Append, (cursor.name, position, write.line, write.durability, write.tag, write.after))
            )
        try:
            for write, written in zip(batch, self.store.append_many(appends), strict=True):
                write.cursor.position += written
                write.written = written
        except BaseException as error:
            for write in batch:
                write.written = error if isinstance(error, StoreError) else StoreError(f"A write failed: {error!r}")
            if not isinstance(error, Exception):
                raise
        finally:
            _wake([write.waiter for write in batch if write.waiter])


def _wake(waiters: list[asyncio.Future[None]]) -> None:
    def resolve(loop: asyncio.AbstractEventLoop) -> None:
        for waiter in waiters:
            if waiter.get_loop() is loop and not waiter.done():
                waiter.set_result(None)

    for loop in {waiter.get_loop() for waiter in waiters}:
        with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
            loop.call_soon_threadsafe(resolve, loop)
