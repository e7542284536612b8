"""A run that is recorded by hand, to and from the records of its stream."""

from __future__ import annotations

import json
from collections.abc import Iterable

from msgspec import Raw

from durable._errors import UsageError
from durable._events.shapes import VALID_KINDS, JournalEvent, RunMeta
from durable._format import codec
from durable._format.records import Began, Checkpointed, Ended, Noted, Opened, Record, Status
from durable._journal import names

_STATUS_OF_OUTCOME: dict[str, Status] = {"succeeded": "succeeded", "failed": "failed", "cancelled": "cancelled"}


def opened(run_id: str, at: float, agent: str, task: str, metadata: object) -> Opened:
    agent, task = names.storable(str(agent or "")), names.storable(str(task or ""))
    stored = _as_json(metadata or {}, "metadata")
    return Opened(at=at, root=run_id, seed="", agent=agent, task=task, metadata=stored, by_hand=True)


def began(at: float, attempt: int) -> Began:
    return Began(at=at, attempt=attempt, holder="")


def ended(at: float, attempt: int, outcome: str) -> Ended:
    status = _STATUS_OF_OUTCOME.get(outcome, "succeeded")
    return Ended(at=at, attempt=attempt, status=status, detail=names.storable(str(outcome)))


def checkpointed(at: float, checkpoint: str | None) -> Checkpointed:
    return Checkpointed(at=at, checkpoint=None if checkpoint is None else names.storable(str(checkpoint)))


def noted(event: JournalEvent, at: float) -> Noted:
    if event.kind not in VALID_KINDS:
        raise UsageError(f"There is no kind of event {event.kind!r}. Use one of: {', '.join(sorted(VALID_KINDS))}.")
    if abs(seq := int(event.seq)) >= 2**63:
        raise UsageError(f"The seq of an event in run {event.run_id!r} must fit in 64 bits.")
    payload = _as_json(event.payload, "payload")
    return Noted(at=at, seq=seq, kind=event.kind, payload=payload, created=float(event.created_at))


def is_by_hand(records: Iterable[Record]) -> bool:
    """Events may come before their run is opened, so the first record that is no event decides."""
    first = next((record for record in records if not isinstance(record, Noted)), None)
    return first is None or (isinstance(first, Opened) and first.by_hand)


def meta(run_id: str, records: Iterable[Record]) -> RunMeta | None:
    found = None
    for record in records:
        if isinstance(record, Opened):
            metadata = codec.decode(record.metadata, "metadata")
            found = RunMeta(run_id, record.agent, record.task, created_at=record.at, metadata=metadata)
        if found is None or not isinstance(record, Opened | Began | Ended | Checkpointed):
            continue
        found.updated_at = max(record.at, found.updated_at) if isinstance(record, Ended) else record.at
        if isinstance(record, Began):
            found.status = "running"
        elif isinstance(record, Ended):
            found.outcome = record.detail
            found.status = "done" if record.status == "succeeded" != record.detail else record.status
        elif isinstance(record, Checkpointed):
            found.checkpoint_id = record.checkpoint
    return found


def events(run_id: str, records: Iterable[Record]) -> list[JournalEvent]:
    """By `seq`. Within one, an event that was written again keeps the place of its first writing."""
    latest = {(record.seq, record.kind): record for record in records if isinstance(record, Noted)}
    return [
        JournalEvent(run_id, record.seq, record.kind, codec.decode(record.payload, "payload"), record.created)
        for record in sorted(latest.values(), key=lambda record: record.seq)
    ]


def _as_json(value: object, what: str) -> Raw:
    """Callers of this API expect JSON back: a tuple as a list, and what JSON lacks as its text."""
    return codec.encode(json.loads(json.dumps(value, default=str)), what)
