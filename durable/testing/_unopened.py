"""Importing an app whose journal is not there, for tests that will stand another in for it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn
from unittest.mock import patch

from durable._errors import StoreError
from durable._operator import journal as journals
from durable._operator.journal import Journal
from durable.store import Store


class Unopened(Store):
    """The store of a journal that has none. Each use raises `refusal`, which says why."""

    shared = True  # Whatever an app checks of its journal at import, it must get as far as its tests.

    def __init__(self, refusal: StoreError) -> None:
        self.location = f"unopened://{id(self):x}"
        self._refusal = refusal

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        problem = f"{self._refusal} In a test, use the durable_journal fixture or durable.testing.temporary_journal."
        raise StoreError(problem) from self._refusal

    append = read = length = streams = tagged = delete = hold = is_held = liveness = namespaces = _refuse

    def close(self) -> None:
        """Nothing is open."""


@contextmanager
def deferred_refusals() -> Iterator[None]:
    """Inside this block, a `Journal` that cannot be opened raises `StoreError` when it is used, not when it is made.

    Import your app in it, and `temporary_journal` can then stand in for a journal that exists only in production. The
    pytest plugin does this for you.
    """
    initialise = Journal.__init__

    def deferring(self: Journal, url: Any = None, **options: Any) -> None:
        try:
            initialise(self, url, **options)
        except StoreError as refusal:
            options.update(create=None, import_from=None)
            with patch.object(journals, "require_ready", lambda store: None):
                initialise(self, Unopened(refusal), **options)

    with patch.object(Journal, "__init__", deferring):
        yield
