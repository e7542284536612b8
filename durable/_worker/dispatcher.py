"""The loop of a worker: look for runs, start as many as there is room for, and in the end drain them.

One thread runs it, and owns its state. Other threads only post messages: an attempt has ended, there is news of a run,
or it is time to stop. So news from this process ends a wait at once, and polling is only for that of other processes.
"""

from __future__ import annotations

import asyncio
import queue
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass
from functools import partial

from durable._engine import seams
from durable._engine.plan import Plan
from durable._errors import JournalCorrupt, StoreError, UsageError
from durable._format.trees import describe
from durable._journal import backend as backends
from durable._journal import queues, runs
from durable._journal.backend import Backend
from durable._journal.runs import Summary
from durable._journal.stream import log
from durable._scheduler.drivers import SYNC, AsyncDriver, Driver, drive
from durable._worker import dispatch, draining, places
from durable._worker.choosing import AFTER_AN_ERROR, Chooser
from durable._worker.dispatch import Prepared, Report
from durable._worker.schedules import Ticker
from durable.store import Lease

INTERVAL = 0.05
DRAIN = "30s"
_THOROUGH_EVERY = 1.0
"""The least time between looks that also find the runs of dead processes, which nothing announces."""
_UPKEEP_EVERY = 60.0
_UNWIND = 2.0
"""The seconds that cancelled attempts get to record their end."""
_LONGEST_IDLE_PAUSE = 1.0
_LONGEST_THOROUGH_PAUSE = 15.0


@dataclass(frozen=True, kw_only=True)
class Settings:
    concurrency: int
    drain: float
    interval: float = INTERVAL
    accept_drift: bool = False
    once: bool = False
    """Stop when nothing is left to do."""
    report: Callable[[Report], object] = lambda report: None
    upkeep: Callable[[asyncio.AbstractEventLoop | None], object]
    """Delivers the hooks that are due, the async ones on that loop."""

    def __post_init__(self) -> None:
        if not isinstance(self.concurrency, int) or self.concurrency < 1:
            raise UsageError(f"The concurrency must be a whole number, 1 or more, not {self.concurrency!r}.")


@dataclass
class _Job:
    run: Summary
    prepared: Prepared
    goes_alone: bool
    task: asyncio.Task[None] | None = None


