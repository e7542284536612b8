"""One schedule of concurrent code, over the same disk, faults and provider as a schedule of sync code.

Bodies take virtual time here, and three more faults can strike: the task of a run is cancelled, a worker drains, and a
deploy renames a scope. The invariants keep their numbers, so a second winner of a race breaks 1, and an unexcused
`Diverged` breaks 4. Exceeding a limit breaks 6.
"""

import asyncio
import random
from collections import Counter
from contextlib import nullcontext
from contextvars import Context

from durable._engine import seams
from tests.simulation import threads, world
from tests.simulation.concurrency import limits
from tests.simulation.concurrency.actors import Actors
from tests.simulation.concurrency.draining import Drains
from tests.simulation.concurrency.excuses import Excuses
from tests.simulation.concurrency.oracle import Oracle
from tests.simulation.concurrency.scenario import Scenario, is_within, outline
from tests.simulation.provider import Refused
from tests.simulation.scheduler import Violation

LATENCIES = (0, 0, 0.01, 0.1, 0.1, 0.2, 0.3, 1)
"""Seconds. They are few and round, so that bodies often finish at the same instant as each other or as a timeout."""
STUCK = 15
"""Seconds: longer than the kit shields an effect, or waits for a record."""


class World(world.World):
    oracle_type, actors_type = Oracle, Actors

    def __init__(self, scenario):
        self.ops = {}
        super().__init__(scenario)
        self.crowding, self.excuses, self.met = scenario.crowding, Excuses(self), Counter()
        self.forks, self.unfinished_forks = 0, set()
        self.scopes, self.renamed = {}, frozenset()
        """The slots of the scopes that were ever opened, and of those that the latest deploy has renamed."""
        self.deployed = {}
        """For each actor, what was renamed when it began."""
        self.cancelled, self.drains = set(), Drains(self)
        self.limits, self.since_slots_lapsed = scenario.limits and limits.Watch(self), 0

    def play(self):
        limited = self.limits.applied() if self.limits else nullcontext()
        with seams.installed(seams.wrappers, self.drains) if self.scenario.drain_rate else nullcontext(), limited:
            super().play()

    def _elapsed(self, seconds):
        """A call that waits for a dead holder's slot would otherwise keep the schedule from its next actor."""
        super()._elapsed(seconds)
        self.since_slots_lapsed += seconds
        if self.limits and self.since_slots_lapsed > limits.LEASE:
            self.since_slots_lapsed = 0
            self._lapse(lambda process: not process.alive)

    def _index(self, place, ops):
        super()._index(place, ops)
        self.ops |= {f"{place}.{index}": op for index, op in enumerate(ops)}

    def ops_around(self, slot):
        return [op for outer, op in self.ops.items() if is_within(slot, outer)]

    def begin(self, process, work):
        self.deployed[super().begin(process, work)] = self.renamed

    def wind_down(self, journal):
        """Each run that failed is then tried once more, with the provider no longer failing."""
        super().wind_down(journal)
        failed = [run for run in self.disk.runs() if "/" not in run and self.oracle.status.get(run) == "failed"]
        for run in failed:
            self.actors.work(self.actors.retry, run)(journal)
        if failed:
            super().wind_down(journal)
        # By now recovery has carried on whatever it would, so a booking for a block that was rolled back has landed.
        self.provider.land_late_requests()
        for info in map(journal.info, self.runs_to_finish()):
            if info.status in ("succeeded", "failed") and not info.blocked:
                self.oracle.require_undone(info.id)

    def is_pruned(self, stream):
        family, _, name = stream.partition("/")
        if family == "approval":
            return self.oracle.approvals[name].run in self.oracle.pruned
        return any(stream in (f"run/{run}", f"signal/{len(run)}/{run}/go") for run in self.oracle.pruned)

    def runs_to_finish(self):
        """Nor a run whose fork or prune must first be asked for again."""
        oracle = self.oracle
        damaged_forks = {run for run in self.disk.runs() if "~" in run and oracle.is_damaged(run)}
        damaged_forks |= {run for run in self.disk.runs() if any(each.startswith(f"{run}/") for each in damaged_forks)}
        pruned = {run for run in self.disk.runs() if f"pruned/{run}" in self.disk.lines}  # Even by a torn line.
        left = pruned | self.unfinished_forks | damaged_forks
        return [run for run in super().runs_to_finish() if run not in left]

    # What programs and bodies use

    def action_in(self, run, action):
        """A fork may take another path than its original, so under a new key it makes an action of its own."""
        top = run.partition("/")[0]
        return f"{action}+{top}" if "~" in top else action

    def store_delay(self):
        return (
            self.scenario.store_delay and self.random.choice((0, 1, self.random.random())) * self.scenario.store_delay
        )

    def jitter(self):
        if not self.scenario.jitter or self.random.random() < 0.5:
            return 0
        self.met["jitter"] += 1
        return self.random.random() * self.scenario.jitter

    async def latency(self):
        seconds = STUCK if self.luck() < 0.01 else self.random.choice(LATENCIES)
        if seconds or self.random.random() < 0.5:  # Some bodies never yield to the loop.
            await asyncio.sleep(seconds)

    def moment(self):
        if asyncio._get_running_loop() is None:
            threads.sleep(self.random.choice(LATENCIES))
        super().moment()

    async def compute_slowly(self, may_fail=False):
        self.oracle.step_runs()
        await self.latency()
        self.moment()
        if may_fail and self.luck() < 0.5:
            raise Refused
        return self.token("thought")

    def renamed_for_caller(self):
        return sorted(self.deployed[self.scheduler.actor])

    def scope_name(self, slot):
        name = f"{slot} renamed" if slot in self.deployed[self.scheduler.actor] else slot
        self.scopes[slot] = None
        self.excuses.scope_opened(slot, name)
        return name

    # Faults

    def strike(self, danger=1):
        self.drains.maybe_begin()
        return super().strike(danger)

    def apply(self, fault):
        if fault == "cancellation":
            self._cancel_task_of_run()
        elif fault == "renamed scope":
            self.renamed ^= {self.random.choice(list(self.scopes))} if self.scopes else set()
        else:
            return super().apply(fault)
        return None

    def _cancel_task_of_run(self):
        """As a server does when its client hangs up, and `asyncio.run` on Ctrl-C."""
        actor = self.scheduler.actor
        if actor.loop and actor.loop.main:
            self.cancelled.add(actor)
            actor.loop.call_soon_threadsafe(actor.loop.main.cancel, context=Context())

    def require_was_cancelled(self):
        if self.scheduler.actor not in self.cancelled:
            raise Violation(5, "a run raised CancelledError, and nobody had cancelled it")
        self.scheduler.note("gets CancelledError")
        self.met["cancelled run"] += 1

    def story(self):
        programs = [line for root in self.roots for line in (root, *outline(self.programs[root], root))]
        return "\n".join((*programs, super().story()))


def scenario_of(seed):
    return limits.added_to(Scenario.draw(random.Random(seed)), seed)


def simulate(scenario):
    return world.simulate(scenario, World)
