"""One schedule from start to end: the real kit, over a faulty store, under the oracle's eye."""

import asyncio
import gc
import logging
import random
import secrets
import sys
from collections import Counter
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

import durable
from durable import _decorators
from durable._journal import writes
from durable._scheduler import drivers, host
from durable._worker import places
from durable.store import Liveness
from tests.simulation import loop, program, threads
from tests.simulation.actors import Actors
from tests.simulation.aftermath import wind_down
from tests.simulation.disk import Disk, FaultyStore
from tests.simulation.oracle import Oracle
from tests.simulation.provider import Provider, Refused
from tests.simulation.scenario import Scenario
from tests.simulation.scheduler import Dead, Process, Scheduler, Turn, Violation

SKEW = 60
"""Seconds either way. Two clocks differ by less than the quiet time, which is all that the kit asks of them."""
SLOWEST_REQUEST = 60
"""Seconds. With the skew of two clocks, it is still less than the quiet time."""


class World:
    oracle_type, actors_type = Oracle, Actors
    crowding = 0.15
    """The chance, whenever a thread gives way, that another actor begins."""

    def __init__(self, scenario):
        self.scenario, self.random = scenario, random.Random(scenario.seed)
        self.scheduler, self.disk = Scheduler(self.random, scenario.switch_rate, self._elapsed), Disk()
        self.oracle = self.oracle_type(self)
        self.provider, self.actors = Provider(self), self.actors_type(self)
        self.processes, self.programs, self.tokens = [], {}, 0
        self.faulty, self.struck, self.has_signals = True, Counter(), False
        self.since_requests_landed = 0
        self.roots = [f"r{number}" for number in range(len(scenario.programs))]
        for root, ops in zip(self.roots, scenario.programs, strict=True):
            self._index(root, ops)

    def _index(self, place, ops):
        self.programs[place] = ops
        for index, op in enumerate(ops):
            self.has_signals |= "signal" in op.kind
            self._index(f"{place}.{index}", op.inner)

    def play(self):
        scheduler, left = self.scheduler, self.scenario.actors
        while left or scheduler.threads:
            awake = len({thread.actor for thread in scheduler.threads if scheduler.is_awake(thread)})
            if left and (not awake or (awake < 3 and self.random.random() < self.crowding)):
                left -= 1
                self._lapse(lambda process: not process.alive and self.random.random() < 0.7)
                self.begin(self._host(), self.actors.pick())
            else:
                scheduler.run_one()
        self.faulty = False
        scheduler.note("THE FAULTS STOP")
        self._lapse(lambda process: True)
        self.provider.land_late_requests()
        scheduler.switch_rate = 0
        self.begin(self._host(), self.wind_down)
        scheduler.drain()

    def begin(self, process, work):
        return self.scheduler.spawn(process, partial(work, process.journal))

    def wind_down(self, journal):
        wind_down(self, journal)

    def is_pruned(self, stream):
        return False

    def runs_to_finish(self):
        """Not a child that its parent has cut short, or gone on without."""
        return [run for run in self.disk.runs() if not self.oracle.is_cut_short(run)]

    def _host(self):
        """A new process or, now and then, a new thread in one that is busy."""
        busy = [each for each in self.processes if each.alive and each.threads and not each.frozen_until]
        if busy and self.random.random() < 0.3:
            return self.random.choice(busy)
        skew = self.random.uniform(-SKEW, SKEW) if self.scenario.shared else 0
        process = Process(self.scheduler, f"p{len(self.processes)}", skew)
        process.store = FaultyStore(self, process)
        process.journal = durable.Journal(process.store, clock=process)
        process.journal._backend._guard._upgraded = True  # The disk begins in today's format.
        process.journal._backend.before_write()
        process.store.turn = self.scheduler.turn
        self.processes.append(process)
        return process

    # What bodies use

    def token(self, kind):
        self.tokens += 1
        return f"{kind} {self.tokens}"

    def action_in(self, run, action):
        """The provider's name for an action of that run."""
        return action

    def store_delay(self):
        """How long work that the kit hands to a thread takes to start."""
        return 0

    def luck(self):
        return self.random.random() if self.faulty else 1

    def moment(self):
        """A point inside a body, at which anything can happen."""
        self.scheduler.turn()
        if self.strike(2.5) == "death":
            self.kill(self.scheduler.process)
            raise Dead

    def compute(self, may_fail=False):
        """The body of a step. It never answers the same twice, so a second run shows."""
        self.oracle.step_runs()
        self.moment()
        if may_fail and self.luck() < 0.35:
            raise Refused
        return self.token("thought")

    # Faults

    def strike(self, danger=1):
        """Perhaps apply a fault. One that is the caller's own to suffer is returned."""
        if self.luck() >= self.scenario.fault_rate * danger:
            return None
        fault = self.random.choice(self.scenario.faults)
        self.scheduler.note("FAULT:", fault)
        self.struck[fault] += 1
        return self.apply(fault)

    def apply(self, fault):
        scheduler = self.scheduler
        if fault == "power loss":
            self._lose_power()
        elif fault == "freeze":
            self._freeze(scheduler.process)
        elif fault == "damage":
            self._damage()
        elif fault == "time":
            self.pass_time(self.random.choice((400, 7200)))
        else:
            return fault
        scheduler.give_way()
        return None

    def kill(self, process):
        process.die()
        self.provider.sender_died(process)
        for lease in list(self.disk.holds.values()):
            # On a shared store, a death is seen only from the same host.
            if lease.process is process and not (self.scenario.shared and self.random.random() < 0.7):
                lease.end(Liveness.STOPPED)

    def pass_time(self, seconds):
        self.provider.land_late_requests()
        self.scheduler.now += seconds

    def _elapsed(self, seconds):
        self.since_requests_landed += seconds
        if self.since_requests_landed > SLOWEST_REQUEST:
            self.since_requests_landed = 0
            self.provider.land_late_requests()

    def _lapse(self, silent):
        for lease in list(self.disk.holds.values()):
            if silent(lease.process):
                self.scheduler.note("lapses:", lease.name, lease.process.name)
                self.struck["lapsed lease"] += 1
                lease.end(Liveness.LAPSED)

    def _freeze(self, process):
        process.frozen_until = self.scheduler.turns + self.random.choice((30, 100, 1000))
        if self.scenario.shared:
            self._lapse(lambda holder: holder is process)

    def _lose_power(self):
        """On one host everything dies. The clients of a shared store can outlive its rollback."""
        shrunk = self.disk.lose_power(self.random)
        self.scheduler.note("keeps", shrunk)
        for stream, length in shrunk.items():
            self.oracle.rolled_back(stream, length)
        for process in self.processes:
            process.store.rolled_back |= {name for name in shrunk if process.store.seen.get(name, 0) > shrunk[name]}
            if process.alive and (not self.scenario.shared or self.random.random() < 0.5):
                self.kill(process)

    def _damage(self):
        streams = [name for name in self.disk.lines if not name.startswith("audit")]  # No run depends on the audit.
        if streams and len(self.oracle.damaged) < 2:
            stream = self.random.choice(streams)
            lines = self.disk.lines[stream]
            position = self.random.choice((len(lines) - 1, self.random.randrange(len(lines))))
            lines[position] = b"\0" * 20 + lines[position][20:]
            self.disk.flush(stream)
            self.oracle.damaged.add(stream)
            self.scheduler.note("damages", stream, position)

    def story(self):
        def word(each):
            return each.decode()[7:-18] if isinstance(each, bytes) else str(each)

        return "\n".join(" ".join(map(word, event)) for event in self.scheduler.trace)


