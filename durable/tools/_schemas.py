"""The classes that a framework builds a call's arguments and an agent's output from."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, get_args

from durable import register

_CONSTANT = (None, dataclasses.MISSING, list, dict, set, tuple, str)


def ignore_type(cls: type, *, name: str) -> None:
    """Make an argument of this class count for nothing, in any decorated function. It is stored and shown as `None`.

    Use it for a context that a framework injects, which differs on every replay. The function still gets the real one.

    Args:
        cls: The argument's exact class.
        name: What records call the class. It is part of a call's id, so never change it.
    """
    register(cls, encode=lambda _: None, decode=lambda nothing: nothing, name=name)


def allow_schema(schema: object) -> None:
    """Let the classes in a schema be recorded even if a function defines them, where a replay could not import them."""
    for cls in _classes_in(schema):
        if "<locals>" in cls.__qualname__:
            register(cls)


@lru_cache(256)
def has_fresh_defaults(schema: type) -> bool:
    """Whether it has a `default_factory`, at any depth, that may give another value each time."""
    return any(field.default_factory not in _CONSTANT for cls in _classes_in(schema) for field in _fields(cls))


def _classes_in(schema: object) -> Iterator[type]:
    pending: list[Any] = [schema]
    seen: set[type] = set()
    while pending:
        part = pending.pop()
        pending += get_args(part)
        if isinstance(part, type) and part not in seen:
            seen.add(part)
            yield part
            pending += [getattr(field, "annotation", None) or getattr(field, "type", None) for field in _fields(part)]


def _fields(cls: type) -> list[Any]:
    """Those of a Pydantic model or a dataclass."""
    return list((getattr(cls, "model_fields", None) or getattr(cls, "__dataclass_fields__", {})).values())
