"""Real programs for the tests: finding one, and running mongod on loopback."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest

from durable._stores import open_store
from tests.support.missing import is_ci

TOOLS = Path(__file__).resolve().parents[2] / ".tools"


def program(name):
    """The path of a program. If it is missing, the test fails in CI and is skipped elsewhere."""
    elsewhere = [*map(str, TOOLS.glob("*/bin")), "/usr/sbin"]
    found = shutil.which(name) or shutil.which(name, path=os.pathsep.join(elsewhere))
    if found:
        return found
    message = f"{name} is not installed. `scripts/install test` gets it, or says what to do."
    if is_ci():
        pytest.fail(message, pytrace=False)
    pytest.skip(message)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Mongod:
    """A mongod with data of its own. `options` go on its command line, as in `Mongod("--replSet", "rs")`."""

    def __init__(self, *options):
        self.options = options
        self.port = None
        self.process = None

    def __enter__(self):
        self._program = program("mongod")
        self.folder = Path(tempfile.mkdtemp(prefix="mongod-"))
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self.folder)

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    def url(self, database=None):
        """The URL of a database, or of a new one."""
        return f"mongodb://{self.address}/{database or 'test_' + uuid.uuid4().hex}"

    def journal_url(self):
        """The URL of a new database that holds an empty journal, which a plain `Journal(url)` can open."""
        url = self.url()
        open_store(url, namespace="default", create=True).close()
        return url

    def client(self):
        import pymongo

        return pymongo.MongoClient(self.address, directConnection=True)

    def start(self):
        """Start it and wait until it listens. After `kill`, it has the same port and data."""
        first = self.port is None
        for _ in range(5):  # Another process can take the port before mongod binds it.
            if first:
                self.port = free_port()
            if self._launch():
                return
        raise RuntimeError(f"mongod did not start:\n{(self.folder / 'log').read_text()[-3000:]}")

    def kill(self):
        """SIGKILL, so that what it has not journalled is lost."""
        if self.process:
            self.process.kill()
            self.process.wait()

    def _launch(self):
        log = self.folder / "log"
        command = [
            *(self._program, "--dbpath", self.folder, "--bind_ip", "127.0.0.1", "--port", str(self.port)),
            *("--nounixsocket", "--wiredTigerCacheSizeGB", "0.25"),
            *("--setParameter", "diagnosticDataCollectionEnabled=false", "--setParameter", "enableTestCommands=1"),
            *self.options,
        ]
        with log.open("wb") as output:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        deadline = time.monotonic() + 120
        while self.process.poll() is None:
            if b"Waiting for connections" in log.read_bytes():
                return True
            if time.monotonic() > deadline:
                raise TimeoutError(f"mongod is not listening:\n{log.read_text()[-3000:]}")
            time.sleep(0.05)
        return False


@contextmanager
def failing(server, mode, **how):
    """Have the server fail commands, through its `failCommand` fail point."""
    with server.client() as client:
        client.admin.command("configureFailPoint", "failCommand", mode=mode, data=how)
        try:
            yield
        finally:
            client.admin.command("configureFailPoint", "failCommand", mode="off")


@pytest.fixture(scope="session")
def mongod():
    """One server for every test that leaves it running. Each takes a new database with `mongod.url()`."""
    with Mongod() as server:
        yield server
