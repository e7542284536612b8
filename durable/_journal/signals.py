"""Sending a signal, at a cost that does not grow with the signals that the run has had.

An id is stored once. Its pointer is on disk before its signal is, and the signal is appended only at the position up
to which its sender has searched. So a second sender either finds the signal, or conflicts with it and searches again.
"""

from __future__ import annotations

from msgspec import Raw

from durable._errors import AlreadyDecided
from durable._format import codec
from durable._format.records import Pointer, Signalled
from durable._journal import names, signal_index
from durable._journal.backend import Backend
from durable._journal.stream import Stream, records_in

_LONGEST_PAGE = 1024


def send(backend: Backend, run_id: str, name: str, payload: Raw, *, signal_id: str | None, by: str) -> str:
    """Store the signal, unless one with its id is there. Returns the id."""
    stream = backend.stream(names.signals_of(run_id) + name)
    while True:
        stream.position = backend.store.length(stream.name)
        after = [names.RUN + run_id]
        if signal_id is not None:
            pointers = backend.stream(names.signal_pointer(stream.name, signal_id))
            start = _where_to_search(backend, pointers, signal_id, stream.position)
            if start is None:
                continue
            if earlier := _search(stream, signal_id, start):
                stream.flush()
                if codec.plain(earlier.payload) != codec.plain(payload):
                    raise AlreadyDecided(
                        f"The signal {signal_id!r} was already sent with another payload. Use a new id."
                    )
                return signal_id
            after.append(pointers.name)
        record = Signalled(
            at=backend.clock.time(), id=signal_id or signal_index.new_id(stream.position), payload=payload, by=by
        )
        if stream.append(record, after=after):
            return record.id


def was_sent(backend: Backend, run_id: str, name: str, payload: Raw, signal_id: str) -> bool:
    """Whether this very signal is stored, and durable. Nothing is written."""
    stream, sent = backend.signals(run_id, name)
    earlier = next((each for each in sent if each.id == signal_id), None)
    if earlier is None or codec.plain(earlier.payload) != codec.plain(payload):
        return False
    stream.flush()
    return True


def _where_to_search(backend: Backend, pointers: Stream, signal_id: str, end: int) -> int | None:
    """A position that is on record and not past `end`, or `None` if another sender of this id got in first."""
    start = signal_index.lowest(pointers)
    if (in_id := signal_index.position_in(signal_id)) is not None:
        start = in_id if start is None else min(start, in_id)
    # A pointer lies past the end if the lines that its writer had counted were lost with a machine.
    if start is not None and start <= end:
        return start
    return end if pointers.append(Pointer(at=backend.clock.time(), position=end)) else None


def _search(stream: Stream, signal_id: str, start: int) -> Signalled | None:
    """Look from `start` up to the stream's position. The first line is nearly always the one, so pages start small."""
    size = 1
    while start < stream.position and (lines := stream.store.read(stream.name, start, size)):
        for position, line in enumerate(lines, start):
            for record in records_in(line, stream.name, position):
                if isinstance(record, Signalled) and record.id == signal_id:
                    return record
        start, size = start + len(lines), min(size * 4, _LONGEST_PAGE)
    return None
