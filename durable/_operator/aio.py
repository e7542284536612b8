"""The journal's methods, for code on an event loop. Each rule stays where the plain method has it."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from durable._format.durations import Duration
from durable._journal.views import Update
from durable._operator import results
from durable._operator.approvals import Approvals
from durable._operator.audit import Audit
from durable._operator.effects import Effects
from durable._operator.forks import Forks
from durable._operator.listings import Listings
from durable._operator.recovery import Recovery
from durable._operator.runs import Runs
from durable._operator.stats import Statistics
from durable._operator.upkeep import Upkeep
from durable._scheduler.drivers import AsyncDriver
from durable._worker.dispatch import Report
from durable._worker.dispatcher import DRAIN, INTERVAL
from durable._worker.places import off_the_loop

P = ParamSpec("P")
T = TypeVar("T")


def _awaitable(
    method: Callable[Concatenate[Any, P], T],
) -> Callable[Concatenate[AsyncJournal, P], Coroutine[Any, Any, T]]:
    @wraps(method)
    async def call(self: AsyncJournal, /, *args: P.args, **kwargs: P.kwargs) -> T:
        result: T = await self._call(method.__name__, *args, **kwargs)
        return result

    return call


class AsyncJournal:
    """What `journal.aio` is: the methods of `Journal`, to await. None of them blocks the loop.

    Those that call workflows run the async ones on the caller's loop, and the sync ones on threads. A write that has
    begun lands even if its caller is cancelled.
    """

    def __init__(self, journal: Recovery) -> None:
        self._journal = journal
        self._backend = journal._backend

    async def _call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        return await off_the_loop(AsyncDriver(), partial(getattr(self._journal, name), *args, **kwargs))

    runs = _awaitable(Runs.runs)
    info = _awaitable(Runs.info)
    show = _awaitable(Runs.show)
    signal = _awaitable(Runs.signal)
    cancel = _awaitable(Runs.cancel)
    export = _awaitable(Runs.export)

    approvals = _awaitable(Listings.approvals)
    approval = _awaitable(Approvals.approval)
    approve = _awaitable(Approvals.approve)
    deny = _awaitable(Approvals.deny)
    extend = _awaitable(Approvals.extend)
    grants = _awaitable(Listings.grants)
    grant = _awaitable(Approvals.grant)
    revoke = _awaitable(Approvals.revoke)

    audit = _awaitable(Audit.audit)

    effects = _awaitable(Effects.effects)
    effect = _awaitable(Effects.effect)
    settle = _awaitable(Effects.settle)

    ready = _awaitable(Recovery.ready)
    sweep = _awaitable(Recovery.sweep)
    schedules = _awaitable(Recovery.schedules)

    retry = _awaitable(Recovery.retry)
    stats = _awaitable(Statistics.stats)

    fork = _awaitable(Forks.fork)
    prune = _awaitable(Upkeep.prune)
    verify = _awaitable(Upkeep.verify)
    accept_loss = _awaitable(Upkeep.accept_loss)

    async def submit(self, workflow: Callable[P, Any], /, *args: P.args, **kwargs: P.kwargs) -> str:
        """As `Journal.submit`."""
        run_id: str = await self._call("submit", workflow, *args, **kwargs)
        return run_id

    async def result(self, run_id: str, *, timeout: Duration | None = 0) -> Any:
        """As `Journal.result`. No thread is held while it waits."""
        for pause in results.pauses(timeout):
            if await off_the_loop(AsyncDriver(), partial(results.has_ended, self._backend, run_id)):
                break
            await asyncio.sleep(pause)
        return await self._call("result", run_id)

    def follow(
        self, run_id: str, *, after: str | None = None, timeout: Duration | None = None
    ) -> AsyncGenerator[Update, None]:
        """As `Journal.follow`, for `async for`. No thread is held while it waits."""
        from durable._journal.follower import Follower

        return Follower(self._backend, run_id, after, timeout).async_updates()

    async def resume(self, run_id: str, *, accept_drift: bool = False) -> Any:
        """As `Journal.resume`."""
        return await self._journal._resume(AsyncDriver(), run_id, accept_drift)

    async def recover(
        self, run_id: str | None = None, *, concurrency: int = 4, accept_drift: bool = False
    ) -> list[Report]:
        """As `Journal.recover`."""
        return await self._journal._recover(AsyncDriver(), run_id, concurrency, accept_drift)

    async def check(self, *, accept_drift: bool = False) -> list[Report]:
        """As `Journal.check`."""
        return await self._journal._check(AsyncDriver(), accept_drift)

    async def watch(
        self,
        stop: asyncio.Event | threading.Event,
        *,
        concurrency: int = 4,
        drain: Duration = DRAIN,
        accept_drift: bool = False,
        interval: Duration = INTERVAL,
        report: Callable[[Report], object] = lambda report: None,
    ) -> None:
        """As `Journal.watch`. `report` is called on the caller's loop."""
        loop = asyncio.get_running_loop()

        def on_the_loop(done: Report) -> None:
            loop.call_soon_threadsafe(report, done)

        async with self._journal._watcher(concurrency, drain, accept_drift, interval, on_the_loop):
            while not stop.is_set():
                await (stop.wait() if isinstance(stop, asyncio.Event) else asyncio.sleep(INTERVAL))

    async def notify_pending(self) -> None:
        """As `Journal.notify_pending`."""
        await self._call("_notify_pending", asyncio.get_running_loop())

    async def close(self) -> None:
        """As `Journal.close`."""
        await self._call("close")
