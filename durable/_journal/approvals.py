"""What the records of an approval, and of a standing grant, add up to."""

from __future__ import annotations

from durable._errors import JournalCorrupt
from durable._format.classes import same_module
from durable._format.records import Decided, Extended, Granted, Notified, Parked, Record, Revoked, Spent
from durable._journal import names
from durable._journal.stream import Stream


class Request:
    """An approval as last read."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.id = stream.name.removeprefix(names.APPROVAL)
        self.parked: Parked | None = None
        self.decided: Decided | None = None
        self.spent: Spent | None = None
        self.notified = False
        self.expires: float | None = None
        self.records: list[Record] = []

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
        tag = None
        if isinstance(record, Parked | Decided):
            tag = "" if self.decided or isinstance(record, Decided) else names.approval_tag(record.at)
        written = self.stream.append(record, tag, after)
        if written:
            self._apply(record)
        else:
            self.refresh().whole()
        return written

    def overdue(self, now: float) -> bool:
        return self.decided is None and self.expires is not None and now >= self.expires

    def decide(self, decision: Decided) -> Decided:
        """The decision that stands: an earlier one, the expiry, or this one."""
        while self.decided is None:
            self.append(Decided(at=decision.at, verdict="expired") if self.overdue(decision.at) else decision)
        return self.decided

    def expire_if_due(self, now: float) -> Request:
        while self.overdue(now):
            self.append(Decided(at=now, verdict="expired"))
        return self

    def _apply(self, record: Record) -> None:
        self.records.append(record)
        if isinstance(record, Parked | Extended):
            self.expires = None if record.lifetime is None else record.at + record.lifetime
        if isinstance(record, Parked):
            self.parked = record
        elif isinstance(record, Decided):
            self.decided = self.decided or record
        elif isinstance(record, Spent):
            self.spent = record
        elif isinstance(record, Notified):
            self.notified = True


class Standing:
    """A standing grant as last read."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.id = stream.name.removeprefix(names.GRANT)
        self.granted: Granted | None = None
        self.revoked: Revoked | None = None
        self.uses = 0

    def refresh(self) -> Standing:
        for record in self.stream.records():
            if isinstance(record, Granted):
                self.granted = record
            elif isinstance(record, Revoked):
                self.revoked = record
            self.uses += isinstance(record, Spent)
        return self

    def live(self, now: float) -> bool:
        """A lost line voids the grant for good, accepted or not, since it may have been the revocation."""
        lost = any(not damage.torn for damage in self.stream.damage)
        return self.granted is not None and now < self.granted.expires and not (self.revoked or lost)

    def covers(self, name: str, module: str, scope: str) -> bool:
        granted = self.granted
        return bool(granted and (granted.name, granted.scope) == (name, scope) and same_module(granted.module, module))
