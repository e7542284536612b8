"""A value as a tree that JSON holds exactly, and back. What JSON lacks is `{"$": tag, "of": data}`."""

from __future__ import annotations

from enum import Enum
from math import isfinite
from typing import Any

import msgspec

from durable._format import credentials, error_parts, error_trees
from durable._format.classes import Refused, custom, custom_named, find, reference
from durable._format.error_trees import describe as describe
from durable._format.objects import kind_of, origin
from durable._format.stand_ins import LeftOut
from durable._format.standard import BUILDERS, CANONICAL, FORMS, SAME_AS

DEPTH_LIMIT = 100
ITEM_LIMIT = 10_000_000
SIZE_LIMIT = 128 * 2**20
TOO_LARGE = f"is larger than the limit of {SIZE_LIMIT // 2**20} MiB. Store it elsewhere and pass its address"
_INT_LIMIT = 2**63
sorted_json = msgspec.json.Encoder(order="sorted").encode


def is_bare(value: Any) -> bool:
    """Whether a value is its own tree, which spares the commonest ones a walk."""
    cls = type(value)
    if cls is str:
        return len(value) < 2**20 and bool(value.isascii())
    return -_INT_LIMIT <= value < _INT_LIMIT if cls is int else value is None


class Walk:
    """One pass over a value. A canonical pass, for digests, gives equal values the same tree."""

    __slots__ = ("canonical", "errors", "items", "size")

    def __init__(self, canonical: bool = False) -> None:
        self.canonical = canonical
        self.errors: list[error_trees.Enclosing] = []
        self.items = self.size = 0

    def tree(self, value: Any, depth: int = 0) -> Any:
        cls = type(value)
        if cls is str:
            self.size += len(value)
            if value.isascii() or _is_text(value):
                return value
        elif cls is dict:
            if all(type(key) is str and (key.isascii() or _is_text(key)) for key in value) and not self._reserved(
                value
            ):
                return self._dict(value, depth)
        elif cls is list:
            return self._list(value, depth)
        elif value is None or cls is bool:
            return value
        elif cls is int:
            if -_INT_LIMIT <= value < _INT_LIMIT:
                return value
        elif cls is float and not self.canonical and isfinite(value):
            return value
        return self._tagged(value, cls, depth)

    def _reserved(self, value: dict[str, Any]) -> bool:
        """A dict that would read as a tag, or as the start of a record to the recovery of merged lines."""
        return "$" in value or ("v" in value and "t" in value and not self.canonical)

    def _enter(self, items: int, depth: int) -> int:
        self.items += items
        if depth >= DEPTH_LIMIT:
            raise Refused(f"is nested deeper than the limit of {DEPTH_LIMIT} levels, or contains itself. Flatten it")
        if self.items > ITEM_LIMIT:
            raise Refused(f"takes the value past the limit of {ITEM_LIMIT:,} items. Store it elsewhere")
        if self.size > SIZE_LIMIT:
            raise Refused(TOO_LARGE)
        return depth + 1

    def _dict(self, value: dict[str, Any], depth: int) -> dict[str, Any]:
        depth = self._enter(len(value), depth)
        tree = {}
        try:
            for key, item in value.items():
                tree[key] = self.tree(item, depth)
        except Refused as refused:
            refused.path.append(f"[{key!r:.60}]")
            raise
        return tree

    def _list(self, value: list[Any], depth: int) -> list[Any]:
        depth = self._enter(len(value), depth)
        tree = []
        try:
            for item in value:
                tree.append(self.tree(item, depth))
        except Refused as refused:
            refused.path.append(f"[{len(tree)}]")
            raise
        return tree

    def _tagged(self, value: Any, cls: type, depth: int) -> Any:
        if entry := custom.get(cls):
            data = (entry.digest if self.canonical else entry.encode)(value)
            return {"$": f"custom {entry.name}", "of": self._list([self._masked(data)], depth)[0]}
        if self.canonical and cls in SAME_AS:
            return self.tree(SAME_AS[cls](value), depth)
        if self.canonical and isinstance(value, str) and isinstance(value, Enum):
            return self.tree(str.__str__(value), depth)  # It equals its text, and SDKs take either.
        if form := FORMS.get(cls):
            take_apart = CANONICAL.get(cls, form.take_apart) if self.canonical else form.take_apart
            data = take_apart(value)
            tree = self.tree(data if cls is bytes else self._masked(data), depth)  # Bytes are already in base64.
            return {
                "$": form.tag,
                "of": sorted(tree, key=sorted_json) if self.canonical and cls in (set, dict) else tree,
            }
        if self.errors and (part := error_parts.take_apart(value, for_digest=self.canonical)):
            return {"$": part[0], "of": self.tree(self._masked(part[1]), depth)}
        if kind := kind_of(cls):
            data = (kind.canonical if self.canonical else kind.take_apart)(value)
            try:
                return {"$": f"{kind.tag} {self._name(origin(cls))}", "of": self.tree(self._masked(data), depth)}
            except Refused as refused:
                if refused.path and refused.path[-1].startswith("['"):
                    refused.path[-1] = "." + refused.path[-1][2:-2]
                raise
        if isinstance(value, BaseException):
            return {"$": f"exception {self._name(cls)}", "of": error_trees.tree_of(value, self, self._enter(1, depth))}
        if self.errors and not self.canonical:
            return error_trees.left_out(value, self)
        advice = "Await it, in an `async def`" if hasattr(cls, "__await__") else "Convert it, or use durable.register"
        raise Refused(f"is a {cls.__module__}.{cls.__qualname__}, which has no stored form. {advice}")

    def _masked(self, data: Any) -> Any:
        """The parts of an object, less any credential if the object is part of an error that is to be stored."""
        return credentials.masked_value(data) if self.errors and not self.canonical else data

    def _name(self, cls: type) -> str:
        return cls.__qualname__ if self.canonical else reference(cls)


def value_of(tree: Any) -> Any:
    if type(tree) is list:
        return [value_of(item) if type(item) in (list, dict) else item for item in tree]
    if type(tree) is not dict:
        return tree
    if "$" not in tree:
        return {key: value_of(item) if type(item) in (list, dict) else item for key, item in tree.items()}
    tag, _, name = tree["$"].partition(" ")
    if tag == "exception":
        return error_trees.error_of(name, tree["of"], value_of)
    if tag == error_trees.LEFT_OUT:
        return LeftOut(*tree["of"])
    if not name:
        return BUILDERS[tag](value_of(tree["of"]))
    if tag == "custom":
        if name not in custom_named:
            raise Refused(f"needs the class registered as {name!r}. Call durable.register for it before the run")
        return custom_named[name].decode(value_of(tree["of"]))
    if tree["$"] in error_parts.TAGS:
        return error_parts.build(tree["$"], value_of(tree["of"]))
    cls = find(name)
    kind = kind_of(cls)
    if kind is None or kind.tag != tag:
        raise Refused(f"was recorded as the {tag} {name!r}, and that class is not one")
    return kind.build(cls, value_of(tree["of"]))


def _is_text(value: str) -> bool:
    try:
        value.encode()
    except UnicodeEncodeError:
        return False
    return True
