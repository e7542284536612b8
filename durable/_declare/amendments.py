"""Checking an amendment against the schemas of its approval, in a process that does not have the code.

Two people agree on an amendment only if it is stored alike. So a value that equals the one already proposed is stored
as that one is, and a value that equals the one asked for is no change at all.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

from msgspec import Raw

from durable._declare import schemas
from durable._declare.schemas import Schema
from durable._errors import NotAllowed, NotRecordable, UsageError
from durable._format import arguments, codec
from durable._format.records import NULL, Parked
from durable._model import approvals as table

_FORMAT_1_TYPES = {
    "int": "integer",
    "float": "number",
    "str": "string",
    "bool": "boolean",
    "list": "array",
    "dict": "object",
    "NoneType": "null",
}


def checked(state: table.ApprovalState, changes: Mapping[str, Any]) -> Raw:
    """The amendment as it is stored, which is `NULL` if it changes nothing."""
    parked = state.parked
    assert parked
    if not isinstance(changes, Mapping):
        raise UsageError(f"set= is {changes!r:.80}. Give the new value of each argument, as in {{'amount': 200}}.")
    asked = codec.stored_fields(parked.values) | codec.stored_fields(parked.carried)
    proposed, pairs = codec.stored_fields(state.amended), []
    for name in sorted(changes, key=str):
        if name not in asked:
            raise UsageError(f"{parked.name} has no argument {name!r} to amend. It has: {', '.join(asked) or 'none'}.")
        tree = _tree(changes[name], name)
        if not (_is_as_shown(tree, asked[name]) or (name in proposed and _is_as_shown(tree, proposed[name]))):
            if why := table.why_fixed(state.policy, [name]):
                raise NotAllowed(why)
            tree = _tree(_fitted(parked, name, changes[name], asked[name]), name)
        if not _is_as_shown(tree, asked[name]):
            pairs.append([name, proposed[name] if name in proposed and _agree(tree, proposed[name]) else tree])
    return codec.from_tree({"$": "dict", "of": pairs}) if pairs else NULL


def _tree(value: object, name: str) -> Any:
    return codec.stored_tree(codec.encode(value, name))


def _fitted(parked: Parked, name: str, value: Any, asked: Any) -> Any:
    """The value, if the argument takes it. A number gets its type here, and the gate builds whatever needs the code."""
    from durable._declare import schema_checks  # Its library is slow to import.

    what, schema = f"{name!r} of {parked.name}", parked.schemas.get(name)
    if not parked.schemas:
        schema = _schema_in_format_1(parked, name, asked)
    typed = None
    try:
        typed = schemas.as_json(value)
    except ValueError:
        raise UsageError(f"{what} takes no NaN or infinity. Give an ordinary number.") from None
    except TypeError:
        if schema:
            raise UsageError(f"{what} takes {schema_checks.in_words(schema, schema)}, not {value!r:.80}.") from None
    if schema is None and _classes(_tree(value, name)) != _classes(asked):
        raise UsageError(f"{what} is of a type that cannot be typed in. Amend it from Python, or deny the call.")
    if not schema:
        return value
    if schema_checks.problem(name, parked.name, typed, schema):
        typed = schema_checks.with_enum_values(typed, schema)
        if problem := schema_checks.problem(name, parked.name, typed, schema):
            raise UsageError(problem)
        value = typed
    return _as_its_number(value, schema)


def _as_its_number(value: Any, schema: Schema) -> Any:
    options = [option for option in schema.get("anyOf", [schema]) if option.get("type") != "null"]
    if len(options) != 1 or type(value) not in (int, float, str):
        return value
    if options[0].get("format") == "decimal":
        return Decimal(str(value))
    if options[0].get("type") == "number" and abs(value) <= 2**53:
        return float(value)
    return int(value) if options[0].get("type") == "integer" else value


def _schema_in_format_1(parked: Parked, name: str, asked: Any) -> Schema | None:
    """That format stores no schema, but has the JSON types of a plain annotation, and the value that was asked for."""
    if name in parked.accepts:
        return {"anyOf": [{"type": _FORMAT_1_TYPES[kind]} for kind in parked.accepts[name]]}
    with suppress(NotRecordable):
        if accepted := schemas.like(codec.decode(codec.from_tree(asked))):
            return accepted.schema
    return None


def _classes(tree: Any) -> set[str]:
    return {part[0] for part in arguments.parts(tree)}


def _is_as_shown(tree: Any, other: Any) -> bool:
    """An object may hide something that differs, so only plain JSON is the same as what it looks like."""
    return arguments.same(tree, other) or (not _classes(tree) and _agree(tree, other))


def _agree(tree: Any, other: Any) -> bool:
    if all(isinstance(each, dict) and each.get("$") == "decimal" for each in (tree, other)):
        return bool(codec.decode(codec.from_tree(tree)) == codec.decode(codec.from_tree(other)))
    return any(spelling in _spellings(other) for spelling in _spellings(tree))


def _spellings(tree: Any) -> list[Any]:
    """As it is shown and, if its classes are at hand, as it would be typed."""
    raw = codec.from_tree(tree)
    found = [codec.plain(raw)]
    with suppress(NotRecordable, TypeError, ValueError):
        found.append(schemas.as_json(codec.decode(raw)))
    return list(map(_comparable, found))


def _comparable(plain: Any) -> Any:
    """200 equals 200.0, and true does not equal 1."""
    if isinstance(plain, dict):
        return {key: _comparable(item) for key, item in plain.items()}
    return list(map(_comparable, plain)) if isinstance(plain, list) else (isinstance(plain, bool), plain)
