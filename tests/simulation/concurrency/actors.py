"""Workers that run async workflows, and operators who also retry, fork and prune."""

import asyncio
from contextlib import suppress
from functools import partial
from types import SimpleNamespace

import durable
from tests.simulation import actors
from tests.simulation.concurrency import program


class Actors(actors.Actors):
    def options(self):
        world = self.world
        roots = [run for run in world.disk.runs() if "/" not in run]
        failed = [run for run in roots if self.oracle.status.get(run) == "failed"]
        return [
            *super().options(),
            (6, self.retry, failed),
            (4, self.fork, roots if "fork" in world.scenario.upkeep and world.forks < 2 else ()),
            (2, self.prune, ["0s"] if "prune" in world.scenario.upkeep and roots else ()),
        ]

    def work(self, action, target):
        work = super().work(action, target)

        def cancellable(journal):
            try:
                work(journal)
            except asyncio.CancelledError:
                self.world.require_was_cancelled()

        return cancellable

    def call(self, journal, run):
        if self.world.scenario.drain_rate and self.world.luck() < 0.7:  # Only a worker drains.
            self.submit(journal, run)
            self.recover(journal, run)
        else:
            asyncio.run(program.branching(run))

    def recover(self, journal, run):
        if self.world.scenario.drain_rate and self.world.faulty:
            journal = SimpleNamespace(recover=partial(self.world.drains.recover, journal))
        super().recover(journal, run)

    def submit(self, journal, run):
        journal.submit(program.branching, run)

    def settle(self, journal, key):
        if not self.world.faulty:  # A timeout can cut an effect with no fault at all. The operator waits for it.
            self.world.provider.land_late_requests()
        super().settle(journal, key)

    def retry(self, journal, run):
        self.resume(journal, run)

    def fork(self, journal, run):
        """A fork's id begins with its original's, and holds a `~`."""
        steps = [event.number for event in journal.show(run).events if event.id]
        if steps:
            self.world.forks += 1
            new_id, at = f"{run}~{self.world.forks}", self.random.choice(steps)
            self.world.scheduler.note("forks at", at, "as", new_id)
            self.world.unfinished_forks.add(new_id)
            with suppress(durable.RunBusy):
                journal.fork(run, at=at, new_id=new_id)
                self.world.unfinished_forks.remove(new_id)
                self.recover(journal, new_id)

    def prune(self, journal, age):
        self.world.scheduler.note("prunes", journal.prune(age, by="op"))
