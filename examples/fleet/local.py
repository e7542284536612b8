"""A whole fleet on this machine: a broker, a replica set, beat, workers and a provider."""

import os
import sys
import tempfile
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import Any, Self

from durable import Journal
from examples.fleet.processes import ROOT, Process
from examples.fleet.provider import Provider
from examples.fleet.servers import Broker, ReplicaSet
from examples.fleet.wiring import connect


def forget_celery_settings() -> None:
    """Those in the environment overrule an app's own, and could name a real broker."""
    for name in [name for name in os.environ if name.startswith("CELERY_")]:
        del os.environ[name]


class LocalFleet:
    """Entering it starts everything, and leaving it kills everything and deletes the data.

    Args:
        workflows: A module with a list called `WORKFLOWS`.
        workers: How many to start.
        concurrency: The processes of each worker.
        lease: In seconds. It is short here, so that a kill shows soon.
        recover_every: In seconds.
        database: A running server to use in place of a new replica set. Its `url` names an empty database.
    """

    def __init__(
        self,
        workflows: str,
        *,
        workers: int = 3,
        concurrency: int = 4,
        lease: float = 5,
        recover_every: float = 2,
        database: Any = None,
    ) -> None:
        self.settings = {
            "FLEET_WORKFLOWS": workflows,
            "FLEET_LEASE": str(lease),
            "FLEET_RECOVER_EVERY": str(recover_every),
        }
        self.size, self.concurrency = workers, concurrency
        self.database = database
        self.workers: list[Process] = []
        self._numbers = count(1)

    def __enter__(self) -> Self:
        forget_celery_settings()
        with ExitStack() as self._stack:
            self.folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="fleet-")))
            self.provider = Provider()
            self._stack.callback(self.provider.close)
            self.broker = Broker(self.folder / "broker")
            self._stack.callback(self.broker.kill)
            self.broker.start()
            if self.database is None:
                self.database = ReplicaSet(self.folder)
                self._stack.callback(self.database.kill)
                self.database.start()
            Journal(self.database.url, create=True).close()  # Once, as `durable init` would.
            self.settings |= {
                "DURABLE_URL": self.database.url,
                "FLEET_BROKER_URL": self.broker.url,
                "FLEET_PROVIDER_PORT": str(self.provider.server_port),
            }
            self.fleet = connect(self.settings)
            self.journal = self._stack.enter_context(self.fleet.journal)
            self._stack.callback(self.fleet.app.close)
            self.beat = self._celery("beat", "beat")
            self.fill()
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._stack.close()

    def fill(self, *, wait: bool = True) -> None:
        """Start workers until there are `size` of them."""
        for worker in [worker for worker in self.workers if worker.exit_code is not None]:
            self.kill(worker)
        while len(self.workers) < self.size:
            options = (f"--concurrency={self.concurrency}", "--without-mingle", "--without-gossip")
            self.workers.append(self._celery(f"worker-{next(self._numbers)}", "worker", *options))
        for worker in self.workers if wait else ():
            worker.wait_for(lambda: b" ready." in worker.log.read_bytes(), "the worker was ready")  # noqa: B023

    def kill(self, worker: Process) -> None:
        worker.kill()
        self.workers.remove(worker)

    def _celery(self, host: str, *arguments: str) -> Process:
        path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT)]))
        process = Process(
            [sys.executable, "-m", "celery", "--app=examples.fleet.app", *arguments, "--loglevel=INFO"],
            self.folder / f"{host}.log",
            os.environ | self.settings | {"FLEET_HOST": host, "PYTHONPATH": path},
        )
        self._stack.callback(process.kill)
        return process
