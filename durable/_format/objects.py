"""Enums, named tuples, dataclasses and pydantic models, taken apart and rebuilt without calling their constructors.

Validators and `__post_init__` ran on the first run. Running them again could change the value.
"""

from __future__ import annotations

import dataclasses
import enum
import sys
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from durable._format.classes import Refused, find, reference

_ABSENT = object()


class Kind(NamedTuple):
    tag: str
    take_apart: Callable[[Any], object]
    canonical: Callable[[Any], object]
    build: Callable[[Any, Any], object]


def _enum(value: enum.Enum) -> object:
    return value.value if isinstance(value, enum.Flag) else value.name


def _build_enum(cls: type[enum.Enum], data: Any) -> object:
    return cls(data) if issubclass(cls, enum.Flag) else cls.__members__[data]


def _named_tuple(value: Any) -> object:
    return dict(zip(value._fields, value, strict=True))


def _build_named_tuple(cls: Any, data: dict[str, Any]) -> object:
    values = cls._field_defaults | data
    return tuple.__new__(cls, [values[name] for name in cls._fields])


def _fields(value: Any) -> dict[str, object]:
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if hasattr(value, field.name)}


def _dataclass(value: Any) -> object:
    derived = {name: item for name, item in getattr(value, "__dict__", {}).items() if not name.startswith("__")}
    return _fields(value) | derived


def _canonical_dataclass(value: Any) -> object:
    optional = {field.name for field in dataclasses.fields(value) if field.default is None}
    return {name: item for name, item in _fields(value).items() if item is not None or name not in optional}


def _build_dataclass(cls: Any, data: dict[str, Any]) -> object:
    value = object.__new__(cls)
    for field in dataclasses.fields(cls):
        if field.name in data:
            object.__setattr__(value, field.name, data.pop(field.name))
        elif field.default_factory is not dataclasses.MISSING:
            object.__setattr__(value, field.name, field.default_factory())
        elif field.default is not dataclasses.MISSING:
            object.__setattr__(value, field.name, field.default)
        elif field.init:
            raise Refused(f"lacks the field {cls.__qualname__}.{field.name}. Give that field a default")
    getattr(value, "__dict__", {}).update(data)
    return value


@lru_cache(4096)
def _blanks(cls: Any) -> dict[str, object]:
    """Each field of a model, with its default if that is `None` or empty."""
    blanks: dict[str, object] = {}
    for name, field in cls.model_fields.items():
        default = field.default_factory() if field.default_factory in (list, dict) else field.default
        blanks[name] = default if default is None or (type(default) in (list, dict) and not default) else _ABSENT
    return blanks


def _is_blank(value: object, blank: object) -> bool:
    return type(value) is type(blank) and not value


def _model(value: Any) -> object:
    given, attributes = value.__pydantic_fields_set__, value.__dict__
    data: dict[str, Any] = {}
    unset = []
    for name, blank in _blanks(value.__class__).items():
        item = attributes.get(name, _ABSENT)
        if item is _ABSENT:  # Deleted, or never supplied to model_construct.
            data.setdefault("$absent", {})[name] = name in given
        elif name in given:
            data[name] = item
        elif not _is_blank(item, blank):
            data[name] = item
            unset.append(name)
    extra = getattr(value, "__pydantic_extra__", None)
    if extra:
        data["$extra"] = extra
        unset += [name for name in extra if name not in given]
    if unset:
        data["$unset"] = unset
    if private := getattr(value, "__pydantic_private__", None):
        data["$private"] = private
    if request_id := attributes.get("_request_id"):  # The model SDKs hang this on a response.
        data["$request"] = request_id
    if types := _type_arguments(value.__class__):
        data["$types"] = types
    return data


def _canonical_model(value: Any) -> object:
    """Blank optional fields are left out, so that a library which gains one changes no digest."""
    data = {name: item for name, item in (getattr(value, "__pydantic_extra__", None) or {}).items() if item is not None}
    attributes = value.__dict__
    for name, blank in _blanks(value.__class__).items():
        if name in attributes and not _is_blank(attributes[name], blank):
            data[name] = attributes[name]
    return data


@lru_cache(4096)
def _type_arguments(cls: Any) -> list[str]:
    """Arguments that are not plain classes are dropped. A generic model compares equal without them."""
    arguments = cls.__pydantic_generic_metadata__["args"]
    try:
        return list(map(reference, arguments)) if all(isinstance(each, type) for each in arguments) else []
    except Refused:
        return []


def _build_model(cls: Any, data: dict[str, Any]) -> object:
    if types := data.pop("$types", None):
        arguments = tuple(map(find, types))
        if not all(kind_of(argument) or argument.__module__ == "builtins" for argument in arguments):
            arguments = ()
        cls = cls[arguments] if arguments else cls
    unset, private, request_id = data.pop("$unset", ()), data.pop("$private", None), data.pop("$request", None)
    data |= data.pop("$extra", {})
    absent = data.pop("$absent", {})
    given = (data.keys() - unset) | {name for name, was_given in absent.items() if was_given}
    attributes = {}
    for name, blank in _blanks(cls).items():
        if name in data:
            attributes[name] = data.pop(name)
        elif name in absent:
            continue
        elif blank is None:
            attributes[name] = None
        elif not cls.model_fields[name].is_required():
            attributes[name] = cls.model_fields[name].get_default(call_default_factory=True, validated_data=attributes)
    if request_id:
        attributes["_request_id"] = request_id
    value = object.__new__(cls)
    object.__setattr__(value, "__dict__", attributes)
    object.__setattr__(value, "__pydantic_fields_set__", given)
    if not cls.__pydantic_root_model__:
        object.__setattr__(value, "__pydantic_extra__", data if cls.model_config.get("extra") == "allow" else None)
        object.__setattr__(value, "__pydantic_private__", private or ({} if cls.__private_attributes__ else None))
    return value


ENUM = Kind("enum", _enum, _enum, _build_enum)
NAMED_TUPLE = Kind("namedtuple", _named_tuple, _named_tuple, _build_named_tuple)
DATACLASS = Kind("dataclass", _dataclass, _canonical_dataclass, _build_dataclass)
MODEL = Kind("model", _model, _canonical_model, _build_model)
URL = Kind("url", str, str, lambda cls, data: cls(data))


@lru_cache(4096)
def kind_of(cls: type) -> Kind | None:
    if issubclass(cls, enum.Enum):
        return ENUM
    if issubclass(cls, tuple) and hasattr(cls, "_field_defaults"):
        return NAMED_TUPLE
    if issubclass(cls, getattr(sys.modules.get("pydantic.main"), "BaseModel", ())):
        return MODEL
    if cls.__module__ == "pydantic.networks" and cls.__name__.endswith(("Url", "Dsn")):
        return URL
    if dataclasses.is_dataclass(cls) and not issubclass(cls, BaseException):
        return DATACLASS
    return None


def origin(cls: type) -> type:
    """`Page` for the generic model `Page[Order]`."""
    return getattr(cls, "__pydantic_generic_metadata__", {}).get("origin") or cls
