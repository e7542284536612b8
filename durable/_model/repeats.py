"""Whether a call asks for what an earlier one did. That is wider than identity, since a model may say 250 or 250.0.

A denial covers every repeat of its call, and a repeat of a keyless effect gets the same key. The index finds the
candidates without a scan, and `repeats` alone decides.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Any

from durable._format import codec
from durable._format.records import Started


def repeats(call: Started, earlier: Started) -> bool:
    if earlier.name != call.name:
        return False
    if _digests(call) & _digests(earlier):
        return True
    was, now = codec.stored_fields(earlier.values), codec.stored_fields(call.values)
    changed = (name for name in earlier.args | call.args if earlier.args.get(name) != call.args.get(name))
    return all(name in was and name in now and was[name] == now[name] for name in changed)


class Repeats:
    """Calls, each under a label: an approval's id, or a key."""

    def __init__(self) -> None:
        self.calls: dict[str, Started] = {}
        self.parameters: dict[str, set[frozenset[str]]] = {}
        """By name, each set of parameters that calls were recorded with."""
        self._unindexed: list[str] = []
        self._index: dict[Hashable, dict[str, None]] = {}

    def add(self, label: str, call: Started) -> None:
        self.calls[label] = call
        self.parameters.setdefault(call.name, set()).add(frozenset(call.args))
        self._unindexed.append(label)

    def discard(self, label: str) -> None:
        self.calls.pop(label, None)

    def repeated_by(self, call: Started) -> list[str]:
        """The labels of the calls that this one repeats."""
        unindexed, self._unindexed = self._unindexed, []
        for label in unindexed:
            for heading in _headings(self.calls[label]) if label in self.calls else ():
                self._index.setdefault(heading, {})[label] = None
        found: dict[str, None] = {}
        for heading in _headings(call):
            self._index[heading] = {label: None for label in self._index.get(heading, ()) if label in self.calls}
            found |= self._index[heading]
        return [label for label in found if repeats(call, self.calls[label])]


def _digests(call: Started) -> set[str]:
    return {call.digest, call.amended_digest} - {""}


def _headings(call: Started) -> Iterator[Hashable]:
    yield from ((call.name, digest) for digest in sorted(_digests(call)))
    yield call.name, _likeness(codec.plain(call.values))


def _likeness(value: Any) -> Hashable:
    """Equal for values that are equal, and for some that are not: order and blank fields are left out."""
    if isinstance(value, list):
        return frozenset(map(_likeness, value))
    if isinstance(value, dict):
        return frozenset((name, _likeness(item)) for name, item in value.items() if item)
    return value  # type: ignore[no-any-return]
