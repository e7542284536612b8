"""A value as a tree that JSON holds exactly, and back. What JSON lacks is `{"$": tag, "of": data}`."""

from __future__ import annotations

from collections import Counter, OrderedDict
from enum import Enum
from hashlib import sha256
from math import isfinite
from typing import Any

from durable._format import credentials, error_parts, error_trees, libraries
from durable._format.classes import Refused, custom, custom_named, find, reference
from durable._format.error_trees import describe as describe
from durable._format.generics import origin
from durable._format.objects import SINCE_FORMAT_1, SUBCLASS, Kind, is_secret, is_subclass, kind_of
from durable._format.pieces import AT_ONCE, pieces, sorted_json
from durable._format.stand_ins import LeftOut
from durable._format.standard import BUILDERS, FORMS, SAME_AS, Form, is_a_bare_offset

DEPTH_LIMIT = 100
ITEM_LIMIT = 10_000_000
SIZE_LIMIT = 128 * 2**20
DIGEST_LIMIT = 4096 * 2**20
_TAG_SIZE = len('{"$":"set","of":}')
_SHORT = 2**16
_INT_LIMIT = 2**63
_HOLD_ANYTHING = ("tuple", "set", "frozenset", "dict", "ordereddict", "namedtuple", "dataclass", "model", "attrs")
_TAKE_ATTRIBUTES = (OrderedDict, Counter)
"""Their own forms hold only their items, which is all that their digests cover."""
_tags: dict[type, str] = {}
"""Those of the classes that are known to be rebuildable."""


def too_large(limit: int) -> Refused:
    return Refused(f"is larger than the limit of {limit // 2**20:,} MiB. Store it elsewhere and pass its address")


def is_bare(value: Any) -> bool:
    """Whether a value is its own tree, which spares the commonest ones a walk."""
    cls = type(value)
    if cls is str:
        return len(value) < 2**20 and bool(value.isascii())
    return -_INT_LIMIT <= value < _INT_LIMIT if cls is int else value is None


class HoldsSecret(Refused):
    def __init__(self) -> None:
        super().__init__("is a secret, which is never stored. Fetch it where it is used, or pass it as an argument")


