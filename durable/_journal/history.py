"""What the records of a run add up to: the calls that a new attempt must replay."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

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

EFFECT_KINDS = ("effect", "child")


class Unanswered(NamedTuple):
    """A keyless effect that never gave the run a result."""

    started: Started
    failed: bool
    """The run saw it fail, as opposed to dying in it."""
    step: Failed | None = None
    """It finished, but the step around it then failed. Only a repeat of that step is asking for it again."""


class Past:
    """What is on record of one call."""

    __slots__ = ("chunks", "error", "first", "loose", "outcome", "reopened", "started", "tries")

    def __init__(self, first: CallRecord) -> None:
        self.first = first
        self.started: Started | None = None
        self.outcome: Outcome | None = None
        self.chunks: list[bytes] = []
        self.error: Failed | None = None
        """The failure of its latest try, while it has tries left."""
        self.tries = 0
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
        self.approvals: dict[str, Started] = {}
        """Every approval that a gate parked. Nothing voids these, so a denial outlives its call."""
        self.keyless: dict[str, Unanswered] = {}
        """By key."""
        self.children: dict[str, None] = {}
        self.received: dict[str, tuple[str, str]] = {}
        """The name and id of the signal that each wait got."""
        self.twins = False
        self.last_call = ""
        self.after_loss: set[str] = set()
        """The first call of each scope after a damaged line. The lost record may have come just before it."""
        self._seen_since_loss: set[str] | None = None
        self._trying: dict[str, Past] = {}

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
            self._void(record)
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
            self._trying.clear()
            self.crashes = self.crashes + 1 if record.recovered else 0
        elif isinstance(record, Ended):
            self.ended = record
            while self._trying and (record.status == "suspended" or record.diverged):
                self._trying.popitem()[1].tries -= 1  # A try that stopped to wait neither failed nor was killed.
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
            self._trying.pop(call, None)
            self._retry(call, record.reopens)
        elif isinstance(record, Outcome):
            past.outcome = record
            if isinstance(record, Failed):
                self.keyless |= {each.key: Unanswered(each, True, record) for each in self._finished_keyless(call)}
            self._trying.pop(call, None)
            if isinstance(record, Returned) and record.signal:
                self.received[call] = (record.name, record.signal)
            else:
                self.received.pop(call, None)
        if past.started:
            self._track_keyless(past.started, record)

    def _started(self, past: Past, record: Started) -> None:
        past.started, past.outcome, past.chunks = record, None, []
        if record.tries:
            past.tries, self._trying[record.id] = record.tries, past
        if record.approval:
            self.approvals.setdefault(record.approval, record)
        if record.child:
            self.children[record.child] = None

    def _track_keyless(self, started: Started, latest: CallRecord) -> None:
        if started.keyless and isinstance(latest, Returned):
            self.keyless.pop(started.key, None)
        elif started.keyless and (isinstance(latest, Failed) or started.key not in self.keyless):
            self.keyless[started.key] = Unanswered(started, isinstance(latest, Failed))

    def _finished_keyless(self, scope: str) -> list[Started]:
        finished = (past.started for past in self.within(scope) if isinstance(past.outcome, Returned))
        return [started for started in finished if started and started.keyless]

    def holds_effect(self, past: Past) -> bool:
        return any(each.first.kind in EFFECT_KINDS for each in (past, *self.within(past.first.id)))

    def _retry(self, scope: str, ending: list[Ref], effect_follows: bool = False) -> bool:
        """Prepare the nested calls for another try, and say whether any failure among them was reopened.

        A failure that was caught and led to an effect stays, since another branch could repeat that effect.
        """
        pasts = [past for call in list(self.lanes.get(scope, ())) if (past := self.past((scope, call)))]
        effects = [place for place, past in enumerate(pasts) if self.holds_effect(past)]
        reopened = False
        for place, past in enumerate(pasts):
            call = past.first.id
            followed = (scope, call) not in ending and (effect_follows or bool(effects and effects[-1] > place))
            past.loose |= reopened or place not in effects
            if isinstance(past.outcome, Failed) and not followed:
                self._reopen(past)
                reopened = True
            if past.outcome is None:
                reopened |= self._retry(call, ending, followed)
        return reopened

    def _void(self, record: Voided) -> None:
        for ref in record.reopens:
            if past := self.past(ref):
                self._reopen(past)
        for ref in record.loosens:
            if past := self.past(ref):
                past.loose = True
        for scope, call in record.supersedes:
            self.lanes.get(scope, {}).pop(call, None)
            self._forget(call)

    def _reopen(self, past: Past) -> None:
        for started in self._finished_keyless(past.first.id):  # These will be replayed, and not asked for again.
            self.keyless.pop(started.key, None)
        past.outcome, past.error, past.chunks, past.tries, past.reopened = None, None, [], 0, True

    def _forget(self, call: str) -> None:
        self.received.pop(call, None)
        for nested in self.lanes.pop(call, ()):
            self._forget(nested)
