"""Exceptions, taken apart and rebuilt without calling their constructors, whose signatures seldom match `args`."""

from __future__ import annotations

import sys
from contextlib import suppress
from types import MemberDescriptorType
from typing import Any

from durable._errors import DurableError
from durable._format import error_parts
from durable._format.credentials import MASK, masked_value

_LINE = ("type", "msg", "loc", "input", "ctx")
_LEFT_OUT = {"__suppress_context__", "obj"}  # AttributeError.obj is whatever object lacked the attribute.


def take_apart(error: BaseException) -> tuple[list[object], dict[str, object]]:
    """The arguments and the attributes."""
    if _is_validation_error(type(error)):
        failed: Any = error
        return [failed.title, *(line.get(part) for line in failed.errors() for part in _LINE)], {}
    if isinstance(error, BaseExceptionGroup):
        return [error.message, list(error.exceptions)], dict(vars(error))
    slots = {name: getattr(error, name, None) for name in _slots(type(error))}
    return list(error.args), {name: item for name, item in slots.items() if item is not None} | vars(error)


def take_apart_masked(error: BaseException) -> tuple[list[object], dict[str, object]]:
    """The same, as they may be stored. A digest is made from `take_apart`, so that it never depends on a mask."""
    args, attributes = take_apart(error)
    if _is_validation_error(type(error)) and "input_type=" not in str(error):  # Pydantic tells in no other way.
        inputs = range(1 + _LINE.index("input"), len(args), len(_LINE))
        return [MASK if place in inputs else item for place, item in enumerate(args)], {"hide_input": True}
    if not isinstance(error, DurableError):  # Ours hold ids and keys, which must stay exact.
        attributes = masked_value(attributes)
    return [masked_value(item) for item in args], attributes


def mask_in_place(error: BaseException) -> None:
    """Make a live error read as its record will, or code that passes its text on would diverge on replay."""
    pending: list[object] = [error]
    seen: dict[int, object] = {}
    while pending:
        item = pending.pop()
        if isinstance(item, BaseException) and id(item) not in seen and not _is_validation_error(type(item)):
            seen[id(item)] = item
            pending += _mask_one(item)


def _mask_one(error: BaseException) -> list[object]:
    """Returns the parts that may be errors too."""
    error_parts.prepare(error)
    args, attributes = take_apart(error)
    masked_args, masked_attributes = take_apart_masked(error)
    is_group = isinstance(error, BaseExceptionGroup)
    if not is_group and any(new is not old for new, old in zip(masked_args, args, strict=True)):
        object.__setattr__(error, "args", tuple(masked_args))
    for name, item in masked_attributes.items():
        if item is not attributes[name]:
            with suppress(AttributeError):
                object.__setattr__(error, name, item)
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    return [*args, *members, *attributes.values(), error.__cause__]


def build(cls: Any, args: list[Any], attributes: dict[str, Any]) -> Any:
    if _is_validation_error(cls):
        lines = [args[start : start + len(_LINE)] for start in range(1, len(args), len(_LINE))]
        return cls.from_exception_data(
            args[0], [_validation_line(cls, *line) for line in lines], hide_input="hide_input" in attributes
        )
    built_in = next(base for base in _layouts(cls) if base.__module__ == "builtins")
    error = built_in.__new__(cls, *args) if issubclass(cls, BaseExceptionGroup) else built_in.__new__(cls)
    object.__setattr__(error, "args", tuple(args))
    slots = _slots(cls)
    for name, item in attributes.items():
        if name in slots:
            object.__setattr__(error, name, item)
        else:
            vars(error)[name] = item
    return error


def is_plain(cls: type) -> bool:
    """Whether `build` takes any arguments for it."""
    return not (_is_validation_error(cls) or issubclass(cls, BaseExceptionGroup))


def _validation_line(cls: Any, kind: str, message: str, loc: object, given: object, context: object) -> dict[str, Any]:
    """As pydantic's own kind of error where that gives the same message, so that the error's text is the same too."""
    line = {"type": kind, "loc": loc, "input": given} | ({"ctx": context} if context else {})
    with suppress(KeyError, TypeError):
        if cls.from_exception_data("", [line]).errors()[0]["msg"] == message:
            return line
    return line | {"type": sys.modules["pydantic_core"].PydanticCustomError(kind, message)}


def _layouts(cls: Any) -> list[Any]:
    """The chain of bases that decides how an instance is laid out in memory."""
    return [cls, *_layouts(cls.__base__)] if cls else []


def _slots(cls: type) -> set[str]:
    names = {name for base in cls.__mro__ for name, item in vars(base).items() if type(item) is MemberDescriptorType}
    return names - _LEFT_OUT


def _is_validation_error(cls: type) -> bool:
    return cls is getattr(sys.modules.get("pydantic_core"), "ValidationError", None)
