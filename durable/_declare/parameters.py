"""The arguments of a call by name, however they were passed, and the part of them that identifies it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from durable._errors import NotRecordable, UsageError
from durable._format import identity

Values = dict[str, Any]
"""Every argument by name, with defaults applied. Those that `**kwargs` took stand under their own names."""
Ignore = str | Iterable[str]
_Kind = inspect.Parameter


class Parameters:
    def __init__(self, function: Callable[..., Any], name: str, ignore: Ignore) -> None:
        self.name = name
        self.function = function
        bound = inspect.ismethod(function)
        self.signature = inspect.signature(function.__func__ if inspect.ismethod(function) else function)
        self.all = dict(self.signature.parameters)
        self.rest = next((each.name for each in self.all.values() if each.kind is _Kind.VAR_KEYWORD), None)
        first = next(iter(self.all), None)
        owner = getattr(function, "__qualname__", "").rpartition(".")[0]
        in_class = owner and not owner.endswith("<locals>") and first in ("self", "cls")
        self.receiver = first if bound or in_class else None
        self.ignored = names_in(ignore)
        for ignored in self.ignored:
            self.require(ignored, "ignore=")
        simple = all(each.kind in (_Kind.POSITIONAL_ONLY, _Kind.POSITIONAL_OR_KEYWORD) for each in self.all.values())
        self._positional = tuple(self.all) if simple else None

    def require(self, name: str, where: str) -> None:
        if name not in self.all and self.rest is None:
            has = f"Its parameters are: {', '.join(self.all)}." if self.all else "It has no parameters."
            raise UsageError(f"{where} names {name!r}, which is not a parameter of {self.name}. {has}")

    def bind(self, instance: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Values:
        if instance is not None:
            args = (instance, *args)
        if not kwargs and self._positional is not None and len(args) == len(self._positional):
            return dict(zip(self._positional, args))  # noqa: B905
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self.name}() {error}") from None
        bound.apply_defaults()
        values = bound.arguments
        if self.rest:
            rest = values.pop(self.rest)
            values |= {f"**{name}" if name in self.all else name: value for name, value in rest.items()}
        return values

    def unbind(self, values: Values, *, skip_first: bool) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The arguments that `bind` would turn into `values`."""
        named = {name: values[name] for name in self.all if name in values}
        bound = inspect.BoundArguments(self.signature, named)
        bound.apply_defaults()
        return bound.args[skip_first:], bound.kwargs | self.extras(values)

    def unfit(self, values: Values) -> str:
        """Why stored arguments cannot be passed to the function as it is now, or nothing."""
        for name, each in self.all.items():
            if (
                name not in values
                and each.default is each.empty
                and each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
            ):
                return f"{name!r} has no default"
        gone = list(self.extras(values))
        return f"{gone[0]!r} is no longer a parameter" if gone and not self.rest else ""

    def extras(self, values: Values) -> Values:
        return {name.removeprefix("**"): value for name, value in values.items() if name not in self.all}

    def digests(self, values: Values, digest: Callable[[Any, str], str] = identity.digest) -> dict[str, str]:
        digests = {}
        for name, value in values.items():
            if name in self.ignored:
                continue
            try:
                if name == self.receiver:
                    owner = value if isinstance(value, type) else type(value)
                    value = [owner.__qualname__, durable_id(value)]
                digests[name] = digest(value, name)
            except NotRecordable as error:
                if not self.is_default(name, value):  # An opaque default, such as a sentinel, is as good as absent.
                    raise NotRecordable(
                        f"An argument of {self.name} cannot be digested: {error} If it does not affect the result, "
                        f"list it in ignore=[{name!r}]."
                    ) from None
        return digests

    def is_default(self, name: str, value: object) -> bool:
        return name in self.all and value is self.all[name].default

    def visible(self, values: Values, digests: dict[str, str]) -> Values:
        """What a person is shown, and a workflow is called with again."""
        return {name: values[name] for name in digests if name != self.receiver}

    def require_identity(self, values: Values, what: str) -> None:
        receiver = values[self.receiver] if self.receiver and self.receiver not in self.ignored else type
        if not isinstance(receiver, type) and durable_id(receiver) is None:
            raise UsageError(
                f"{self.name} is {what} on a method, so it must tell one {type(receiver).__qualname__} from another. "
                f'Give the object a __durable_id__, or pass ignore="{self.receiver}" if they are all alike.'
            )


def durable_id(receiver: object) -> object:
    found = None if isinstance(receiver, type) else getattr(receiver, "__durable_id__", None)
    return found() if inspect.ismethod(found) else found


def names_in(ignore: Ignore) -> frozenset[str]:
    return frozenset(ignore.replace(",", " ").split() if isinstance(ignore, str) else ignore)
