"""An effect's return type as data, so that a process without the code can check a result that is given by hand.

A *shape* lists what the annotation allows. Each option is a type's name, or a list of a kind and its parts:

    str | None             ["str", "None"]
    list[int]              [["list", ["int"]]]
    Literal["a"]           [["Literal", "a"]]
    a TypedDict            [["keys", {"id": ["str"]}, ["id"]]]       its keys, and those that it requires
    any other class        ["shop:Receipt"]

An empty shape allows anything. Every claim holds its effect's shape, so a class is named and never spelled out.
"""

from __future__ import annotations

import dataclasses
import inspect
import typing
from collections import abc
from contextlib import suppress
from pathlib import PurePath
from types import NoneType, UnionType
from typing import Any

import msgspec

from durable._declare.parameters import Parameters
from durable._errors import UsageError
from durable._format.classes import Refused, find, reference

Shape = list[Any]
_PLAIN: dict[str, type] = {"None": NoneType, **{kind.__name__: kind for kind in (bool, int, float, str, bytes)}}
_COLLECTIONS: dict[str, type] = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_KINDS: dict[object, str] = {
    **{kind: name for name, kind in _COLLECTIONS.items()},
    abc.MutableSequence: "list",
    **dict.fromkeys((dict, abc.Mapping, abc.MutableMapping), "dict"),
}
_GENERATORS = (abc.Iterator, abc.Iterable, abc.Generator, abc.AsyncIterator, abc.AsyncIterable, abc.AsyncGenerator)
_DEEPEST = 4


class _Mismatch(Exception):
    """Its text, if it has any, says more than that the type is wrong."""


def shape_of(parameters: Parameters, *, streams: bool) -> Shape:
    annotation = parameters.signature.return_annotation
    if annotation is inspect.Signature.empty or inspect.isclass(parameters.function):
        return []
    namespace = getattr(inspect.unwrap(parameters.function), "__globals__", {})
    try:
        hint = typing.get_type_hints(type("Holder", (), {"__annotations__": {"it": annotation}}), namespace)["it"]
        if not streams:
            return _shape(hint, 0)
        # A generator is settled with a list of its chunks, or with its only one.
        chunk = _shape(typing.get_args(hint)[0], 0) if typing.get_origin(hint) in _GENERATORS else []
        return chunk and [["list", chunk], *(option for option in chunk if option[0] != "list")]
    except Exception:  # An annotation may name something that is imported only for type checkers.
        return []


def fitted(value: Any, shape: Shape, name: str) -> Any:
    """`value` as the effect `name` would have returned it. JSON has no decimals or classes, so those are built."""
    try:
        return _fit(value, shape)
    except _Mismatch as mismatch:
        problem = str(mismatch) or "Give a result of that type"
        raise UsageError(f"{name} returns {_text(shape)}, which {value!r:.80} is not. {problem}.") from None


def require_no_result_needed(shape: Shape, name: str) -> None:
    if shape and "None" not in shape:
        raise UsageError(
            f"{name} returns {_text(shape)}, and no result was given. A settlement cannot be changed, so give the "
            "result. If the call really is to return None, give that (null in JSON)."
        )


def _shape(hint: Any, depth: int) -> Shape:
    kind, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
    if depth > _DEEPEST or kind in (Any, object):
        return []
    if kind in (typing.Union, UnionType):
        options = [_shape(part, depth) for part in parts]
        return [option for each in options for option in each] if all(options) else []
    if isinstance(kind, typing.NewType):
        return _shape(kind.__supertype__, depth)
    if kind is typing.Literal:
        return [["Literal", *parts]] if all(type(part) in (str, int, bool, NoneType) for part in parts) else []
    if kind in _PLAIN.values():
        return ["None" if kind is NoneType else kind.__name__]
    if kind is tuple and parts and parts[-1] is not ...:
        return [["items", *(_shape(part, depth + 1) for part in parts)]]
    if kind is abc.Sequence:
        return [[name, *(_shape(part, depth + 1) for part in parts)] for name in ("list", "tuple")]
    if kind in _KINDS:
        return [[_KINDS[kind], *(_shape(part, depth + 1) for part in parts if part is not ...)]]
    if not isinstance(kind, type) or getattr(kind, "_is_protocol", False) or kind.__module__ == "collections.abc":
        return []
    if issubclass(kind, dict) and hasattr(kind, "__required_keys__"):
        return [_typed_dict(kind, depth)]
    with suppress(Refused):
        return [reference(kind)]
    return []


def _typed_dict(kind: Any, depth: int) -> list[Any]:
    keys = {key: _shape(hint, depth + 1) for key, hint in typing.get_type_hints(kind).items()}
    # Under `from __future__ import annotations`, the class counts a NotRequired key as required.
    marked = typing.get_type_hints(kind, include_extras=True)
    required = [key for key in kind.__required_keys__ if typing.get_origin(marked[key]) is not typing.NotRequired]
    return ["keys", keys, sorted(required)]


