"""A decorated function is a stack of layers, each of which calls the one below it. The last is the body."""

from __future__ import annotations

import gc
import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from types import FrameType, FunctionType, MethodType, ModuleType
from typing import Any

import wrapt

_MOST_LAYERS = 100
_DEEPEST_REFERENCE = 4


def layers(function: object) -> list[Any]:
    """`function` and all that it wraps, the outermost first."""
    found: list[Any] = []
    while function is not None and len(found) < _MOST_LAYERS:
        found.append(function)
        function = below(function)
    return found


def below(layer: Any) -> Any:
    """What the layer says that it wraps, or `None`. This runs none of its code, so any object may be asked."""
    kind = type(layer)
    if issubclass(kind, wrapt.BaseObjectProxy):
        return None if issubclass(kind, wrapt.LazyObjectProxy) else layer.__wrapped__
    if kind in (MethodType, classmethod, staticmethod):
        return layer.__func__
    if issubclass(kind, partial):
        return layer.func
    wrapped = inspect.getattr_static(layer, "__wrapped__", None)
    return wrapped if callable(wrapped) and not issubclass(kind, type) else None


def closure_of(function: object) -> dict[str, Any]:
    """The variables that a plain function has captured, less those that have no value yet."""
    captured = {}
    if type(function) is FunctionType:
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):
                captured[name] = cell.cell_contents
    return captured


def as_method(function: Any, receiver: object) -> Callable[..., Any]:
    """`function` as `receiver` would give it. A wrapt decorator learns its `instance` only this way."""
    instance, owner = (None, receiver) if isinstance(function, classmethod) else (receiver, type(receiver))
    bind = getattr(type(function), "__get__", None)
    return bind(function, instance, owner) if bind else partial(function, receiver)


def holds(value: object, targets: Sequence[object], *, not_through: object = None) -> bool:
    """Whether `value` is one of `targets`, or keeps one in its closure or its attributes, and so could call it."""
    wanted, seen, level = set(map(id, targets)), {id(not_through)}, [value]
    for _ in range(_DEEPEST_REFERENCE):
        if any(id(each) in wanted for each in level):
            return True
        unseen = {id(each): each for each in level if id(each) not in seen}
        seen.update(unseen)
        level = [held for each in unseen.values() for held in _held_by(each)]
    return any(id(each) in wanted for each in level)


def _held_by(value: Any) -> list[Any]:
    """Everything can be reached through a module or a class, so those are not followed."""
    if type(value) is FunctionType:
        return [*closure_of(value).values(), *vars(value).values(), *(value.__defaults__ or ())]
    return [] if issubclass(type(value), type | ModuleType | FrameType) else gc.get_referents(value)
