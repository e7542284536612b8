"""A node's update, stored without what the state already holds.

A subgraph, a handoff and a `Send` each carry the whole history, so storing them as they are would be quadratic in the
turns. Most of their parts are in the state already. A replay has rebuilt that state by the time that
it reads the update, so such a part is stored as its place there.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from langchain_core.messages import BaseMessage
from langgraph.types import Command, Overwrite, Send

import durable
from durable.tools import stop_on_refusal

Writes = list[tuple[str, Any]]
"""Each is a channel and a value."""

_FEWEST_ITEMS = 3
_FEWEST_CHARACTERS = 200


@dataclass
class _Slice:
    """In a list, these items of a field. On its own, these characters of a field, and then `rest`."""

    field: str
    start: int
    stop: int
    rest: str = ""
    first_id: str | None = None
    """That of its first message. An accepted change to the graph's input may have moved it."""


@dataclass
class _Edit:
    """A field that is a dict, with these changes."""

    field: str
    changed: dict[Any, Any]
    removed: list[Any]


class Sources:
    """The fields that an update may refer to, as they were before the node ran.

    Args:
        fields: Shallow copies, which must be equal on every replay.
        changed: Gives the names of those whose items have since been changed in place.
        may_share: Whether an item of a list is the same on every replay.
    """

    def __init__(
        self,
        fields: Mapping[str, Any],
        changed: Callable[[], list[str]] = list,
        may_share: Callable[[object], bool] | None = None,
    ) -> None:
        self.fields = fields
        self._changed = changed
        self._may_share = may_share

    def pack(self, writes: Writes) -> list[list[Any]]:
        """A write may refer to an earlier one too, as each `Send` of a fan-out does to the list that it is from."""
        changed = self._changed()
        packer = _Packer({name: value for name, value in self.fields.items() if name not in changed}, self._may_share)
        packed = []
        for place, (channel, value) in enumerate(writes):
            packed.append([channel, packer.pack(value)])
            packer.add(f"+{place}", value)
        return packed

    def unpack(self, packed: list[list[Any]]) -> Writes:
        fields, writes = dict(self.fields), []
        for place, (channel, stored) in enumerate(packed):
            fields[f"+{place}"] = value = _unpack(stored, fields)
            writes.append((channel, value))
        return writes


class _Packer:
    def __init__(self, fields: dict[str, Any], may_share: Callable[[object], bool] | None) -> None:
        self._fields = fields
        self._may_share = may_share or (lambda item: True)
        self._unindexed = list(fields)
        self._places: dict[int | str, tuple[str, int]] = {}

    def add(self, field: str, value: object) -> None:
        if type(value) in (list, dict, str):
            self._fields[field] = value
            self._unindexed.append(field)

    def pack(self, value: Any) -> Any:
        if type(value) is list and len(value) >= _FEWEST_ITEMS:
            return self._list(value)
        if type(value) is dict and len(value) >= _FEWEST_ITEMS and (edit := self._edit(value)):
            return edit
        if type(value) is str and len(value) >= _FEWEST_CHARACTERS:
            return self._text(value)
        return _with_parts(value, self.pack)

    def _list(self, value: list[Any]) -> list[Any]:
        self._index()
        packed: list[Any] = []
        for item in value:
            last = packed[-1] if packed else None
            if type(last) is _Slice and not last.rest and self._is_at(last.field, last.stop, item):
                last.stop += 1
            elif (found := self._places.get(_id_of(item) or id(item))) and self._is_at(*found, item):
                packed.append(_Slice(found[0], found[1], found[1] + 1, first_id=_id_of(item)))
            else:
                packed.append(self.pack(item))
        return packed

    def _is_at(self, field: str, place: int, item: object) -> bool:
        source = self._fields[field]
        return type(source) is list and place < len(source) and _is_same(source[place], item) and self._may_share(item)

    def _index(self) -> None:
        for field in self._unindexed:
            for place, item in enumerate(self._fields[field] if type(self._fields[field]) is list else ()):
                self._places.setdefault(_id_of(item) or id(item), (field, place))
        self._unindexed.clear()

    def _edit(self, value: dict[Any, Any]) -> _Edit | None:
        for field, source in self._fields.items():
            if type(source) is not dict:
                continue
            changed = {key: item for key, item in value.items() if key not in source or not _is_same(source[key], item)}
            kept = [key for key in source if key in value]
            # The edit must give the keys in the same order, since a prompt may show them.
            if len(changed) <= len(value) / 2 and kept == list(value)[: len(kept)]:
                packed = {key: self.pack(item) for key, item in changed.items()}
                return _Edit(field, packed, [key for key in source if key not in value])
        return None

    def _text(self, value: str) -> object:
        for field, source in self._fields.items():
            if type(source) is str and len(source) >= _FEWEST_CHARACTERS and value.startswith(source):
                return _Slice(field, 0, len(source), value[len(source) :])
        return value


