"""Checking JSON against a stored schema, with a refusal that needs no knowledge of Python or of schemas."""

from __future__ import annotations

import json
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import reduce
from operator import getitem
from typing import Any
from uuid import UUID

import msgspec
from jsonschema import Draft202012Validator, FormatChecker, ValidationError, validators
from referencing import Registry

from durable._declare.schemas import BOUNDS, NOTHING, Schema

_TYPES = {
    "integer": "a whole number",
    "number": "a number",
    "string": "text",
    "boolean": "true or false",
    "null": "null",
    "array": "a list",
    "object": "an object",
}
_FORMATS: dict[str, tuple[type | None, str]] = {
    "date": (date, 'a date such as "2030-12-31"'),
    "date-time": (datetime, 'a date and time such as "2030-12-31T09:00:00Z"'),
    "time": (time, 'a time such as "09:00:00"'),
    "duration": (timedelta, 'a duration such as "PT90M"'),
    "uuid": (UUID, "a UUID"),
    "decimal": (None, "a number"),
    "email": (None, "an email address"),
    "ipv4": (None, "an IPv4 address"),
    "ipv6": (None, "an IPv6 address"),
}
_LIMITS = {
    "minimum": "at least {}",
    "exclusiveMinimum": "more than {}",
    "maximum": "at most {}",
    "exclusiveMaximum": "less than {}",
    "multipleOf": "a multiple of {}",
    "decimalPlaces": "at most {} decimal places",
    "minLength": "{} or more characters",
    "maxLength": "{} or fewer characters",
    "pattern": "matching {}",
    "minItems": "{} or more items",
    "maxItems": "{} or fewer items",
    "uniqueItems": "no item twice",
    "minProperties": "{} or more entries",
    "maxProperties": "{} or fewer entries",
}
_LIBRARY_FORMATS = FormatChecker(["email", "ipv4", "ipv6"])


def with_enum_values(value: Any, schema: Schema) -> Any:
    """JSON in which each name of an enum's member is replaced by its value. It is changed in place."""
    holder = [value]
    errors = _errors(value, schema)
    for error in errors:
        errors += error.context
        members = resolved(error.schema, schema).get("members", {})
        if isinstance(error.instance, str) and error.instance in members:
            path: list[Any] = [0, *error.absolute_path]
            reduce(getitem, path[:-1], holder)[path[-1]] = members[error.instance]
    return holder[0]


def _errors(value: Any, schema: Schema) -> list[Any]:
    try:
        # With a registry of its own, the library fetches no reference from the network.
        return list(_Validator(schema, registry=Registry()).iter_errors(value))
    except Exception:  # A tool's own schema may be of an older draft, or refer to what is not stored.
        return list(_Validator(NOTHING).iter_errors(value))


def problem(name: str, gate: str, value: Any, schema: Schema) -> str:
    """Why the argument `name` cannot be `value`, or nothing."""
    if not (errors := _errors(value, schema)):
        return ""
    error = _most_telling(errors[0])
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in error.absolute_path)
    what, part = f"{name + path!r:.200} of {gate}", resolved(error.schema, schema)
    if part == NOTHING:
        return f"{what} cannot be amended: it is a secret, or its type cannot be checked."
    if error.validator == "required":
        return f"{what} needs the field {next(f for f in part['required'] if f not in error.instance)!r}."
    if error.validator == "additionalProperties" and "properties" in part:
        unknown = next(field for field in error.instance if field not in part["properties"])
        return f"{what} has no field {unknown!r:.80}. Its fields are: {', '.join(part['properties'])}."
    return f"{what} takes {in_words(part, schema):.600}, but was given {_shown(error.instance)}."


def _most_telling(error: Any) -> Any:
    """Of a choice of types, the one that the value is of, if it is of just one and fails further in."""
    inner = [each for each in error.context or () if each.validator != "type" or each.relative_path]
    is_inside = inner and (inner[0].relative_path or inner[0].validator in ("required", "additionalProperties"))
    if is_inside and len({each.relative_schema_path[0] for each in inner}) == 1:
        return _most_telling(inner[0])
    return error


def in_words(part: Any, root: Schema, depth: int = 0) -> str:
    part = resolved(part, root)
    if options := part.get("anyOf") or part.get("oneOf"):
        words = dict.fromkeys(in_words(option, root, depth) for option in options)
        return " or ".join(each for each in words if each != _TYPES["integer"] or _TYPES["number"] not in words)
    if isinstance(part.get("type"), list) and not part.keys() & {"format", "enum"}:
        return in_words({"anyOf": [part | {"type": kind} for kind in part["type"]]}, root, depth)
    if "const" in part:
        return _shown(part["const"])
    if "enum" in part:
        return "one of " + ", ".join(map(_shown, part["enum"]))
    kind = _FORMATS[part["format"]][1] if part.get("format") in _FORMATS else _TYPES.get(str(part.get("type")), "JSON")
    if part.get("type") == "null":
        return kind
    details = [text.format(_number(part[keyword])) for keyword, text in _LIMITS.items() if keyword in part]
    if part.get("items") and depth < 2:
        details.append(f"each item {in_words(part['items'], root, depth + 1)}")
    if part.get("properties"):
        details.append(f"with the fields {', '.join(part['properties'])}")
    return f"{kind} ({', '.join(details)})" if details else kind


def resolved(part: Any, root: Schema) -> Schema:
    if not isinstance(part, dict):
        return {}
    return root.get("$defs", {}).get(part["$ref"].rpartition("/")[2], {}) if "$ref" in part else part


def _number(limit: object) -> object:
    return int(limit) if isinstance(limit, float) and limit.is_integer() else limit


def _shown(value: object) -> str:
    return f"{json.dumps(value, ensure_ascii=False):.80}"


def _format(validator: Any, name: str, value: Any, schema: Schema) -> Iterator[ValidationError]:
    if not (_is_a_decimal(validator, value, schema) if name == "decimal" else _is_formatted(name, value)):
        yield ValidationError(name)


def _is_formatted(name: str, value: Any) -> bool:
    kind = _FORMATS.get("uuid" if name.startswith("uuid") else name, (None,))[0]
    if kind is None or not isinstance(value, str):
        return _LIBRARY_FORMATS.conforms(value, name)
    try:
        msgspec.convert(value, kind)
    except msgspec.ValidationError:
        return False
    return True


def _is_a_decimal(validator: Any, value: Any, schema: Schema) -> bool:
    """Its bounds hold whether it is written as a number or as text."""
    try:
        number = Decimal(str(value))
    except ArithmeticError:
        return False
    if not number.is_finite():
        return False
    if "decimalPlaces" in schema and any(_digits_after(number, schema["decimalPlaces"])):
        return False
    bounds = {keyword: Decimal(str(schema[keyword])) for keyword in BOUNDS.values() if keyword in schema}
    return bool(validator.evolve(schema=bounds).is_valid(number))


def _digits_after(number: Decimal, places: int) -> tuple[int, ...]:
    _, digits, exponent = number.as_tuple()
    extra = -int(exponent) - places
    return digits[-extra:] if extra > 0 else ()


_Validator: Any = validators.extend(Draft202012Validator, {"format": _format})  # type: ignore[no-untyped-call]
