"""The arguments of a call by name, however they were passed, and the part of them that identifies it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import lru_cache
from types import NoneType
from typing import Any, NamedTuple

from durable._declare import forwarding
from durable._declare.captured import Captured, durable_id
from durable._declare.forwarding import Positions
from durable._declare.layers import layers
from durable._declare.signatures import signature
from durable._errors import NotRecordable, UsageError
from durable._format import identity

Values = dict[str, Any]
"""Every argument by name, with defaults applied. Those that `**kwargs` took stand under their own names."""
Ignore = str | Iterable[str]
_Kind = inspect.Parameter
_POSITIONAL = (_Kind.POSITIONAL_ONLY, _Kind.POSITIONAL_OR_KEYWORD)


class Passed(NamedTuple):
    """How a call passed its arguments. A decorator may accept them in no other way."""

    by_position: Collection[str]
    by_keyword: Collection[str]


class Parameters:
    def __init__(
        self, function: Callable[..., Any], name: str, ignore: Ignore, *, is_named: bool, names_matter: bool = True
    ) -> None:
        self.name = name
        self.function = function
        bound = inspect.ismethod(function)
        self.signature = signature(function.__func__ if inspect.ismethod(function) else function)
        self.all = dict(self.signature.parameters)
        self.rest = next((each.name for each in self.all.values() if each.kind is _Kind.VAR_KEYWORD), None)
        first = next(iter(self.all), None)
        owner = getattr(function, "__qualname__", "").rpartition(".")[0]
        in_class = owner and not owner.endswith("<locals>") and first in ("self", "cls")
        self.receiver = first if bound or in_class else None
        self.ignored = names_in(ignore)
        self.closure = Captured(function, self.ignored, is_named=is_named)
        for ignored in self.ignored:
            if ignored not in self.closure:
                self.require(ignored, "ignore=")
        self._by_position = tuple(name for name, each in self.all.items() if each.kind in _POSITIONAL)
        self.positional_count = len(self._by_position)
        self._variadic = next((each.name for each in self.all.values() if each.kind is _Kind.VAR_POSITIONAL), None)
        self._is_simple = len(self._by_position) == len(self.all)
        self._is_wrapped = len(layers(function)) > 1 + bound
        # A step that ignores nothing digests the same values under whatever names.
        self._positions = forwarding.positions(function) if names_matter or self.ignored else Positions.KEPT
        # A function that takes only `**kwargs`, as a tool's stand-in does, can still say what their defaults are.
        self._defaults: Values = dict(getattr(function, "__kwdefaults__", None) or {}) if self.rest else {}
        self._defaults |= {name: each.default for name, each in self.all.items() if each.default is not each.empty}
        self._defaults |= {self._variadic: ()} if self._variadic else {}
        self._may_be_opaque = {
            name
            for name, each in self.all.items()
            if each.default is not each.empty and type(each.default) not in (NoneType, bool, int, float, str)
        }
        self.has_forms = bool(self._defaults or self.receiver or self.closure)
        """Whether there is more to knowing a call again than its digests."""

    @property
    def captured(self) -> dict[str, str]:
        return self.closure.digests()

    def require(self, name: str, where: str) -> None:
        if name not in self.all and self.rest is None:
            has = f"Its parameters are: {', '.join(self.all)}." if self.all else "It has no parameters."
            raise UsageError(f"{where} names {name!r}, which is not a parameter of {self.name}. {has}")

    def bind(self, instance: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Values:
        if instance is not None:
            args = (instance, *args)
        if self._positions:
            self.require_in_place(self._positions, args, kwargs)
        if not kwargs and self._is_simple and len(args) == len(self._by_position):
            return dict(zip(self._by_position, args))  # noqa: B905
        bound = self._bound(args, kwargs)
        bound.apply_defaults()
        values = bound.arguments
        if self.rest:
            rest = values.pop(self.rest)
            values |= {f"**{name}" if name in self.all else name: value for name, value in rest.items()}
        return values

    def _bound(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> inspect.BoundArguments:
        try:
            if not self._is_wrapped:
                return self.signature.bind(*args, **kwargs)
            bound = self.signature.bind_partial(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self.name}() {error}") from None
        if missing := [name for name in self._required() if name not in bound.arguments and name not in self.ignored]:
            raise UsageError(
                f"{self.name}() is missing the argument {missing[0]!r}. If a decorator supplies an argument, put that "
                "decorator above the kit's, or name the argument in ignore= and pass the others by keyword."
            )
        return bound

    def require_in_place(self, positions: Positions, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Refuse positional arguments that another decorator may hand to other parameters than they seem to be for."""
        if positions is Positions.KEPT or len(args) <= (self.receiver is not None):
            return
        following = self._by_position[len(args) : len(args) + 1]
        has_room = following[0] not in kwargs if following else self._variadic is not None
        if positions is Positions.MOVED or has_room:
            does = "moves" if positions is Positions.MOVED else "may move"
            raise UsageError(
                f"{self.name} was not called: another decorator on it {does} positional arguments, so the kit cannot "
                "tell which parameter gets which. Pass them by keyword. Or put that decorator above the kit's, or give "
                "its wrapper a __signature__ that says what it takes."
            )

    def passed(self, instance: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Passed:
        return Passed(self._by_position[: len(args) + (instance is not None)], tuple(kwargs))

    def unbind(
        self, values: Values, passed: Passed | None, *, skip_first: bool
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The arguments that `bind` would turn into `values`, as they were `passed` if that is known."""
        passed = passed or Passed(self._required(), ())
        variadic = values.get(self._variadic, ()) if self._variadic else ()
        given = [
            name
            for name in self.all
            if name in values and name != self._variadic
            if name in passed.by_position or name in passed.by_keyword or not self._equals_default(name, values[name])
        ]
        # A parameter that has been added since has no value, and whatever follows it must then go by keyword.
        count = 0
        for place, name in enumerate(self._by_position, 1):
            must = variadic or (name in given and self.all[name].kind is _Kind.POSITIONAL_ONLY)
            is_unbroken = all(each in values or each in self._required() for each in self._by_position[:place])
            if must or (is_unbroken and (name in passed.by_position or name == self.receiver)):
                count = place
        leading = [name for name in self._by_position[:count] if name in values or name not in self._required()]
        args = (*(values.get(name, self.all[name].default) for name in leading), *variadic)
        return args[skip_first:], {name: values[name] for name in given if name not in leading} | self.extras(values)

    def _required(self) -> list[str]:
        optional = (self.rest, self._variadic)
        return [name for name, each in self.all.items() if each.default is each.empty and name not in optional]

    def unfit(self, values: Values) -> str:
        """Why stored arguments cannot be passed to the function as it is now, or nothing."""
        for name in self._required():
            if name not in values and not (self._is_wrapped and name in self.ignored):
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
            if name in self._may_be_opaque and self.is_default(name, value) and not identity.counts_as_a_default(value):
                continue  # An opaque default, such as a sentinel or a client, is as good as absent.
            try:
                if name == self.receiver:
                    value = _known_as(value)
                digests[name] = digest(value, name)
            except NotRecordable as error:
                raise NotRecordable(
                    f"An argument of {self.name} cannot be digested: {error} If it does not affect the result, "
                    f"list it in ignore=[{name!r}]."
                ) from None
        return digests

    def is_default(self, name: str, value: object) -> bool:
        return name in self.all and value is self.all[name].default

    def defaults(self) -> Values:
        """What a record that lacks a parameter stands for. It says nothing of one that is ignored."""
        return {name: default for name, default in self._defaults.items() if name not in self.ignored}

    def is_digest_of_default(self, name: str, digest: str) -> bool:
        with suppress(NotRecordable):
            return name in self._defaults and digest == identity.digest(self._defaults[name])
        return False

    def _equals_default(self, name: str, value: object) -> bool:
        default = self.all[name].default
        if type(value) is type(default) and value is not default:
            with suppress(NotRecordable):
                return self.is_digest_of_default(name, identity.digest(value))
        return value is default

    def visible(self, values: Values, digests: dict[str, str]) -> Values:
        """What a person is shown, and a workflow is called with again."""
        return {name: values[name] for name in digests if name != self.receiver}

    def object_called(self, values: Values) -> object:
        """The `self` of this call, unless it is ignored. A class needs no id, so it does not count."""
        receiver = values.get(self.receiver) if self.receiver and self.receiver not in self.ignored else None
        return None if isinstance(receiver, type) else receiver

    def missing_identity(self, values: Values, what: str, named: Collection[str] = ()) -> UsageError | None:
        """The refusal for an object that cannot be told from another. `named` is what its key or its id is made of."""
        receiver = self.object_called(values)
        if receiver is None or self.receiver in named or durable_id(receiver) is not None:
            return None
        return UsageError(
            f"{self.name} is {what} on a method, so it must tell one {type(receiver).__qualname__} from another. "
            f'Give the object a __durable_id__, or pass ignore="{self.receiver}" if they are all alike.'
        )

    def require_identity(self, values: Values, what: str) -> None:
        if refusal := self.missing_identity(values, what):
            raise refusal


@lru_cache(1024)
def anonymous_digest(class_name: str) -> str:
    """That of a `self` with no id."""
    return identity.digest([class_name, None])


def _known_as(receiver: object) -> list[object]:
    owner = receiver if isinstance(receiver, type) else type(receiver)
    return [owner.__qualname__, durable_id(receiver)]


def names_in(ignore: Ignore) -> frozenset[str]:
    return frozenset(ignore.replace(",", " ").split() if isinstance(ignore, str) else ignore)
