"""How a run stands, from the records that bracket its attempts.

    record       changes
    opened       what the run is
    input        its arguments
    began        an attempt holds it, and no end stands; a recovery counts as a crash until it makes progress
    output       its result
    ended        that end stands; any but an interruption is progress
    notified     the hooks know of the trouble in which that attempt ended
    cancel       it is cancelled, unless it has succeeded; the first one stands

No record is refused here, since any line may follow a lost one. The conditional append orders the writers.
"""

from __future__ import annotations

from msgspec import Struct
from msgspec.structs import replace

from durable._format.records import Began, CancelAsked, Ended, Input, Notified, Opened, Output, Record, Status, Wait


class RunState(Struct, frozen=True):
    opened: Opened | None = None
    input: Input | None = None
    output: Output | None = None
    began: Began | None = None
    ended: Ended | None = None
    """The end of the latest attempt, if it has one."""
    cancel: CancelAsked | None = None
    attempts: int = 0
    crashes: int = 0
    """Recoveries in a row that died and recorded nothing new."""
    notified: bool = False
    accepts_drift: bool = False
    """A retry asked for that, and no attempt has come to an end of its own since."""

    @property
    def status(self) -> Status:
        """As long as nobody holds it."""
        status = self.ended.status if self.ended else "interrupted"
        return "cancelled" if self.cancel and status != "succeeded" else status

    @property
    def budgets(self) -> list[str]:
        """The runs whose budgets it last drew on."""
        latest = self.began or self.opened
        return latest.budgets if latest else []

    @property
    def created(self) -> float:
        return self.opened.at if self.opened else 0.0


def after(run: RunState, record: Record) -> RunState:
    match record:
        case Opened():
            return replace(run, opened=record)
        case Input():
            return replace(run, input=record)
        case Began():
            before = 0 if record.progressed else run.crashes
            crashes = before + 1 if record.recovered else 0
            return replace(run, began=record, ended=None, attempts=record.attempt, crashes=crashes)
        case Output():
            return replace(run, output=record)
        case Ended():
            died = record.status == "interrupted" and not record.diverged
            gave_way = record.waits == [Wait("timer", until=0.0)] and not record.diverged  # As when it is drained.
            if record.limit() and not record.diverged:  # No attempt was made, so a recovery's count stands.
                died, gave_way = record.recovered, True
            return replace(
                run,
                ended=record,
                crashes=run.crashes if died else 0,
                notified=record.notified,
                accepts_drift=record.accept_drift or (run.accepts_drift and (died or gave_way)),
            )
        case Notified():
            return replace(run, notified=True)
        case CancelAsked():
            return replace(run, cancel=run.cancel or record)
    return run


def trouble(ended: Ended | None) -> tuple[object, ...]:
    """Why a person should hear of this end, if at all. Two ends with the same answer need one notice."""
    if ended is None:
        return ()
    if ended.set_aside:
        return ("set aside", ended.attempt)
    if ended.diverged:
        return ("blocked",)
    if ended.status == "failed":
        return ("failed", ended.attempt)
    return ("unknown", *keys) if (keys := ended.unknown_keys()) and not ended.cut else ()


def progressed(run: RunState) -> RunState:
    """A call has returned."""
    return replace(run, crashes=0)
