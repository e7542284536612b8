"""The two ways to run a rule. Under the sync driver no `await` ever yields, so a coroutine runs straight through."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import sys
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Literal, TypeVar

from durable._format.records import Record
from durable._journal.stream import Stream
from durable._journal.writes import Write, WriteQueue, offload

T = TypeVar("T")
Canceller = Literal["sibling", "timeout", "other"]
Patience = Callable[[Canceller], float | None]
"""Told who cancelled the caller; answers how long the body may go on (`None`: to its end)."""


class Driver:
    """Does everything on the calling thread."""

    cancelled: asyncio.CancelledError | None = None
    """A cancellation that has arrived and is held back, so that it cannot cut a write off from its consequence."""
    timed_out = False

    async def blocking(self, function: Callable[..., T], *args: Any) -> T:
        return function(*args)

    async def append(self, stream: Stream, record: Record) -> bool:
        return stream.append(record)

    async def finish(self, queue: WriteQueue, write: Write) -> bool:
        return queue.finish(write)

    async def pause(self, seconds: float) -> None:
        time.sleep(seconds)

    async def callback(self, function: Callable[[], Any]) -> Any:
        """Run one of the user's callbacks that may do I/O."""
        result = function()
        return outside_loop(lambda: asyncio.run(result)) if inspect.iscoroutine(result) else result

    async def body(self, function: Callable[[], Any], patience: Patience) -> Any:
        return function()

    def deliver(self) -> None:
        """Raise the cancellation that was held back, if there is one."""
        if self.cancelled:
            raise self.cancelled


SYNC = Driver()


class AsyncDriver(Driver):
    """Serves one call, and keeps the store's work off the event loop."""

    async def blocking(self, function: Callable[..., T], *args: Any) -> T:
        future = asyncio.wrap_future(offload(function, *args))
        while not future.done():
            await self._wait(_Waiter.on(future))
        return future.result()

    async def append(self, stream: Stream, record: Record) -> bool:
        return await self.finish(stream.queue, stream.post(record))

    async def finish(self, queue: WriteQueue, write: Write) -> bool:
        while write.written is None:
            write.waiter = asyncio.get_running_loop().create_future()
            if write.written is None:  # Asked again, since a flush may have passed before the waiter was there.
                queue.start()
                await self._wait(write.waiter)
        return write.result()

    async def pause(self, seconds: float) -> None:
        self.deliver()
        await self._wait(asyncio.sleep(seconds))
        self.deliver()

    async def callback(self, function: Callable[[], Any]) -> Any:
        try:
            result = await asyncio.to_thread(function)
            return await result if inspect.isawaitable(result) else result
        except asyncio.CancelledError as error:
            self.cancelled = error
            raise

    async def body(self, function: Callable[[], Any], patience: Patience) -> Any:
        """The body gets a task of its own, so that a cancellation of the caller can be passed on or held back."""
        task = _Body(_caught(function), loop=asyncio.get_running_loop())
        forwarded = False
        timer = None
        while not task.done():
            waiter = _Waiter.on(task)
            if await self._wait(waiter) and not task.done():
                self.timed_out = waiter.canceller == "timeout"
                delay = patience(waiter.canceller)
                if delay == 0:
                    forwarded = task.cancel()
                elif delay and not timer:
                    timer = task.get_loop().call_later(delay, task.cancel)
        if timer:
            timer.cancel()
        value, error = task.result() if not task.cancelled() else (None, asyncio.CancelledError())
        if isinstance(error, asyncio.CancelledError):
            self.deliver()
        elif forwarded:
            self.cancelled = None  # The body chose to swallow it, as it could if it were called plainly.
        if error:
            raise error
        return value

    async def _wait(self, waiter: Awaitable[object]) -> bool:
        try:
            await waiter
        except asyncio.CancelledError as error:
            self.cancelled = error
            return True
        return False


class _Waiter(asyncio.Future[None]):
    """Wakes when another future is done. Cancelling it leaves that one alone."""

    canceller: Canceller = "other"

    @classmethod
    def on(cls, future: asyncio.Future[Any]) -> _Waiter:
        waiter = cls()
        future.add_done_callback(lambda _: None if waiter.done() else waiter.set_result(None))
        return waiter

    def cancel(self, msg: Any = None) -> bool:
        # A cancellation carries no cause, so the code that sends it is the only witness.
        sender = sys._getframe(1)
        module = sender.f_globals.get("__name__")
        if module in ("asyncio.taskgroups", "asyncio.runners"):
            self.canceller = "sibling"
        elif module == "asyncio.timeouts" or (module, sender.f_code.co_name) == ("asyncio.tasks", "_cancel_and_wait"):
            self.canceller = "timeout"
        return super().cancel(msg)


class _Body(asyncio.Task[tuple[Any, BaseException | None]]):
    def cancel(self, msg: Any = None) -> bool:
        # A closing asyncio.run cancels every task. The caller's task gets that too, and decides for this one.
        return self.get_loop().is_running() and super().cancel(msg)


async def _caught(function: Callable[[], Awaitable[Any]]) -> tuple[Any, BaseException | None]:
    try:
        return await function(), None
    except BaseException as error:
        return None, error


def drive(rule: Coroutine[Any, Any, T]) -> T:
    """Run a rule that was given the sync driver."""
    try:
        rule.send(None)
    except StopIteration as done:
        value: T = done.value
        return value
    except RuntimeError as error:
        if isinstance(error.__cause__, StopIteration) and error.args == ("coroutine raised StopIteration",):
            raise error.__cause__ from None  # The user's function raised it, and is no coroutine.
        raise
    raise AssertionError("A rule awaited something other than its driver.")


def outside_loop(function: Callable[[], T]) -> T:
    """Call something that starts an event loop, from a thread that may already be running one."""
    if asyncio._get_running_loop() is None:
        return function()
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(contextvars.copy_context().run, function).result()
