"""The forms in which one call may be on record, since digests never change and code does.

A record may lack a parameter that has been added since, if the call leaves that at its default. It may know `self` by
its class alone, from before the object had a `__durable_id__` or was ignored. A record that has a parameter is always
compared on it, so a changed default is another call.
"""

from __future__ import annotations

from collections.abc import Collection

from durable._declare.parameters import Parameters, Values, anonymous_digest
from durable._format import identity

Digests = dict[str, str]


class Forms:
    __slots__ = ("_class", "_parameters", "digests")

    def __init__(self, parameters: Parameters, values: Values, digests: Digests) -> None:
        self.digests = digests
        """The form in which the call is recorded today."""
        self._parameters = parameters
        self._class: type | None = None
        if parameters.receiver in values:
            receiver = values[parameters.receiver]
            self._class = receiver if isinstance(receiver, type) else type(receiver)

    def among(self, names: Collection[str]) -> list[Digests]:
        """Its forms in a record that has the parameters `names`."""
        parameters = self._parameters
        kept = {
            name: digest
            for name, digest in self.digests.items()
            if name in names or not parameters.is_digest_of_default(name, digest)
        }
        anonymous = self.anonymous(kept)
        return [kept] if anonymous == kept else [kept, anonymous]

    def anonymous(self, digests: Digests) -> Digests:
        """These digests, as an object with no id would give them."""
        receiver = self._parameters.receiver
        return (
            digests | {receiver: anonymous_digest(self._class.__qualname__)}
            if receiver and self._class is not None
            else digests
        )

    def match(self, digest: str, names: Collection[str]) -> bool:
        """Whether a record with this digest, of the parameters `names`, is of this call."""
        return any(identity.combined(form) == digest for form in self.among(names))
