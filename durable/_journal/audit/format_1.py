"""Entries for the actions that were recorded with none: those of format 1, and the repair of a receipt.

Each is made from a line that is already there, so it is true as it stands and needs no witness. It goes to its run's
log last. Whatever that log has, the others therefore have too, and a second pass adds only what the first did not.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby, islice
from operator import attrgetter

from msgspec import structs

from durable._errors import JournalCorrupt, NotRecordable
from durable._format.audit_records import Audited
from durable._format.lines import to_line
from durable._format.records import (
    Accepted,
    CancelAsked,
    Claimed,
    Decided,
    Ended,
    Extended,
    Granted,
    Opened,
    Parked,
    Pruned,
    Record,
    Revoked,
    Settled,
    Signalled,
)
from durable._journal import names
from durable._journal.audit import entries, logs
from durable._journal.audit.trail import pieces
from durable._journal.stream import Stream, listing
from durable._model.approvals import ApprovalState
from durable.store import Append, Durability, Store

_FAMILIES = (names.APPROVAL, names.GRANT, names.KEY, names.PRUNED, names.RUN, names.SIGNAL)
_TELLING = re.compile(
    rb'\{"v":1,"t":"(?:accepted|cancel|claimed|decided|ended|extended|granted|opened|parked|pruned|revoked|settled|signal)"'
)
_BATCH = 5000


def build(store: Store) -> None:
    """Add the entries that are missing. This is safe beside live runs."""
    missing, is_first = _missing(store), True
    while batch := sorted(islice(missing, _BATCH), key=attrgetter("at")):
        for family in range(len(logs.ALL)):
            by_log = defaultdict(list)
            for entry in batch:
                by_log[logs.logs_of(entry)[family]].append(entry)
            _add(store, _left_to_add(store, by_log) if is_first else by_log)
        is_first = False


def found_in(store: Store) -> Iterator[Audited]:
    """This reads every stream, and writes nothing."""
    for record in Stream(store, names.IMPORT).records():
        if isinstance(record, Accepted):
            proof = logs.proof_of(names.IMPORT, to_line(record))
            yield structs.replace(entries.acceptance(names.IMPORT, None, record), proof=proof)
    for family in _FAMILIES:
        for _, name in listing(store, family):
            # One stream that cannot be read must not keep a whole namespace from its upgrade.
            with suppress(JournalCorrupt, NotRecordable):
                yield from _in_stream(store, name)


def _missing(store: Store) -> Iterator[Audited]:
    for run_id, found in groupby(found_in(store), attrgetter("run")):
        yield from _lacking(store, logs.of_run(run_id), found)


def _lacking(store: Store, log: str, wanted: Iterable[Audited]) -> Iterator[Audited]:
    there = {each.proof for each in Stream(store, log).walk() if isinstance(each, Audited)}
    return (entry for entry in wanted if entry.proof not in there)


def _left_to_add(store: Store, by_log: dict[str, list[Audited]]) -> dict[str, list[Audited]]:
    """An earlier pass may have been cut short in what is now the first batch, perhaps before it flushed."""
    left = {name: list(_lacking(store, name, wanted)) for name, wanted in by_log.items()}
    for name in left:
        if not left[name]:
            store.flush(name, store.length(name))
    return {name: wanted for name, wanted in left.items() if wanted}


def _add(store: Store, by_log: dict[str, list[Audited]]) -> None:
    """Return once all are durable. After a conflict with a live writer, the rest of that log's follow its line."""
    while by_log:
        placed = [each for name, wanted in by_log.items() for each in _at_the_end(store, name, wanted)]
        appends = [append for append, _ in placed]
        appends[-1] = appends[-1]._replace(durability=Durability.HOST, after=list(by_log))
        by_log, written = defaultdict(list), store.append_many(appends)
        for (append, entry), is_written in zip(placed, written, strict=True):
            if not is_written:
                by_log[append.stream].append(entry)
        if not written[-1]:  # That line was to flush the others.
            for name in appends[-1].after:
                store.flush(name, store.length(name))


def _at_the_end(store: Store, name: str, wanted: Iterable[Audited]) -> Iterator[tuple[Append, Audited]]:
    length = store.length(name)
    last = logs.last_in(store, name, length)
    for position, entry in enumerate(wanted, length):
        last = logs.placed_after(last, entry)
        yield Append(name, position, to_line(last)), entry


def _in_stream(store: Store, name: str) -> Iterator[Audited]:
    subject: Record | None = None
    for record, line in _telling(store, name):
        if isinstance(record, Opened | Parked | Claimed | Granted):
            subject = record
        if entry := _entry_for(store, name, subject, record):
            yield structs.replace(entry, proof=logs.proof_of(name, line))


def _telling(store: Store, name: str) -> Iterator[tuple[Record, bytes]]:
    found = (piece for line in store.walk(name) if _TELLING.search(line) for piece in pieces(name, line))
    return ((record, line) for record, line in found if _TELLING.match(line))


def _entry_for(store: Store, name: str, subject: Record | None, record: Record) -> Audited | None:
    """`subject` is the record above that says what the stream is about."""
    rest = name.partition("/")[2]
    parked = subject if isinstance(subject, Parked) else None
    claim = subject if isinstance(subject, Claimed) else None
    match record:
        case Decided(verdict="approved" | "denied") | Extended():
            return entries.decision(rest, ApprovalState(parked), record)
        case Granted():
            return entries.grant(rest, _parked(store, record), record)
        case Revoked():
            granted = subject if isinstance(subject, Granted) else None
            return entries.revocation(rest, _parked(store, granted), granted, record)
        case Settled() if record.by != "reconcile":
            return entries.settlement(rest, claim, record)
        case CancelAsked() if not _came_from_parent(store, subject, record):
            return entries.cancellation(rest, record)
        case Ended(attempt=0, detail="Forked.") if isinstance(subject, Opened):
            return entries.fork(rest, subject, record.at)
        case Pruned():
            return entries.pruning(rest, record)
        case Accepted():
            return entries.acceptance(name, parked or claim, record)
        case Signalled():  # Format 1 does not say whether its `by` was given or was the default.
            run_id = names.run_in(name)
            return entries.signal(run_id, name.removeprefix(names.signals_of(run_id)), record)
    return None


def _parked(store: Store, granted: Granted | None) -> Parked | None:
    records = Stream(store, names.APPROVAL + granted.approval).records() if granted else []
    return next((record for record in records if isinstance(record, Parked)), None)


def _came_from_parent(store: Store, opened: Record | None, record: CancelAsked) -> bool:
    """A cancel is copied to each child, and is one action all the same."""
    if not (isinstance(opened, Opened) and opened.ancestors):
        return False
    above = (each for each, _ in _telling(store, names.RUN + opened.ancestors[0]))
    return record.by == "its parent" or record in above
