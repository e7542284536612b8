"""What tells apart two closures of one function, or two partials: the values that each was made with.

They are no part of a call's id. They are recorded beside it, so that one closure is never given another's result. A
closure also captures clients, counters and flags, so only what could name somebody counts, as it was at decoration.
An object may still be unfinished then, so its id is read at each call, and the fields that `self` gains at the first.
"""

from __future__ import annotations

import enum
import inspect
import sys
from collections.abc import Mapping
from contextlib import suppress
from datetime import date
from decimal import Decimal
from functools import partial
from pathlib import PurePath
from types import BuiltinFunctionType, CodeType, FunctionType, MemberDescriptorType, MethodType
from typing import Any
from uuid import UUID

from durable._declare.layers import below, closure_of, layers
from durable._declare.signatures import signature
from durable._errors import NotRecordable
from durable._format import identity
from durable._format.classes import module_of
from durable._format.objects import URL, kind_of

_DEEPEST = 6
_LAMBDA = "<lambda>"
_PYTHON = "{}.{}".format(*sys.version_info)


def durable_id(receiver: object) -> object:
    found = None if isinstance(receiver, type) else getattr(receiver, "__durable_id__", None)
    return found() if inspect.ismethod(found) else found


class Captured:
    """An entry is named after its variable. A word after the name marks a part that is compared only with its like."""

    def __init__(self, function: object, ignored: frozenset[str], *, is_named: bool) -> None:
        stack = layers(function)
        self._body = stack[-1]
        self._closed_over = closure_of(self._body)
        self._supplied: dict[str, Any] = {}
        for layer in stack:
            if type(layer) is partial:
                self._supplied |= _supplied_by(layer)
        self.at_decoration: dict[str, str] = {}
        self._objects: dict[str, object] = {}
        """Those that have an id, or may yet be given one."""
        for variable, value in (self._closed_over | self._supplied).items():
            if variable not in ignored:
                self.at_decoration |= self._entries(variable, value)
                if variable in self._closed_over and (variable == "self" or _may_have_id(value)):
                    self._objects[variable] = value
        self._early_fields = set(_fields(self._objects.get("self")))
        self._late_fields: dict[str, str] | None = None
        if not is_named and _is_lambda(self._body):
            self.at_decoration |= short_digests({f"{_LAMBDA} {_PYTHON}": _instructions(self._body.__code__)})

    def __contains__(self, name: str) -> bool:
        return name in self._closed_over or name in self._supplied

    def __bool__(self) -> bool:
        return bool(self.at_decoration or self._objects)

    def digests(self) -> dict[str, str]:
        """A short digest of each value that counts, for a call that is being made."""
        if not self._objects:
            return self.at_decoration
        if self._late_fields is None:
            fields, naming = _fields(self._objects.get("self")), _Naming(self._body)
            late = sorted(fields.keys() - self._early_fields)
            self._late_fields = short_digests({f"self .{name}": naming.part(fields[name]) for name in late})
        ids = {name: found for name, value in self._objects.items() if (found := _id_if_any(value)) is not None}
        entries = self.at_decoration | self._late_fields
        # An id says all that there is to say of its object.
        others = {name: digest for name, digest in entries.items() if name.partition(" ")[0] not in ids}
        return others | short_digests({f"{name} id": found for name, found in ids.items()})

    def _entries(self, name: str, value: object) -> dict[str, str]:
        # What a partial supplies is an argument, so all of it counts if it can be digested.
        if name in self._supplied and (whole := short_digests({name: value})):
            return whole
        naming = _Naming(self._body)
        part = naming.part(value, is_self=name == "self")
        return short_digests({name: part, f"{name} {_PYTHON}": naming.lambdas or None})


def differing(recorded: Mapping[str, str], now: Mapping[str, str]) -> str:
    """The name of a value that differs, or nothing. One that only one side has is a change of code."""
    return next((name.partition(" ")[0] for name in now if recorded.get(name, now[name]) != now[name]), "")


def remedy(name: str) -> str:
    """What to do if the difference that `differing` found is of no account."""
    if name == _LAMBDA:
        return "If the lambda was only edited, pass its recorded name as name=."
    return f"If that value makes no difference, pass ignore={name!r}."


def short_digests(parts: Mapping[str, object]) -> dict[str, str]:
    digests = {}
    for name, part in parts.items():
        with suppress(NotRecordable):
            if part is not None:
                digests[name] = identity.digest(part)
    return identity.shortened(digests)


def _supplied_by(layer: partial[Any]) -> dict[str, Any]:
    """Its keywords show in its signature as defaults, and are digested with the call's arguments if they can be."""
    function, args = layer.func, layer.args
    if isinstance(layer.func, MethodType):
        function, args = layer.func.__func__, (layer.func.__self__, *args)
    supplied: dict[str, Any] = {}
    with suppress(TypeError, ValueError):
        supplied = signature(function).bind_partial(*args).arguments
    return supplied | {name: value for name, value in layer.keywords.items() if _has_id(value)}


