"""A fleet over PostgreSQL."""

import pytest

from examples.fleet.local import LocalFleet
from examples.fleet.processes import until
from tests.fleet import test_trial, workflows
from tests.fleet.faults import Faults
from tests.support.mongod import program
from tests.support.postgres import Postgres

pytestmark = pytest.mark.xdist_group("fleet")


class Database:
    def __init__(self, server):
        self.server, self.url = server, server.url()


@pytest.fixture
def fleet_of():
    program("valkey-server")
    with Postgres() as server:
        yield lambda **size: LocalFleet("tests.fleet.workflows", database=Database(server), **size)


def test_runs_outlive_a_crash_of_the_server_and_an_effect_outlives_its_worker(fleet_of):
    with fleet_of(workers=1, concurrency=2) as local:
        faults = Faults(local, seed=1)
        gated = local.fleet.submit(workflows.gated, "gated")
        until(lambda: gated.status == "suspended", "it had parked")
        faults.kill_the_primary()
        faults.kill_a_worker_inside_an_effect()
        local.journal.approve(local.journal.approvals()[0].id)

        runs = [gated, *faults.cut_off]
        test_trial.settle_until_all_end(local, local.journal, runs)
        assert [(run.status, local.provider.effects[run.id]) for run in runs] == [("succeeded", 1)] * 2


@pytest.mark.timeout(1200)
@pytest.mark.usefixtures("only_in_full")
def test_the_trial_holds(fleet_of, request):
    with fleet_of(workers=3, concurrency=4) as local:
        test_trial.trial(local, test_trial.SLICE, 20, request)
