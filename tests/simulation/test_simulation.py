from collections import Counter

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.simulation import deciding
from tests.simulation.breaks import BREAKS, catch
from tests.simulation.scenario import FAULTS, Scenario
from tests.simulation.world import scenario_of, simulate, simulating

seeded = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))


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
            error.add_note(f"To play it alone: python -m tests.simulation.world {seed}")
            raise
        totals.update(world.struck)
        totals.update(schedules=1, turns=world.scheduler.turns, effects=world.oracle.bodies.total())
        totals.update(approvals=len(world.oracle.approvals), standing_uses=len(world.oracle.standing_uses))
        totals.update(undos=sum(action.startswith("undo") for action in world.provider.actions))
    assert all(totals[each] for each in (*FAULTS, "lapsed lease", "effects", "approvals", "standing_uses", "undos"))
    return totals


@st.composite
def drawn(draw):
    return Scenario.draw(draw(st.randoms()))


@settings(seeded, max_examples=200)
@given(drawn())
def test_no_schedule_that_hypothesis_finds_breaks_an_invariant(scenario):
    simulate(scenario)


def test_no_seeded_schedule_breaks_an_invariant():
    play(range(1200))


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(49575, id="a stopped attempt at a failed child"),
        pytest.param(68942, id="an input that is stored again, with no attempt after it"),
    ],
)
def test_a_rare_schedule_breaks_no_invariant(seed):
    assert simulate(scenario_of(seed)).story()


@pytest.mark.parametrize("count", [200, pytest.param(5_000, marks=[pytest.mark.long, pytest.mark.timeout(0)])])
def test_no_body_runs_without_the_approvals_that_its_policy_asks_for(count):
    met = Counter()
    for seed in range(count):
        try:
            story = deciding.simulate(deciding.scenario_of(seed)).story()
        except AssertionError as error:
            error.add_note(f"To play it alone: python -m tests.simulation.deciding {seed}")
            raise
        met.update(each for each in deciding.MEANT_TO_MEET if each in story)
    assert set(met) == set(deciding.MEANT_TO_MEET)
    print(dict(met))


def test_a_seed_always_gives_the_same_schedule():
    stories = [[simulate(scenario_of(seed)).story() for seed in range(25)] for _ in range(2)]
    assert stories[0] == stories[1]
    assert len(set(stories[0])) == 25


@pytest.mark.parametrize("name", BREAKS)
def test_each_deliberate_break_is_caught(name):
    assert catch(name)[1].startswith("Invariant")


@pytest.mark.long
@pytest.mark.timeout(0)
@pytest.mark.parametrize("first", range(0, 100_000, 10_000))
def test_a_hundred_thousand_schedules_break_no_invariant(first):
    print(dict(play(range(first, first + 10_000))))


@pytest.mark.long
@pytest.mark.timeout(0)
@settings(seeded, max_examples=3000)
@given(drawn())
def test_a_long_search_by_hypothesis_breaks_no_invariant(scenario):
    simulate(scenario)
