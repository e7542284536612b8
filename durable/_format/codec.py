"""Values as stored bytes: lossless, and data only."""

from __future__ import annotations

from itertools import accumulate
from typing import Any

import msgspec
from msgspec import Raw

from durable._errors import NotRecordable
from durable._format.classes import Refused
from durable._format.credentials import MASK, masked
from durable._format.exceptions import mask_in_place
from durable._format.pieces import AT_ONCE, pieces
from durable._format.trees import SIZE_LIMIT, Walk, is_bare, too_large, value_of

_to_json = msgspec.json.Encoder().encode
_from_json = msgspec.json.Decoder().decode
_SHOWN_PATH = 12


def encode(value: object, what: str = "value", secrets: dict[str, object] | None = None) -> Raw:
    """Raises `NotRecordable`, with the path from `what` to the part that has no stored form.

    `secrets` is for the arguments of a gate or an effect: see `Walk`.
    """
    if is_bare(value):
        return Raw(_to_json(value))
    try:
        walk = Walk(False, secrets)
        tree = walk.tree(value)
        if walk.size > AT_ONCE:  # Escapes can make text six times as long, so it is measured before it is written.
            walk.require_room()
            if any(size > SIZE_LIMIT for size in accumulate(map(len, pieces(tree, sort=False)))):
                raise too_large(SIZE_LIMIT)
        if len(data := _to_json(tree)) > SIZE_LIMIT:
            raise too_large(SIZE_LIMIT)
    except Exception as error:
        raise refusal(what, error) from error
    return Raw(data)


def encode_error(error: BaseException, what: str) -> Raw:
    """For an error that was raised. It loses its credentials, so that its caller sees what a replay will."""
    mask_in_place(error)
    return encode(error, what)


def decode(raw: Raw | bytes, what: str = "value") -> Any:
    try:
        tree = _from_json(raw)
        return value_of(tree) if type(tree) in (list, dict) and b'"$"' in bytes(raw) else tree
    except Exception as error:
        raise refusal(f"the recorded {what}", error) from error


def refusal(what: str, error: Exception) -> NotRecordable:
    if not isinstance(error, Refused):
        return NotRecordable(f"{what} cannot be converted: {masked(repr(error)):.300}.")
    path = "".join(reversed(error.path[-_SHOWN_PATH:])) + "..." * (len(error.path) > _SHOWN_PATH)
    return NotRecordable(f"{what}{path} {error.problem}.")


def stored_tree(raw: Raw) -> Any:
    return _from_json(raw)


def stored_fields(raw: Raw) -> dict[str, Any]:
    """Stored arguments by name, each still as its tree."""
    tree = _from_json(raw) or {}
    return dict(tree["of"]) if "$" in tree else tree


def plain(raw: Raw | bytes) -> Any:
    """A stored value as ordinary JSON for a person to read. It needs none of the user's classes."""
    try:
        return _plain(_from_json(raw))
    except Exception as error:
        raise refusal("a recorded value", error) from error


def _plain(tree: Any) -> Any:
    if type(tree) is list:
        return [_plain(item) for item in tree]
    if type(tree) is not dict:
        return tree
    if "$" not in tree:
        return {key: _plain(item) for key, item in tree.items()}
    tag, data = tree["$"].partition(" ")[0], _plain(tree["of"])
    if tag == "exception":
        return masked(data.get("text", "")) or tree["$"].rpartition(":")[2]
    if tag == "secret":
        return MASK
    if tag in ("model", "dataclass", "namedtuple", "attrs", "subclass"):
        return _plain_object(data)
    if tag.startswith(("numpy.", "pandas.")) and type(data) is dict:
        return data.get("text", data.get("value"))
    if tag == "enum" and type(data) is list:
        return data[0]
    if tag in ("datetime", "time") and type(data) is list and type(tree["of"][1]) is dict:
        return data[0]
    if tag == "dict":
        keyed = all(type(key) is str for key, _ in data)
        return dict(data) if keyed else data
    if tag == "str":
        return value_of(tree).encode(errors="backslashreplace").decode()
    if tag == "timedelta" or (tag == "int" and len(data) < 3000):
        return value_of(tree) if tag == "int" else str(value_of(tree))
    return data


def _plain_object(data: dict[str, Any]) -> Any:
    fields = {name: item for name, item in data.items() if name[:1] != "$"} | data.get("$extra", {})
    if "$base" not in data:
        return fields
    base = data["$base"]
    return {"contents": base} | fields if fields else base


def from_tree(tree: Any) -> Raw:
    return Raw(_to_json(tree))
