"""Instances of the user's classes, taken apart and rebuilt without calling their constructors.

Validators and `__post_init__` ran on the first run. Running them again could change the value. An entry whose name
starts with `$` is no field: `$base` and `$state` are what `state` reads, and `$cached` is what cached properties hold.
"""

from __future__ import annotations

import dataclasses
import enum
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import msgspec

from durable._format import generics, state
from durable._format.classes import Refused
from durable._format.standard import key_of

_ABSENT = object()
_CACHED_HASH = "_attrs_cached_hash"


class Kind(NamedTuple):
    tag: str
    take_apart: Callable[[Any], Any]
    canonical: Callable[[Any], Any]
    build: Callable[[Any, Any], object]


def _canonical_enum(value: enum.Enum) -> object:
    return value.value if isinstance(value, enum.Flag) else value.name


def _enum(value: enum.Enum) -> object:
    cls = type(value)
    if isinstance(value, enum.Flag):
        return value.value
    if cls.__members__.get(value._name_) is value:
        return value._name_
    with suppress(ValueError):  # An open enum has made this member up, and must do so again.
        if (again := cls(value._value_)) == value and again._name_ == value._name_:
            return [value._value_]
    raise Refused(f"is no member of {cls.__qualname__}, and its value does not give an equal one. Use its value")


def _build_enum(cls: type[enum.Enum], data: Any) -> object:
    if isinstance(data, list):
        return cls(data[0])
    return cls(data) if issubclass(cls, enum.Flag) else cls.__members__[data]


def _entry(name: str, held: dict[str, object]) -> dict[str, object]:
    return {name: held} if held else {}


def _no_default(cls: type, name: str) -> Refused:
    return Refused(f"lacks the field {cls.__qualname__}.{name}. Give that field a default")


def _canonical_named_tuple(value: Any) -> dict[str, object]:
    return dict(zip(value._fields, value, strict=True))


def _named_tuple(value: Any) -> object:
    return _canonical_named_tuple(value) | _entry("$state", state.in_dict(value))


def _build_named_tuple(cls: Any, data: dict[str, Any]) -> object:
    values = cls._field_defaults | data
    value = tuple.__new__(cls, [values[name] for name in cls._fields])
    state.put(value, data.get("$state", {}))
    return value


def _fields(value: Any) -> dict[str, object]:
    return {name: getattr(value, name) for name in _field_names(value.__class__) if hasattr(value, name)}


@lru_cache(4096)
def _field_names(cls: Any) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(cls))


def _dataclass(value: Any) -> object:
    data = _fields(value) | state.in_dict(value)
    if state.has_only_a_dict(value.__class__):
        return data
    return data | state.contents(value) | _entry("$state", state.in_slots(value, besides=data))


def _canonical_dataclass(value: Any) -> object:
    optional = {field.name for field in dataclasses.fields(value) if field.default is None}
    return {name: item for name, item in _fields(value).items() if item is not None or name not in optional}


def _build_dataclass(cls: Any, data: dict[str, Any]) -> object:
    value = state.new(cls, data)
    others = data.pop("$state", {})
    for field in dataclasses.fields(cls):
        if field.name in data:
            _set_field(value, field.name, data.pop(field.name))
        elif field.default_factory is not dataclasses.MISSING:
            object.__setattr__(value, field.name, field.default_factory())
        elif field.default is not dataclasses.MISSING:
            object.__setattr__(value, field.name, field.default)
        elif field.init:
            raise _no_default(cls, field.name)
    state.put(value, data | others)
    return value


def _set_field(value: object, name: str, item: object) -> None:
    """A property is no place for a value. What it reads is among the other attributes."""
    if not isinstance(getattr(type(value), name, None), property):
        object.__setattr__(value, name, item)


def _attrs(value: Any) -> dict[str, object]:
    data = state.attributes(value)
    data.pop(_CACHED_HASH, None)  # It differs in each process.
    return data | state.contents(value)


def _canonical_attrs(value: Any) -> object:
    """As for a dataclass, gaining a field that defaults to `None` changes no digest."""
    data = _attrs(value)
    fields = {field.name: field.default for field in type(value).__attrs_attrs__} | {"$base": _ABSENT}
    return {name: item for name, item in data.items() if name in fields and not (item is fields[name] is None)}


def _build_attrs(cls: Any, data: dict[str, Any]) -> object:
    attr, value = sys.modules["attr"], state.new(cls, data)
    state.put(value, data)
    if _CACHED_HASH in getattr(getattr(cls.__hash__, "__code__", None), "co_names", ()):
        state.put(value, {_CACHED_HASH: None})
    for field in cls.__attrs_attrs__:
        default = field.default
        if field.name in data or (default is attr.NOTHING and not field.init):
            continue
        if default is attr.NOTHING:
            raise _no_default(cls, field.name)
        if isinstance(default, attr.Factory):
            default = default.factory(value) if default.takes_self else default.factory()
        state.put(value, {field.name: default})
    return value


