"""Pointing every `Journal` of this process at another one, so that a test cannot reach the real one."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any
from unittest.mock import patch

from durable import _decorators
from durable._journal import backend as backends
from durable._journal import upgrade
from durable._journal.clock import Clock
from durable._operator import journal as journals
from durable._operator.journal import Journal
from durable._stores import open_store
from durable.store import Store

_initialise = Journal.__init__


@contextmanager
def temporary_journal(clock: Clock | None = None) -> Iterator[Journal]:
    """A new, empty journal that stands in for every other until the block ends, and is then deleted.

    That covers the default journal, `DURABLE_URL`, and each `Journal` made before the block or inside it.

    Args:
        clock: The time for all of them, such as a `SkippableClock`.
    """
    with tempfile.TemporaryDirectory(prefix="durable-") as folder, redirected(sqlite_in(folder), clock or Clock()):
        journal = Journal()
        # The very same object, so that hooks set on it fire for a workflow that names no journal.
        with patch.object(_decorators, "default_backend", lambda: journal._backend):
            yield journal


def sqlite_in(folder: str) -> str:
    return f"sqlite:///{folder}/journal.db"


@contextmanager
def redirected(url: str, clock: Clock, wrap: Callable[[Store], Store] = lambda store: store) -> Iterator[None]:
    with ExitStack() as undo:

        @cache
        def store_for(namespace: str) -> Store:
            store = open_store(url, namespace=namespace, create=True)
            undo.callback(store.close)
            # Before it is wrapped, so that the marks of a new journal are not taken for the flow's own writes.
            upgrade.before_first_write(store, namespace)
            return wrap(store)

        def initialise(self: Journal, url: object = None, *, namespace: str = "default", **options: Any) -> None:
            options |= {"clock": clock, "import_from": None}
            _initialise(self, store_for(namespace), namespace=namespace, **options)

        for backend in list(backends._open):
            undo.callback(_point, backend, backend.store, backend.clock)
            _point(backend, store_for(backend.namespace), clock)
        undo.enter_context(patch.object(Journal, "__init__", initialise))
        undo.enter_context(patch.dict(journals._defaults))
        undo.callback(_export, os.environ.get("DURABLE_URL"))
        _export(url)
        yield


def _point(backend: backends.Backend, store: Store, clock: Clock) -> None:
    backend.store, backend.clock = store, clock
    backend.reset()


def _export(url: str | None) -> None:
    """For any process that the test starts."""
    if url is None:
        os.environ.pop("DURABLE_URL", None)
    else:
        os.environ["DURABLE_URL"] = url
