"""What one schedule of concurrent code is made of: programs that branch, and what differs between their attempts.

A program is a tree of `Op`. The `inner` of a construct that branches holds one `branch` for each task or thread.
"""

from dataclasses import dataclass

from tests.simulation import scenario
from tests.simulation.scenario import Op

FAULTS = (*scenario.FAULTS, "cancellation", "renamed scope")
EFFECTS = ("keyed", "shared key", "derived", "keyless", "reconciled", "retried", "booking")
GATES = ("gated effect", "gated keyless", "gated step")
WAITS = ("signal", "timed signal", "sleep")
LEAVES = ("step", "flaky step", "uuid", "stream", "identical calls", *EFFECTS, *GATES, *WAITS)
NATIVE_TIMEOUTS = ("asyncio.timeout", "wait_for")
AROUND = ("scope", "outer step", "child", "block", "failing block", "durable.timeout", *NATIVE_TIMEOUTS)
IN_TASKS = ("gather", "gather all", "task group", "race", "as_completed", "semaphore", "worker pool")
IN_THREADS = ("to_thread", "thread pool", "thread race")
KINDS = (*LEAVES, *AROUND, *IN_TASKS, *IN_THREADS)

SYNC_LEAVES = ("step", "flaky step", "uuid", "signal", "sleep", "keyed", "derived", "keyless", "gated effect")
"""What a thread does, with the functions of the sync program."""
MOST_CALLS = 9
"""The leaves of one program. More would make schedules slower, and their stories harder to read."""


@dataclass(frozen=True)
class Scenario(scenario.Scenario):
    jitter: float
    """The longest unrecorded delay before a call, in seconds. Each attempt draws its own delays."""
    store_delay: float
    crowding: float
    upkeep: tuple
    """Which of `fork` and `prune` the operators use."""
    drain_rate: float = 0
    """The chance, wherever a fault can strike, that the worker which holds the run begins to drain."""
    limits: tuple | None = None

    @classmethod
    def draw(cls, random):
        """Each schedule takes a few kinds of construct, call and fault, so that those few meet each other often."""
        grammar = Grammar(random)
        return cls(
            shared=random.choice((False, True)),
            programs=tuple(grammar.program() for _ in range(random.choice((1, 1, 1, 1, 2)))),
            faults=tuple(random.choice((*FAULTS, "death", "death")) for _ in range(random.randint(1, 3))),
            fault_rate=random.choice((0.01, 0.03, 0.06)),
            switch_rate=random.choice((0.02, 0.1, 0.4)),
            actors=random.randint(2, 8),
            seed=random.randint(0, 2**32),
            jitter=random.choice((0, 0, 0.05, 2)),
            store_delay=random.choice((0, 0.002, 0.05)),
            crowding=random.choice((0, 0.003, 0.02)),
            upkeep=random.choice(((), (), (), ("fork",), ("fork",), ("prune",), ("fork", "prune"))),
            drain_rate=random.choice((0, 0, 0, 0.04, 0.12)),
        )


class Grammar:
    def __init__(self, random):
        self.random = random
        self.leaves = ["step", *random.choices(LEAVES, k=random.randint(1, 3))]
        self.constructs = [random.choice((*IN_TASKS, *IN_TASKS, *IN_THREADS))]
        self.constructs += random.choices((*AROUND, *AROUND, *IN_TASKS, "to_thread"), k=random.randint(0, 3))
        if any("block" in kind for kind in self.constructs):
            self.leaves.append("booking")
        self.catching = random.choice((0.2, 0.6, 1))

    def program(self):
        """A construct, and often a call after it: an effect there tests the barrier, and a wait forces a replay."""
        while True:
            after = [self._op(self.random.choice((*self.leaves, *WAITS)), 0) for _ in range(self.random.randint(0, 2))]
            program = (self._op(self.random.choice(self.constructs), 3), *after)
            if count_leaves(program) <= MOST_CALLS:
                return program

    def _sequence(self, depth):
        def kind():
            return self.random.choice(self.constructs if self.random.random() < 0.25 * depth else self.leaves)

        return tuple(self._op(kind(), depth) for _ in range(self.random.choice((1, 1, 2))))

    def _op(self, kind, depth):
        random, inner = self.random, ()
        if kind in AROUND:
            inner = self._sequence(depth - 1)
        elif kind in IN_TASKS:
            count = random.choice((3, 3, 4) if kind in ("semaphore", "worker pool") else (2, 2, 3))
            scoped = random.choice((0, 0.5, 1))
            kinds = ["scoped branch" if random.random() < scoped else "branch" for _ in range(count)]
            inner = tuple(Op(each, inner=self._sequence(depth - 1)) for each in kinds)
        elif kind in IN_THREADS:
            count = random.randint(1 if kind == "to_thread" else 2, 2)
            inner = tuple(Op("scoped branch", inner=self._sync_sequence()) for _ in range(count))
        return Op(kind, random.random() < self.catching, random.randint(0, 3), inner)

    def _sync_sequence(self):
        random = self.random
        kinds = random.choices(("step", random.choice(SYNC_LEAVES), "derived"), k=random.randint(1, 2))
        return tuple(Op(kind, random.random() < self.catching, random.randint(0, 1)) for kind in kinds)


def count_leaves(program):
    return sum(count_leaves(op.inner) or 1 for op in program)


def is_within(slot, outer):
    return slot == outer or slot.startswith((f"{outer}.", f"{outer}+", f"{outer}?"))


def outline(program, place):
    """A line for each op, under the slot by which the story knows it."""
    for index, op in enumerate(program):
        slot = f"{place}.{index}"
        details = "" if "branch" in op.kind else f" ({op.choice}{', caught' * op.caught})"
        yield f"{'  ' * slot.count('.')}{slot} {op.kind}{details}"
        yield from outline(op.inner, slot)