class _Naming:
    """A walk through one captured value, which keeps what could name somebody."""

    def __init__(self, body: object) -> None:
        self._body = body
        self._path = [id(body)]
        self.lambdas: list[object] = []
        """A lambda has only its instructions to be known by. They are kept apart, since each Python has its own."""

    def part(self, value: Any, *, is_self: bool = False) -> object:
        if _is_plain(value):
            return value
        if value is None or id(value) in self._path or len(self._path) > _DEEPEST:
            return None
        self._path.append(id(value))
        try:
            return self._composite(value, is_self=is_self)
        finally:
            self._path.pop()

    def _composite(self, value: Any, *, is_self: bool) -> object:
        kind: Any = type(value)
        if kind is MethodType:
            return [self.part(value.__func__), self.part(value.__self__)]
        if issubclass(kind, partial):
            return [self.part(value.func), [*map(self.part, value.args)], self._named(value.keywords)]
        if hasattr(kind, "_is_durable_proxy"):
            return self._decorated(value)
        if issubclass(kind, type | BuiltinFunctionType):
            return [module_of(value), value.__qualname__]
        if type(body := layers(value)[-1]) is FunctionType:
            return self._function(body)
        return self._data(value, is_self=is_self)

    def _data(self, value: Any, *, is_self: bool) -> object:
        kind: Any = type(value)
        if (found := _id_if_any(value)) is not None:
            return found
        if issubclass(kind, PurePath) or kind_of(kind) is URL:
            return str(value)
        if issubclass(kind, tuple):
            parts = [*map(self.part, value)]
            return parts if any(part is not None for part in parts) else None
        return (self._named(_fields(value)) or None) if is_self or kind_of(kind) else None

    def _decorated(self, proxy: Any) -> object:
        """One of the kit's own has said what it is called, and which of its values count."""
        if getattr(layers(proxy)[-1], "__code__", None) is getattr(self._body, "__code__", proxy):
            return None  # It calls itself, and the variable still holds an earlier definition.
        declared = proxy._self_made_from
        entries = declared.parameters.closure.at_decoration
        self.lambdas += [digest for name, digest in entries.items() if name.endswith(f" {_PYTHON}")]
        module = declared.module if declared.name == getattr(proxy, "__qualname__", None) else ""
        return [module, declared.name, {name: digest for name, digest in entries.items() if " " not in name}]

    def _function(self, function: FunctionType) -> object:
        module = module_of(function)
        if module.partition(".")[0] == "durable":
            return None  # The kit's own closures hold the state of one attempt.
        if _is_lambda(function):
            self.lambdas.append(_instructions(function.__code__))
        # A loop's `lambda owner=owner:` captures by a default.
        defaults = [self.part(each) for each in function.__defaults__ or ()] if _is_lambda(function) else []
        return [module, function.__qualname__, self._named(closure_of(function)), defaults]

    def _named(self, values: Mapping[str, object]) -> dict[str, object]:
        parts = {name: self.part(value) for name, value in values.items()}
        return {name: part for name, part in parts.items() if part is not None}


def _is_lambda(function: Any) -> bool:
    return type(function) is FunctionType and function.__qualname__.endswith(_LAMBDA)


def _instructions(code: CodeType) -> list[object]:
    """What the code does, wherever in its file it stands."""
    return [code.co_code.hex(), code.co_names, code.co_freevars, [*map(_constant, code.co_consts)]]


def _constant(value: Any) -> object:
    if type(value) is CodeType:
        return _instructions(value)
    return sorted(map(repr, value)) if type(value) is frozenset else repr(value)


def _fields(value: object) -> dict[str, object]:
    """Its attributes, those in slots too. No property is run."""
    fields = dict(getattr(value, "__dict__", {}))
    for owner in type(value).__mro__:
        for name, slot in vars(owner).items():
            if type(slot) is MemberDescriptorType and not name.startswith("__"):
                with suppress(AttributeError):
                    fields[name] = slot.__get__(value)
    return fields


def _may_have_id(value: object) -> bool:
    takes_attributes = type(value).__dictoffset__ != 0 and below(value) is None and type(value) is not FunctionType
    return not _is_plain(value) and (takes_attributes or _has_id(value))


def _id_if_any(value: object) -> object:
    with suppress(AttributeError):  # An object that is still being built may not know its id yet.
        return durable_id(value) if _has_id(value) else None
    return None


def _has_id(value: object) -> bool:
    return inspect.getattr_static(value, "__durable_id__", None) is not None


def _is_plain(value: Any) -> bool:
    kind = type(value)
    if issubclass(kind, tuple | frozenset):
        return all(map(_is_plain, value))
    return kind is not bool and issubclass(kind, str | bytes | int | UUID | Decimal | date | enum.Enum)
