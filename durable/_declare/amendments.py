"""Checking an amendment against a signature, in a process that does not have the code."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Iterable, Mapping
from contextlib import suppress
from types import NoneType, UnionType
from typing import Any

from msgspec import Raw

from durable._declare.parameters import Parameters
from durable._errors import NotRecordable, UsageError
from durable._format import codec
from durable._model.approvals import ApprovalState

_JSON_TYPES: dict[object, list[str]] = {
    **{kind: [kind.__name__] for kind in (int, str, bool, list, dict, NoneType)},
    float: ["float", "int"],
}
_JSON_KINDS = {
    "int": "a number",
    "float": "a number",
    "str": "text",
    "bool": "true or false",
    "list": "a list",
    "dict": "an object",
}
_FROM_TEXT = ("decimal", "date", "datetime", "time", "uuid", "path", "enum")


def accepted_types(parameters: Parameters, names: Iterable[str]) -> dict[str, list[str]]:
    """The JSON types of each parameter whose annotation is made of nothing else."""
    accepts = {}
    namespace = getattr(inspect.unwrap(parameters.function), "__globals__", {})
    for name in parameters.all.keys() & names:
        with suppress(Exception):  # An annotation may name something that is imported only for type checkers.
            holder = type("Holder", (), {"__annotations__": {name: parameters.all[name].annotation}})
            hint = typing.get_type_hints(holder, namespace)[name]
            options = typing.get_args(hint) if typing.get_origin(hint) in (typing.Union, UnionType) else (hint,)
            accepts[name] = [each for option in options for each in _JSON_TYPES[typing.get_origin(option) or option]]
    return dict(sorted(accepts.items()))


def checked(state: ApprovalState, changes: Mapping[str, Any]) -> Raw:
    """The amendment as it is stored, with each value of the type that the function was called with."""
    parked = state.parked
    assert parked
    asked = codec.stored_fields(parked.values)
    pairs = []
    for name, value in sorted(changes.items()):
        if name not in asked:
            raise UsageError(f"{parked.name} has no argument {name!r} to amend. It has: {', '.join(asked) or 'none'}.")
        tree = codec.stored_tree(codec.encode(value, name))
        accepts = parked.accepts.get(name)
        if accepts and type(value).__name__ not in accepts:
            kinds = " or ".join(accepts).replace("NoneType", "null")
            raise UsageError(f"{name!r} of {parked.name} takes {kinds}, but {value!r:.80} is a {type(value).__name__}.")
        pairs.append([name, tree if accepts else _like(asked[name], tree, value, f"{name!r} of {parked.name}")])
    return codec.from_tree({"$": "dict", "of": pairs})


def _like(asked: Any, tree: Any, value: object, what: str) -> Any:
    """JSON has no decimals, dates or tuples, so what was typed takes the type of what was asked for."""
    tag = asked.get("$") if isinstance(asked, dict) else None
    if tag in (None, "dict", "str", "int", "float"):
        was, now = _JSON_KINDS.get(tag or type(asked).__name__), _JSON_KINDS.get(type(value).__name__)
        if was and now and was != now:
            raise UsageError(f"{what} was asked for as {was}, but {value!r:.80} is {now}.")
        return tree
    if isinstance(tree, dict) and tree.get("$") == tag:
        return tree
    kind = tag.partition(" ")[0]
    if kind in ("tuple", "set", "frozenset") and type(value) is list:
        like = {"$": tag, "of": tree}
    elif kind in _FROM_TEXT and (type(value) is str or (kind == "decimal" and type(value) in (int, float))):
        like = {"$": tag, "of": str(value)}
    else:
        raise UsageError(f"{what} is a {tag}, which JSON cannot give. Amend it from Python, or deny the call.")
    try:
        codec.decode(codec.from_tree(like))
    except NotRecordable as error:
        raise UsageError(f"{what} is a {tag}, and {value!r:.80} cannot be read as one here.") from error
    return like
