import os
from pathlib import Path

import pytest

from examples.fleet.local import LocalFleet, forget_celery_settings
from examples.fleet.processes import program

HERE = Path(__file__).parent


def is_named(config):
    """Whether the command line asks for these tests, as opposed to a suite that holds them."""
    paths = (config.invocation_params.dir / argument.partition("::")[0] for argument in config.args)
    return all(path.resolve().is_relative_to(HERE.resolve()) for path in paths)


@pytest.fixture(scope="package")
def full(request):
    """`tests/run tests/fleet` and `--long` get the full trial. Any wider run gets a slice of it."""
    return is_named(request.config) or request.config.getoption("--long")


@pytest.fixture(scope="package")
def only_in_full(full):
    if not full:
        pytest.skip("part of the full trial: tests/run tests/fleet")


@pytest.fixture(scope="package")
def servers_installed():
    forget_celery_settings()
    try:
        program("mongod"), program("valkey-server", "redis-server")
    except FileNotFoundError as missing:
        (pytest.fail if os.environ.get("CI", "").lower() in ("true", "1") else pytest.skip)(str(missing))


@pytest.fixture(scope="package")
def running_fleet(servers_installed):
    with LocalFleet("tests.fleet.workflows", workers=3, concurrency=4) as local:
        yield local


@pytest.fixture
def local(running_fleet):
    """The one fleet, at full strength whatever the last test did to it."""
    for server in (running_fleet.broker, *running_fleet.database.members):
        if server.process.exit_code is not None:
            server.start()
    for process in (running_fleet.beat, *running_fleet.workers):
        if process.exit_code is None:
            process.wake()
    running_fleet.fill()
    return running_fleet


def pytest_terminal_summary(terminalreporter):
    for report in terminalreporter.stats.get("passed", ()):
        if trial := dict(report.user_properties).get("trial"):
            terminalreporter.write_line(f"The fleet's trial: {trial}.")
