"""What one schedule is made of: a kind of store, some programs, the faults that may strike, and a seed."""

from dataclasses import dataclass
from typing import NamedTuple

FAULTS = ("death", "power loss", "failed write", "lost answer", "freeze", "damage", "time")
EFFECTS = ("keyed", "derived", "keyless", "asks again", "reconciled", "fenced", "retried")
GATES = ("gated effect", "gated keyless", "gated step", "gated twice")
LEAVES = ("step", "flaky step", "uuid", "signal", "timed signal", "sleep", *EFFECTS, *GATES)
GROUPS = ("child", "block", "failing block", "outer step", "scope")


class Op(NamedTuple):
    kind: str
    caught: bool = False
    """The program goes past its failure."""
    choice: int = 0
    """Picks a key or a scope, of so few that runs collide."""
    inner: tuple = ()


@dataclass(frozen=True)
class Scenario:
    shared: bool
    programs: tuple
    faults: tuple
    fault_rate: float
    switch_rate: float
    actors: int
    seed: int

    @classmethod
    def draw(cls, random):
        """Each schedule takes a few kinds of call and of fault, so that those few meet each other often."""
        kinds = [random.choice(LEAVES + GROUPS) for _ in range(random.randint(1, 3))]
        return cls(
            shared=random.choice((False, True)),
            programs=tuple(_program(random, kinds, 3) for _ in range(random.randint(1, 2))),
            faults=tuple(random.choice(FAULTS) for _ in range(random.randint(1, 4))),
            fault_rate=random.choice((0.03, 0.08, 0.15)),
            switch_rate=random.choice((0.02, 0.1, 0.4)),
            actors=random.randint(3, 12),
            seed=random.randint(0, 2**32),
        )


def _program(random, kinds, longest):
    return tuple(_op(random, kinds, longest) for _ in range(random.randint(1, longest)))


def _op(random, kinds, longest):
    kind = random.choice(kinds)
    if kind in GROUPS and longest == 1:
        kind = random.choice(LEAVES)
    inner = _program(random, [*kinds, random.choice(LEAVES)], longest - 1) if kind in GROUPS else ()
    return Op(kind, random.choice((False, True)), random.randint(0, 1), inner)
