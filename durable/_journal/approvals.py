"""An approval in a store: its stream, read into the approval's table.

Every append asks the table first, and is conditional on nothing having been added since. So the first decision stands.
"""

from __future__ import annotations

from durable._errors import JournalCorrupt
from durable._format.records import Decided, Extended, Parked, Record, Spent
from durable._journal import names
from durable._journal.stream import Stream
from durable._model import approvals as table


class Request:
    """An approval as last read."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.id = stream.name.removeprefix(names.APPROVAL)
        self.records: list[Record] = []
        self._known = table.ApprovalState()

    @property
    def state(self) -> table.ApprovalState:
        return self._known

    @property
    def parked(self) -> Parked | None:
        return self._known.parked

    @property
    def decided(self) -> Decided | None:
        return self._known.decided

    @property
    def spent(self) -> Spent | None:
        return self._known.spent

    @property
    def notified(self) -> bool:
        return self._known.notified

    @property
    def expires(self) -> float | None:
        return self._known.expires

    def overdue(self, now: float) -> bool:
        return self._known.overdue(now)

    def refresh(self) -> Request:
        for record in self.stream.records():
            self._apply(record)
        return self

    def whole(self) -> Request:
        """Refuses to go on from damage, since the lost line may be a denial."""
        if self.stream.losses:
            raise JournalCorrupt(
                f"The approval {self.id} has a damaged record. Restore it, or accept the loss: durable verify --accept"
            )
        return self

    def append(self, record: Record, after: tuple[str, ...] = ()) -> bool:
        """Write the record, or else read what came first."""
        table.require_writable(self._known, record)
        written = self.stream.append(record, self._tag(record), after)
        if written:
            self._apply(record)
        else:
            self.refresh().whole()
        return written

    def decide(self, decision: Decided) -> Decided:
        """The decision that stands: an earlier one, the expiry, or this one."""
        while self.decided is None:
            self.append(Decided(at=decision.at, verdict="expired") if self.overdue(decision.at) else decision)
        return self.decided

    def expire_if_due(self, now: float) -> Request:
        while self.overdue(now):
            self.append(Decided(at=now, verdict="expired"))
        return self

    def _tag(self, record: Record) -> str | None:
        """An approval is tagged while it waits for a decision, and then until its run has seen the decision."""
        if isinstance(record, Parked):
            return "" if self.decided else names.approval_tag(record.at, table.read(self._known, record).expires)
        if isinstance(record, Extended) and self.parked:
            return names.approval_tag(self.parked.at, table.read(self._known, record).expires, names.EXTENDED_APPROVALS)
        return names.NEWS if isinstance(record, Decided) else None

    def _apply(self, record: Record) -> None:
        self.records.append(record)
        self._known = table.read(self._known, record)
