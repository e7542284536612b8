"""Limits on a share of the schedules, and the check that none is exceeded. It counts bodies, and not slots."""

import random
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import NamedTuple
from unittest.mock import patch

from durable import Limit
from durable._declare.limit import Limited
from durable._engine import seams
from durable._ops.limit_lines import Share
from durable.store import Liveness
from tests.simulation import program as sync
from tests.simulation.concurrency import calls, program
from tests.simulation.concurrency.scenario import is_within
from tests.simulation.scenario import Op
from tests.simulation.scheduler import Violation

SHARE = 0.15
LEASE = 3
"""The seconds after which a dead process on another host loses its slots."""


class Limits(NamedTuple):
    on: str
    """`calls`, `outer steps`, `runs` or `children`."""
    concurrency: int | None
    rate: tuple | None


def draw(seed):
    """From a generator of its own, so that every other schedule is what it would be without limits."""
    chance = random.Random(f"limits {seed}")
    if chance.random() >= SHARE:
        return None
    on = chance.choice(("calls", "calls", "calls", "outer steps", "runs", "children"))
    return Limits(on, *chance.choice(((1, None), (1, None), (2, None), (2, (2, 0.5)), (None, (1, 0.5)))))


def added_to(scenario, seed):
    """Runs and children need company, or their limit would never be full."""
    limits, programs = draw(seed), scenario.programs
    if limits and limits.on == "runs":
        programs = (programs * 2)[:2]
    elif limits and limits.on == "children":
        children = (Op("child", inner=inner) for inner in (programs[0], (Op("keyed"), Op("step"))))
        programs = ((Op("gather all", inner=tuple(Op("scoped branch", inner=(child,)) for child in children)),),)
    return replace(scenario, programs=programs, limits=limits)


def _innermost():
    """The steps and effects that make no calls of their own."""
    found = (getattr(each, "_self_made_from", None) for module in (calls, sync) for each in vars(module).values())
    return [each for each in found if hasattr(each, "guarded") and each.function.__name__ not in ("enclosing", "outer")]


class Watch(seams.Wrapper):
    def __init__(self, world):
        self.world, self.limits = world, world.scenario.limits
        self.bodies, self.attempts, self.starts, self.late = {}, {}, [], set()

    @contextmanager
    def applied(self):
        on, concurrency, rate = self.limits
        limit, count_again = Limit("shared", concurrency=concurrency, rate=rate), Share.count_again
        with ExitStack() as stack:
            stack.enter_context(seams.installed(seams.wrappers, self))
            stack.enter_context(patch.object(Share, "count_again", lambda s: (self.late.add(s), count_again(s))))
            for boundary in {"calls": _innermost(), "outer steps": self._outer_steps()}.get(on, ()):
                stack.enter_context(patch.object(boundary, "limit", Limited(limit, boundary.parameters)))
            if on == "runs" or (on == "children" and not self._nests("child")):
                flow = (program.branching if on == "runs" else program.child)._self_made_from
                flow.set_limit(limit)
                stack.callback(flow.set_limit, None)
            yield

    def _outer_steps(self):
        return [] if self._nests("outer step") else [program.enclosing._self_made_from]

    def _nests(self, kind):
        slots = [slot for slot, op in self.world.ops.items() if op.kind == kind]
        return any(inner != outer and is_within(inner, outer) for inner in slots for outer in slots)

    def _is_trusted(self, process):
        """One that has lost a lease may still be running, and nothing can know."""
        leases = self.world.disk.leases.values()
        return process.alive and not any(each.process is process and each.state is Liveness.LAPSED for each in leases)

    async def body(self, call, invocation, proceed):
        if self.limits.on != "calls" or not invocation.boundary.limit:
            return await proceed()
        self.world.met["limited call"] += 1
        self.world.met["call that waited for a limit"] += call.slot.has_waited
        self.bodies[call] = self.world.scheduler.process
        try:
            self._require_few_enough("bodies", [each for each in self.bodies.values() if self._is_trusted(each)])
            if self.limits.rate and call.slot._share not in self.late:
                self._require_slow_enough()
            return await proceed()
        finally:
            del self.bodies[call]

    def written(self, run, record):
        is_limited = self.limits.on == ("children" if "/" in run else "runs") and not self._nests("child")
        if record["t"] == "ended":
            self.attempts.pop(run, None)
            self.world.met["run behind a limit"] += record.get("waits", [{}])[0].get("on") == "limit"
        elif record["t"] == "began" and is_limited and not self._is_pooled(run):
            self.attempts[run] = self.world.disk.leases[record["holder"]]
            held = [each for each in self.attempts.values() if each.held() and self._is_trusted(each.process)]
            self._require_few_enough("attempts", held)

    def _is_pooled(self, run):
        return "/" in run and self.world.ops[run.rpartition("/")[2]].kind != "child"

    def _require_few_enough(self, what, running):
        if self.limits.concurrency and len(running) > self.limits.concurrency:
            raise Violation(6, f"{len(running)} {what} run at once, under a limit of {self.limits.concurrency}")

    def _require_slow_enough(self):
        """Hosts' clocks differ by far more than the window, and a power loss takes counts with it."""
        world, (most, window) = self.world, self.limits.rate
        self.starts.append(world.scheduler.now)
        is_exact = not (world.scenario.shared or world.struck["power loss"])
        if is_exact and len(self.starts) > most and self.starts[-1] - self.starts[-1 - most] < window:
            raise Violation(6, f"{most + 1} bodies start within {window} s")