def _on_a_new_loop(rule):
    return loop.run(rule(drivers.AsyncDriver()))


@contextmanager
def simulating():
    """The kit's randomness comes from the seed. Its time, threads, loops and default journal are simulated."""
    with (
        patch.multiple(host, **{name: getattr(threads, name) for name in ("monotonic", "sleep", "Event", "get_ident")}),
        patch.object(writes, "offload", lambda *call: threads.submit(*call, delay=program.world.store_delay())),
        patch.object(writes, "threading", SimpleNamespace(RLock=lambda: Turn(program.world.scheduler))),
        patch.object(drivers, "_Shielded", loop.ShieldedTask),
        patch.object(asyncio, "run", loop.run),
        patch.object(places, "wait_for_the_loop", _on_a_new_loop),
        patch.object(secrets, "token_hex", lambda size: program.world.random.randbytes(size).hex()),
        patch.object(_decorators, "default_backend", lambda: program.world.scheduler.process.journal._backend),
        patch.object(logging.getLogger("durable"), "disabled", True),
    ):
        yield


def simulate(scenario, world_type=World):
    """Play one schedule, inside `simulating`. A violation is an `AssertionError` that tells the whole story."""
    world = program.world = world_type(scenario)
    gc.disable()  # When the collector runs is not seeded, and the kit can tell whether a finished task is still alive.
    try:
        world.play()
    except (Violation, Exception) as error:
        failure = AssertionError(f"{error!s:.600}\n{scenario}\n{world.story()}")
        failure.invariant = getattr(error, "invariant", None)
        raise failure from error
    finally:
        world.scheduler.abandon()
        gc.enable()
    return world


def scenario_of(seed):
    return Scenario.draw(random.Random(seed))


if __name__ == "__main__":
    with simulating():
        print(simulate(scenario_of(int(sys.argv[1]))).story())
