"""The pytest plugin. Every suite loads it, so it stands outside `durable`, and imports that only if the suite does."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import TYPE_CHECKING

import pytest
import wrapt

if TYPE_CHECKING:
    from durable import Journal
    from durable.testing import SkippableClock


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("durable").addoption(
        "--durable-replay",
        action="store_true",
        help="replay workflows from the top after every step, in each test that uses durable_journal",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "durable_replay: replay workflows from the top after every step")


@contextmanager
def _importing_the_app() -> Iterator[None]:
    """An app may open its journal at import, before any fixture can stand in for it."""
    with ExitStack() as undo:
        is_importing = True

        def defer(kit: object) -> None:
            if is_importing:
                from durable.testing import deferred_refusals

                undo.enter_context(deferred_refusals())

        wrapt.register_post_import_hook(defer, "durable")
        try:
            yield
        finally:
            is_importing = False


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests() -> Generator[None, object, object]:
    with _importing_the_app():
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_collection() -> Generator[None, object, object]:
    with _importing_the_app():
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(request: pytest.FixtureRequest) -> Generator[None, object, object]:
    """A fixture of a wider scope is set up before `durable_journal`, and may import the app too."""
    comes_first = request.scope != "function" and "durable_journal" in request.fixturenames
    with _importing_the_app() if comes_first else nullcontext():
        return (yield)


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        if isinstance(item, pytest.Function) and item.get_closest_marker("durable_replay"):
            item.fixturenames = list(dict.fromkeys([*item.fixturenames, "durable_journal"]))


@pytest.fixture
def durable_clock() -> SkippableClock:
    """The clock of `durable_journal`. Move it with `durable_clock.advance("2 days")`."""
    from durable.testing import SkippableClock

    return SkippableClock()


@pytest.fixture
def durable_journal(request: pytest.FixtureRequest, durable_clock: SkippableClock) -> Iterator[Journal]:
    """An empty journal that stands in for the default journal, and for every other, during the test."""
    from durable.testing import replay_every_step, temporary_journal

    forced = request.config.getoption("--durable-replay") or request.node.get_closest_marker("durable_replay")
    with temporary_journal(durable_clock) as journal, replay_every_step() if forced else nullcontext():
        yield journal
