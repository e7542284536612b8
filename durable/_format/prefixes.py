"""Digests of a list that grows from call to call, as a conversation does, without hashing its start again.

The digest is exactly `identity.digest`. A snapshot of each item shares the item's strings, so proving that the start is
unchanged is mostly pointer comparisons inside one `==`, and an edit in place is still seen.
"""

from __future__ import annotations

from hashlib import sha256
from typing import Any

from durable._errors import NotRecordable
from durable._format import identity
from durable._format.objects import MODEL, kind_of
from durable._format.trees import DEPTH_LIMIT, Walk

_SHORTEST = 4
_OPENING = 2
"""So many items tell one conversation from another."""
_CONVERSATIONS = 8


class _Number:
    """`==` alone would take 1 for 1.0 and for True."""

    __slots__ = ("value",)

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self.value) and other == self.value


class _Model:
    __slots__ = ("cls", "extra", "fields", "private")

    def __init__(self, model: Any, depth: int) -> None:
        self.cls = type(model)
        self.fields = _snapshot(model.__dict__, depth)
        self.extra = _snapshot(model.__pydantic_extra__, depth)
        self.private = _snapshot(model.__pydantic_private__, depth)

    def __eq__(self, other: Any) -> bool:
        return (
            type(other) is self.cls
            and self.fields == other.__dict__
            and self.extra == other.__pydantic_extra__
            and self.private == other.__pydantic_private__
        )


class _Other:
    """Anything else is simply walked again."""

    __slots__ = ("digest",)

    def __init__(self, value: object) -> None:
        self.digest = identity.digest(value)

    def __eq__(self, other: object) -> bool:
        return self.digest == identity.digest(other)


def _snapshot(value: Any, depth: int = 0) -> object:
    cls = type(value)
    if cls is str or value is None:
        return value
    if cls in (int, bool, float):
        return _Number(value)
    if depth < DEPTH_LIMIT:
        if cls is list:
            return [_snapshot(item, depth + 1) for item in value]
        if cls is dict and all(type(key) is str for key in value):
            return {key: item if type(item) is str else _snapshot(item, depth + 1) for key, item in value.items()}
        if kind_of(value.__class__) is MODEL:
            try:
                return _Model(value, depth + 1)
            except NotRecordable:  # Part of its state is no part of its digest.
                pass
    return _Other(value)


class _Conversation:
    def __init__(self) -> None:
        self.items: list[object] = []
        self.hashes = [sha256(b"[")]
        """The hash after each number of items."""

    def digest(self, value: list[Any]) -> str:
        items, hashes = self.items, self.hashes
        if items != value[: len(items)]:
            pairs = enumerate(zip(items, value, strict=False))
            same = next((place for place, (was, now) in pairs if was != now), len(value))
            del items[same:], hashes[same + 1 :]
        walk = Walk(canonical=True)
        for item in value[len(items) :]:
            longer = hashes[-1].copy()
            longer.update(b"," * bool(items))
            walk.hash_into(longer, item, 1)
            items.append(_snapshot(item))
            hashes.append(longer)
        closed = hashes[-1].copy()
        closed.update(b"]")
        return closed.hexdigest()[:32]


class Prefixes:
    """The lists that one attempt has digested lately."""

    def __init__(self) -> None:
        self._recent: dict[str, list[_Conversation]] = {}

    def digest(self, value: object, name: str) -> str:
        if type(value) is not list or len(value) < _SHORTEST:
            return identity.digest(value, name)
        recent = self._recent.pop(name, [])  # Taken out while in use, so threads never share one.
        try:
            opening = value[:_OPENING]
            found = next((each for each in recent if each.items[:_OPENING] == opening), None)
            conversation = found or _Conversation()
            # A list seen for the first time may never come again, so only its opening is worth a snapshot.
            digest = conversation.digest(value if found else opening)
        except Exception:
            return identity.digest(value, name)  # This names what is wrong.
        self._recent[name] = [conversation, *(each for each in recent if each is not found)][:_CONVERSATIONS]
        return digest if found else identity.digest(value, name)
