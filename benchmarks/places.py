"""Where each system keeps its data: a folder, or a share of a server on loopback."""

from __future__ import annotations

import os
import sqlite3
import subprocess
import tempfile
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest

from benchmarks.contenders import Contender
from durable import Journal
from tests.support.mongod import Mongod, free_port, program
from tests.support.postgres import Postgres


@dataclass(frozen=True)
class Place:
    address: str
    stored: Callable[[], int]
    server: int | None = None
    """The id of the server's process."""


class Places(ExitStack):
    """Servers start on first use. They and all the data go at the end."""

    def __init__(self) -> None:
        super().__init__()
        self._mongod: Mongod | None = None
        self._postgres: Postgres | None = None
        self._temporal: dict[tuple[str, ...], Place] = {}

    def new(self, contender: Contender) -> Place:
        if contender.group == "mongodb":
            return self._database()
        if contender.group == "postgresql":
            return self._postgres_database()
        if (pragmas := contender.pragmas) is not None:
            server = self._temporal[pragmas] = self._temporal.get(pragmas) or self._start_temporal(pragmas)
            return Place(f"{server.address}/{uuid.uuid4().hex[:8]}", server.stored, server.server)
        folder = self.folder()
        return Place(str(folder), partial(_size, folder))

    def folder(self) -> Path:
        # Not in /tmp, which is often memory, where a flush costs nothing.
        parent = Path(__file__).resolve().parents[1] / ".durable"
        parent.mkdir(exist_ok=True)
        return Path(self.enter_context(tempfile.TemporaryDirectory(prefix="benchmark-", dir=parent)))

    def _database(self) -> Place:
        if self._mongod is None:
            require("mongod")
            tempfile.tempdir, before = str(self.folder()), tempfile.tempdir
            try:
                self._mongod = self.enter_context(Mongod())
            finally:
                tempfile.tempdir = before
            self._client = self.enter_context(self._mongod.client())
        database = self._client[uuid.uuid4().hex]
        url = self._mongod.url(database.name)
        Journal(url, create=True).close()
        return Place(url, lambda: int(database.command("dbStats")["dataSize"]), self._mongod.process.pid)

    def _postgres_database(self) -> Place:
        if self._postgres is None:
            require("postgres")
            # On a disk, and where the server's user can reach it. The settings are PostgreSQL's defaults.
            tempfile.tempdir, before = "/var/tmp", tempfile.tempdir
            try:
                self._postgres = self.enter_context(Postgres(fsync="on", shared_buffers="128MB", jit="on"))
            finally:
                tempfile.tempdir = before
        server, url = self._postgres, self._postgres.url()
        Journal(url, create=True).close()
        size = f"SELECT pg_database_size('{url.rpartition('/')[2]}')"
        connection = self.enter_context(server.connect())
        return Place(url, lambda: connection.execute(size).fetchone()[0], server.process.pid)

    def _start_temporal(self, pragmas: tuple[str, ...]) -> Place:
        folder, port = self.folder(), free_port()
        log = self.folder() / "log"
        command = [
            *(require("temporal"), "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(port)),
            *("--db-filename", folder / "temporal.db", "--disable-config-file", "--disable-config-env"),
            *(f"--sqlite-pragma={pragma}" for pragma in pragmas),
        ]
        with log.open("wb") as output:
            environment = os.environ | {"TEMPORAL_VERSION_CHECK_DISABLED": "1"}
            server = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=environment)
        self.callback(server.wait)
        self.callback(server.kill)
        deadline = time.monotonic() + 120
        while f"127.0.0.1:{port}\n" not in log.read_text().replace("localhost", "127.0.0.1"):
            if server.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"Temporal did not start: {log.read_text()[-1000:]}")
            time.sleep(0.05)
        return Place(f"127.0.0.1:{port}", partial(_size, folder), server.pid)


def require(name: str) -> str:
    try:
        return str(program(name))
    except (pytest.skip.Exception, pytest.fail.Exception):
        raise FileNotFoundError(f"{name} is not installed. Run `scripts/install test peers`.") from None


def _size(folder: Path) -> int:
    """A write-ahead log is reused, so a database with one counts as the pages that it has in use."""
    total = 0
    for path in folder.rglob("*"):
        if path.suffix == ".db" and Path(f"{path}-wal").exists():
            with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, timeout=60)) as database:
                total += database.execute(
                    "SELECT (page_count - freelist_count) * page_size"
                    " FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
                ).fetchone()[0]
        elif not path.suffix.startswith(".db-") and path.is_file():
            total += path.stat().st_size
    return total