def _canonical_struct(value: Any) -> object:
    cls = type(value)
    defaults = dict(zip(reversed(cls.__struct_fields__), reversed(cls.__struct_defaults__), strict=False))
    fields = msgspec.structs.asdict(value)
    return {name: item for name, item in fields.items() if not (item is defaults.get(name, _ABSENT) is None)}


def _build_struct(cls: Any, data: dict[str, Any]) -> object:
    value = _without_post_init(cls)(**{name: data.pop(name) for name in cls.__struct_fields__ if name in data})
    if type(value) is not cls:
        vars(object)["__class__"].__set__(value, cls)
    state.put(value, data)
    return value


@lru_cache(4096)
def _without_post_init(cls: Any) -> Any:
    """Only its constructor can make a struct, so one with a `__post_init__` starts life in a subclass with none."""
    if not hasattr(cls, "__post_init__"):
        return cls
    return type(cls)(cls.__name__, (cls,), {"__post_init__": lambda self: None})


def _subclass(value: Any) -> dict[str, object]:
    return state.contents(value) | state.attributes(value)


def _build_subclass(cls: Any, data: dict[str, Any]) -> object:
    value = state.new(cls, data)
    state.put(value, data)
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
    unset, blanks = [], _blanks(value.__class__)
    for name, blank in blanks.items():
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
    if types := generics.arguments_of(value.__class__):
        data["$types"] = types
    if len(attributes) != len(blanks) or "$absent" in data or state.slots(value.__class__):
        for name, item in state.attributes(value).items():
            if name not in blanks and name != "_request_id":
                is_cached = isinstance(getattr(value.__class__, name, None), cached_property)
                data.setdefault("$cached" if is_cached else "$state", {})[name] = item
    return data


def _canonical_model(value: Any) -> object:
    """Blank optional fields are left out, so that a library which gains one changes no digest."""
    data = {name: item for name, item in (getattr(value, "__pydantic_extra__", None) or {}).items() if item is not None}
    attributes = value.__dict__
    for name, blank in _blanks(value.__class__).items():
        if name in attributes and not _is_blank(attributes[name], blank):
            data[name] = attributes[name]
    return data


def _build_model(cls: Any, data: dict[str, Any]) -> object:
    if types := data.pop("$types", None):
        cls = generics.with_arguments(cls, types)
    unset, private, request_id = data.pop("$unset", ()), data.pop("$private", None), data.pop("$request", None)
    others, cached, namesakes = data.pop("$state", None), data.pop("$cached", None), {}
    if extra := data.pop("$extra", None):
        namesakes = {name: item for name, item in extra.items() if name in data}  # Of fields that go by an alias.
        data |= {name: item for name, item in extra.items() if name not in namesakes}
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
    is_root = cls.__pydantic_root_model__
    if not is_root:
        has_extra = extra or cls.model_config.get("extra") == "allow"
        object.__setattr__(value, "__pydantic_extra__", data | namesakes if has_extra else None)
    if not is_root or cls.__private_attributes__:
        object.__setattr__(value, "__pydantic_private__", private or ({} if cls.__private_attributes__ else None))
    if others or cached:
        state.put(value, (others or {}) | (cached or {}))
    return value


ENUM = Kind("enum", _enum, _canonical_enum, _build_enum)
NAMED_TUPLE = Kind("namedtuple", _named_tuple, _canonical_named_tuple, _build_named_tuple)
DATACLASS = Kind("dataclass", _dataclass, _canonical_dataclass, _build_dataclass)
MODEL = Kind("model", _model, _canonical_model, _build_model)
URL = Kind("url", str, str, lambda cls, data: cls(data))
ATTRS = Kind("attrs", _attrs, _canonical_attrs, _build_attrs)
STRUCT = Kind("struct", state.attributes, _canonical_struct, _build_struct)
ZONE = Kind("zone", key_of, key_of, lambda cls, data: cls(data))
SUBCLASS = Kind("subclass", _subclass, _subclass, _build_subclass)
"""Of a built-in type. Last of all, since a library may have a form of its own for one."""
SINCE_FORMAT_1 = {kind.tag for kind in (ENUM, NAMED_TUPLE, DATACLASS, MODEL, URL)}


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
    if issubclass(cls, ZoneInfo):
        return ZONE
    if issubclass(cls, BaseException):
        return None
    if dataclasses.is_dataclass(cls):
        return DATACLASS
    if hasattr(cls, "__attrs_attrs__"):
        return ATTRS
    return STRUCT if issubclass(cls, msgspec.Struct) else None


def is_subclass(cls: type) -> bool:
    """Whether a class extends a built-in type, and adds nothing that cannot be read."""
    return state.base_of(cls) not in (None, object, cls)


@lru_cache(4096)
def is_secret(cls: type) -> bool:
    return any(
        str(base.__module__).startswith("pydantic.") and "get_secret_value" in vars(base) for base in cls.__mro__
    )
