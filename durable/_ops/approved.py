"""An approval covers all that the body can see of its arguments, which is more than their digests do.

The approval holds the arguments whole. One that has the same digest now, and differs in some other way, is replaced by
the one on record, so the body runs with what the person approved. Where that cannot be done, the person is asked again.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from durable._declare import captured
from durable._engine.calls import Call
from durable._engine.context import outside_the_run
from durable._errors import NotRecordable
from durable._format import arguments, codec, identity
from durable._format.records import Parked
from durable._ops.terms import Terms

_LOST = object()


@dataclass(frozen=True)
class Outdated:
    """The approval does not cover the call as it is now."""

    name: str

    def __str__(self) -> str:
        return f"It was approved before, but {self.name!r} has changed since."


def shown(call: Call, terms: Terms) -> dict[str, str]:
    """A short digest of each attribute that the summary shows, since a property is in no stored argument."""
    gate = terms.invocation.boundary.gate
    if not (gate and gate.summary):
        return {}
    with outside_the_run(call):
        return captured.short_digests(gate.summary.attributes(terms.invocation.values))


def as_approved(call: Call, terms: Terms, parked: Parked) -> Terms | Outdated:
    """The terms with the arguments that were approved. Their digests are already known to be those on record."""
    if name := captured.differing(parked.captured, terms.invocation.boundary.parameters.captured):
        return Outdated(name)
    secrets: arguments.Secrets = {}
    recorded, asked = codec.stored_fields(parked.values), codec.stored_fields(terms.asked)
    changes = {}
    for name, tree in codec.stored_fields(terms.stored_now(call, secrets)).items():
        if name not in recorded or arguments.same(tree, recorded[name]):
            continue
        changes[name] = _restored(recorded[name], asked[name], call.digests[name], secrets)
        if changes[name] is _LOST and arguments.same(asked[name], recorded[name]):
            raise call.diverge(f"the argument {name!r} of {call.name} was changed in place while the call waited")
        if changes[name] is _LOST:
            return Outdated(name)
    if changes:
        terms = terms.with_values(call, changes)
    name = captured.differing(parked.shown, shown(call, terms)) if parked.shown else ""
    return Outdated(name) if name else terms


def _restored(recorded: Any, asked: Any, digest: str, secrets: arguments.Secrets) -> object:
    """The record may lack a part that the code now relies on, if it is of format 1 or its class has since changed."""
    try:
        value = arguments.rebuilt(recorded, secrets)
        is_whole = arguments.parts(asked) <= arguments.parts(codec.stored_tree(codec.encode(value, secrets={})))
        return value if is_whole and identity.digest(value) == digest else _LOST
    except NotRecordable:
        return _LOST
