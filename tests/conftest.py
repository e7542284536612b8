import gc
import os
import uuid

import pytest

from durable import Journal
from durable._engine import context
from durable._platform import at_fork
from durable._stores import locating, program
from durable._worker import schedules
from durable.testing import _redirect
from tests.support.world import MovableClock, World

pytest_plugins = [*(f"tests.support.{name}" for name in ("missing", "mongod", "postgres", "released")), "pytester"]
# These try the engine's features in child processes, and ask nothing of a store that the other tests on it do not.
LONG_ON_POSTGRES = (
    "tests/calls/test_replay_under_crashes.py",
    "tests/calls/test_tool.py",
    "tests/calls/test_who_decides.py",
    "tests/events/",
    "tests/operator/test_following.py",
    "tests/runs/test_closing_signals.py",
    "tests/scheduler/",
    "tests/trials/test_features.py",
)
EXCEPT_FOR = ("test_a_step_that_returned_before_a_kill_never_runs_again", "test_an_approval_for_250_pays_nothing_else")


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run the long trials")


def pytest_configure(config):
    config.addinivalue_line("markers", "long: a long trial, which runs only with --long")
    for name in [name for name in os.environ if name == "DURABLE_URL" or name.startswith(("OPENAI_", "ANTHROPIC_"))]:
        del os.environ[name]  # A developer's own journal and model are never a test's.
    at_fork(after_in_child=gc.freeze)  # A forked child need not collect, and so copy, every framework's objects.


def pytest_collection_modifyitems(config, items):
    # The earlier release has no PostgreSQL store, so there is no such journal to upgrade.
    items[:] = [item for item in items if not ("released" in item.fixturenames and store_of(item) == "postgresql")]
    for item in items:
        is_redundant = store_of(item) == "postgresql" and item.nodeid.startswith(LONG_ON_POSTGRES)
        if is_redundant and item.originalname not in EXCEPT_FOR:
            item.add_marker("long")
        if item.get_closest_marker("long") and not config.getoption("--long"):
            item.add_marker(pytest.mark.skip(reason="a long trial: pass --long"))


def store_of(item):
    params = item.callspec.params if hasattr(item, "callspec") else {}
    return params.get("url") or params.get("fresh_url")


@pytest.fixture(autouse=True)
def own_program(monkeypatch, tmp_path_factory):
    """Each test is a program of its own, which has not yet chosen a journal."""
    monkeypatch.setattr(program.this, "chosen", {})
    monkeypatch.setattr(schedules, "_scheduled", dict(schedules._scheduled))
    _redirect._left_behind.update(list(context.attempts))  # An earlier test's abandoned run is not this program's.
    # Its notes of relative URLs go neither into this repository nor to the next test.
    notes = tmp_path_factory.getbasetemp() / "notes" / uuid.uuid4().hex
    monkeypatch.setattr(locating, "_RELATIVE", str(notes))


@pytest.fixture(params=["sqlite", "file", "mongodb", "postgresql"])
def url(request, tmp_path):
    """A fresh journal's URL, on each real store."""
    if request.param == "mongodb":
        return request.getfixturevalue("mongod").journal_url()
    if request.param == "postgresql":
        return request.getfixturevalue("postgres_journal_url")
    return {"sqlite": f"sqlite:///{tmp_path}/journal.db", "file": f"file://{tmp_path}/journal"}[request.param]


@pytest.fixture
def world(url, tmp_path):
    """A program that runs in child processes, on each real store."""
    with World(url, tmp_path) as made:
        yield made


@pytest.fixture
def clock():
    return MovableClock()


@pytest.fixture
def each_journal(url, clock):
    """A journal on each real store, for tests that stay in this process."""
    with Journal(url, clock=clock) as made:
        yield made


@pytest.fixture
def journal(tmp_path, clock):
    """A journal on SQLite, for tests that stay in this process."""
    with Journal(f"sqlite:///{tmp_path}/journal.db", clock=clock) as made:
        yield made


@pytest.fixture
def short_stall(monkeypatch):
    """For a test whose replay is meant to stall."""
    monkeypatch.setattr("durable._scheduler.timekeeper.STALL", 0.3)
