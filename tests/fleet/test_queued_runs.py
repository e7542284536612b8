"""Runs behind a limit, through a real broker."""

import pytest

from durable import Limit, workflow
from tests.fleet.test_fleet import app, broker, fleet, queue  # noqa: F401
from tests.limits.rig import occupied

pytestmark = pytest.mark.xdist_group("fleet")
ONE = Limit("one", concurrency=1)


@pytest.fixture
def job(fleet):  # noqa: F811
    ran = []
    flow = workflow(id="job:{number}", name="fleet.job", limit=ONE)(lambda number: ran.append(number))
    return fleet.register(flow), ran


def test_each_run_sends_the_next_and_a_newcomer_does_not_pass_the_queue(fleet, queue, job):  # noqa: F811
    flow, ran = job
    with occupied(fleet.journal, ONE):
        for number in range(5):
            fleet.submit(flow, number)
        assert (set(queue.work()), queue.tick()) == ({"nothing to do"}, 0)
    fleet.submit(flow, 5)
    assert (queue.work(), queue.tick()) == (["nothing to do"], 1)
    while queue.work():
        pass
    assert ran == list(range(6))