def _fit(value: Any, shape: Shape) -> Any:
    """An option that takes the value as it is comes before one that would convert it."""
    if not shape:
        return value
    converted, problems = [], []
    for option in shape:
        try:
            fit = _fit_named(value, option) if isinstance(option, str) else _fit_parts(value, option[0], option[1:])
        except _Mismatch as mismatch:
            problems.append(str(mismatch))
            continue
        if type(fit) is type(value):
            return fit
        converted.append(fit)
    if not converted:
        raise _Mismatch(max(problems, key=len))
    return converted[0]


def _fit_named(value: Any, name: str) -> Any:
    if name in _PLAIN:
        if isinstance(value, _PLAIN[name]) and (name == "bool" or not isinstance(value, bool)):
            return value
        if name == "float" and type(value) is int and abs(value) <= 2**53:
            return float(value)
        raise _Mismatch
    try:
        cls = find(name)
    except Refused:
        raise _Mismatch(f"The class {name} is not loaded: import its module, or name that with --app") from None
    if isinstance(value, cls):
        return value
    try:
        if hasattr(cls, "model_validate"):
            built = cls.model_validate(value)
        else:
            built = cls(value) if issubclass(cls, PurePath) else msgspec.convert(value, cls)
    except Exception as error:
        raise _Mismatch(f"As a {cls.__name__}: {' '.join(str(error).split()):.300}") from None
    _require_none_dropped(value, built)
    return built


def _require_none_dropped(given: Any, built: Any) -> None:
    """Both libraries skip a field that they do not know, so a misspelt one would be settled as its default."""
    if getattr(built, "__pydantic_root_model__", False):
        _require_none_dropped(given, built.root)
    elif isinstance(given, list | tuple) and isinstance(built, list | tuple):
        for pair in zip(given, built, strict=False):
            _require_none_dropped(*pair)
    elif isinstance(given, dict) and (parts := _parts_by_name(given, built)) is not None:
        for name, item in given.items():
            if name not in parts:
                raise _Mismatch(f"{type(built).__name__} has no field {name!r:.80}. Correct it, or leave it out")
            _require_none_dropped(item, parts[name])


def _parts_by_name(given: dict[Any, Any], built: Any) -> dict[Any, Any] | None:
    """What `built` holds, under the names that its JSON uses, if those are known."""
    if isinstance(built, dict):  # Keys that were converted, such as numbers, keep their order.
        is_converted = len(built) == len(given) and built.keys() != given.keys()
        return dict(zip(given, built.values(), strict=True)) if is_converted else built
    if isinstance(built, msgspec.Struct):
        tag = {built.__struct_config__.tag_field: None}
        return tag | {field.encode_name: getattr(built, field.name) for field in msgspec.structs.fields(built)}
    if fields := getattr(type(built), "__pydantic_fields__", None) or getattr(type(built), "model_fields", None):
        aliases = {field.validation_alias or name: name for name, field in fields.items() if _has_one_name(field)}
        if len(aliases) < len(fields):
            return None
        names = {name: name for name in fields if name in getattr(built, "model_fields_set", fields)} | aliases
        extra = getattr(built, "model_extra", None) or {}
        return extra | {alias: getattr(built, name) for alias, name in names.items()}
    declared = dataclasses.fields(built) if dataclasses.is_dataclass(built) else getattr(built, "__attrs_attrs__", None)
    return None if declared is None else {field.name: getattr(built, field.name, None) for field in declared}


def _has_one_name(field: Any) -> bool:
    return isinstance(field.validation_alias, str | None)


def _fit_parts(value: Any, kind: str, parts: list[Any]) -> Any:
    if kind == "Literal" and any(type(value) is type(part) and value == part for part in parts):
        return value
    if kind == "items" and isinstance(value, list | tuple) and len(value) == len(parts):
        return tuple(map(_fit, value, parts))
    if kind in _COLLECTIONS and isinstance(value, abc.Iterable) and isinstance(value, (list, _COLLECTIONS[kind])):
        with suppress(TypeError):  # An item of a set must be hashable.
            return _COLLECTIONS[kind](_fit(item, parts[0] if parts else []) for item in value)
    if kind == "dict" and isinstance(value, dict):
        keys, items = parts or ([], [])
        return {_fit_key(key, keys): _fit(item, items) for key, item in value.items()}
    if kind == "keys" and isinstance(value, dict):
        if missing := [key for key in parts[1] if key not in value]:
            raise _Mismatch(f"It lacks the key {missing[0]!r}")
        return {key: _fit(item, parts[0].get(key, [])) for key, item in value.items()}
    raise _Mismatch


def _fit_key(key: Any, shape: Shape) -> Any:
    """JSON can write a number as a key only in quotes."""
    if shape == ["int"] and isinstance(key, str):
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(key, type=int)
    return _fit(key, shape)


def _text(shape: Shape) -> str:
    return " | ".join(map(_option_text, shape)) or "Any"


def _option_text(option: Any) -> str:
    if isinstance(option, str):
        return option.rpartition(":")[2]
    kind, *parts = option
    if kind == "keys":
        return "{" + ", ".join(f"{key!r}: {_text(shape)}" for key, shape in parts[0].items()) + "}"
    inside = [*map(repr if kind == "Literal" else _text, parts), *["..."] * (kind == "tuple")]
    return f"{'tuple' if kind == 'items' else kind}[{', '.join(inside)}]" if parts else str(kind)