class Walk:
    """One pass over a value. A canonical pass, for digests, gives equal values the same tree.

    A tree shares its text and its bytes with the value, so it is small however large its JSON would be.
    """

    __slots__ = ("canonical", "errors", "items", "later_kinds", "left_out", "limit", "open", "secrets", "size")

    def __init__(self, canonical: bool = False, secrets: dict[str, object] | None = None) -> None:
        self.canonical = canonical
        self.secrets = secrets
        """Given for the arguments of a gate or an effect, it collects each secret under the digest that is stored.

        No replay is given those arguments, so state that is beyond their digest may be left out if it has no form.
        """
        self.errors: list[error_trees.Enclosing] = []
        self.left_out = 0
        """How many parts of errors have had no stored form."""
        self.later_kinds = True
        """Whether it takes the kinds of value that format 1 refused."""
        self.items = self.size = 0
        self.open: tuple[int, ...] = ()
        """The objects whose optional attributes are being walked."""
        self.limit = DIGEST_LIMIT if canonical else SIZE_LIMIT

    def tree(self, value: Any, depth: int = 0) -> Any:
        cls = type(value)
        if cls is str:
            self.size += len(value)
            if value.isascii() or self._is_text(value):
                return value
        elif cls is dict:
            if self._has_plain_keys(value):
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

    def hash_into(self, hasher: Any, value: object, depth: int = 0) -> None:
        """Feed a hash the JSON of the value's canonical tree."""
        before = self.size
        tree = self.tree(value, depth)
        if self.size - before <= AT_ONCE:
            hasher.update(sorted_json(tree))
            return
        self.require_room()
        for piece in pieces(tree, sort=True):
            hasher.update(piece)

    def require_room(self, more: int = 0) -> None:
        if self.size + more > self.limit:
            raise too_large(self.limit)

    def _is_text(self, value: str) -> bool:
        """Whether it has no lone surrogate."""
        if len(value) <= _SHORT:
            try:
                value.encode()
            except UnicodeEncodeError:
                return False
            return True
        self.require_room()
        return all(self._is_text(value[start : start + _SHORT]) for start in range(0, len(value), _SHORT))

    def _has_plain_keys(self, value: dict[Any, Any]) -> bool:
        size = 0
        for key in value:
            if type(key) is not str or not (key.isascii() or self._is_text(key)):
                return False
            size += len(key)
        self.size += size
        # These would read as a tag, or as the start of a record to the recovery of merged lines.
        return not ("$" in value or ("v" in value and "t" in value and not self.canonical))

    def _enter(self, items: int, depth: int) -> int:
        self.items += items
        if depth >= DEPTH_LIMIT:
            raise Refused(f"is nested deeper than the limit of {DEPTH_LIMIT} levels, or contains itself. Flatten it")
        if self.items > ITEM_LIMIT:
            raise Refused(f"takes the value past the limit of {ITEM_LIMIT:,} items. Store it elsewhere")
        if self.size > self.limit:
            raise too_large(self.limit)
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
        self.size += _TAG_SIZE
        if self.size > self.limit:
            raise too_large(self.limit)
        if entry := custom.get(cls):
            data = (entry.digest if self.canonical else entry.encode)(value)
            return {"$": f"custom {entry.name}", "of": self._part("custom", [self._masked(data)], depth)[0]}
        if cls is bytes or cls is bytearray:  # The encoder writes these in base64.
            self.size += len(value) * 4 // 3
            return {"$": "bytes" if self.canonical else cls.__name__, "of": value}
        if self.canonical and cls in SAME_AS:
            return self.tree(SAME_AS[cls](value), depth)
        if self.canonical and isinstance(value, str) and isinstance(value, Enum):
            return self.tree(str.__str__(value), depth)  # It equals its text, and SDKs take either.
        if cls in _TAKE_ATTRIBUTES and vars(value):
            return self._object(value, SUBCLASS, depth)
        if form := FORMS.get(cls):
            return self._in_form(value, form, depth)
        if self.errors and (part := error_parts.take_apart(value, for_digest=self.canonical)):
            return {"$": part[0], "of": self.tree(self._masked(part[1]), depth)}
        kind = kind_of(cls)
        if kind and kind.tag in SINCE_FORMAT_1:
            return self._object(value, kind, depth)
        if isinstance(value, BaseException):
            return {"$": f"exception {self._name(cls)}", "of": error_trees.tree_of(value, self, self._enter(1, depth))}
        # The digest of an error leaves out whatever format 1 could not store, and digests never change.
        is_allowed = self.later_kinds and not (self.canonical and self.errors)
        if is_allowed and (tree := self._of_a_later_kind(value, kind, depth)) is not None:
            return tree
        if self.errors and not self.canonical:
            self.left_out += 1
            return error_trees.left_out(value, self)
        advice = "Await it, in an `async def`" if hasattr(cls, "__await__") else "Convert it, or use durable.register"
        if not self.canonical and any(base.__name__ == "NonCallableMock" for base in cls.__mro__):
            advice = "Give the mock a real return_value, or swap the body with durable.testing.fake(function, body)"
        raise Refused(f"is a {cls.__module__}.{cls.__qualname__}, which has no stored form. {advice}")

    def _of_a_later_kind(self, value: Any, kind: Kind | None, depth: int) -> Any:
        cls: type = type(value)
        if is_secret(cls):
            return None if self.errors else self._secret(value)
        if kind:
            return self._object(value, kind, depth)
        if form := libraries.form_of(cls):
            return self._in_form(value, form, depth)
        if not is_subclass(cls) or (self.errors and isinstance(value, str | bytes)):  # Masks look only at plain text.
            return None
        if self.canonical and (data := SUBCLASS.canonical(value)).keys() == {"$base"}:
            return self.tree(data["$base"], depth)  # It equals its contents.
        return self._object(value, SUBCLASS, depth)

    def _in_form(self, value: Any, form: Form, depth: int) -> dict[str, Any]:
        if form.size:
            self.require_room(form.size(value))
        data = (form.canonical if self.canonical and form.canonical else form.take_apart)(value)
        try:
            tree = self._part(form.tag, self._masked(data), depth)
        except Refused:
            if form.tag not in ("datetime", "time") or (self.secrets is None and not is_a_bare_offset(value.tzinfo)):
                raise
            tree = value.isoformat()  # Its zone has no form, so it keeps only its offset.
        is_unordered = self.canonical and form.tag in ("set", "dict")
        return {"$": form.tag, "of": sorted(tree, key=sorted_json) if is_unordered else tree}

    def _object(self, value: Any, kind: Kind, depth: int) -> dict[str, Any]:
        cls: type = type(value)
        tag = f"{kind.tag} {origin(cls).__qualname__}" if self.canonical else _tags.get(cls) or _first_tag(value, kind)
        data = (kind.canonical if self.canonical else kind.take_apart)(value)
        optional = {}
        if type(data) is dict and ("$cached" in data or "$state" in data) and not self.canonical:
            optional = self._optional(value, data, depth)
        try:
            tree = self._part(kind.tag, self._masked(data), depth)
        except Refused as refused:
            if refused.path and refused.path[-1].startswith("['"):
                refused.path[-1] = "." + refused.path[-1][2:-2]
            raise
        if optional:
            tree = {"$": "dict", "of": [*tree["of"], *map(list, optional.items())]} if "$" in tree else tree | optional
        return {"$": tag, "of": tree}

    def _optional(self, value: object, data: dict[str, Any], depth: int) -> dict[str, Any]:
        """Take out of the data the attributes that need no stored form, and give the trees of those that have one.

        A cached property is simply computed again. Any other attribute that is left out is named in `$lost`.
        """
        if id(value) in self.open:
            raise Refused("contains itself. Flatten it")
        self.open += (id(value),)
        trees: dict[str, Any] = {}
        for entry in ("$cached", "$state") if self.secrets is not None or self.errors else ("$cached",):
            for name, item in self._masked(data.pop(entry, {})).items():
                counts = self.size, self.items
                try:
                    tree = self._part(entry, item, depth + 2)
                    trees.setdefault(entry, {})[name] = tree
                except Refused:
                    self.size, self.items = counts
                    if entry == "$state":
                        trees.setdefault("$lost", {})[name] = None
        self.open = self.open[:-1]
        return trees

    def _secret(self, value: Any) -> dict[str, Any]:
        if self.secrets is None and not self.canonical:
            raise HoldsSecret
        hasher = sha256(b"secret ")
        Walk(canonical=True).hash_into(hasher, value.get_secret_value())
        digest = hasher.hexdigest()[:32]
        if self.secrets is not None:
            self.secrets[digest] = value
        return {"$": "secret", "of": digest}

    def _part(self, tag: str, data: Any, depth: int) -> Any:
        """The tree of what a value is built from. Only a mere container can be built around a placeholder."""
        before = self.left_out
        tree = self.tree(data, depth)
        if self.left_out > before and tag not in _HOLD_ANYTHING:
            raise Refused("has a part with no stored form")
        return tree

    def _masked(self, data: Any) -> Any:
        """The parts of an object, less any credential if the object is part of an error that is to be stored."""
        return credentials.masked_value(data) if self.errors and not self.canonical else data

    def _name(self, cls: type) -> str:
        return cls.__qualname__ if self.canonical else reference(cls)


