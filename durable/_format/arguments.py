"""The stored arguments of a gate, an effect or a workflow.

A digest leaves out what equality ignores, such as a private attribute or a time's zone, and a body can see all of that.
The stored form has it, so that is what an approval is checked against. A secret is stored as its digest alone.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from msgspec import Raw

from durable._errors import NotRecordable
from durable._format import codec, identity
from durable._format.pieces import sorted_json
from durable._format.trees import HoldsSecret, value_of

Secrets = dict[str, object]
"""By digest."""
_FIXED_ZONES = (".offset", ".utc")
_MAY_HIDE_STATE = ("dataclass", "model", "attrs", "struct", "namedtuple", "subclass")


def for_a_workflow(values: dict[str, Any], what: str) -> tuple[Raw, dict[str, Any]]:
    """The stored input, and the arguments that are in it. One that holds a secret is not."""
    try:
        return codec.encode(values, what), values
    except NotRecordable as error:
        if not isinstance(error.__cause__, HoldsSecret):
            raise
    kept = {name: value for name, value in values.items() if not _holds_secret({name: value}, what)}
    return codec.encode(kept, what), kept


def _holds_secret(value: object, what: str) -> bool:
    secrets: Secrets = {}
    codec.encode(value, what, secrets)
    return bool(secrets)


def without_secrets(raw: Raw) -> tuple[Raw, list[str]]:
    """Stored arguments less those that hold a secret, and the names of those."""
    fields = codec.stored_fields(raw)
    withheld = [name for name, tree in fields.items() if any(each["$"] == "secret" for each in _tagged(tree))]
    kept = [[name, tree] for name, tree in fields.items() if name not in withheld]
    return codec.from_tree({"$": "dict", "of": kept}), withheld


def rebuilt(tree: Any, secrets: Secrets) -> Any:
    """A stored argument, with its secrets put back."""
    try:
        return value_of(_rewritten(tree, lambda each: secrets[each["of"]] if each["$"] == "secret" else each))
    except Exception as error:
        raise codec.refusal("a recorded argument", error) from error


def same(one: Any, other: Any) -> bool:
    """Whether two trees hold the same, whatever the order of a set, and wherever a class is now defined."""
    return _comparable(one) == _comparable(other)


def _comparable(tree: Any) -> bytes:
    def settled(each: dict[str, Any]) -> object:
        is_set = each["$"] in ("set", "frozenset")
        return {"$": _without_module(each["$"]), "of": sorted(each["of"], key=sorted_json) if is_set else each["of"]}

    return bytes(codec.from_tree(_rewritten(tree, settled)))


def hide_the_same(one: Any, other: Any) -> bool:
    """Whether two trees with one digest also hold equal values in the attributes that a digest leaves out.

    An attribute that only one of them has is a cache or a change of code, and does not count.
    """
    if one == other:
        return True
    shared = _attribute_names(one) & _attribute_names(other)
    if not shared or same(one, other):
        return True
    try:
        return _digest_with(shared, one) == _digest_with(shared, other)
    except Exception:  # They differ, and nothing shows that the difference is harmless.
        return False


def _attribute_names(tree: Any) -> set[tuple[str, ...]]:
    return {name for each in _tagged(tree) if _may_hide_state(each) for name in _attributes(each)}


def _digest_with(names: set[tuple[str, ...]], tree: Any) -> str:
    """A digest in which each object counts by these attributes. As in any digest, a blank one counts as absent."""

    def counted(each: dict[str, Any]) -> object:
        if each["$"] == "secret":
            return each["of"]
        if not _may_hide_state(each):
            return each
        held = {name: item for name, item in _attributes(each).items() if name in names and item not in (None, [], {})}
        if each["$"].startswith("subclass ") and all(name[1] == "$base" for name in held):
            return _entries(each["of"]).get("$base")  # It equals its contents, which the other tree may hold plain.
        return identity.digest({name: value_of(item) for name, item in held.items()})

    return identity.digest(value_of(_rewritten(tree, counted)))


def _may_hide_state(tagged: dict[str, Any]) -> bool:
    return tagged["$"].partition(" ")[0] in _MAY_HIDE_STATE


def parts(tree: Any) -> set[tuple[str, ...]]:
    """The classes in a tree and the attributes of each, which code that is given the value may rely on."""
    found: set[tuple[str, ...]] = set()
    for each in _tagged(tree):
        tag, data = _without_module(each["$"]), each["of"]
        if " " in tag or ("." in tag and not tag.endswith(_FIXED_ZONES)):  # An offset does all that a fixed zone does.
            found.add((tag,))
        if " " in tag and type(data) is dict and not tag.startswith("custom "):
            found.update(name for name in _attributes(each) if name[1] != "$extra")  # A model's extras are its data.
    return found


def _attributes(tagged: dict[str, Any]) -> dict[tuple[str, ...], Any]:
    """The tree of each attribute of one object, by its class, any group that it is stored in, and its name."""
    tag = _without_module(tagged["$"])
    found: dict[tuple[str, ...], Any] = {}
    for name, item in _entries(tagged["of"]).items():
        if name in ("$private", "$state", "$lost", "$extra"):
            found |= {(tag, name, inner): held for inner, held in _entries(item).items()}
        elif name == "$base" or not name.startswith("$"):
            found[tag, name] = item
    return found


def _entries(tree: dict[str, Any]) -> dict[str, Any]:
    return dict(tree["of"]) if "$" in tree else tree


def _without_module(tag: str) -> str:
    kind, _, name = tag.partition(" ")
    return f"{kind} {name.rpartition(':')[2]}" if name and kind != "custom" else tag


def _tagged(tree: Any) -> Iterator[dict[str, Any]]:
    if type(tree) is dict and "$" in tree:
        yield tree
    for item in tree.values() if type(tree) is dict else tree if type(tree) is list else ():
        yield from _tagged(item)


def _rewritten(tree: Any, change: Callable[[dict[str, Any]], object]) -> Any:
    """A copy in which each tagged value has been changed, the innermost first."""
    if type(tree) is list:
        return [_rewritten(item, change) for item in tree]
    if type(tree) is not dict:
        return tree
    copy = {key: _rewritten(item, change) for key, item in tree.items()}
    return change(copy) if "$" in copy else copy