class Dispatcher:
    def __init__(self, backend: Backend, settings: Settings, loop: asyncio.AbstractEventLoop | None) -> None:
        """With no `loop`, async workflows run on the one that the process shares."""
        self._backend, self._settings, self._loop = backend, settings, loop
        self._chooser = Chooser(backend, once=settings.once)
        self._ticker = Ticker(backend)
        self._tick_at = 0.0
        self._drain = draining.Drain()
        self._messages: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._in_hand: dict[str, _Job] = {}
        self._backlog: deque[Summary] = deque()
        self._news: dict[str, None] = {}
        self._look_at = self._thorough_at = self._upkeep_at = 0.0
        self._is_keeping_up = False
        self._announced: dict[str, Lease] = {}

    def stop(self) -> None:
        """From any thread. `serve` returns once it has drained."""
        self._drain.begin()
        self._messages.put(lambda: None)

    def serve(self) -> None:
        if self._settings.once:
            self._settings.upkeep(self._loop)
            self._ticker.submit_due()  # Only now, or a frequent schedule would keep the pass from ending.
        try:
            with seams.installed(backends.listeners, self._hear):
                while not self._drain.has_begun and self._turn():
                    pass
        finally:
            self._drain.begin()
            for lease in self._announced.values():
                lease.release()
            self._wind_down()

    def _hear(self, backend: Backend, run_id: str) -> None:
        if backend.same_as(self._backend):
            self._messages.put(partial(self._news.setdefault, run_id))

    def _turn(self) -> bool:
        """Says whether to go on."""
        is_last_look = self._settings.once and not (self._in_hand or self._backlog)
        if is_last_look or (self._has_room() and not self._backlog and time.monotonic() >= self._look_at):
            self._look()
            if is_last_look and not self._backlog:
                return False
        self._keep_up()
        self._submit_ticks()
        has_started = self._start_next()
        if has_started or (self._settings.once and not self._in_hand):
            self._read_messages(0)
        elif self._has_room() and not self._backlog:
            self._read_messages(min(self._look_at - time.monotonic(), self._ticker.pause()))
        else:
            self._read_messages(min(_LONGEST_IDLE_PAUSE, self._ticker.pause()))
        return True

    def _read_messages(self, patience: float) -> None:
        with suppress(queue.Empty):
            self._messages.get(timeout=max(patience, 0))()
            while True:
                self._messages.get_nowait()()

    # Finding

    def _look(self) -> None:
        """The pause after it grows with its cost, to keep an idle worker under a fiftieth of a core."""
        began, cpu_before, pause = time.monotonic(), time.thread_time(), self._settings.interval
        thorough = self._settings.once or began >= self._thorough_at
        try:
            if thorough and not self._settings.once:
                self._announce()
            self._backlog.extend(self._chooser.look(lambda run: run.id not in self._in_hand, thorough=thorough))
        except Exception as error:
            if self._settings.once:
                raise
            is_a_surprise = not isinstance(error, StoreError)
            log.warning("Cannot look for runs to recover, and will try again: %s", error, exc_info=is_a_surprise)
            pause = max(pause, AFTER_AN_ERROR)
        now, for_cpu = time.monotonic(), 100 * (time.thread_time() - cpu_before)
        if thorough:
            self._thorough_at = now + min(max(_THOROUGH_EVERY, 3 * for_cpu), _LONGEST_THOROUGH_PAUSE)
        else:
            pause = max(pause, min(max(for_cpu, 10 * (now - began)), _LONGEST_IDLE_PAUSE))
        self._look_at = now + pause

    def _announce(self) -> None:
        """Tell direct calls that the queues of the limited workflows have a worker. One worker says it for all."""
        for workflow, bounds in list(runs.declared_bounds.items()):
            name, held = queues.worker_for(workflow), self._announced.get(workflow)
            if not (bounds.slots or bounds.starts) or (held and held.held()) or self._backend.store.is_held(name):
                continue
            if held:
                held.release()
            if lease := self._backend.hold_name(name):
                self._announced[workflow] = lease

    def _follow_news(self) -> None:
        """News of a run that is in hand is dropped, since the end of an attempt is news too."""
        run_id = next(iter(self._news))
        del self._news[run_id]
        with suppress(StoreError, JournalCorrupt):  # The next look reports these.
            if run_id not in self._in_hand and (run := self._chooser.look_at(run_id)):
                self._backlog.append(run)

    def _submit_ticks(self) -> None:
        """Even with no room, since a tick that is not submitted before the next one is never run."""
        if self._settings.once or time.monotonic() < self._tick_at:
            return
        try:
            self._news.update(dict.fromkeys(self._ticker.submit_due()))
        except StoreError as error:
            log.warning("Cannot submit the scheduled runs that are due, and will try again: %s", error)
            self._tick_at = time.monotonic() + AFTER_AN_ERROR

    def _keep_up(self) -> None:
        if self._settings.once or self._is_keeping_up or time.monotonic() < self._upkeep_at:
            return
        self._is_keeping_up, self._upkeep_at = True, time.monotonic() + _UPKEEP_EVERY
        places.on_a_thread(self._call_upkeep)

    def _call_upkeep(self) -> None:
        try:
            self._settings.upkeep(self._loop)
        except Exception as error:
            log.warning("Cannot call the hooks that are due, and will try again: %s", describe(error))
        finally:
            self._is_keeping_up = False

    # Starting

    def _has_room(self) -> bool:
        first = next(iter(self._in_hand.values()), None)
        return len(self._in_hand) < self._settings.concurrency and not (first and first.goes_alone)

    def _start_next(self) -> bool:
        """Says whether it did anything. News waits behind the backlog, so that it cannot starve older runs."""
        if not (self._has_room() and (self._backlog or self._news)):
            return False
        if not self._backlog:
            self._follow_news()
        if self._backlog:
            run = self._backlog[0]
            goes_alone = run.id not in self._in_hand and self._chooser.must_go_alone(run)
            if goes_alone and self._in_hand:
                return False
            self._backlog.popleft()
            if run.id not in self._in_hand:
                self._start(run, goes_alone=goes_alone)
        return True

    def _start(self, run: Summary, *, goes_alone: bool) -> None:
        accept_drift = self._settings.accept_drift
        plan = Plan(self._backend, run.id, recovering=True, accept_drift=accept_drift, drain=self._drain)
        try:
            prepared = dispatch.prepare_recovery(plan)
            if not isinstance(prepared, Prepared):
                return self._ended(run, prepared)
            if self._drain.has_begun:
                return None
            job = self._in_hand[run.id] = _Job(run, prepared, goes_alone)
            if prepared.is_async:
                loop = self._loop or places.shared_loop()
                loop.call_soon_threadsafe(self._start_task, job, context=Context())
            else:
                places.on_a_thread(lambda: drive(self._attempt(SYNC, job)))
        except Exception as error:  # There is no loop or thread to be had, or the store has failed.
            self._ended(run, _broke(run.id, error))

    def _start_task(self, job: _Job) -> None:
        job.task = asyncio.create_task(self._attempt(AsyncDriver(), job))

    async def _attempt(self, io: Driver, job: _Job) -> None:
        try:
            report = await dispatch.attempt(io, job.prepared)
        except BaseException as error:
            report = _broke(job.run.id, error)
        self._messages.put(partial(self._ended, job.run, report))

    def _ended(self, run: Summary, report: Report | None) -> None:
        if self._in_hand.pop(run.id, None) and report:
            self._news[run.id] = None  # An answer may have come while it was held, and its parent may now move.
        self._chooser.note(run.id, report, run)
        if report:
            try:
                self._settings.report(report)
            except Exception:
                log.exception("The report of run %r could not be delivered", run.id)

    # Draining

    def _wind_down(self) -> None:
        self._wait_for_attempts(self._settings.drain)
        tasks = [(job, job.task) for job in self._in_hand.values() if job.task]
        for job, task in tasks:
            with suppress(RuntimeError):  # The loop has closed.
                task.get_loop().call_soon_threadsafe(_cut, job, context=Context())
        self._wait_for_attempts(_UNWIND if self._in_hand else 0)
        if self._in_hand:
            log.warning(
                "The drain ran out, and these runs are still held until their bodies end or this process does: %s",
                ", ".join(map(repr, self._in_hand)),
            )

    def _wait_for_attempts(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self._in_hand and (left := deadline - time.monotonic()) > 0:
            self._read_messages(min(left, _UPKEEP_EVERY))


def _cut(job: _Job) -> None:
    """An attempt that has yet to begin has no body, and stops at its first call."""
    root = job.prepared.session.root
    if job.task and root and not root.attempt.closed:
        draining.cut(root.attempt, job.task)


def _broke(run_id: str, error: BaseException) -> Report:
    log.warning("Run %r: %s", run_id, describe(error))
    return Report(id=run_id, outcome="error", detail=describe(error))
