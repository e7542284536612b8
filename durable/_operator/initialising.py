"""What `durable init` does: create a journal, and upgrade its namespaces.

Every namespace is vetted before one is upgraded, so that a refusal leaves a fleet with one format throughout.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Literal

from durable._format.lines import VERSION
from durable._journal import names, namespaces, receipt, upgrade
from durable._operator.base import Signature
from durable._operator.journal import configured_url
from durable._stores import locating, open_store
from durable.store import Store


@dataclass(frozen=True)
class Initialised:
    url: str
    namespace: str
    format: int
    result: Literal["created", "upgraded", "reindexed", "repaired"]


def initialise(url: str | None, namespace: str | None, *, repair: Signature | None = None) -> list[Initialised]:
    """Bring every namespace, or the one named, to today's format. With `repair`, mend damaged receipts first."""
    if namespace is not None:
        names.checked(namespace, "namespace", names.NAMESPACE_LIMIT)
    where = configured_url(url) or f"sqlite:///{locating.default_path(create=repair is None)}"
    # Whoever asks for a repair has a journal in mind, so a mistyped URL must not make an empty one.
    with closing(open_store(where, namespace=namespace or "default", create=repair is None)) as store:
        if namespace and not receipt.has_history(store):
            namespaces.require_meant(store, namespace)
        spaces = [namespace] if namespace else store.namespaces() or ["default"]

    def each() -> Iterator[tuple[str, Store]]:
        for space in spaces:
            with closing(open_store(where, namespace=space, create=False)) as store:
                yield space, store

    repaired = set()
    if repair:
        for _, store in each():
            if receipt.is_damaged(store):  # The repair's own lines are a mark, so it is vetted as an upgrade is.
                upgrade.refuse_held_runs(store)
        repaired = {space for space, store in each() if receipt.repair(store, **repair)}
    for _, store in each():
        if not receipt.require_ready(store).upgraded:
            upgrade.refuse_held_runs(store)
    return [_upgraded(store, space, repaired=space in repaired) for space, store in each()]


def _upgraded(store: Store, namespace: str, *, repaired: bool) -> Initialised:
    with receipt.turn(store):
        found = receipt.require_ready(store)
        upgrade.upgrade(store, found)
    if repaired:
        return Initialised(store.location, namespace, VERSION, "repaired")
    if found.upgraded:
        return Initialised(store.location, namespace, VERSION, "reindexed")
    return Initialised(store.location, namespace, VERSION, "upgraded" if receipt.has_history(store) else "created")
