"""What the records of a run add up to: the calls that a new attempt must replay."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from durable._format.lines import Damage, decode
from durable._format.records import (
    Began,
    CallRecord,
    CancelAsked,
    Chunk,
    Compensating,
    Drifted,
    Ended,
    Failed,
    Input,
    Marked,
    Opened,
    Outcome,
    Output,
    Record,
    Ref,
    Returned,
    Started,
    Voided,
)


class Past:
    """What is on record of one call."""

    __slots__ = ("chunks", "error", "first", "loose", "outcome", "reopened", "started")

    def __init__(self, first: CallRecord) -> None:
        self.first = first
        self.started: Started | None = None
        self.outcome: Outcome | None = None
        self.chunks: list[bytes] = []
        self.error: Failed | None = None
        """The failure of its latest try, while it has tries left."""
        self.reopened = False
        """Its failure was voided, so it gets a fresh budget of tries."""
        self.loose = False
        """A replay may use it, and need not."""


Entry = Past | bytes
"""A call that only returned, in order, stays the line it was read as. That keeps a long run small in memory."""


def unpacked(entry: Entry) -> Past:
    if isinstance(entry, Past):
        return entry
    record = decode(entry)
    assert isinstance(record, Returned)
    past = Past(record)
    past.outcome = record
    return past


class History:
    def __init__(self) -> None:
        self.opened: Opened | None = None
        self.input: Input | None = None
        self.output: Output | None = None
        self.began: Began | None = None
        self.ended: Ended | None = None
        """The end of the latest attempt, if it has one."""
        self.cancel: CancelAsked | None = None
        self.attempts = 0
        self.crashes = 0
        """Recoveries in a row that died and recorded nothing new."""
        self.lanes: dict[str, dict[str, Entry]] = {}
        """The calls of each scope, in the order of their first records."""
        self.drifted: dict[str, str] = {}
        self.marks: dict[str, Marked] = {}
        self.compensating: dict[str, Compensating] = {}
        self.approvals: dict[tuple[str, str], list[str]] = {}
        """Every approval that a gate parked, by name and digest. Nothing voids these, so a denial outlives its call."""
        self.keyless: dict[tuple[str, str], dict[str, bool]] = {}
        """Keys of keyless effects that never gave the run a result, and whether the run saw the call fail."""
        self.children: dict[str, None] = {}
        self.received: dict[str, tuple[str, str]] = {}
        """The name and id of the signal that each wait got."""
        self.twins = False
        self.last_call = ""
        self.after_loss: set[str] = set()
        """The first call of each scope after a damaged line. The lost record may have come just before it."""
        self._seen_since_loss: set[str] | None = None

    def load(self, items: Iterable[tuple[Record, bytes] | Damage]) -> History:
        for item in items:
            if isinstance(item, Damage):
                self._seen_since_loss = set()
            else:
                self.apply(*item)
        return self

    def apply(self, record: Record, line: bytes | None = None) -> None:
        if isinstance(record, CallRecord):
            self._call(record, line)
        elif isinstance(record, Chunk):
            if past := self.past((record.scope, record.id)):
                past.chunks.append(bytes(record.value))
        elif isinstance(record, Voided):
            self._void(record.reopens, record.supersedes)
        elif isinstance(record, Marked):
            self.marks[record.id] = record
        elif isinstance(record, Drifted):
            self.drifted[record.id] = record.recorded
        elif isinstance(record, Compensating):
            self.compensating[record.id] = record
        else:
            self._bracket(record)

    def past(self, ref: Ref) -> Past | None:
        lane = self.lanes.get(ref[0], {})
        if ref[1] not in lane:
            return None
        past = lane[ref[1]] = unpacked(lane[ref[1]])
        return past

    def within(self, scope: str) -> Iterator[Past]:
        """Every call nested in a scope, at any depth, less those that only returned."""
        for call, entry in list(self.lanes.get(scope, {}).items()):
            if isinstance(entry, Past):
                yield entry
            yield from self.within(call)

    def _bracket(self, record: Record) -> None:
        if isinstance(record, Opened):
            self.opened = record
        elif isinstance(record, Input):
            self.input = record
        elif isinstance(record, Output):
            self.output = record
        elif isinstance(record, CancelAsked):
            self.cancel = self.cancel or record
        elif isinstance(record, Began):
            self.began, self.ended, self.attempts = record, None, record.attempt
            self.crashes = self.crashes + 1 if record.recovered else 0
        elif isinstance(record, Ended):
            self.ended = record
            if record.status != "interrupted" or record.diverged:
                self.crashes = 0

    def _call(self, record: CallRecord, line: bytes | None) -> None:
        lane = self.lanes.get(record.scope)
        if lane is None:
            lane = self.lanes[record.scope] = {}
        call = self.last_call = record.id
        known = lane.get(call)
        if known is None and self._seen_since_loss is not None and not record.unordered:
            if record.scope not in self._seen_since_loss:
                self.after_loss.add(call)
            self._seen_since_loss.add(record.scope)
        if type(record) is Returned:
            self.crashes = 0
            if (
                line
                and known is None
                and not (record.unordered or record.twin or record.signal or record.kind == "effect")
            ):
                lane[call] = line
                return
        past = Past(record) if known is None else unpacked(known)
        if past.loose:
            del lane[call]  # It is being made anew, so it takes a new place in the order.
        lane[call] = past
        past.first, past.loose, past.reopened = record, False, False
        self.twins |= record.twin
        if isinstance(record, Started):
            self._started(past, record)
        elif isinstance(record, Failed) and record.retrying:
            past.error = record
            self._retry(call)
        elif isinstance(record, Outcome):
            past.outcome = record
            if isinstance(record, Returned) and record.signal:
                self.received[call] = (record.name, record.signal)
            else:
                self.received.pop(call, None)
        if past.started:
            self._track_keyless(past.started, record)

    def _started(self, past: Past, record: Started) -> None:
        past.started, past.outcome, past.chunks = record, None, []
        if record.approval:
            parked = self.approvals.setdefault((record.name, record.digest), [])
            if record.approval not in parked:
                parked.append(record.approval)
        if record.child:
            self.children[record.child] = None

    def _track_keyless(self, started: Started, latest: CallRecord) -> None:
        if started.keyless:
            keys = self.keyless.setdefault((started.name, started.digest), {})
            keys[started.key] = isinstance(latest, Failed) or keys.get(started.key, False)
            if isinstance(latest, Returned):
                del keys[started.key]

    def _retry(self, scope: str) -> bool:
        """Nested calls that failed are tried again. The next try must repeat only the effects before any failure."""
        failed = False
        for call in list(self.lanes.get(scope, ())):
            past = self.past((scope, call))
            assert past
            holds_effect = any(each.first.kind in ("effect", "child") for each in (past, *self.within(call)))
            past.loose |= failed or not holds_effect
            if isinstance(past.outcome, Failed):
                self._reopen(past)
                self._retry(call)
                failed = True
            elif past.outcome is None:
                failed |= self._retry(call)
        return failed

    def _void(self, reopens: list[Ref], supersedes: list[Ref]) -> None:
        for ref in reopens:
            if past := self.past(ref):
                self._reopen(past)
        for scope, call in supersedes:
            self.lanes.get(scope, {}).pop(call, None)
            self._forget(call)

    def _reopen(self, past: Past) -> None:
        past.outcome, past.error, past.chunks, past.reopened = None, None, [], True

    def _forget(self, call: str) -> None:
        self.received.pop(call, None)
        for nested in self.lanes.pop(call, ()):
            self._forget(nested)
