from collections import Counter

import pytest

from tests.simulation.concurrency.scenario import FAULTS, KINDS, NATIVE_TIMEOUTS
from tests.simulation.concurrency.world import scenario_of, simulate
from tests.simulation.world import simulating
from tests.stores.rig import forked

EVENTS = (
    *(f"{timeout} fired" for timeout in ("durable.timeout", *NATIVE_TIMEOUTS)),
    "jitter",
    "lapsed lease",
    "cancelled run",
    "drained attempt",
    "drain that ran out",
    "retry of a failed run",
    "attempt at a fork",
    "pruned run",
    "call that waited for a limit",
    "run behind a limit",
    "diverged attempt",
    "effects",
    "approvals",
    "standing uses",
    "undos",
)


@pytest.fixture(autouse=True, scope="module")
def simulated():
    with simulating():
        yield


def play(seeds):
    """Each seed is one schedule. The totals show that the schedules did meet what they are meant to."""
    totals = Counter()
    for seed in seeds:
        try:
            world = simulate(scenario_of(seed))
        except AssertionError as error:
            error.add_note(f"To play it alone: python -m tests.simulation.concurrency {seed} [--shrink]")
            raise
        oracle = world.oracle
        totals.update(world.struck + world.met)
        totals.update(schedules=1, effects=oracle.bodies.total(), approvals=len(oracle.approvals))
        totals["standing uses"] += len(oracle.standing_uses)
        totals["undos"] += sum(action.startswith("undo") for action in world.provider.actions)
        totals["excused"] += bool(oracle.damaged or world.excuses.reasons)
    assert [each for each in (*KINDS, *FAULTS, *EVENTS) if not totals[each]] == []
    assert totals["excused"] < totals["schedules"] / 4
    return totals


def test_no_seeded_schedule_of_concurrent_code_breaks_an_invariant():
    play(range(600))


def story_of(seed):
    """A schedule that breaks an invariant must be repeatable too."""
    try:
        return simulate(scenario_of(seed)).story()
    except AssertionError as error:
        return str(error)


def test_a_seed_gives_the_same_schedule_whatever_was_played_before():
    seeds = range(40)
    forwards = {seed: story_of(seed) for seed in seeds}
    backwards = {seed: story_of(seed) for seed in reversed(seeds)}
    assert forwards == backwards
    assert len(set(forwards.values())) == len(seeds)


@pytest.mark.long
@pytest.mark.timeout(0)
@pytest.mark.parametrize("first", range(0, 100_000, 2_500))
def test_a_hundred_thousand_schedules_of_concurrent_code_break_no_invariant(first):
    """In a process of its own, since the greenlets of a simulated death are never freed and slow later schedules."""
    assert forked(lambda: print(dict(play(range(first, first + 2_500))))) == 0
