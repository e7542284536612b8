"""What each record of a run tells someone who follows it. It is a pure fold, so every process numbers entries alike.

    record                          tells
    began                           the run's status; a reset for each stream that was left unfinished
    ended, cancel                   the run's status, and that of the calls which the end leaves unfinished
    started                         a reset, if the call has given values; the status of a tool, gate or effect
    chunk                           a value
    returned, failed                the status of a tool, gate or effect
    voided, a failed try            a reset for each call that loses its outcome, once the run goes on

A status is told only when it changes. A reset does not wait for its call to be made again, since the new call may have
other arguments, and so another id.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

from msgspec import Raw

from durable._format.chunks import Stored, stored_after
from durable._format.records import Began, CallRecord, Chunk, Ended, Failed, Outcome, Record, Started, Voided
from durable._model import runs

_LEFT_AS = {"suspended": "waiting", "cancelled": "cancelled"}


class News(NamedTuple):
    """The last two kinds are for the follower's own books: a call gives no more values, or a child has succeeded."""

    kind: Literal["value", "reset", "call", "status", "last value", "child returned"]
    call: str = ""
    name: str = ""
    value: str | Stored | None = None


class Teller:
    def __init__(self) -> None:
        self.run = runs.RunState()
        self.awaited_children: dict[str, str] = {}
        """For each call to a child that has no outcome, the child's id."""
        self._status = ""
        self._names: dict[str, str] = {}
        self._nested: dict[str, list[str]] = {}
        self._chunks: dict[str, list[Stored]] = {}
        self._statuses: dict[str, str] = {}
        self._in_flight: dict[str, Started] = {}
        self._by_key: dict[str, Started] = {}
        self._approvals: set[str] = set()
        self._streaming: dict[str, None] = {}
        self._void: list[str] = []
        """Calls whose values are taken back when the run goes on. What it said while it failed stands until then."""

    @property
    def has_ended(self) -> bool:
        return self._status in ("succeeded", "failed", "cancelled")

    def tell(self, record: Record) -> Iterator[News]:
        if isinstance(record, Began | Started):
            void, self._void = [*self._void, *(self._streaming if isinstance(record, Began) else ())], []
            for call in void:
                yield from self._reset(call)
        match record:
            case Chunk():
                if record.name:  # A preview's step may have no start on record.
                    self._name(record)
                yield from self._chunk(record.id, record.value)
            case Started():
                yield from self._started(record)
            case Failed(retrying=True):
                self._void += [call for _, call in record.reopens]
            case Outcome():
                yield from self._finished(record)
            case Voided():
                self._void += [call for _, call in record.reopens]
                self._supersede([call for _, call in record.supersedes])
            case _:
                yield from self._bracket(record)

    def _chunk(self, call: str, value: Raw) -> Iterator[News]:
        self._streaming[call] = None
        earlier = self._chunks.setdefault(call, [])
        earlier.append(stored_after(earlier, value))
        yield News("value", call, self._names.get(call, ""), earlier[-1])

    def _name(self, record: Started | Chunk) -> None:
        if record.id not in self._names:
            self._nested.setdefault(record.scope, []).append(record.id)
        self._names[record.id] = record.name

    def _started(self, record: Started) -> Iterator[News]:
        self._name(record)
        yield from self._reset(record.id)
        if record.child:
            self.awaited_children[record.id] = record.child
        if record.kind in ("tool", "effect") or record.digest:
            # The first line that names an approval only parks the call.
            is_parked = record.approval and record.approval not in self._approvals
            self._approvals.add(record.approval)
            self._in_flight[record.id] = self._by_key[record.key] = record
            yield from self._call(record, "waiting" if is_parked else "in flight")

    def _finished(self, record: Outcome) -> Iterator[News]:
        self._in_flight.pop(record.id, None)
        if record.id in self._streaming:
            del self._streaming[record.id]
            yield News("last value", record.id)
        child = self.awaited_children.pop(record.id, None)
        if child and not isinstance(record, Failed):
            yield News("child returned", value=child)
        if record.kind in ("tool", "effect") or record.id in self._statuses:
            how = record.how if isinstance(record, Failed) else "done"
            yield from self._call(record, "failed" if how == "raised" else how)

    def _bracket(self, record: Record) -> Iterator[News]:
        run = self.run = runs.after(self.run, record)
        if isinstance(record, Ended):
            for wait in record.waits:
                if wait.on == "key" and (call := self._by_key.get(wait.ref)):
                    self._in_flight.pop(call.id, None)
                    yield from self._call(call, "unknown")
            left_as = "interrupted" if record.cut_bodies else _LEFT_AS.get(record.status, "interrupted")
            for call in self._in_flight.values():
                if self._statuses[call.id] != "waiting" or record.status == "cancelled":
                    yield from self._call(call, left_as)
        is_begun = run.began or (run.opened and run.opened.by_hand)
        status = run.status if run.ended else "running" if is_begun else ""
        if status != self._status:
            self._status = status
            yield News("status", name=run.opened.workflow if run.opened else "", value=status)

    def _call(self, record: CallRecord, status: str) -> Iterator[News]:
        if self._statuses.get(record.id) != status:
            self._statuses[record.id] = status
            yield News("call", record.id, record.name, status)

    def _reset(self, call: str) -> Iterator[News]:
        self._streaming.pop(call, None)
        if self._chunks.pop(call, None):
            yield News("reset", call, self._names.get(call, ""))

    def _supersede(self, calls: list[str]) -> None:
        for call in calls:
            self._void.append(call)
            self._in_flight.pop(call, None)
            self._supersede(self._nested.get(call, []))