def _unpack(stored: Any, fields: dict[str, Any]) -> Any:
    if type(stored) is _Slice:
        return _sliced(stored, fields, str) + stored.rest
    if type(stored) is _Edit:
        if type(source := fields.get(stored.field)) is not dict:
            _refuse_missing(stored.field)
        removed = set(stored.removed)
        return {key: item for key, item in source.items() if key not in removed} | _unpack(stored.changed, fields)
    if type(stored) is not list:
        return _with_parts(stored, lambda part: _unpack(part, fields))
    items: list[Any] = []
    for part in stored:
        is_items = type(part) is _Slice and type(fields.get(part.field)) is list
        items += _sliced(part, fields, list) if is_items else [_unpack(part, fields)]
    return items


def _sliced(part: _Slice, fields: dict[str, Any], kind: type) -> Any:
    source: Any = fields.get(part.field)
    is_as_it_was = type(source) is kind
    if not is_as_it_was:
        _refuse_missing(part.field)
    start, length = part.start, part.stop - part.start
    if part.first_id and [part.first_id] != list(map(_id_of, source[start : start + 1])):
        start = next((place for place, item in enumerate(source) if _id_of(item) == part.first_id), start)
    if len(source) < start + length:
        _refuse_missing(part.field)
    return source[start : start + length]


def _is_same(known: Any, item: Any) -> bool:
    """`ToolNode` gives a deep copy of a tool's command. `==` alone would take 1 for True, or ask an array."""
    if known is item or type(known) is not type(item):
        return known is item
    if type(item) is dict:
        return list(known) == list(item) and all(map(_is_same, known.values(), item.values()))
    if type(item) is list:
        return len(known) == len(item) and all(map(_is_same, known, item))
    if isinstance(item, BaseMessage):
        return _is_same(vars(known), vars(item)) and _is_same(known.model_extra, item.model_extra)
    return type(item) in (str, int) and bool(known == item)


def _id_of(item: object) -> str | None:
    return item.id if isinstance(item, BaseMessage) else None


def _refuse_missing(field: str) -> NoReturn:
    with stop_on_refusal():
        raise durable.NotRecordable(
            f"A node's recorded update refers to part of the state's {field!r}, which the replay has not rebuilt. The "
            "run is unharmed. Put that field and its reducer back as they were, and run it again."
        )


def _with_parts(value: Any, convert: Callable[[Any], Any]) -> Any:
    """A copy of a value that may carry the state, with each of its parts converted."""
    if type(value) is dict:
        return {key: convert(item) for key, item in value.items()}
    if type(value) is list:
        return [convert(item) for item in value]
    if type(value) is Send:
        return Send(value.node, convert(value.arg), timeout=value.timeout)
    if type(value) is Command:
        return replace(value, update=convert(value.update), goto=convert(value.goto))
    return Overwrite(convert(value.value)) if type(value) is Overwrite else value


for _cls, _name in ((_Slice, "Slice"), (_Edit, "Edit")):
    durable.register(
        _cls,
        encode=lambda part: list(vars(part).values()),
        decode=lambda data, cls=_cls: cls(*data),  # type: ignore[misc]
        name=f"langgraph.{_name}",
    )
