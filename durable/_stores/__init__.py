"""Choosing a store by URL. A backend is imported only when its scheme is asked for."""

from __future__ import annotations

import logging
from importlib import import_module

from durable._errors import StoreError
from durable.store import Store

_BUILT_IN = {
    "sqlite": ("sqlite", "SqliteStore"),
    "memory": ("memory", "MemoryStore"),
}


def open_store(url: str, *, namespace: str, create: bool) -> Store:
    """Open exactly the store that `url` names, or raise `StoreError`."""
    scheme, separator, rest = url.strip().partition("://")
    scheme = scheme.lower()
    if not separator:
        raise StoreError(
            "The journal's URL has no scheme. Write it like sqlite:///relative.db or sqlite:////absolute.db."
        )
    if scheme not in _BUILT_IN:
        raise StoreError(f"No store has the URL scheme {scheme!r}. Use one of: {', '.join(sorted(_BUILT_IN))}.")
    module, name = _BUILT_IN[scheme]
    store: Store = getattr(import_module(f"{__name__}.{module}"), name)(
        f"{scheme}://{rest}", namespace=namespace, create=create
    )
    logging.getLogger("durable").info("Journal: %s, namespace %r", store.location, namespace)
    return store
