"""What each argument of a gate may be amended to: a JSON Schema for the decider, and a type for the body.

The decider's process need not have the code, so the schema is stored with the approval. The gate, which has the code,
builds the annotated type. Both come from one library, and that must be one that understands all of the annotation:
pydantic and msgspec each skip the other's bounds in silence.
"""

from __future__ import annotations

import inspect
import json
import typing
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from enum import EnumType
from functools import cache, partial
from pathlib import PurePath
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from durable._declare.parameters import Parameters
from durable._declare.signatures import signature

Schema = dict[str, Any]
_JSON = (Any, NoneType, bool, int, float, str, list, dict, typing.Union, UnionType, Annotated, Literal)
_ONE_SCHEMA = ("items", "additionalProperties", "propertyNames")
_LISTED_SCHEMAS = ("anyOf", "oneOf", "allOf", "prefixItems")
_NAMED_SCHEMAS = ("$defs", "properties", "patternProperties")
BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
NOTHING: Schema = {"not": {}}


class Accepted(NamedTuple):
    schema: Schema
    build: Callable[[Any], Any]

    def converted(self, value: object) -> Any:
        """An object that is already of the type is kept as it is. Anything else counts as its JSON."""
        with suppress(Exception):
            return self.build(value)
        return self.build(as_json(value))


@dataclass(frozen=True)
class Tool:
    """What a framework's tool declares of its arguments. Its stand-in takes only `**kwargs`, and carries this."""

    ids: tuple[int, int]
    """It is compared by these, since the two need not be hashable. It holds both, so the ids stay theirs."""
    function: Any = field(compare=False)
    schema: Any = field(compare=False)

    @classmethod
    def of(cls, function: object, schema: object) -> Tool:
        function = getattr(function, "__func__", function)
        return cls((id(function), id(schema)), function, schema)

    def accepted(self, name: str) -> Accepted | None:
        """The framework holds the model to the schema, so that comes before the function's annotations."""
        if name in getattr(self.schema, "model_fields", ()):
            return _accepted(self.schema.model_fields[name].rebuild_annotation())
        if isinstance(self.schema, Mapping) and isinstance(own := self.schema.get("properties", {}).get(name), Mapping):
            shared = {keyword: self.schema[keyword] for keyword in ("$defs", "definitions") if keyword in self.schema}
            with suppress(TypeError, ValueError):  # It is not JSON, so it cannot be stored.
                return Accepted(as_json({**shared, **own}), as_json)
        try:
            parameter = signature(self.function).parameters[name]
        except (KeyError, TypeError, ValueError):
            return None
        return _accepted(_annotation(self.function, parameter))


class Types:
    """Those of one gate. An annotation is read when it is first needed, by when its classes have been defined."""

    def __init__(self, parameters: Parameters) -> None:
        self._parameters = parameters
        self._tool: Tool | None = inspect.getattr_static(parameters.function, "__durable_tool__", None)
        self._annotated: dict[str | None, Accepted | None] = {}

    def accepted(self, name: str, asked: object) -> Accepted | None:
        """By the annotation or, if that says nothing, by the value that the code asked for."""
        declared = name if self._tool or name in self._parameters.all else self._parameters.rest
        if declared not in self._annotated:
            self._annotated[declared] = self._as_declared(declared) if declared else None
        return self._annotated[declared] or like(asked)

    def _as_declared(self, name: str) -> Accepted | None:
        if self._tool:
            return self._tool.accepted(name.removeprefix("**"))
        return _accepted(_annotation(self._parameters.function, self._parameters.all[name]))


def _annotation(function: Callable[..., Any], parameter: inspect.Parameter) -> Any:
    if parameter.annotation is parameter.empty:
        return Any
    namespace = getattr(inspect.unwrap(function), "__globals__", {})
    holder = type("Holder", (), {"__annotations__": {parameter.name: parameter.annotation}})
    try:
        hint = typing.get_type_hints(holder, namespace, include_extras=True)[parameter.name]
    except Exception:  # It may name something that is imported only for type checkers.
        return Any
    if parameter.kind is parameter.VAR_POSITIONAL:
        return tuple[hint, ...]  # type: ignore[valid-type]
    return hint | None if parameter.default is None and hint is not Any else hint


def like(value: object) -> Accepted | None:
    """A number stays a number, a decimal a decimal, and so on. Anything may become null."""
    return _by_type(_type_of(value))


@cache
def _by_type(hint: Any) -> Accepted | None:
    return Accepted({}, lambda value: value) if hint is Any else _accepted(hint | None)


def _type_of(value: object) -> Any:
    if value is None:
        return Any
    if type(value) in (int, float):
        return int | float
    if type(value) in (list, tuple, set, frozenset, dict):
        kinds = {type(item) for item in (value.values() if isinstance(value, dict) else value)}  # type: ignore[attr-defined]
        if len(kinds) == 1 and (kind := kinds.pop()) not in _JSON:
            parts = (Any, kind) if type(value) is dict else (kind, ...) if type(value) is tuple else kind
            return type(value)[parts]  # type: ignore[index]
    return type(value)


