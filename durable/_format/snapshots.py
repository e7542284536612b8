"""Noticing that a value may have been changed in place, without digesting it again.

A snapshot lists every container in the value beside a shallow copy. A copy shares its items with the original, so one
`==` over the two lists is mostly pointer comparisons. It can raise a false alarm, which a digest then settles.
"""

from __future__ import annotations

from collections import deque
from datetime import date, time, timedelta, tzinfo
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import lru_cache
from operator import is_
from pathlib import PurePath
from types import NoneType
from typing import Any
from uuid import UUID

from durable._format import state
from durable._format.objects import is_subclass

_IMMUTABLE = (
    str, int, float, NoneType, bytes, complex, range, Decimal, Fraction, date, time, timedelta, tzinfo, UUID, PurePath,
    Enum, type,
)  # fmt: skip
_SHORTEST_KEPT = 8


@lru_cache(4096)
def is_immutable(cls: type) -> bool:
    if _adds_attributes(cls):
        return issubclass(cls, Enum | tzinfo)
    return issubclass(cls, _IMMUTABLE)


@lru_cache(4096)
def _adds_attributes(cls: type) -> bool:
    """Whether it extends a built-in type, and has room for attributes beside its contents."""
    return is_subclass(cls) and bool(cls.__dictoffset__ or state.slots(cls))


class Snapshot:
    def __init__(self) -> None:
        self._containers: list[Any] = []
        self._copies: list[Any] = []
        self._seen: set[int] = set()
        self._is_opaque = False
        """It holds an object whose state cannot be seen."""

    def may_have_changed(self) -> bool:
        try:
            return self._is_opaque or self._containers != self._copies
        except Exception:  # An item was replaced by one that refuses to be compared, such as an array.
            return True

    def changed(self) -> list[Any]:
        """The containers that are known to have changed."""
        if not self.may_have_changed():
            return []
        return [each for each, copy in zip(self._containers, self._copies, strict=True) if _differs(each, copy)]

    def holds(self, container: object) -> bool:
        return id(container) in self._seen

    def add(self, value: Any) -> Snapshot:
        pending = [value]
        while pending:
            each = pending.pop()
            if not is_immutable(each.__class__) and id(each) not in self._seen:
                pending += self._parts(each)
        return self

    def _parts(self, value: Any) -> list[Any]:
        cls: type = type(value)
        if not _adds_attributes(cls):
            return self._contents(value)
        self._seen.add(id(value))
        self._is_opaque |= bool(state.slots(cls))
        attributes = [vars(value)] if cls.__dictoffset__ else []
        return attributes if isinstance(value, _IMMUTABLE) else attributes + self._contents(value)

    def _contents(self, value: Any) -> list[Any]:
        if isinstance(value, tuple | frozenset):
            return list(value)
        plain: Any
        for plain in (dict, list, set, deque, bytearray):
            if isinstance(value, plain):
                self._seen.add(id(value))
                self._containers.append(value)
                self._copies.append(copy := plain(value))
                return list(copy.values() if plain is dict else () if plain is bytearray else copy)
        if hasattr(value, "__pydantic_fields_set__"):
            # Such a model gets a new `__dict__` on each assignment, so the one that is kept here would show nothing.
            self._is_opaque |= bool(value.model_config.get("validate_assignment"))
            return [vars(value), value.__pydantic_extra__, value.__pydantic_private__]
        if hasattr(value, "__dataclass_fields__") and hasattr(value, "__dict__"):
            return [vars(value)]
        self._is_opaque = True
        return []


class _OfAList(Snapshot):
    def __init__(self, items: Snapshot, value: list[Any]) -> None:
        self._items, self._list, self._copy = items, value, list(value)

    def may_have_changed(self) -> bool:
        return not self._has_the_same_items() or self._items.may_have_changed()

    def changed(self) -> list[Any]:
        return self._items.changed() + ([] if self._has_the_same_items() else [self._list])

    def _has_the_same_items(self) -> bool:
        return len(self._list) == len(self._copy) and all(map(is_, self._list, self._copy))


def _differs(container: Any, copy: Any) -> bool:
    try:
        return bool(container != copy)
    except Exception:
        return True


class Snapshots:
    """An attempt's snapshots. That of a list which grows from call to call, like a conversation, is extended."""

    def __init__(self) -> None:
        self._recent: dict[str, tuple[list[Any], Snapshot]] = {}

    def take(self, value: object, name: str) -> Snapshot:
        if type(value) is not list or len(value) < _SHORTEST_KEPT:
            return Snapshot().add(value)
        known, items = self._recent.pop(name, ([], Snapshot()))
        if len(known) > len(value) or not all(map(is_, known, value)) or items.may_have_changed():
            known, items = [], Snapshot()
        self._recent[name] = (list(value), items.add(tuple(value[len(known) :])))
        return _OfAList(items, value)
