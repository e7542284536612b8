"""One fault at a time, on real workers that each pass for another host."""

import os
import signal
import time

import pytest

from durable import Journal, Suspended
from examples.fleet.processes import until
from tests.fleet import workflows
from tests.fleet.workflows import notes, worker_of

pytestmark = pytest.mark.xdist_group("fleet")


def test_a_long_effect_a_long_step_and_a_blocked_loop_keep_their_leases_against_other_workers(local):
    slow = {flow.__name__: flow for flow in (workflows.long_effect, workflows.long_step, workflows.blocked_loop)}
    runs = [local.fleet.submit(flow, name) for name, flow in slow.items()]
    until(lambda: all(notes(local, f"{name}.reached") for name in slow), "each had begun")

    sent, outlasted = 1, time.monotonic() + 1.5 * float(local.settings["FLEET_LEASE"])
    while time.monotonic() < outlasted:
        time.sleep(0.5)
        sent += 1
        for name, flow in slow.items():
            assert local.fleet.submit(flow, name).status == "running"
    until(lambda: all(len(notes(local, f"{name}.messages")) >= sent - 1 for name in slow), "the rivals had given up")

    for run in runs:
        (local.folder / f"{run.id}.go").touch()
    for run in runs:
        run.result(120)
        assert len(notes(local, f"{run.id}.reached")) == local.provider.effects[run.id] == 1
        assert len(notes(local, f"{run.id}.messages")) <= sent + 2, "a busy run's message was retried"


def test_a_key_is_not_released_while_its_frozen_sender_may_still_send(local):
    run = local.fleet.submit(workflows.frozen_after_its_key, "late")
    worker = worker_of(local, until(lambda: notes(local, "late.reached"), "the key was committed")[0])
    until(lambda: notes(local, "late.reconciled") and run.status == "suspended", "another worker had asked reconcile")
    assert set(notes(local, "late.reconciled")) == {"False"}
    assert local.journal.effect("late").state == "unknown"
    assert local.provider.effects["late"] == 0

    worker.wake()
    assert run.result(120) == "sent"
    assert local.provider.effects["late"] == 1


@pytest.mark.usefixtures("only_in_full")
def test_more_runs_can_wait_than_there_are_processes_and_a_decision_from_elsewhere_moves_them(local):
    runs = [local.fleet.submit(workflows.gated, f"gated-{n}") for n in range(local.size * local.concurrency + 1)]
    until(lambda: all("suspended" in notes(local, f"{run.id}.messages") for run in runs), "each had freed its worker")
    with pytest.raises(Suspended):
        runs[0].result(timeout=0.05)

    with Journal(local.database.url, create=False) as elsewhere:
        for run in runs:
            elsewhere.approve(elsewhere.approvals(run_id=run.id)[0].id)
    for run in runs:
        run.result(120)
        assert local.provider.effects[run.id] == 1


@pytest.mark.usefixtures("only_in_full")
def test_a_backlog_that_outlasts_many_ticks_is_not_sent_again_by_each(local):
    runs = [local.fleet.submit(workflows.errand, f"errand-{n}") for n in range(5 * local.size * local.concurrency)]
    for run in runs:
        run.result(120)
    with local.broker.client() as broker:
        until(lambda: not broker.llen("celery"), "the queue was empty")
    until(lambda: all(notes(local, f"{run.id}.messages") for run in runs), "each message was noted")
    assert sum(len(notes(local, f"{run.id}.messages")) for run in runs) < 1.5 * len(runs)


@pytest.mark.usefixtures("only_in_full")
def test_a_run_that_keeps_killing_its_process_is_set_aside(local):
    local.fleet.submit(workflows.poison, "poison")
    until(lambda: local.journal.info("poison").set_aside, "it was set aside")
    assert len(notes(local, "poison.reached")) == 5
    assert "poison" not in [run.id for run in local.journal.ready()]


def test_sigterm_lets_the_effect_in_flight_finish_and_be_recorded(local):
    run = local.fleet.submit(workflows.long_effect, "drained")
    worker = worker_of(local, until(lambda: notes(local, "drained.reached"), "the effect had begun")[0])
    os.kill(worker.pid, signal.SIGTERM)
    worker.wait_for(lambda: b"Warm shutdown" in worker.log.read_bytes(), "it began to drain")
    (local.folder / "drained.go").touch()

    until(lambda: worker.exit_code is not None, "the worker had ended")
    assert (worker.exit_code, run.status, local.provider.effects["drained"]) == (0, "succeeded", 1)
