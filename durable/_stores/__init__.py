"""Choosing a store by URL. A backend is imported only when its scheme is asked for."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable
from importlib import import_module
from typing import cast

from durable._errors import StoreError
from durable._extras import missing_extra
from durable._platform import ABSOLUTE_URL, WINDOWS, not_on_windows
from durable.store import Store

_BUILT_IN = {
    "sqlite": ("sqlite", "SqliteStore"),
    "file": ("files", "FileStore"),
    "mongodb": ("mongo", "MongoStore"),
    "mongodb+srv": ("mongo", "MongoStore"),
    "postgresql": ("postgres", "PostgresStore"),
    "postgres": ("postgres", "PostgresStore"),
    "memory": ("memory", "MemoryStore"),
}


class NoJournal(StoreError):
    """The path that a URL names is free, and `create` is off."""

    def __init__(self, path: str) -> None:
        super().__init__(f"There is no journal at {path}. Check the URL (--url or DURABLE_URL).")
        self.path = path

    def __reduce__(self) -> tuple[type[NoJournal], tuple[str]]:
        return NoJournal, (self.path,)


class NeedsAdministrator(StoreError):
    """After its first line, the message is a script for someone with more rights to run."""


def open_store(url: str, *, namespace: str, create: bool | None) -> Store:
    """Open exactly the store that `url` names, or raise `StoreError`. `create=None` creates all but a server's."""
    parts = re.fullmatch(r"([A-Za-z][\w+.-]*)://(.*)", url.strip(), re.DOTALL)
    if not parts and "://" in url:
        raise StoreError(
            f"The journal's URL starts with {url.strip()[0]!a}, and not with a plain scheme. Remove any quotes, name "
            "or invisible character around it, and write it like sqlite:///relative.db."
        )
    if not parts:
        raise StoreError(f"The journal's URL has no scheme. Write it like sqlite:///relative.db or {ABSOLUTE_URL}.")
    scheme = re.sub(r"^(postgres(?:ql)?)\+\w+$", r"\1", parts[1].lower())  # SQLAlchemy's URLs also name a driver.
    kind = _store_class(scheme)
    # This must be decided before there is an instance to ask, so a factory that does not say counts as a server.
    withheld = create is None and bool(getattr(kind, "shared", True))
    try:
        store = kind(f"{scheme}://{parts[2]}", namespace=namespace, create=not withheld if create is None else create)
    except StoreError as error:
        if withheld and scheme not in _BUILT_IN:  # Ours say so themselves, and only when the journal is missing.
            raise StoreError(f"{error} If this is a new journal, create it with `durable init`.") from error
        raise
    logging.getLogger("durable").info("Journal: %s, namespace %r", store.location, namespace)
    return store


def _store_class(scheme: str) -> Callable[..., Store]:
    if scheme == "file" and WINDOWS:
        raise StoreError(not_on_windows("The file store", "to delete files that are open", "Use a sqlite: URL"))
    if scheme in _BUILT_IN:  # First, so that no installed package can take over a journal.
        module, name = _BUILT_IN[scheme]
        try:
            return cast(Callable[..., Store], getattr(import_module(f"{__name__}.{module}"), name))
        except ImportError as error:
            if module != "postgres":
                raise
            raise StoreError(missing_extra("A PostgreSQL journal", "postgres")) from error

    from importlib.metadata import entry_points

    registered = entry_points(group="durable.stores")
    claims = {entry.value: entry for entry in registered if entry.name.lower() == scheme}
    if not claims:
        known = ", ".join(sorted({*_BUILT_IN, *registered.names}))
        raise StoreError(f"No store has the URL scheme {scheme!r}. Use one of: {known}.")
    if len(claims) > 1:
        raise StoreError(f"The URL scheme {scheme!r} is claimed by {' and '.join(sorted(claims))}. Keep only one.")
    [entry] = claims.values()
    try:
        return cast(Callable[..., Store], entry.load())
    except (ImportError, AttributeError) as error:
        raise StoreError(f"The store for {scheme!r}, {entry.value}, cannot be loaded: {error}.") from error
