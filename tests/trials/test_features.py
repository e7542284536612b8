"""A real kill before and after each write of each feature, the operator's writes too, on each store."""

import random
from pathlib import Path

import pytest

from durable.testing import Policy, _crashes
from durable.testing._rehearsal import Script
from tests.trials.features import LOG, STORIES, done


class SettlesOnly(Policy):
    """The stories do their own approving and signalling, so that it gets killed too."""

    def approval(self, journal, approval):
        raise AssertionError(f"The story left {approval} waiting.")


def kill_at_points(name, fresh_url, choose):
    tell, effects = STORIES[name]

    def reset():
        for path in (LOG, Path("deployed")):
            path.unlink(missing_ok=True)

    def check():
        assert done() == effects

    script = Script(tell, SettlesOnly(), raises=(), same_result=False, later=0, timeout=120)
    tester = _crashes.Tester(script, reset, check, fresh_url)
    chosen = choose(range(1, len(tester.find_points()) + 1))
    for number in chosen:
        tester.crash_at(number)
    assert (tester.killed, tester.undecided) == (len(chosen), [])
    return tester.killed


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", STORIES)
def test_the_feature_survives_a_kill_at_a_sample_of_its_writes(name, fresh_url, request):
    kill_at_points(name, fresh_url, lambda points: random.Random(request.node.name).sample(points, 3))


@pytest.mark.long
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("name", STORIES)
def test_the_feature_survives_a_kill_before_and_after_each_of_its_writes(name, fresh_url):
    print(name, kill_at_points(name, fresh_url, list), "kills")
