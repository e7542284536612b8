"""Where to start looking for the signal with a given id, so that nobody reads a whole stream to find it.

A *pointer* says that no signal with its id lies before some position. It is a hint: only the signal's own line says
that it was sent. An id that we made up has its pointer in its text, and any other has a small stream for it. A pointer
that is too low costs time. One that is missing lets a repeat be stored, which the receiver then drops.
"""

from __future__ import annotations

import re
import secrets
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from durable._errors import JournalCorrupt
from durable._format.lines import to_line
from durable._format.records import Pointer, Signalled
from durable._journal import names
from durable._journal.stream import Stream, listing
from durable.store import Append, Durability, Store

_MADE_UP = re.compile(r"[0-9a-f]{16}-([0-9]{1,12})")
_BATCH = 1000


def new_id(position: int) -> str:
    """An id for a signal that will lie at `position` or later."""
    return f"{secrets.token_hex(8)}-{position}"


def position_in(signal_id: str) -> int | None:
    made_up = _MADE_UP.fullmatch(signal_id)
    return int(made_up[1]) if made_up else None


def lowest(pointers: Stream) -> int | None:
    """The position that this stream, which has not been read yet, points to."""
    positions = [record.position for record in pointers.records() if isinstance(record, Pointer)]
    if any(not damage.torn for damage in pointers.damage):
        return 0  # The lost line may have been the lowest.
    return min(positions, default=None)


def streams_of(store: Store, run_id: str) -> list[str]:
    """The streams that go when the run does."""
    return [entry.stream for entry in store.streams(names.signal_pointers_of(run_id))]


def build(store: Store) -> None:
    """Give every signal a pointer that finds it."""
    missing = (append for entry in listing(store, names.SIGNAL) for append in _missing_pointers(store, entry.stream))
    while batch := list(islice(missing, _BATCH)):
        # Each batch is made durable as it goes, since the receipt could not name a million streams as its `after`.
        batch[-1] = batch[-1]._replace(durability=Durability.HOST, after=[append.stream for append in batch[:-1]])
        store.append_many(batch)  # A conflict is a sender's own pointer, or the pointer to an earlier copy.


def _missing_pointers(store: Store, signals: str) -> Iterator[Append]:
    stream = Stream(store, signals)
    with suppress(JournalCorrupt):  # One stream that cannot be read must not keep a whole namespace from its upgrade.
        for record in stream.walk():
            if not isinstance(record, Signalled):
                continue
            signal_id, position = record.id, stream.position
            if _finds(position_in(signal_id), position):
                continue
            pointers = Stream(store, names.signal_pointer(signals, signal_id))
            start = lowest(pointers)
            if pointers.losses:
                store.delete(pointers.name)
                pointers.position, start = 0, None
            if not _finds(start, position):
                yield Append(pointers.name, pointers.position, to_line(Pointer(at=time.time(), position=position)))


def _finds(start: int | None, position: int) -> bool:
    return start is not None and start <= position
