"""Pointing every `Journal` of this process at another one, so that a test cannot reach the real one."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from unittest.mock import patch
from weakref import WeakSet

from durable import _decorators
from durable._engine import context
from durable._engine.attempt import Attempt
from durable._errors import StoreError, UsageError
from durable._journal import backend as backends
from durable._journal import upgrade
from durable._journal.clock import Clock
from durable._operator import journal as journals
from durable._operator.journal import Journal
from durable._stores import open_store
from durable.store import Store
from durable.testing._unopened import Unopened

_initialise = Journal.__init__


@dataclass(eq=False)
class _Block:
    """One use of `redirected`."""

    store_for: Callable[[str], Store]
    clock: Clock
    made: WeakSet[backends.Backend] = field(default_factory=WeakSet)
    """The journals that were made inside it."""


_blocks: list[_Block] = []
"""Those that are open, the outermost first."""
_left_behind: WeakSet[Attempt] = WeakSet()
"""Attempts that outlived their block. They still write to its journal, so the next block may begin."""


@contextmanager
def temporary_journal(clock: Clock | None = None) -> Iterator[Journal]:
    """A new, empty journal that stands in for every other until the block ends, and is then deleted.

    That covers the default journal, `DURABLE_URL`, and each `Journal` made before the block or inside it.

    Args:
        clock: The time for all of them, such as a `SkippableClock`.

    Raises:
        UsageError: A run is under way in this process, and would lose sight of its keys.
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
    """Until the block ends, every journal of this process leads to `url`, each in its own namespace."""
    _require_no_run_under_way()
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
            block.made.add(self._backend)

        block = _Block(store_for, clock)
        _blocks.append(block)
        undo.callback(_end, block)
        for backend in list(backends._open):
            undo.callback(_point, backend, backend.store, backend.clock)
            _point(backend, store_for(backend.namespace), clock)
        undo.enter_context(patch.object(Journal, "__init__", initialise))
        undo.enter_context(patch.dict(journals._defaults))
        undo.callback(_export, os.environ.get("DURABLE_URL"))
        _export(url)
        yield


def is_redirected() -> bool:
    return bool(_blocks)


def _require_no_run_under_way() -> None:
    """Such a run would look for its keys in the empty journal, and so repeat effects that are done."""
    for attempt in list(context.attempts):
        if attempt not in _left_behind:
            raise UsageError(
                f"Run {attempt.run_id!r} is under way in this process. A test's empty journal would replace its "
                "journal, and the run could then repeat an effect. Wait for the run, or stop its worker."
            )


def _end(block: _Block) -> None:
    """A journal that was made in the block never opened a store of its own, so it has none to go back to."""
    _blocks.remove(block)
    _left_behind.update(list(context.attempts))
    for backend in list(block.made):
        if _blocks:
            outer = _blocks[-1]
            outer.made.add(backend)
            _point(backend, outer.store_for(backend.namespace), outer.clock)
        else:
            problem = "This Journal was made while a test's journal stood in for it, and that is gone. Make it again."
            _point(backend, Unopened(StoreError(problem)), backend.clock)


def _point(backend: backends.Backend, store: Store, clock: Clock) -> None:
    backend.store, backend.clock = store, clock
    backend.reset()


def _export(url: str | None) -> None:
    """For any process that the test starts."""
    if url is None:
        os.environ.pop("DURABLE_URL", None)
    else:
        os.environ["DURABLE_URL"] = url
