"""Bringing a namespace to format 2: mark it, build its indexes, and mark it done.

No line of format 2 is written to a namespace before its receipt has one. A release that knows only format 1 reads the
receipt when it opens a journal and before each attempt, so it stops there and never acts on half of a history. No
line of format 1 is rewritten. Each stage can be repeated, so an upgrade that was killed is finished by the next.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import cast

from durable._errors import StoreError
from durable._format.lines import VERSION
from durable._format.records import Upgraded, Upgrading
from durable._journal import names, signal_index, wake_index
from durable._journal.access import Access
from durable._journal.audit import format_1
from durable._journal.clock import Clock
from durable._journal.receipt import Receipt, has_history, require_ready, turn
from durable._journal.stream import log
from durable.store import Append, Store

# An attempt takes its lease and then tags its run as running. In this order, a run that does so meanwhile is seen.
_MAY_BE_HELD = ("suspended", "interrupted", "running")


class WriteGuard:
    """Stands between a `WriteQueue` and its store until the namespace is known to be upgraded.

    So the upgrade happens on the thread that makes the first write, which is never an event loop's.
    """

    def __init__(self, store: Store, namespace: str) -> None:
        self._store = store
        self._namespace = namespace
        self._upgraded = False

    def require_upgraded(self) -> None:
        if not self._upgraded:
            before_first_write(self._store, self._namespace)
            self._upgraded = True

    def is_upgraded(self) -> bool:
        return self._upgraded or Receipt(self._store).upgraded

    def for_queue(self) -> Store:
        """What a queue should write to. It uses only the methods below."""
        return self._store if self._upgraded else cast(Store, self)

    def append(self, append: Append) -> bool:
        self.require_upgraded()
        return self._store.append(append)

    def append_at_once(self, append: Append) -> None:
        """The upgrade would have to wait for the store."""

    def append_many(self, appends: Sequence[Append]) -> list[bool]:
        self.require_upgraded()
        return self._store.append_many(appends)


def before_first_write(store: Store, namespace: str, *, on_server: bool = False) -> None:
    """Return once lines of format 2 may be written to the namespace, upgrading it if need be.

    Args:
        store: The namespace's store.
        namespace: Its name, for messages.
        on_server: Upgrade a history on a server too. That locks out every host which still runs an older release.
    """
    if (receipt := Receipt(store)).upgraded:
        # A lost mark is put back by the next writer. A lost end of an import would shut the namespace for good.
        if on_server or receipt.imported:
            receipt.stream.flush()
        return
    with turn(store):
        receipt = require_ready(store)
        if receipt.upgraded:
            receipt.stream.flush()
            return
        if not on_server and only_init_upgrades(store, receipt):
            raise StoreError(
                f"The namespace {namespace!r} of {store.location} has not been upgraded to format {VERSION}, so it can "
                "be read and not written. Stop every process of the older release that uses it, then run "
                "`durable init`. That release cannot open it afterwards."
            )
        upgrade(store, receipt)


def only_init_upgrades(store: Store, receipt: Receipt) -> bool:
    """Whether a fleet of an older release may depend on this namespace. An empty one has no such fleet to lock out."""
    return store.shared and not receipt.upgraded and has_history(store)


def upgrade(store: Store, receipt: Receipt) -> None:
    """Upgrade the namespace or, if that has been done, build its indexes again. The caller has the `turn`."""
    if receipt.upgraded:
        receipt.stream.flush()
        build_indexes(store)
        return
    # The first look keeps a refusal from changing anything. The second finds an attempt that began before the mark.
    refuse_held_runs(store)
    if not receipt.marked:
        receipt.write(Upgrading(at=time.time(), format=VERSION))
        refuse_held_runs(store)
    build_indexes(store)
    mark_done(receipt)
    log.info("A namespace of %s is now in format %d", store.location, VERSION)


def build_indexes(store: Store) -> None:
    """Add whatever an index or the audit lacks. This is safe beside live runs."""
    signal_index.build(store)
    wake_index.build(Access(store, Clock()))
    format_1.build(store)


def mark_done(receipt: Receipt) -> None:
    receipt.write(Upgraded(at=time.time(), format=VERSION))


def refuse_held_runs(store: Store) -> None:
    """Its holder may be an older release, which would stop at the first line of ours that it met."""
    for status in _MAY_BE_HELD:
        for entry in store.tagged(f"{names.RUN}{status}/"):
            if store.is_held(entry.stream):
                raise StoreError(
                    f"The run {entry.stream.removeprefix(names.RUN)!r} is live in {store.location}, so its namespace "
                    f"cannot be upgraded to format {VERSION} now. Let it end or stop its process, then try again or "
                    "run `durable init`."
                )
