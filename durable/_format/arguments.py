"""The stored arguments of a gate, an effect or a workflow.

A digest leaves out what equality ignores, such as a private attribute or a time's zone, and a body can see all of that.
The stored form has it, so that is what an approval is checked against. A secret is stored as its digest alone.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from msgspec import Raw

from durable._errors import NotRecordable
from durable._format import codec
from durable._format.pieces import sorted_json
from durable._format.trees import HoldsSecret, value_of

Secrets = dict[str, object]
"""By digest."""
_FIXED_ZONES = (".offset", ".utc")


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


def parts(tree: Any) -> set[tuple[str, ...]]:
    """The classes in a tree and the attributes of each, which code that is given the value may rely on."""
    found: set[tuple[str, ...]] = set()
    for each in _tagged(tree):
        tag, data = _without_module(each["$"]), each["of"]
        if " " in tag or ("." in tag and not tag.endswith(_FIXED_ZONES)):  # An offset does all that a fixed zone does.
            found.add((tag,))
        if " " in tag and type(data) is dict and not tag.startswith("custom "):
            for name, item in (dict(data["of"]) if "$" in data else data).items():
                if name in ("$private", "$state", "$lost"):
                    found.update((tag, name, inner) for inner in item)
                elif name == "$base" or not name.startswith("$"):
                    found.add((tag, name))
    return found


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
