"""Simulated processes. Their threads are greenlets, and one seeded generator picks who moves at each store call.

No real time passes. Each process has a monotonic clock of its own, which stands still while any of its threads can
move, and jumps to the earliest deadline once all of them are blocked.
"""

import asyncio
import sys
from contextlib import suppress
from math import inf

from greenlet import getcurrent, greenlet

import durable

START = 1_800_000_000.0
LONGEST = 60_000
"""Turns. A schedule that takes more is going round in circles."""


class Violation(BaseException):
    """A broken invariant. It is no `Exception`, so nothing in the kit or in a program can swallow it."""

    def __init__(self, invariant, problem):
        super().__init__(f"Invariant {invariant}: {problem}")
        self.invariant = invariant
        # A task or a future keeps even a BaseException to itself, so the scheduler is told as well.
        thread = getcurrent()
        if isinstance(thread, Thread) and thread.process.alive:
            thread.process.scheduler.violations.append(self)


class Dead(BaseException):
    """Unwinds a thread of a dead process, which can no longer touch the store or the provider."""


class Process(durable.Clock):
    """It is its own journal's clock, since each host is wrong by an amount of its own."""

    def __init__(self, scheduler, name, skew):
        self.scheduler, self.name, self.skew = scheduler, name, skew
        self.alive, self.frozen_until, self.threads = True, 0, []
        self.monotonic = 0.0
        self.journal = None

    def time(self):
        self.scheduler.now += 0.001
        return self.scheduler.now + self.skew

    def wait(self, seconds):
        """The pause is served by the monotonic clock, which moves this one too."""
        return seconds

    def die(self):
        self.alive = False
        for thread in self.threads:
            thread.wake()

    def skip_idle_time(self):
        if not self.threads or any(thread.blocked_until is None for thread in self.threads):
            return
        earliest = min(thread.blocked_until for thread in self.threads)
        if earliest == inf:
            raise Violation(5, f"{self.name} hangs: each of its threads waits for another")
        self.scheduler.elapse(earliest - self.monotonic)
        self.monotonic = earliest
        for thread in self.threads:
            if thread.blocked_until == earliest:
                thread.wake()


class Thread(greenlet):
    def __init__(self, process, work, number, actor):
        super().__init__(parent=process.scheduler.hub)
        self.process, self.work, self.number = process, work, number
        self.actor = actor or self
        """The thread of the worker or operator on whose behalf this one was started."""
        self.blocked_until = None
        """A time on its process's monotonic clock, or `None` if it can move."""
        self.loop = None

    def run(self):
        # The work may hold a copy of a run's context, which the kit takes for a branch while it is alive.
        work, self.work = self.work, None
        with suppress(Dead):
            work()

    def wake(self):
        self.blocked_until = None


class Scheduler:
    def __init__(self, random, switch_rate, on_elapsed):
        self.random, self.switch_rate, self.on_elapsed = random, switch_rate, on_elapsed
        self.now, self.turns, self.started = START, 0, 0
        self.threads, self.trace, self.violations = [], [], []
        self.hub = getcurrent()

    @property
    def process(self):
        return getcurrent().process

    @property
    def actor(self):
        return getcurrent().actor

    def note(self, *words):
        process = getattr(getcurrent(), "process", None)
        if not self.violations:
            self.trace.append((f"{process.name} {process.monotonic:7.3f}" if process else "-", *words))

    def elapse(self, seconds):
        self.on_elapsed(seconds)
        self.now += seconds

    # What a thread calls

    def spawn(self, process, work, actor=None):
        self.started += 1
        thread = Thread(process, work, self.started, actor)
        process.threads.append(thread)
        self.threads.append(thread)
        return thread

    def require_alive(self):
        if not getcurrent().process.alive:
            raise Dead

    def turn(self):
        """Called by a thread before anything that others could see."""
        self.require_alive()
        self.turns += 1
        if self.turns > LONGEST:
            raise Violation(5, "the schedule never ends")
        if self.violations or self.random.random() < self.switch_rate:
            self.give_way()

    def give_way(self):
        self.require_alive()
        # asyncio keeps these for each real thread, and all greenlets share one.
        loop, hooks = asyncio._get_running_loop(), sys.get_asyncgen_hooks()
        task = asyncio.current_task() if loop and sys.version_info >= (3, 14) else None  # Until then, for each loop.
        if task:
            asyncio._leave_task(loop, task)
        asyncio._set_running_loop(None)
        sys.set_asyncgen_hooks(None, None)
        self.hub.switch()
        asyncio._set_running_loop(loop)
        if task:
            asyncio._enter_task(loop, task)
        sys.set_asyncgen_hooks(*hooks)
        self.require_alive()

    def block(self, seconds=None):
        """Wait until this thread is woken, or for that long."""
        self.require_alive()
        thread = getcurrent()
        thread.blocked_until = inf if seconds is None else thread.process.monotonic + max(seconds, 0)
        # Most waits are a lone thread's polls, and a trip to the hub would cost more than the poll does.
        if len(self.threads) == 1 and seconds is not None and self.random.random() < 0.8:
            thread.process.skip_idle_time()
        else:
            self.give_way()

    # What the hub calls

    def is_awake(self, thread):
        return thread.process.frozen_until <= self.turns

    def run_one(self):
        """Let one thread go on until it gives way. A frozen one goes only if nobody else can."""
        self.turns += 1
        able = [thread for thread in self.threads if thread.blocked_until is None]
        thread = self.random.choice([thread for thread in able if self.is_awake(thread)] or able)
        self._switch_to(thread)
        if self.violations:
            raise self.violations[0]
        if self.turns > LONGEST:
            raise Violation(5, "the schedule never ends")
        thread.process.skip_idle_time()

    def _switch_to(self, thread):
        try:
            thread.switch()
        finally:
            if thread.dead:
                self.threads.remove(thread)
                thread.process.threads.remove(thread)

    def drain(self):
        while self.threads:
            self.run_one()

    def abandon(self):
        """Unwind every thread now, so that none of its code runs during a later schedule."""
        for thread in self.threads:
            thread.process.alive = False
        while self.threads:
            with suppress(BaseException):
                self._switch_to(self.threads[0])


class Turn:
    """Stands in for the re-entrant lock of a write queue, which cannot tell one greenlet from another."""

    def __init__(self, scheduler):
        self.scheduler, self.owner, self.depth = scheduler, None, 0

    def acquire(self, blocking=True):
        while self.depth and self.owner is not getcurrent():
            if not blocking:
                return False
            self.scheduler.give_way()
        self.owner, self.depth = getcurrent(), self.depth + 1
        return True

    def release(self, *_):
        if not self.depth or self.owner is not getcurrent():
            raise RuntimeError("cannot release un-acquired lock")
        self.depth -= 1

    __enter__, __exit__ = acquire, release
