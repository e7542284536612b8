"""What a gate or an effect was asked for, and the terms on which it may run."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from msgspec import Raw, structs

from durable._declare.forms import Forms
from durable._declare.invocation import Invocation
from durable._declare.parameters import Values
from durable._engine.calls import Call
from durable._errors import NotRecordable
from durable._format import arguments, codec, identity
from durable._format.records import Started
from durable._journal.keys import Key
from durable._model.repeats import Repeats


@dataclass(frozen=True)
class Terms:
    invocation: Invocation
    """What is to run, with any amendment."""
    forms: Forms
    digest: str
    stored: Raw
    asked_digest: str
    asked: Raw
    amended: Raw | None = None
    approval: str = ""
    grant: str = ""
    finished_key: Key | None = None
    """The effect has already happened, so the gate asked nobody. The call may only take this key's outcome."""
    when_approved: Raw | None = None
    """The arguments as they were when the approval was spent."""

    @classmethod
    def asked_for(cls, call: Call, invocation: Invocation) -> Terms:
        """Freeze the arguments, before a callback or the body can change one in place."""
        digest = identity.combined(call.digests)
        parameters = invocation.boundary.parameters
        stored = _stored(call, invocation, call.digests, {})
        return cls(
            invocation, call.forms or Forms(parameters, invocation.values, call.digests), digest, stored, digest, stored
        )

    def amend(self, call: Call, changes: Values, raw: Raw) -> Terms:
        return replace(self.with_values(call, changes), amended=raw)

    def with_values(self, call: Call, changes: Values) -> Terms:
        invocation = self.invocation.changed(changes)
        parameters = invocation.boundary.parameters
        digests = parameters.digests(invocation.values)
        stored = _stored(call, invocation, digests, {})
        forms, digest = Forms(parameters, invocation.values, digests), identity.combined(digests)
        return replace(self, invocation=invocation, forms=forms, digest=digest, stored=stored)

    def stored_now(self, call: Call, secrets: arguments.Secrets) -> Raw:
        return _stored(call, self.invocation, self.forms.digests, secrets)

    def is_recorded_as(self, digest: str, values: Raw) -> bool:
        """Whether a claim or an approval with this digest and these values is for these arguments."""
        return digest == self.digest or self.forms.match(digest, codec.stored_fields(values))

    def start_fields(self) -> dict[str, Any]:
        fields = {"digest": self.asked_digest, "values": self.asked, "approval": self.approval, "grant": self.grant}
        return fields | ({"amended": self.amended, "amended_digest": self.digest} if self.amended else {})

    def as_record(self, call: Call) -> Started:
        """For comparing with earlier calls."""
        return call.record(Started, **self.start_fields())

    def repeated(self, call: Call, earlier: Repeats) -> list[str]:
        """The labels of the earlier calls that this one repeats, whichever form they were recorded in."""
        if not earlier.calls:
            return []
        record = structs.replace(self.as_record(call), args=identity.shortened(call.digests))
        found = earlier.repeated_by(record)
        asked = call.forms or self.forms
        for names in earlier.parameters.get(call.name, ()):
            for form in asked.among(names):
                if form not in (call.digests, self.forms.digests):
                    found += earlier.repeated_by(_in_form(record, form))
        return list(dict.fromkeys(found))

    def require_unchanged(self, call: Call) -> None:
        """Another thread or task can change a list or a dict in place while the call waits."""
        if not (self.approval or self.grant):
            return
        is_same = identity.combined(self.invocation.boundary.parameters.digests(self.invocation.values)) == self.digest
        if is_same and self.when_approved and call.inner is None:  # An earlier try of the body may have filled a cache.
            is_same = arguments.same(*map(codec.stored_tree, (self.when_approved, self.stored_now(call, {}))))
        if not is_same:
            raise call.diverge(f"an argument of {call.name} was changed in place after the call was approved")


def _stored(call: Call, invocation: Invocation, digests: dict[str, str], secrets: arguments.Secrets) -> Raw:
    try:
        return codec.encode(invocation.boundary.parameters.visible(invocation.values, digests), "arguments", secrets)
    except NotRecordable as error:
        raise NotRecordable(f"{call}: {error}") from error.__cause__


def _in_form(record: Started, form: dict[str, str]) -> Started:
    pairs = [[name, tree] for name, tree in codec.stored_fields(record.values).items() if name in form]
    values = codec.from_tree({"$": "dict", "of": pairs})
    return structs.replace(record, args=identity.shortened(form), digest=identity.combined(form), values=values)
