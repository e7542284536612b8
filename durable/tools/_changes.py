"""Noticing a change in place to a framework's shared state, which a replay would go on without."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from durable._format.snapshots import Snapshot, Snapshots, is_immutable


class StateWatch:
    """Watches the fields of one state as it grows. A list that has only grown costs little to watch again."""

    def __init__(self) -> None:
        self._snapshots = Snapshots()
        self._fields: dict[str, Snapshot] = {}

    def start(self, fields: Mapping[str, Any]) -> None:
        """Count changes from now on. Nothing else may use the watch meanwhile."""
        self._fields = {
            name: self._snapshots.take(value, name)
            for name, value in fields.items()
            if not is_immutable(value.__class__)
        }

    def changed(self) -> list[str]:
        """The fields in which a list, a dict, a set, a dataclass or a model has been changed."""
        return [name for name, snapshot in self._fields.items() if snapshot.changed()]

    def is_changed_only_in(self, name: str, value: object) -> bool:
        """Whether each part of that field which has changed is also a part of `value`."""
        return all(map(Snapshot().add(value).holds, self._fields[name].changed()))
