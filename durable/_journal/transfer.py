"""The one-time import of one store into another.

The receipt is the gate. `Importing` shuts the namespace before anything is copied, and `Imported`, written last, opens
it for good. By then the copy is upgraded, whatever the format of its source. Receipts and indexes are not copied.
"""

from __future__ import annotations

import hashlib
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace

from durable._errors import StoreError
from durable._format.records import Imported, Importing
from durable._journal import names, namespaces, upgrade
from durable._journal.audit import logs
from durable._journal.receipt import Receipt, has_history, overtaken, require_ready, turn
from durable._journal.stream import listing
from durable._stores import NoJournal, open_store
from durable.store import UNTERMINATED, Append, Durability, Lease, Listed, Store

log = logging.getLogger("durable")
_BATCH_LINES = 2000
_BATCH_BYTES = 4 << 20
_NOTHING = "the source holds nothing"


@dataclass(frozen=True)
class Migration:
    """What an import copied into one namespace, or has copied so far."""

    namespace: str
    streams: int = 0
    lines: int = 0
    skipped: str = ""
    """Why nothing was copied, or empty."""


Progress = Callable[[Migration], None]


def import_once(
    target: Store, source_url: str, *, namespace: str, progress: Progress | None = None, on_server: bool = False
) -> Migration:
    """Import unless the gate has closed. After that the source is never opened again.

    With `on_server`, a server's history of format 1 may be upgraded in order to close its gate.
    """
    if (receipt := Receipt(target)).imported:
        return _already(receipt, namespace)
    with turn(target) as lease:
        receipt = Receipt(target)
        if receipt.imported:
            return _already(receipt, namespace)
        try:
            source = open_store(source_url, namespace=namespace, create=False)
        except NoJournal as missing:
            # A target with a history of its own could take no import anyway, so it loses nothing by going on.
            if not (has_history(target) or receipt.unfinished_import):
                raise StoreError(
                    f"There is no journal to import at {missing.path}, and starting without its keys would let their "
                    "effects happen again. Correct import_from=, or drop it if there is nothing to import."
                ) from None
            _close_empty(target, receipt, missing.path, on_server)
            return Migration(namespace, skipped=f"there is no journal at {missing.path}")
        with closing(source):
            if not _vet(source, target):
                _close_empty(target, receipt, source.location, on_server)
                return Migration(namespace, skipped=_NOTHING)
            # Outside the transaction, so that a kill leaves the gate shut. It also fences an earlier importer.
            receipt.write(Importing(at=time.time(), source=source.location))
            with target.bulk():
                _clear(source, target, lease)
                copy = _Copy(target, lease, Migration(namespace), progress)
                copy.everything(source)
                upgrade.build_indexes(target)
                upgrade.mark_done(receipt)
                total = copy.total
                receipt.write(
                    Imported(at=time.time(), source=source.location, streams=total.streams, lines=total.lines)
                )
            log.info("Imported %d lines of %d streams from %s", total.lines, total.streams, source.location)
            return total


def migrate(
    source: str, target: str, *, namespace: str | None = None, progress: Progress | None = None
) -> list[Migration]:
    """Copy the journal at the URL `source` to the URL `target`, which is created if need be.

    Every namespace is copied, byte for byte and with its tags, unless one is named. `progress` is called with the
    running totals. The source is only read, and the target is left in today's format. If this is interrupted, the
    target serves no run until it is repeated.

    Raises:
        StoreError: The source or the namespace is missing, the source has a live run, the target has a history of its
            own, or a store failed.
    """
    if namespace is not None:
        names.checked(namespace, "namespace")
    with closing(open_store(source, namespace=namespace or "default", create=False)) as store:
        if namespace and not has_history(store):
            namespaces.require_meant(store, namespace)
        spaces = store.namespaces() or ["default"]
        if namespace and namespace not in spaces:
            known = ", ".join(map(repr, spaces[:10])) + ", ..." * (len(spaces) > 10)
            raise StoreError(
                f"{store.location} has no namespace {namespace!r}, so nothing was copied. It has: {known}."
            )
        spaces = [namespace] if namespace else spaces

    def each(spaces: list[str]) -> Iterator[tuple[str, Store, Store]]:
        for space in spaces:
            with (
                closing(open_store(source, namespace=space, create=False)) as old,
                closing(open_store(target, namespace=space, create=True)) as new,
            ):
                yield space, old, new

    # Every namespace is vetted before one is shut, and all are shut before one is copied: a refusal then changes
    # nothing, and an interrupted copy leaves none that looks like a new, empty journal.
    wanted = [space for space, old, new in each(spaces) if _is_wanted(old, new)]
    for _, old, new in each(wanted):
        receipt = Receipt(new)
        if not (receipt.imported or receipt.unfinished_import):
            receipt.stream.append(Importing(at=time.time(), source=old.location))
    return [import_once(new, source, namespace=space, progress=progress) for space, _, new in each(spaces)]


