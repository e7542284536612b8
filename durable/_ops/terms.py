"""What a gate or an effect was asked for, and the terms on which it may run."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from msgspec import Raw

from durable._declare.invocation import Invocation
from durable._declare.parameters import Values
from durable._engine.calls import Call
from durable._format import identity
from durable._format.records import Started
from durable._journal.keys import Key


@dataclass(frozen=True)
class Terms:
    invocation: Invocation
    """What is to run, with any amendment."""
    digest: str
    stored: Raw
    asked_digest: str
    asked: Raw
    amended: Raw | None = None
    approval: str = ""
    grant: str = ""
    finished_key: Key | None = None
    """The effect has already happened, so the gate asked nobody. The call may only take this key's outcome."""

    @classmethod
    def asked_for(cls, call: Call, invocation: Invocation) -> Terms:
        """Freeze the arguments, before a callback or the body can change one in place."""
        digest = identity.combined(call.digests)
        stored = call.encode(invocation.boundary.parameters.visible(invocation.values, call.digests), "arguments")
        return cls(invocation, digest, stored, digest, stored)

    def amend(self, call: Call, changes: Values, raw: Raw) -> Terms:
        invocation = self.invocation.changed(changes)
        parameters = invocation.boundary.parameters
        digests = parameters.digests(invocation.values)
        stored = call.encode(parameters.visible(invocation.values, digests), "arguments")
        return replace(self, invocation=invocation, digest=identity.combined(digests), stored=stored, amended=raw)

    def start_fields(self) -> dict[str, Any]:
        fields = {"digest": self.asked_digest, "values": self.asked, "approval": self.approval, "grant": self.grant}
        return fields | ({"amended": self.amended, "amended_digest": self.digest} if self.amended else {})

    def as_record(self, call: Call) -> Started:
        """For comparing with earlier calls."""
        return call.record(Started, **self.start_fields())

    def require_unchanged(self, call: Call) -> None:
        """Another thread or task can change a list or a dict in place while the call waits."""
        if not (self.approval or self.grant):
            return
        if identity.combined(self.invocation.boundary.parameters.digests(self.invocation.values)) != self.digest:
            raise call.diverge(f"an argument of {call.name} was changed in place after the call was approved")
