"""A list that a run reads again and again while it grows, such as a chat's history, stored in linear space.

Each reading is stored as what it adds to an earlier one of the same lane. A replay has been given that one by then.
"""

from __future__ import annotations

from copy import deepcopy
from typing import Any

from durable._engine import context
from durable._format import identity

Packed = tuple[str | None, list[Any]]
"""The digest of the reading that it continues, and the items after those."""


class GrowingList:
    """Make it inside a run. A step returns `pack(items)`, and its caller gives the result to `unpack`.

    Args:
        name: Tells it from the lane's other lists.
    """

    def __init__(self, name: str) -> None:
        self._frame = frame = context.required("GrowingList")
        self._readings = frame.attempt.state(_Readings).setdefault((frame.lane.id, name), {})

    def pack(self, items: list[Any]) -> Packed:
        latest, known = next(reversed(self._readings.items()), (None, []))
        return (latest, items[len(known) :]) if items[: len(known)] == known else (None, items)

    def unpack(self, packed: Packed) -> list[Any]:
        earlier, added = packed
        if earlier and earlier not in self._readings:
            raise self._frame.diverge("it read a list such as a session's history, and now skips an earlier reading")
        items = self._readings[identity.digest(packed)] = (self._readings[earlier] if earlier else []) + deepcopy(added)
        return deepcopy(items)


class _Readings(dict[tuple[str, str], dict[str, list[Any]]]):
    """By lane and name, and then by digest."""
