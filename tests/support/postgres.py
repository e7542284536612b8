"""Real PostgreSQL servers on loopback: a primary, a standby, and PgBouncer before them."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

import pytest

from durable._stores import open_store
from tests.support.mongod import free_port, program


class _Server:
    """A process with a folder and a port of its own. These programs refuse to run as root, so root gives them away."""

    port = process = None
    _CRASH = signal.SIGQUIT

    def __enter__(self):
        pytest.importorskip("psycopg")
        self.folder = Path(tempfile.mkdtemp(prefix="postgres-"))
        self._user = {}
        if os.geteuid() == 0:
            nobody = pytest.importorskip("pwd").getpwnam("nobody")
            self._user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
        try:
            self._prepare()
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

    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def start(self):
        """Start it and wait until it serves. After `kill`, it has the same port and data."""
        first = self.port is None
        for _ in range(5):  # Another process can take the port before the server binds it.
            if first:
                self.port = free_port()
            if self._launch():
                return
        raise RuntimeError(f"The server did not start:\n{self.log()[-3000:]}")

    def kill(self):
        """Stop it as `pg_ctl stop -m immediate` does, so that what is only in its memory is lost."""
        if self.process:
            self.process.send_signal(self._CRASH)
            self.process.wait()

    def _launch(self):
        with (self.folder / "log").open("wb") as output:
            self.process = subprocess.Popen(
                self._command(), stdin=subprocess.DEVNULL, stdout=output, stderr=output, cwd=self.folder, **self._user
            )
        deadline = time.monotonic() + 120
        while self.process.poll() is None:
            if any(sign in self.log() for sign in self._READY):
                return True
            if time.monotonic() > deadline:
                raise TimeoutError(f"The server is not listening:\n{self.log()[-3000:]}")
            time.sleep(0.02)
        return False

    def _program(self, name):
        """A copy would not do for a program in a private folder, since conda's builds do not follow a move."""
        path = Path(program(name)).resolve()
        if self._user and not all(folder.stat().st_mode & 0o001 for folder in path.parents):
            pytest.fail(f"The user nobody cannot reach {path}. Remove it, and run `scripts/install test`.")
        return path


class Postgres(_Server):
    """A server with data of its own, as in `Postgres(fsync="on")`, or a standby of another.

    The role `postgres` needs no password, and every other role needs one. Nothing is flushed unless `fsync` is set:
    `kill` loses the same either way, since the machine stays up.
    """

    _READY = ("ready to accept connections", "ready to accept read-only connections")

    def __init__(self, *, standby_of=None, **settings):
        self._primary = standby_of
        self.settings = {"fsync": "off", "shared_buffers": "32MB", "max_connections": 200, "jit": "off", **settings}

    def url(self, database=None):
        """The URL of a database, or of a new one."""
        if database is None:
            database = f"test_{uuid.uuid4().hex}"
            self.sql(f"CREATE DATABASE {database} STRATEGY file_copy")
        return f"postgresql://postgres@{self.address}/{database}"

    def journal_url(self):
        """The URL of a new database that holds an empty journal, which a plain `Journal(url)` can open."""
        url = self.url()
        open_store(url, namespace="default", create=True).close()
        return url

    def drop(self, url):
        self.sql(f"DROP DATABASE IF EXISTS {url.rpartition('/')[2]} WITH (FORCE)")

    def connect(self, url=None):
        import psycopg

        return psycopg.connect(url or self.url("postgres"), autocommit=True)

    def sql(self, statement, url=None):
        """The rows of a statement, if it has any."""
        with self.connect(url) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def _prepare(self):
        self._bin, data = self._program("postgres").parent, self.folder / "data"
        if self._primary:
            source = self._primary.url("postgres") + "?application_name=standby"
            command = ["pg_basebackup", "--dbname", source, "--write-recovery-conf", "--checkpoint=fast"]
        else:
            # A linguistic collation, as most servers have, under which a listing in the default order would be wrong.
            command = ["initdb", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C"]
            command += ["--locale-provider=icu", "--icu-locale=en-US"]
        command = [self._bin / command[0], *command[1:], "--no-sync", "--pgdata", data]
        done = subprocess.run(command, capture_output=True, text=True, cwd=self.folder, **self._user)
        assert done.returncode == 0, done.stderr
        (data / "pg_hba.conf").write_text(
            "host all,replication postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
            "local all all scram-sha-256\n"
        )

    def _command(self):
        own = {"listen_addresses": "127.0.0.1", "port": self.port, "unix_socket_directories": self.folder}
        settings = [f"--{name}={value}" for name, value in (own | self.settings).items()]
        return [self._bin / "postgres", "-D", self.folder / "data", *settings]


class PgBouncer(_Server):
    """A pooler in transaction mode, which hands each transaction another of its few connections to the server."""

    _CRASH = signal.SIGKILL  # It has no handler for SIGQUIT, which a shell's background jobs ignore.
    _READY = ("process up",)

    def __init__(self, server):
        self._server = server

    def before(self, url):
        """The URL of the same database, through the pooler."""
        return url.replace(self._server.address, self.address)

    def _prepare(self):
        self._path = self._program("pgbouncer")
        (self.folder / "users").write_text('"postgres" ""\n')

    def _command(self):
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self._server.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            f"auth_type = trust\nauth_file = {self.folder / 'users'}\n"
            "pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\nmax_client_conn = 500\n"
        )
        return [self._path, self.folder / "pgbouncer.ini"]


@pytest.fixture(scope="session")
def postgres():
    """One server for every test that leaves it running."""
    with Postgres() as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    """The URL of a new, empty database, which is dropped after the test."""
    url = postgres.url()
    yield url
    postgres.drop(url)


@pytest.fixture
def postgres_journal_url(postgres_url):
    """The same, with an empty journal in it."""
    open_store(postgres_url, namespace="default", create=True).close()
    return postgres_url
