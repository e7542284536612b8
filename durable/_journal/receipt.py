"""The receipt: the one stream in which a namespace says whether it may be used, and in which format.

Every release reads it before it serves a run. `Importing` shuts the namespace and `Imported` opens it for good.
`Upgrading` and `Upgraded` are the mark of format 2, at which a release that knows only format 1 stops. The receipt only
grows, even when it is repaired, so nothing here takes the mark away. It belongs to its store, and is never copied.
"""

from __future__ import annotations

import time
from contextlib import AbstractContextManager

from durable._errors import StoreError
from durable._format.lines import Damage
from durable._format.records import Accepted, Imported, Importing, Record, Upgraded, Upgrading
from durable._interrupts import holding
from durable._journal import names
from durable._journal.stream import Stream, log
from durable.store import Lease, Store

_LEASE_TTL = 30.0
_POLL = 0.02
_WARN_AFTER = 2.0


class Receipt:
    """The receipt as it was when this was made. Making one raises if damage hides whether an import finished."""

    def __init__(self, store: Store) -> None:
        self.stream = Stream(store, names.IMPORT)
        records = self.stream.records()
        self.imported = next((record for record in records if isinstance(record, Imported)), None)
        if not self.imported and any(not damage.torn for damage in self.stream.damage):
            raise StoreError(
                f"The import receipt of {store.location} is damaged, so nobody can tell whether an import finished. "
                "If it did, or there never was one, run `durable init --repair`. If not, migrate to a new target."
            )
        begun = [record for record in records if isinstance(record, Importing)]
        self.unfinished_import = begun[-1] if begun and not self.imported else None
        self.marked = any(isinstance(record, Upgrading | Upgraded) for record in records)
        self.upgraded = any(isinstance(record, Upgraded) for record in records)

    def write(self, record: Record) -> None:
        if not self.stream.append(record):
            raise overtaken(self.stream.store)


def require_ready(store: Store) -> Receipt:
    """The receipt. This raises `StoreError` while an import into the store is unfinished."""
    receipt = Receipt(store)
    if begun := receipt.unfinished_import:
        raise StoreError(
            f"The import from {begun.source} into {store.location} has not finished, so this journal may lack keys "
            "and serves no run. Wait for it, or start it again with `durable migrate SOURCE TARGET` or import_from=."
        )
    return receipt


def has_history(store: Store) -> bool:
    return any(entry.stream != names.IMPORT for entry in store.streams(limit=2))


def turn(store: Store) -> AbstractContextManager[Lease]:
    """Wait for the lease under which a namespace is imported, upgraded or repaired."""
    return holding(lambda: _wait_for_turn(store))


def _wait_for_turn(store: Store) -> Lease:
    warn_at: float | None = time.monotonic() + _WARN_AFTER
    while not (lease := store.hold(names.IMPORT, ttl=_LEASE_TTL, heartbeat=_LEASE_TTL / 6)):
        if warn_at is not None and time.monotonic() >= warn_at:
            log.warning("Waiting for another process to finish its import or upgrade of %s", store.location)
            warn_at = None
        time.sleep(_POLL)
    return lease


def is_damaged(store: Store) -> bool:
    stream = Stream(store, names.IMPORT)
    stream.records()
    return bool(stream.damage)


def repair(store: Store, *, by: str, reason: str) -> bool:
    """Take an operator's word that a damaged receipt hides no unfinished import. Returns whether it was repaired."""
    with turn(store):
        stream = Stream(store, names.IMPORT)
        imported, begun, begun_on_line = False, None, 0
        for item in stream.scan():
            record = None if isinstance(item, Damage) else item[0]
            imported |= isinstance(record, Imported)
            if isinstance(record, Importing):
                begun, begun_on_line = record, stream.position + 1
        if imported:
            repairable = bool(stream.losses)
        elif begun:
            # With no line lost since it began, the import is known not to have finished, whatever anyone says.
            repairable = any(damage.line >= begun_on_line for damage in stream.damage)
        else:
            repairable = any(not damage.torn for damage in stream.damage)
        if not repairable:
            return False
        # Who vouched for it goes on record first, so that a kill between the two leaves the namespace shut.
        lost = [damage.fingerprint for damage in stream.damage]
        repairs: list[Record] = [Accepted(at=time.time(), damage=lost, by=by, reason=reason)]
        if not imported:
            # The lost line may have been this one, so the namespace counts as having had its one import.
            repairs.append(Imported(at=time.time(), source=begun.source if begun else "an unknown source"))
        for record in repairs:
            if not stream.append(record):
                raise overtaken(store)
        return True


def overtaken(store: Store) -> StoreError:
    return StoreError(f"Another process wrote to {store.location} during the import or upgrade. Start it again.")
