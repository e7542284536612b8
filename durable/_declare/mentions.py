"""The attributes that a callable mentions, and what they now hold in its arguments.

An approval covers what its summary showed. The text of a callable summary may hold the time of day or a model's
wording, so the text is not compared. The attributes that the callable's code names are.
"""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType
from typing import Any

from durable._declare.parameters import Values
from durable._format.snapshots import is_immutable

_DEEPEST = 4


def attributes(function: Callable[..., Any], values: Values) -> dict[str, object]:
    """By a path such as `order.lines.price`, the plain values that those names lead to."""
    names = sorted(_names_in(function))
    found = defaultdict(list)
    for parameter, value in values.items():
        for path, item in _reached(value, parameter, names, _DEEPEST):
            found[path].append(item)
    return dict(found)


def _names_in(function: Any) -> set[str]:
    """The names in its code, and in that of the functions of its module that it calls by name."""
    while isinstance(function, partial):
        function = function.func
    first = inspect.unwrap(function if inspect.isroutine(function) else type(function).__call__)
    if not hasattr(first, "__code__"):
        return set()
    names: set[str] = set()
    pending = [first.__code__]
    while pending:
        code = pending.pop()
        pending += [each for each in code.co_consts if isinstance(each, CodeType)]
        for name in set(code.co_names) - names:
            names.add(name)
            called = first.__globals__.get(name)
            if isinstance(called, FunctionType) and called.__globals__ is first.__globals__:
                pending.append(called.__code__)
    return names


def _reached(value: Any, path: str, names: list[str], depth: int) -> Iterator[tuple[str, object]]:
    if not depth or is_immutable(value.__class__):
        return
    if type(value) in (list, tuple, dict):
        for item in value.values() if type(value) is dict else value:
            yield from _reached(item, path, names, depth - 1)
        return
    for name, item in _named(value, names).items():
        if is_immutable(item.__class__):
            yield f"{path}.{name}", item
        else:
            yield from _reached(item, f"{path}.{name}", names, depth - 1)


def _named(value: object, names: list[str]) -> dict[str, Any]:
    """A name may be meant for another object, so none is offered to a `__getattr__` that could act on it."""
    found = {}
    for name in names:
        with suppress(Exception):  # The summary may read it only where that works.
            if not callable(item := object.__getattribute__(value, name)):
                found[name] = item
    return found
