"""The two ways to run a rule. Every rule is a coroutine that awaits only its driver.

Under the sync driver no `await` ever yields, so the coroutine runs straight through on the caller's thread. The async
driver keeps the store's work off the loop, and holds a cancellation back until the rule asks for it, so that a
cancellation can never part a write from its consequence. It does not care who cancelled.
"""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import sys
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, TypeVar, cast

from durable._journal import writes
from durable._journal.writes import Write, WriteQueue
from durable._platform import interruptibly
from durable._scheduler import host
from durable._scheduler.callers import running_loop

T = TypeVar("T")
TURNS = 16
"""The turns that the loop gets after an outcome: enough for it to pass up through several layers of tasks."""
SHIELD = 10.0
"""The seconds for which an effect that has begun may go on after its caller is cancelled."""
_SHIELD_LOOK = 0.05


class Waker:
    """Ends a wait, from any thread. A wake that comes first is not lost."""

    def __init__(self) -> None:
        self._event = host.Event()

    def wake(self) -> None:
        self._event.set()

    async def wait(self, seconds: float) -> None:
        interruptibly(self._event.wait, seconds)
        self._event.clear()


class Driver:
    """Does everything on the calling thread."""

    cancelled: asyncio.CancelledError | None = None
    """A cancellation that has arrived, and is held back."""
    times_cancelled = 0
    first_cancelled_at: float | None = None

    @property
    def can_wait(self) -> bool:
        """Whether others can go on while this caller waits. A sync call on a loop's thread holds up every task."""
        return running_loop() is None

    def fresh(self) -> Driver:
        """A driver of the same kind, for another call."""
        return self

    async def blocking(self, function: Callable[..., T], *args: Any) -> T:
        return function(*args)

    async def finish(self, queue: WriteQueue, write: Write) -> bool:
        return queue.finish(write)

    async def pause(self, seconds: float) -> None:
        """A wait that a cancellation ends."""
        host.sleep(seconds)

    async def give_turns(self) -> None:
        """Let the loop's other tasks react to what has just happened."""

    def waker(self) -> Waker:
        return Waker()

    async def callback(self, function: Callable[[], Any]) -> Any:
        """Run one of the user's callbacks that may do I/O."""
        result = function()
        return outside_loop(lambda: asyncio.run(result)) if inspect.iscoroutine(result) else result

    async def shielded(self, body: Callable[[], Awaitable[T]], cut_at_once: Callable[[], bool]) -> T:
        """Run an effect's body, which a cancellation reaches only after `SHIELD` seconds."""
        return await body()

    def cancellations(self) -> int:
        """How many cancellations of the caller stand."""
        return 0

    def deliver(self) -> None:
        """Raise the cancellation that was held back, if there is one."""
        if self.cancelled:
            raise self.cancelled

    def ignore_cancellation(self) -> None:
        """Drop the cancellation that was held back."""


SYNC = Driver()


class AsyncDriver(Driver):
    """Serves one call."""

    @property
    def can_wait(self) -> bool:
        return True

    def fresh(self) -> Driver:
        return AsyncDriver()

    async def blocking(self, function: Callable[..., T], *args: Any) -> T:
        future = asyncio.wrap_future(writes.offload(function, *args))
        await self.join(future)
        return future.result()

    async def finish(self, queue: WriteQueue, write: Write) -> bool:
        queue.finish_at_once(write)
        while write.written is None:
            waiter = asyncio.get_running_loop().create_future()
            write.waiters.append(waiter)
            if write.written is None:  # Asked again, since a flush may have passed before the waiter was there.
                queue.start()
                await self.hold(waiter)
        return write.result()

    async def pause(self, seconds: float) -> None:
        self.deliver()
        await self.hold(asyncio.sleep(seconds))
        self.deliver()

    async def give_turns(self) -> None:
        for _ in range(TURNS):
            await self.hold(asyncio.sleep(0))

    def waker(self) -> Waker:
        return _LoopWaker(self)

    async def callback(self, function: Callable[[], Any]) -> Any:
        result = await asyncio.to_thread(function)
        return await result if inspect.isawaitable(result) else result

    async def shielded(self, body: Callable[[], Awaitable[T]], cut_at_once: Callable[[], bool]) -> T:
        task = _Shielded(_caught(body), loop=asyncio.get_running_loop())
        waker = self.waker()
        task.add_done_callback(lambda _: waker.wake())
        while not (task.done() or self.cancelled):
            await waker.wait(SHIELD)
        deadline = host.monotonic() + SHIELD
        while not (task.done() or cut_at_once()) and host.monotonic() < deadline:
            await waker.wait(_SHIELD_LOOK)
        task.cut()
        await self.join(task)
        value, error = (None, asyncio.CancelledError()) if task.cancelled() else task.result()
        if error:
            raise error
        return cast(T, value)

    def cancellations(self) -> int:
        task = asyncio.current_task()
        return task.cancelling() if task else 0

    def ignore_cancellation(self) -> None:
        self.cancelled = None

    async def join(self, future: asyncio.Future[Any]) -> None:
        """Wait until the future is done, and leave it alone if the caller is cancelled."""
        while not future.done():
            waiter = future.get_loop().create_future()
            future.add_done_callback(lambda _, waiter=waiter: _resolve(waiter))  # type: ignore[misc]
            await self.hold(waiter)

    async def hold(self, waiter: Awaitable[object]) -> None:
        """Wait until this is done or the caller is cancelled, and hold that cancellation back."""
        try:
            with after_cancellation() if self.times_cancelled else nullcontext():
                await waiter
        except asyncio.CancelledError as error:
            self.cancelled = error
            self.times_cancelled += 1
            self.first_cancelled_at = self.first_cancelled_at or host.monotonic()


class _LoopWaker(Waker):
    def __init__(self, driver: AsyncDriver) -> None:
        self._driver = driver
        self._loop = asyncio.get_running_loop()
        self._waiter = self._loop.create_future()

    def wake(self) -> None:
        if running_loop() is self._loop:
            _resolve(self._waiter)
            return
        with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
            self._loop.call_soon_threadsafe(self.wake)

    async def wait(self, seconds: float) -> None:
        timer = self._loop.call_later(seconds, self.wake, context=contextvars.Context())
        await self._driver.hold(self._waiter)
        timer.cancel()
        self._waiter = self._loop.create_future()


class _Shielded(asyncio.Task[tuple[Any, BaseException | None]]):
    def cancel(self, msg: Any = None) -> bool:
        # A closing asyncio.run cancels every task. The caller's task gets that too, and decides for this one.
        return self.get_loop().is_running() and super().cancel(msg)

    def cut(self) -> None:
        super().cancel()


async def _caught(body: Callable[[], Awaitable[Any]]) -> tuple[Any, BaseException | None]:
    """A task would let `KeyboardInterrupt` out through the loop, past the caller that must record it."""
    try:
        return await body(), None
    except BaseException as error:
        return None, error


def _resolve(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)


def after_cancellation() -> AbstractContextManager[object]:
    """Wrap a wait by a task that has been cancelled. anyio would cancel it again on every turn of the loop."""
    anyio = sys.modules.get("anyio")
    return anyio.CancelScope(shield=True) if anyio else nullcontext()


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
    if running_loop() is None:
        return function()
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(contextvars.copy_context().run, function).result()