def _accepted(hint: Any) -> Accepted | None:
    if hint in (Any, object):
        return None
    parts = list(_parts(hint, set()))
    homes = {_home(part) for part in parts}
    if homes >= {"msgspec", "pydantic"}:
        return Accepted(NOTHING, lambda value: value)
    # pydantic knows more of the standard library. Plain JSON does not need it, and so does not pay for its import.
    is_for_msgspec = "msgspec" in homes or all(part in _JSON for part in parts)
    libraries = [_by_msgspec, _by_pydantic] if is_for_msgspec else [_by_pydantic, _by_msgspec]
    for library in libraries[: 1 if homes & {"msgspec", "pydantic"} else 2]:
        with suppress(Exception):  # The library does not know one of the classes.
            schema, build = library(hint)
            enums = {part.__name__: part for part in parts if isinstance(part, EnumType)}
            return Accepted(json.loads(json.dumps(_closed(enums, schema), allow_nan=False, default=float)), build)
    return None


def _parts(hint: Any, seen: set[type]) -> Iterator[Any]:
    """Each type and each bound in an annotation, and in the fields of its classes."""
    kind = typing.get_origin(hint) or hint
    yield kind
    inner = [] if kind is Literal else list(typing.get_args(hint))
    if type(kind).__name__ == "TypeAliasType" and kind not in seen:
        seen.add(kind)
        inner.append(kind.__value__)
    elif isinstance(kind, typing.NewType):
        inner.append(kind.__supertype__)
    elif isinstance(kind, type) and kind not in seen and _home(kind) != "pydantic":
        seen.add(kind)
        with suppress(Exception):
            inner += typing.get_type_hints(kind, include_extras=True).values()
    for each in inner:
        yield from _parts(each, seen)


def _home(part: Any) -> str:
    """The library that alone understands it, if there is one."""
    packages = {each.__module__.partition(".")[0] for each in (part if isinstance(part, type) else type(part)).__mro__}
    if packages & {"pydantic", "pydantic_core", "annotated_types"}:
        return "pydantic"
    return "msgspec" if "msgspec" in packages else ""


def _by_msgspec(hint: Any) -> Accepted:
    def build(value: Any) -> Any:
        with suppress(msgspec.ValidationError):
            return msgspec.convert(value, hint)
        # The schema has already refused text for a number. What is left to allow is such as 2.0 for 2.
        return msgspec.convert(value, hint, strict=False)

    return Accepted(msgspec.json.schema(hint), build)


def _by_pydantic(hint: Any) -> Accepted:
    import pydantic
    from pydantic.json_schema import GenerateJsonSchema

    class WithDecimals(GenerateJsonSchema):
        ignored_warning_kinds = {"skipped-choice", "non-serializable-default", "skipped-discriminator"}  # noqa: RUF012

        def decimal_schema(self, schema: Any) -> Schema:
            """pydantic's own puts no bound on a decimal that is written as text."""
            bounds = {keyword: float(schema[bound]) for bound, keyword in BOUNDS.items() if bound in schema}
            places = {"decimalPlaces": schema["decimal_places"]} if "decimal_places" in schema else {}
            return {"format": "decimal", **bounds, **places}

    adapter = pydantic.TypeAdapter(hint)
    return Accepted(
        adapter.json_schema(schema_generator=WithDecimals), lambda value: adapter.validate_python(value, strict=False)
    )


def _closed(enums: dict[str, Any], schema: Any) -> Any:
    """A copy that refuses a field that its class lacks, since a misspelt one would be dropped, and any secret."""
    if not isinstance(schema, dict):
        return schema
    if schema.get("writeOnly"):
        return NOTHING
    close = partial(_closed, enums)
    closed = {keyword: part for keyword, part in schema.items() if keyword != "default"}
    closed |= {keyword: close(closed[keyword]) for keyword in _ONE_SCHEMA if keyword in closed}
    closed |= {keyword: list(map(close, closed[keyword])) for keyword in _LISTED_SCHEMAS if keyword in closed}
    for keyword in closed.keys() & _NAMED_SCHEMAS:
        closed[keyword] = {name: close(part) for name, part in closed[keyword].items()}
    if "properties" in closed:
        closed.setdefault("additionalProperties", False)
    if closed.get("format") == "decimal":
        closed["type"] = ["number", "string"]
    if closed.get("title") in enums and closed.keys() & {"enum", "const"}:  # People are shown a member by its name.
        closed["members"] = {name: as_json(each) for name, each in enums[closed["title"]].__members__.items()}
    return closed


def as_json(value: object) -> Any:
    """What a person would type for it. Raises `ValueError` for NaN or infinity, and `TypeError` if it has no JSON."""
    plain = msgspec.to_builtins(value, builtin_types=(Decimal,), str_keys=True, enc_hook=_unknown_to_msgspec)
    return json.loads(json.dumps(plain, allow_nan=False, default=_finite))


def _unknown_to_msgspec(value: Any) -> Any:
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, float):
        return float(value)
    import pydantic_core

    try:
        return pydantic_core.to_jsonable_python(value)
    except pydantic_core.PydanticSerializationError as error:
        raise TypeError(str(error)) from error


def _finite(number: Decimal) -> str:
    if not number.is_finite():
        raise ValueError(number)
    return str(number)