def _first_tag(value: object, kind: Kind) -> str:
    """Try the first instance of each class, so that one which cannot be rebuilt is refused before a replay needs it."""
    cls: type = type(value)
    tag, data = f"{kind.tag} {reference(origin(cls))}", kind.take_apart(value)
    try:
        if not hasattr(cls, "__del__"):  # The end of a copy could release what the original holds.
            kind.build(origin(cls), data)
    except Exception as error:
        problem = error.problem if isinstance(error, Refused) else describe(error)
        raise Refused(f"is a {cls.__qualname__}, which cannot be rebuilt ({problem}). Use durable.register") from error
    _tags[cls] = tag
    return tag


def value_of(tree: Any) -> Any:
    if type(tree) is list:
        return [value_of(item) if type(item) in (list, dict) else item for item in tree]
    if type(tree) is not dict:
        return tree
    if "$" not in tree:
        return {key: value_of(item) if type(item) in (list, dict) else item for key, item in tree.items()}
    tag, _, name = tree["$"].partition(" ")
    if tag == "secret":
        raise HoldsSecret
    if tag == "exception":
        return error_trees.error_of(name, tree["of"], value_of)
    if tag == error_trees.LEFT_OUT:
        return LeftOut(*tree["of"])
    if not name:
        return (BUILDERS.get(tag) or libraries.builder(tag))(value_of(tree["of"]))
    if tag == "custom":
        if name not in custom_named:
            raise Refused(f"needs the class registered as {name!r}. Call durable.register for it before the run")
        return custom_named[name].decode(value_of(tree["of"]))
    if tree["$"] in error_parts.TAGS:
        return error_parts.build(tree["$"], value_of(tree["of"]))
    cls = find(name)
    kind = kind_of(cls) or (SUBCLASS if is_subclass(cls) or cls in _TAKE_ATTRIBUTES else None)
    if kind is None or kind.tag != tag:
        raise Refused(f"was recorded as the {tag} {name!r}, and that class is not one")
    data = value_of(tree["of"])
    if type(data) is dict:
        data.pop("$lost", None)
    return kind.build(cls, data)
