"""Where a workflow runs: an async one on a loop that outlives it, and a sync one on a thread.

A module-level async client keeps its connections on the loop that opened them. So a caller that has no loop does not
make one for each attempt: it uses the one that the process shares. The threads here are daemons, so that a body which
outlasts a drain cannot keep its process from exiting.
"""

from __future__ import annotations

import _thread
import asyncio
import inspect
import queue
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context, copy_context
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar, cast

from durable._journal import writes
from durable._platform import at_fork, interruptibly
from durable._scheduler.callers import running_loop
from durable._scheduler.drivers import SYNC, AsyncDriver, Driver, drive, outside_loop

T = TypeVar("T")
Rule = Callable[[Driver], Coroutine[Any, Any, T]]
_IDLE_THREAD = 60.0
"""The seconds after which a thread with no work ends."""


@dataclass(frozen=True)
class _Outcome(Generic[T]):
    """Carries any exception to the caller. A task would let `SystemExit` out through its loop."""

    value: T | None = None
    error: BaseException | None = None

    def get(self) -> T:
        if self.error:
            raise self.error
        return cast(T, self.value)


def _outcome_of(function: Callable[[], T]) -> _Outcome[T]:
    try:
        return _Outcome(function())
    except BaseException as error:
        return _Outcome(error=error)


class _Places:
    def __init__(self) -> None:
        self._start_afresh()
        at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        self.loop: asyncio.AbstractEventLoop | None = None
        self._lock = threading.Lock()
        self._work: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)

    def shared_loop(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self.loop is None:
                loop = asyncio.new_event_loop()
                _start_daemon(partial(_run_for_ever, loop), "durable-loop")
                self.loop = loop
            return self.loop

    def on_a_thread(self, function: Callable[[], object]) -> None:
        """Start it now. Threads are used again, since stores and users' code keep a connection for each."""
        if not self._idle.acquire(blocking=False):
            _start_daemon(self._take_work, "durable-run")
        self._work.put(function)

    def _take_work(self) -> None:
        while True:
            try:
                work = self._work.get(timeout=_IDLE_THREAD)
            except queue.Empty:
                if self._idle.acquire(blocking=False):
                    return
                continue  # It has just been counted on.
            Context().run(work)
            del work
            self._idle.release()


def _start_daemon(target: Callable[[], None], name: str) -> None:
    Context().run(threading.Thread(target=target, name=name, daemon=True).start)  # It belongs to no run.


def _run_for_ever(loop: asyncio.AbstractEventLoop) -> None:
    asyncio.set_event_loop(loop)
    while True:
        with suppress(SystemExit, KeyboardInterrupt):  # The task that raised it has failed. The others go on.
            loop.run_forever()


_places = _Places()
shared_loop, on_a_thread = _places.shared_loop, _places.on_a_thread


async def off_the_loop(io: Driver, function: Callable[[], T]) -> T:
    """Use the store. A caller that is cancelled goes at once, and leaves the work to finish."""
    if io is SYNC:
        return function()
    done: Future[_Outcome[T]] = writes.offload(_outcome_of, function)
    return (await asyncio.wrap_future(done)).get()


async def run(io: Driver, rule: Rule[T], *, is_async: bool) -> T:
    """Run a rule with the driver that its workflow needs, whichever the caller has."""

    def on_this_thread() -> T:
        return drive(rule(SYNC))

    if io is SYNC:
        return wait_for_the_loop(rule) if is_async else copy_context().run(on_this_thread)
    if is_async:
        return await rule(io.fresh())
    done: Future[_Outcome[T]] = Future()
    done.set_running_or_notify_cancel()
    context = copy_context()
    on_a_thread(lambda: done.set_result(context.run(_outcome_of, on_this_thread)))
    return (await asyncio.wrap_future(done)).get()


def wait_for_the_loop(rule: Rule[T]) -> T:
    """Run it on the shared loop. Ctrl-C cancels it and waits, as it does under `asyncio.run`."""

    async def caught() -> _Outcome[T]:
        try:
            return _Outcome(await rule(AsyncDriver()))
        except BaseException as error:
            return _Outcome(error=error)

    # The shared loop cannot wait for itself. Under gevent it would get no thread, and every greenlet would seem on it.
    if (_places.loop and running_loop() is _places.loop) or not inspect.isbuiltin(_thread.start_new_thread):
        return outside_loop(lambda: asyncio.run(caught())).get()
    loop, ended = shared_loop(), threading.Event()
    task: Future[asyncio.Task[_Outcome[T]]] = Future()

    def start() -> None:
        task.set_result(loop.create_task(caught()))
        task.result().add_done_callback(lambda _: ended.set())

    loop.call_soon_threadsafe(start)
    try:
        interruptibly(ended.wait)
    except BaseException:
        loop.call_soon_threadsafe(lambda: task.result().cancel())
        interruptibly(ended.wait)
        raise
    return task.result().result().get()


async def call_hook(loop: asyncio.AbstractEventLoop | None, hook: Callable[[], Any]) -> Any:
    """Call it on this thread, which has no loop. An async one runs where the async workflows do, for its clients."""
    result = hook()
    if not inspect.iscoroutine(result):
        return result
    return asyncio.run_coroutine_threadsafe(result, loop).result() if loop else wait_for_the_loop(lambda _: result)
