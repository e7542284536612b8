"""A key in a store: its stream, read into the key's table.

Every append asks the table first, and is conditional on nothing having been added since the state that was asked about.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from durable._format.lines import Damage
from durable._format.records import Accepted, Claimed, Finished, Record, Released, Settled, Stopped, Undone
from durable._journal import names
from durable._journal.stream import Stream
from durable._journal.writes import Write
from durable._model import keys as table
from durable._model.refusal import Refused
from durable.store import Listed, Liveness

State = Literal["free", "running", "done", "unknown", "released", "undone"]
"""A key's phase as users see it, where every way of having no outcome and no live sender is `unknown`."""


class Key:
    """A key as last read. It is free until it is read, and a claim that conflicts finds out otherwise.

    Any thread may use it, but only one at a time.
    """

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.key = stream.name.removeprefix(names.KEY)
        self.sender = Liveness.LAPSED
        self._known = table.KeyState()
        self._prepared: Write | None = None

    @property
    def state(self) -> State:
        match self._known.phase:
            case "silent" | "stopped" | "damaged":
                return "unknown"
            case phase:
                return phase

    @property
    def open(self) -> bool:
        return self.state in ("running", "unknown")

    @property
    def damaged(self) -> bool:
        return self._known.phase == "damaged"

    @property
    def claim(self) -> Claimed | None:
        return self._known.claim

    @property
    def stopped(self) -> Stopped | None:
        return self._known.stopped

    @property
    def outcome(self) -> Finished | Settled | None:
        return self._known.outcome

    @property
    def made_by(self) -> tuple[str, str] | None:
        """The run and the call that answer for the effect. None do if the claim only found another run's work."""
        if self.claim is None or (isinstance(self.outcome, Settled) and self.outcome.other_run):
            return None
        return self.claim.run, self.claim.call

    @property
    def undone(self) -> Undone | None:
        return self._known.undone

    @property
    def last(self) -> Record | None:
        return self._known.last

    @property
    def settlements(self) -> tuple[Settled, ...]:
        return self._known.settlements

    def refresh(self) -> Key:
        if self.damaged:  # If the loss has since been accepted, the records that it outweighed count again.
            self.stream, self._known = Stream(self.stream.store, self.stream.name, self.stream.queue), table.KeyState()
        self._read()
        while (claim := self.claim) and self._known.phase in ("running", "silent"):
            self.sender = self.stream.store.liveness(claim.holder)
            if self.sender is Liveness.ALIVE:
                self._known = table.observe(self._known, "sender alive")
                break
            self._known = table.observe(self._known, "sender gone")
            # The sender may have recorded its outcome and let go between the read and the question.
            self._read()
            if self.claim is claim:
                break
        if self.stream.losses:  # Until a loss is accepted, it outweighs even the whole records after it.
            self._known = table.observe(self._known, "damage")
        return self

    def may_close(self, claim: Claimed, record: Finished | Stopped | Released) -> bool:
        """Whether the sender of `claim` may still write this record, given what has been read."""
        return table.may_close(self._known, claim, record)

    def prepare(self, record: Record, after: Sequence[str] = ()) -> Write:
        """Queue an append, or raise `Refused`. Wait for it, then `apply` it if it was written, or else `refresh`."""
        if self._prepared and self._prepared.written in (None, True):
            # The table has not seen that record, so it would let a second claim follow a first.
            raise Refused(f"The key {self.key!r} has an earlier write that has not been applied.")
        table.require_writable(self._known, record)
        self._prepared = self.stream.post(record, _tag(record, self.stream.position), after)
        return self._prepared

    def apply(self, record: Record) -> None:
        """Note that the prepared record was written."""
        self._prepared = None
        self._known = table.read(self._known, record)
        if isinstance(record, Accepted):
            self.stream.accept(record)

    def append(self, record: Record, after: Sequence[str] = ()) -> bool:
        written = self.stream.finish(self.prepare(record, after))
        if written:
            self.apply(record)
        return written

    def tag_as_open(self) -> None:
        """For a damaged key, which had no tag if it had finished. The line is blank, so a restored key is unharmed."""
        stream = self.stream
        if stream.store.streams(stream.name, limit=1) != [Listed(names.OPEN_KEYS, stream.name)]:
            stream.retag(names.OPEN_KEYS)

    def _read(self) -> None:
        for item in self.stream.scan():
            if isinstance(item, Damage):
                self._known = table.observe(self._known, "damage")
            else:
                self._known = table.read(self._known, item[0])


def _tag(record: Record, position: int) -> str | None:
    """A finished key has no tag, so that no listing scans it, unless its outcome may be what a run waits for.

    No run is at rest on a key that holds only its first claim.
    """
    if isinstance(record, Accepted | Undone):
        return None
    if isinstance(record, Claimed | Stopped):
        return names.OPEN_KEYS
    return names.NEWS if position > 1 else ""
