"""Entering an action before it is taken, telling whether it was, and keeping that known once its record has gone."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec import structs

from durable._format.audit_records import Audited, Witnessed
from durable._format.lines import Damage, recover, to_line, whole
from durable._format.records import Record
from durable._journal import names
from durable._journal.access import Access
from durable._journal.audit import logs
from durable._journal.stream import Stream
from durable.store import Store

_NEVER_DELETED = (names.KEY, names.GRANT, names.PRUNED)


def enter(stream: Stream, record: Record, entry: Audited) -> tuple[str, ...]:
    """Write the entry for a record that is about to be appended to `stream`. Returns the `after` of that append.

    The entry holds for that very record wherever in the stream it lands, so a retry with it needs no second entry.
    """
    store, proof = stream.store, logs.proof_of(stream.name, to_line(record))
    entry = structs.replace(entry, proof=proof, stream=stream.name, position=stream.position)
    missing = [Stream(store, name, stream.queue) for name in logs.logs_of(entry)]
    while missing:
        lines = []
        for log in missing:
            log.position = store.length(log.name)
            lines.append(logs.placed_after(logs.last_in(store, log.name, log.position), entry))
        writes = [log.post(line) for log, line in zip(missing, lines, strict=True)]
        missing = [log for log, write in zip(missing, writes, strict=True) if not log.finish(write)]
    return logs.logs_of(entry)


def witness(journal: Access, run_id: str) -> None:
    """Call this before deleting any stream of the run. Its true entries then need those streams no more."""
    log, evidence = journal.stream(logs.of_run(run_id)), Evidence(journal.store)
    entries: list[Audited] = []
    witnessed: set[str] = set()
    while True:
        for record in log.records():
            if isinstance(record, Witnessed):
                witnessed.update(record.proofs)
            elif isinstance(record, Audited) and record.stream and not record.stream.startswith(_NEVER_DELETED):
                entries.append(record)
        proofs = {entry.proof for entry in entries if entry.proof not in witnessed and evidence.is_on_record(entry)}
        if not proofs:
            if witnessed:
                log.flush()
            return
        if log.append(Witnessed(at=journal.clock.time(), proofs=sorted(proofs))):
            return


class Evidence:
    """Tells which entries are true. It remembers what it has read, so one serves one listing."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._searched: dict[str, set[str]] = {}
        self._witnessed: set[str] = set()
        self._run_logs: dict[str, Stream] = {}

    def is_true(self, entry: Audited) -> bool:
        if not entry.stream or entry.proof in self._witnessed or self.is_on_record(entry):
            return True
        # The witness is looked for last, since it is written before the line goes.
        log = self._run_logs.setdefault(entry.run, Stream(self._store, logs.of_run(entry.run)))
        self._witnessed.update(*(record.proofs for record in log.records() if isinstance(record, Witnessed)))
        return entry.proof in self._witnessed

    def is_on_record(self, entry: Audited) -> bool:
        name = entry.stream
        if any(entry.proof in _proofs(name, line) for line in self._store.read(name, entry.position, 1)):
            return True
        if name not in self._searched:  # Another writer may have got in first, or damage may have moved the line.
            self._searched[name] = {proof for line in self._store.walk(name) for proof in _proofs(name, line)}
        return entry.proof in self._searched[name]


def pieces(stream: str, line: bytes) -> list[tuple[Record, bytes]]:
    """The whole records in a line, each with the bytes that it was written as."""
    if record := whole(line):
        return [(record, line)]
    return [item for item in recover(line, stream, 0) if not isinstance(item, Damage)]


def _proofs(stream: str, line: bytes) -> Iterator[str]:
    return (logs.proof_of(stream, piece) for _, piece in pieces(stream, line))
