"""What the records of a key add up to."""

from __future__ import annotations

from typing import Literal

from durable._format.lines import Damage
from durable._format.records import Claimed, Finished, Record, Released, Settled, Stopped, Undone
from durable._journal import names
from durable._journal.stream import Stream
from durable.store import Liveness

State = Literal["free", "running", "done", "unknown", "released", "undone"]


class Key:
    """A key as last read. Every write is conditional on nothing having been added since."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.key = stream.name.removeprefix(names.KEY)
        self.state: State = "free"
        self.claim: Claimed | None = None
        self.stopped: Stopped | None = None
        self.outcome: Finished | Settled | None = None
        self.undone: Undone | None = None
        self.sender = Liveness.LAPSED
        self.last: Record | None = None
        self.damaged = False
        """A line is lost, and nothing whole since says how the effect ended."""

    def refresh(self) -> Key:
        self._read()
        if self.claim and self.state in ("running", "unknown") and not (self.stopped or self.damaged):
            claim, self.sender = self.claim, self.stream.store.liveness(self.claim.holder)
            self.state = "running" if self.sender is Liveness.ALIVE else "unknown"
            # The sender may have recorded its outcome and let go between the read and the question.
            if self.sender is not Liveness.ALIVE and self._read() and self.claim is not claim:
                return self.refresh()
        if self.stream.losses:
            self.state, self.damaged = "unknown", True
        return self

    @property
    def open(self) -> bool:
        return self.state in ("running", "unknown")

    def append(self, record: Record) -> bool:
        written = self.stream.append(record, tag_for(record))
        if written:
            self.apply(record)
        return written

    def apply(self, record: Record) -> None:
        self.last = record
        if isinstance(record, Claimed):
            self.state, self.claim, self.stopped, self.outcome = "running", record, None, None
        elif isinstance(record, Stopped):
            self.state, self.stopped = "unknown", record
            return
        elif isinstance(record, Finished) or (isinstance(record, Settled) and record.done):
            self.state, self.outcome = "done", record
        elif isinstance(record, Released | Settled):
            self.state = "released"
        elif isinstance(record, Undone):
            self.state, self.undone = "undone", record
        else:
            return
        self.damaged = False

    def _read(self) -> bool:
        before = self.stream.position
        for item in self.stream.scan():
            if isinstance(item, Damage):
                self.state, self.damaged = "unknown", True
            else:
                self.apply(item[0])
        return self.stream.position > before


def tag_for(record: Record) -> str:
    """Only keys with no outcome are tagged, so that listing them never scans the finished ones."""
    return names.OPEN_KEYS if isinstance(record, Claimed | Stopped) else ""
