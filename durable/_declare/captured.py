"""What tells apart two closures of one function, or two partials: the values that each was made with.

They are no part of a call's id. They are recorded beside it, so that one closure is never given another's result. A
closure also captures clients, counters and flags, so only what could name somebody counts, as it was at decoration.
"""

from __future__ import annotations

import enum
import inspect
from collections.abc import Mapping
from contextlib import suppress
from datetime import date
from decimal import Decimal
from functools import partial
from types import MethodType
from typing import Any
from uuid import UUID

from durable._declare.layers import closure_of, layers
from durable._errors import NotRecordable
from durable._format import identity
from durable._format.objects import kind_of


def durable_id(receiver: object) -> object:
    found = None if isinstance(receiver, type) else getattr(receiver, "__durable_id__", None)
    return found() if inspect.ismethod(found) else found


class Captured:
    def __init__(self, function: object) -> None:
        stack = layers(function)
        self._closed_over = closure_of(stack[-1])
        self._supplied: dict[str, Any] = {}
        for layer in stack:
            if type(layer) is partial:
                self._supplied |= _supplied_by(layer)

    def __contains__(self, name: str) -> bool:
        return name in self._closed_over or name in self._supplied

    def digests(self, ignored: frozenset[str]) -> dict[str, str]:
        """A short digest of each value that counts."""
        digests = {}
        for name, value in (self._closed_over | self._supplied).items():
            if name in ignored:
                continue
            # What a partial supplies is an argument, so all of it counts if it can be digested.
            for part in (value, _naming_part(name, value)) if name in self._supplied else (_naming_part(name, value),):
                with suppress(NotRecordable):
                    if part is not None and name not in digests:
                        digests[name] = identity.digest(part)
        return identity.shortened(digests)


def differing(recorded: Mapping[str, str], now: Mapping[str, str]) -> str:
    """The name of a value that differs, or nothing. One that only one side has is a change of code."""
    return next((name for name in now if recorded.get(name, now[name]) != now[name]), "")


def _supplied_by(layer: partial[Any]) -> dict[str, Any]:
    """Its keywords show in its signature as defaults, and are digested with the call's arguments if they can be."""
    function, args = layer.func, layer.args
    if isinstance(layer.func, MethodType):
        function, args = layer.func.__func__, (layer.func.__self__, *args)
    supplied: dict[str, Any] = {}
    with suppress(TypeError, ValueError):
        supplied = inspect.signature(function).bind_partial(*args).arguments
    return supplied | {name: value for name, value in layer.keywords.items() if _has_id(value)}


def _naming_part(name: str, value: object) -> object:
    if _is_plain(value):
        return value
    if _has_id(value):
        with suppress(AttributeError):  # An object that is still being built may not know its id yet.
            return durable_id(value)
    kind: type = type(value)
    if name == "self" or kind_of(kind):
        fields = {field: item for field, item in getattr(value, "__dict__", {}).items() if _is_plain(item)}
        return fields or None
    return None


def _has_id(value: object) -> bool:
    return inspect.getattr_static(value, "__durable_id__", None) is not None


def _is_plain(value: Any) -> bool:
    kind = type(value)
    if issubclass(kind, tuple | frozenset):
        return all(map(_is_plain, value))
    return kind is not bool and issubclass(kind, str | bytes | int | UUID | Decimal | date | enum.Enum)
