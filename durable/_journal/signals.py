"""Sending a signal, at a cost that does not grow with the signals that the run has had.

An id is stored once. Its pointer is on disk before its signal is, and the signal is appended only at the position up
to which its sender has searched. So a second sender either finds the signal, or conflicts with it and searches again.
"""

from __future__ import annotations

from heapq import merge

from msgspec import Raw

from durable._errors import AlreadyDecided
from durable._format import codec
from durable._format.records import Closed, Pointer, Signalled
from durable._journal import names, runs, signal_index
from durable._journal.audit import entries, trail
from durable._journal.backend import Backend
from durable._journal.stream import Stream, log, records_in
from durable._model.history import History

_LONGEST_PAGE = 1024
_NAMED_IN_THE_LOG = 10


def send(
    backend: Backend, run_id: str, name: str, payload: Raw, *, signal_id: str | None, by: str, audited: bool = False
) -> str:
    """Store the signal, unless one with its id is there. Returns the id."""
    stream = backend.stream(names.signals_of(run_id) + name)
    logs: tuple[str, ...] = ()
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
        if _is_closed(stream):
            raise AlreadyDecided(f"Run {run_id!r} has closed the signal {name!r}, so it will never receive this one.")
        if not logs:  # Once a record has its entry in the audit, it is tried again as it is.
            record = Signalled(
                at=backend.clock.time(), id=signal_id or signal_index.new_id(stream.position), payload=payload, by=by
            )
            logs = trail.enter(stream, record, entries.signal(run_id, name, record)) if audited else ()
        if stream.append(record, names.NEWS, [*after, *logs]):
            return record.id


def close(backend: Backend, run_id: str, name: str) -> None:
    """This and a signal are each appended only at the end that their writer saw, so no signal can follow it."""
    stream = backend.stream(names.signals_of(run_id) + name)
    while True:
        stream.position = backend.store.length(stream.name)
        if _is_closed(stream) or stream.append(Closed(at=backend.clock.time()), after=[names.RUN + run_id]):
            return


def _is_closed(stream: Stream) -> bool:
    """As of the stream's position. An operator's acceptance of damage can follow the close, so look past those."""
    for position in reversed(range(stream.position)):
        for line in stream.store.read(stream.name, position, 1):
            for record in reversed(records_in(line, stream.name, position)):
                if isinstance(record, Closed):
                    stream.flush()
                    return True
                if isinstance(record, Signalled):
                    return False
    return False


def was_sent(backend: Backend, run_id: str, name: str, payload: Raw, signal_id: str) -> bool:
    """Whether this very signal is stored, and durable. Nothing is written."""
    stream, sent = backend.signals(run_id, name)
    earlier = next((each for each in sent if each.id == signal_id), None)
    if earlier is None or codec.plain(earlier.payload) != codec.plain(payload):
        return False
    stream.flush()
    return True


def received_by_call(history: History) -> dict[str, list[tuple[str, str]]]:
    """The name and id of each signal that each call has got."""
    return {call: [(name, each) for each in ids] for call, (name, ids) in history.received.items()}


def received(backend: Backend, run_id: str) -> set[tuple[str, str]]:
    return {signal for got in received_by_call(runs.load(backend, run_id)[1]).values() for signal in got}


def unreceived(backend: Backend, run_id: str) -> list[tuple[str, Signalled]]:
    """The signals that no wait of the run has received, each with its name, the earliest first."""
    prefix = names.signals_of(run_id)
    sent_names = [entry.stream.removeprefix(prefix) for entry in backend.store.streams(prefix)]
    seen = received(backend, run_id) if sent_names else set()
    by_name: list[list[tuple[str, Signalled]]] = []
    for name in sent_names:
        by_name.append([])
        for record in backend.stream(prefix + name).walk():
            if isinstance(record, Signalled) and (name, record.id) not in seen:
                seen.add((name, record.id))
                by_name[-1].append((name, record))
    return list(merge(*by_name, key=lambda each: each[1].at))  # Senders' clocks never reorder one name's signals.


def log_unreceived(backend: Backend, run_id: str, status: str) -> None:
    """Call it once the end is on record. A sender looks for that end after it writes, so one sees the other."""
    if left := unreceived(backend, run_id):
        named = ", ".join(f"{name!r} (id {signal.id!r})" for name, signal in left[:_NAMED_IN_THE_LOG])
        more = f" and {len(left) - _NAMED_IN_THE_LOG:,} more" if len(left) > _NAMED_IN_THE_LOG else ""
        advice = f"See: durable show {names.shell(run_id)}"
        log.warning(
            "Run %r has ended (%s) with signals that it never received: %s%s. %s", run_id, status, named, more, advice
        )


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
