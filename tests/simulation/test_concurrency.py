from collections import Counter

import pytest

from tests.simulation.concurrency.scenario import FAULTS, KINDS, NATIVE_TIMEOUTS
from tests.simulation.concurrency.world import scenario_of, simulate
from tests.simulation.world import simulating

EVENTS = (
    *(f"{timeout} fired" for timeout in ("durable.timeout", *NATIVE_TIMEOUTS)),
    "jitter",
    "lapsed lease",
    "cancelled run",
    "retry of a failed run",
    "attempt at a fork",
    "pruned run",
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


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(1083, id="a fork in the middle of a race"),
        pytest.param(4666, id="a retry that finds no undo left to do"),
        pytest.param(8402, id="a key whose damage is accepted while a call is parked on it"),
        pytest.param(6821, id="a new value that overtakes the replay"),
        pytest.param(15385, id="a death just after a stream is cancelled"),
        pytest.param(18067, id="a failed write that nobody was waiting for"),
        pytest.param(23365, id="a cancellation during the undos that does not come again"),
        pytest.param(64667, id="a new value in a replay that is ahead of its timeout"),
        pytest.param(69193, id="a cancellation while a stream is being closed"),
        pytest.param(33541, id="an effect that holds a cancellation back until after the run's failure"),
        pytest.param(71441, id="a jump of the clock under a call that is then cut"),
        pytest.param(34821, id="threads whose race goes back to a call that was corrected"),
        pytest.param(34673, id="a block that fails after its run has"),
        pytest.param(35662, id="a death among the undos of a block that timed out"),
        pytest.param(84545, id="a reopened timeout that keeps its deadline"),
    ],
)
def test_a_rare_schedule_of_concurrent_code_breaks_no_invariant(seed):
    assert simulate(scenario_of(seed)).story()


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
    print(dict(play(range(first, first + 2_500))))
