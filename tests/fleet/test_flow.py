"""Limits, retries and a schedule on real prefork workers and beat. Each body writes down when it ran."""

import os
import sys
import time
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path

import pytest
from celery import Celery
from durable_celery import Fleet

from durable import Journal, Limit, Retry, Schedule, durable_step, workflow
from examples.fleet.processes import ROOT, Process, until
from examples.fleet.servers import Broker
from tests.limits.rig import most_in_a_window

pytestmark = pytest.mark.xdist_group("fleet")
JOBS = 12


def note(name, text):
    with open(f"{name}.notes", "a") as notes:
        notes.write(f"{text}\n")


def notes(folder, name):
    path = folder / f"{name}.notes"
    return path.read_text().split() if path.exists() else []


def take_a_while(name):
    began = time.time()
    time.sleep(0.05)
    note(name, f"{began},{time.time()}")


def spans(folder, name):
    return [tuple(map(float, each.split(","))) for each in notes(folder, name)]


def most_at_once(spans):
    return max(sum(began <= moment < ended for began, ended in spans) for moment, _ in spans)


@durable_step(
    limit=Limit("provider", concurrency=1, rate=(4, "1s")), retry=Retry(KeyError, initial="1s", suspend_after=0.5)
)
def ask(number):
    take_a_while("calls")
    if number == 1 and not notes(Path(), "refused"):
        note("refused", number)
        raise KeyError


@workflow(id="job:{number}", name="flow.job", limit=Limit("jobs", concurrency=2))
def job(number):
    take_a_while("runs")
    if number == 4 and not notes(Path(), "killed"):
        note("killed", number)
        os.kill(os.getpid(), 9)
    ask(number)


def make(broker_url, journal_url):
    fleet = Fleet(
        Celery(broker=broker_url, set_as_current=False), Journal(journal_url), recover_every=0.5, one_host=True
    )
    fleet.register(job)
    return fleet


def serve(broker_url, journal_url, *arguments):
    fleet = make(broker_url, journal_url)

    @fleet.register
    @workflow(id="tick:{at}", journal=fleet.journal, schedule=Schedule("*/2 * * * * *"))
    def tick(at: datetime):
        note("ticks", at.timestamp())

    fleet.app.start(list(arguments))


def test_workers_keep_to_limits_through_a_kill_and_run_each_tick_once(servers_installed, tmp_path):
    broker, url = Broker(tmp_path / "broker"), f"sqlite:///{tmp_path}/journal.db"
    code = "import sys; from tests.fleet.test_flow import serve; serve(*sys.argv[1:])"
    worker = ("worker", "--concurrency=2", "--without-mingle", "--without-gossip")
    with ExitStack() as stack:
        stack.callback(broker.kill)
        broker.start()
        fleet = make(broker.url, url)
        stack.callback(fleet.journal.close)
        stack.callback(fleet.app.close)
        runs = [fleet.submit(job, number) for number in range(JOBS)]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), *filter(None, sys.path)])}
        for number, arguments in enumerate([worker, worker, ("beat",)]):
            command = [sys.executable, "-c", code, broker.url, url, *arguments]
            stack.callback(Process(command, tmp_path / f"{number}.log", environment).kill)
        for run in runs:
            run.result(120)
        until(lambda: len(notes(tmp_path, "ticks")) >= 3, "three ticks had run")

    calls, ticks = spans(tmp_path, "calls"), notes(tmp_path, "ticks")
    assert (len(calls), most_at_once(calls), notes(tmp_path, "killed")) == (JOBS + 1, 1, ["4"])
    assert most_in_a_window([began for began, _ in calls], 1) <= 4
    assert most_at_once(spans(tmp_path, "runs")) <= 2
    assert len(set(ticks)) == len(ticks)
