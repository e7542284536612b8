import itertools
import math
import random

import pytest
from durable_celery._sweep import takes_its_turn

pytestmark = pytest.mark.xdist_group("fleet")


def test_every_tick_that_did_not_wait_takes_its_turn_even_if_the_clocks_disagree():
    assert all(takes_its_turn(sent, sent + lag, 10) for sent in range(1000, 2000, 7) for lag in (-60, 0, 10))


@pytest.mark.parametrize("backlog", [15, 60, 600, 7200])
def test_under_a_steady_backlog_a_tick_acts_once_in_every_one_or_two_passes_of_the_queue(backlog):
    start = random.Random(backlog).uniform(1e9, 2e9)
    acting = [tick for tick in range(5000) if takes_its_turn(start + 10 * tick, start + 10 * tick + backlog, 10)]
    gaps = {10 * (later - earlier) for earlier, later in itertools.pairwise(acting)}
    assert backlog <= min(gaps) <= max(gaps) <= 2 * backlog


def test_of_the_ticks_of_a_day_without_workers_only_a_handful_act():
    now, ticks = 1.8e9, 8640
    assert 1 <= sum(takes_its_turn(now - 10 * tick, now, 10) for tick in range(ticks)) <= math.log2(ticks) + 2
