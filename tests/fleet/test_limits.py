"""Celery's time limits, on a real prefork worker."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from celery import Celery
from durable_celery import Fleet

from durable import Journal, durable_step, workflow
from examples.fleet.servers import Broker
from tests.stores.rig import until

pytestmark = pytest.mark.xdist_group("fleet")


@durable_step
def slow(folder):
    (Path(folder) / f"began-{os.getpid()}").touch()
    until((Path(folder) / "go").exists)
    return "done"


@workflow(id="limits", name="limits.flow")
def flow(folder):
    try:
        return slow(folder)
    except Exception:
        return "gave up"


def make(broker_url, journal_url):
    app = Celery(broker=broker_url, set_as_current=False)
    app.conf.update(task_soft_time_limit=0.5, task_time_limit=1)
    fleet = Fleet(app, Journal(journal_url), one_host=True)
    fleet.register(flow)

    @app.task(name="own", shared=False)
    def own(folder):
        try:
            time.sleep(600)
        except Exception as error:
            (Path(folder) / type(error).__name__).touch()
            time.sleep(600)

    return fleet


def test_a_run_outlasts_the_apps_limits_and_a_soft_limit_only_interrupts_it(servers_installed, tmp_path):
    broker, url = Broker(tmp_path / "broker"), f"sqlite:///{tmp_path}/journal.db"
    broker.start()
    code = (
        "import sys; from tests.fleet.test_limits import make; "
        "make(*sys.argv[1:]).app.worker_main(['worker', '-c', '2', '--without-mingle', '--without-gossip'])"
    )
    fleet, log = make(broker.url, url), tmp_path / "log"
    with log.open("wb") as output:
        worker = subprocess.Popen(
            [sys.executable, "-c", code, broker.url, url], stdout=output, stderr=output, start_new_session=True
        )
    try:
        run = fleet.submit(flow, str(tmp_path))
        [began] = until(lambda: list(tmp_path.glob("began-*")))
        fleet.app.send_task("own", [str(tmp_path)])
        until(lambda: b"Hard time limit (1s) exceeded for own" in log.read_bytes())
        assert (tmp_path / "SoftTimeLimitExceeded").exists()
        assert (run.status, list(tmp_path.glob("began-*"))) == ("running", [began])

        os.kill(int(began.name.removeprefix("began-")), signal.SIGUSR1)  # As the pool does at a soft limit.
        until(lambda: run.status != "running")
        assert run.status == "interrupted"
        (tmp_path / "go").touch()
        assert fleet.submit(flow, str(tmp_path)).result(60) == "done"
    finally:
        os.killpg(worker.pid, signal.SIGKILL)
        worker.wait()
        fleet.app.close()
        fleet.journal.close()
        broker.kill()
