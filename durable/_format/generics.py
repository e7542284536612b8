"""The type arguments of a generic model, such as `list[Order] | None`, as data."""

from __future__ import annotations

import typing
from functools import lru_cache, reduce
from operator import or_
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from durable._format.classes import Refused, find, reference

_CONSTANTS = {"None": None, "NoneType": NoneType, "...": Ellipsis}
_ALIASES = ("List", "Dict", "Set", "FrozenSet", "Tuple", "Sequence", "Mapping")


def origin(cls: type) -> type:
    """`Page` for the generic model `Page[Order]`."""
    return getattr(cls, "__pydantic_generic_metadata__", {}).get("origin") or cls


@lru_cache(4096)
def arguments_of(cls: Any) -> list[object]:
    """Empty for a model that still has a type variable, as those of the OpenAI SDK do. It equals the bare model."""
    generic = cls.__pydantic_generic_metadata__
    if not generic["args"] or generic["parameters"]:
        return []
    try:
        written = list(map(_written, generic["args"]))
        if with_arguments(origin(cls), written).__pydantic_generic_metadata__ == generic:
            return written
    except (Refused, TypeError):
        pass
    raise Refused(
        f"is a {cls.__name__}, whose type arguments another process could not find by name. Define a subclass of it "
        "at the top level of a module, and use that"
    )


def with_arguments(cls: Any, written: list[Any]) -> Any:
    arguments = tuple(map(_read, written))
    return cls[arguments if len(arguments) > 1 else arguments[0]]


def _written(hint: Any) -> object:
    """A class is its name. Anything with arguments is a list, of its head and then those."""
    head, arguments = get_origin(hint), get_args(hint)
    for name, constant in _CONSTANTS.items():
        if hint is constant:
            return name
    if head is Literal:
        return ["Literal", *arguments]
    if head in (Union, UnionType):
        return ["|" if isinstance(hint, UnionType) else "Union", *map(_written, arguments)]
    if head is None and isinstance(hint, type) and origin(hint) is not hint:
        return [reference(origin(hint)), *arguments_of(hint)]
    if head is None and isinstance(hint, type):
        return reference(hint)
    if isinstance(head, type) and arguments:
        alias = getattr(hint, "_name", None)
        return [alias if alias in _ALIASES else reference(head), *map(_written, arguments)]
    raise Refused("has no name")


def _read(written: Any) -> Any:
    if isinstance(written, str):
        return _CONSTANTS[written] if written in _CONSTANTS else find(written)
    head, *arguments = written
    if head == "Literal":
        return Literal[tuple(arguments)]
    if head == "|":
        return reduce(or_, map(_read, arguments))
    return with_arguments(getattr(typing, head) if head in (*_ALIASES, "Union") else find(head), arguments)