def _close_empty(target: Store, receipt: Receipt, source: str, on_server: bool) -> None:
    """Close the gate with nothing copied."""
    if begun := receipt.unfinished_import:
        raise StoreError(
            f"The import from {begun.source} into {target.location} was interrupted, and {source} has nothing to "
            "finish it with. Bring the source back and start the import again."
        )
    if not on_server and upgrade.only_init_upgrades(target, receipt):
        return  # A line of ours would lock its fleet out. Its history keeps any later import away just as well.
    if not receipt.upgraded:
        upgrade.upgrade(target, receipt)
    receipt.write(Imported(at=time.time(), source=source))


def _already(receipt: Receipt, namespace: str) -> Migration:
    done = receipt.imported
    assert done
    receipt.stream.flush()
    return Migration(namespace, skipped=f"already imported from {done.source}; what was written there since is not")


def _is_wanted(source: Store, target: Store) -> bool:
    done = Receipt(target).imported
    if not done:
        return _vet(source, target)
    if has_history(source) and (done.source != source.location or not done.streams):
        raise StoreError(
            f"{target.location} has had its one import ({done.streams:,} streams from {done.source}), so nothing was "
            "copied. Migrate to a new target."
        )
    return False


def _vet(source: Store, target: Store) -> bool:
    """Whether there is anything to import. Raises if that would be unsafe."""
    if source.location == target.location:
        raise StoreError(f"The source and the target are the same journal, {source.location}. Name another target.")
    require_ready(source)
    if not has_history(source):
        return False
    _refuse_live_runs(source)
    # The receipt is read second, so that what another importer has just copied is not taken for history.
    if has_history(target) and not ((receipt := Receipt(target)).unfinished_import or receipt.imported):
        raise _own_history(source, target)
    return True


def _refuse_live_runs(source: Store) -> None:
    for entry in source.tagged(f"{names.RUN}running/"):
        if source.is_held(entry.stream):
            raise StoreError(
                f"The run {entry.stream.removeprefix(names.RUN)!r} is live in {source.location}, and could commit a "
                "key that the import would miss. Stop every process that uses that journal, then try again."
            )


def _copyable(store: Store) -> Iterator[Listed]:
    return (entry for entry in _listing(store) if not entry.stream.startswith(names.INDEX))


def _listing(store: Store) -> Iterator[Listed]:
    return (entry for entry in listing(store) if entry.stream != names.IMPORT)


def _clear(source: Store, target: Store, lease: Lease) -> None:
    """Remove what an interrupted import left, once all of it is seen to be a copy or an index."""
    for _, stream in _copyable(target):
        if stream.startswith(logs.ALL):  # The import adds to these, as an upgrade does.
            continue
        last = max(target.length(stream) - 1, 0)
        original = source.read(stream, last, 1)
        for line in target.read(stream, last, 1):
            if not (original and original[0].startswith(line.removesuffix(UNTERMINATED))):
                raise _own_history(source, target)
    for _, stream in _listing(target):
        if not lease.held():
            raise overtaken(target)
        target.delete(stream)


class _Copy:
    def __init__(self, target: Store, lease: Lease, total: Migration, progress: Progress | None) -> None:
        self.total = total
        self._target = target
        self._lease = lease
        self._progress = progress
        self._batch: list[Append] = []
        self._bytes = 0

    def everything(self, source: Store) -> None:
        copied, present = hashlib.sha256(), hashlib.sha256()
        for entry in _copyable(source):
            copied.update(repr((entry, self._stream(source, entry))).encode())
        self._flush()
        _refuse_live_runs(source)
        for entry in _copyable(source):
            present.update(repr((entry, source.length(entry.stream))).encode())
        if copied.digest() != present.digest():
            raise StoreError(
                f"{source.location} was written to during the import, so the copy may lack keys. Stop every process "
                "that uses that journal, then start the import again."
            )

    def _stream(self, source: Store, entry: Listed) -> int:
        position = 0
        for line in source.walk(entry.stream):
            self._batch.append(Append(entry.stream, position, line, tag=None if position else entry.tag or None))
            self._bytes += len(line)
            position += 1
            if len(self._batch) >= _BATCH_LINES or self._bytes >= _BATCH_BYTES:
                self._flush()
        return position

    def _flush(self) -> None:
        batch, self._batch, self._bytes = self._batch, [], 0
        if not batch:
            return
        # Each batch is made durable as it goes, since the receipt could not name a million streams as its `after`.
        others = sorted({append.stream for append in batch} - {batch[-1].stream})
        batch[-1] = batch[-1]._replace(durability=Durability.HOST, after=others)
        if not (self._lease.held() and all(self._target.append_many(batch))):
            raise overtaken(self._target)
        begun = sum(not append.position for append in batch)
        self.total = replace(self.total, streams=self.total.streams + begun, lines=self.total.lines + len(batch))
        if self._progress:
            self._progress(self.total)


def _own_history(source: Store, target: Store) -> StoreError:
    return StoreError(
        f"{target.location} has a history of its own, which an import never clears, so nothing was copied from "
        f"{source.location}. Import into a new target, or drop import_from= if the source's keys are not needed."
    )
