"""Simulated processes. Their threads are greenlets, and one seeded generator picks who moves at each store call."""

from greenlet import getcurrent, greenlet

import durable

START = 1_800_000_000.0
LONGEST = 20_000
"""Turns. A schedule that takes more is going round in circles."""


class Violation(BaseException):
    """A broken invariant. It is no `Exception`, so nothing in the kit or in a program can swallow it."""

    def __init__(self, invariant, problem):
        super().__init__(f"Invariant {invariant}: {problem}")
        self.invariant = invariant


class Dead(BaseException):
    """Unwinds a thread of a dead process, which can no longer touch the store or the provider."""


class Process(durable.Clock):
    """It is its own journal's clock, since each host is wrong by an amount of its own."""

    def __init__(self, scheduler, name, skew):
        self.scheduler, self.name, self.skew = scheduler, name, skew
        self.alive, self.frozen_until, self.threads = True, 0, 0
        self.journal = None

    def time(self):
        self.scheduler.now += 0.001
        return self.scheduler.now + self.skew

    def wait(self, seconds):
        self.scheduler.now += seconds
        self.scheduler.give_way()
        return 0


class Scheduler:
    def __init__(self, random, switch_rate):
        self.random, self.switch_rate = random, switch_rate
        self.now, self.turns = START, 0
        self.threads, self.trace = [], []
        self.hub = getcurrent()

    @property
    def process(self):
        return getcurrent().process

    def note(self, *words):
        self.trace.append((getattr(getattr(getcurrent(), "process", None), "name", "-"), *words))

    def spawn(self, process, work):
        def run():
            try:
                work(process.journal)
            except Dead:
                pass
            finally:
                process.threads -= 1

        thread = greenlet(run, self.hub)
        thread.process = process
        process.threads += 1
        self.threads.append(thread)

    def turn(self):
        """Called by a thread before anything that others could see."""
        if not getcurrent().process.alive:
            raise Dead
        self.turns += 1
        if self.turns > LONGEST:
            raise Violation(5, "the schedule never ends")
        if self.random.random() < self.switch_rate:
            self.give_way()

    def give_way(self):
        process = self.process
        if process.alive:
            self.hub.switch()
        if not process.alive:
            raise Dead

    def run_one(self):
        """Let one thread go on until it gives way. A frozen one goes only if nobody else can."""
        self.turns += 1
        awake = [thread for thread in self.threads if thread.process.frozen_until <= self.turns]
        thread = self.random.choice(awake or self.threads)
        thread.switch()
        if thread.dead:
            self.threads.remove(thread)

    def drain(self):
        while self.threads:
            self.run_one()

    def abandon(self):
        for thread in self.threads:
            thread.process.alive = False
        for thread in self.threads:
            if thread:
                thread.switch()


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
        self.depth -= 1

    __enter__, __exit__ = acquire, release
