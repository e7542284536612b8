"""What an instance holds besides its fields: attributes, slots, and the contents of the built-in type that it extends.

It is all read and written beneath the class's own methods, which may show something else or have effects.
"""

from __future__ import annotations

from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from functools import lru_cache
from types import MemberDescriptorType
from typing import Any, NamedTuple

from durable._format.classes import Refused

_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9


class Base(NamedTuple):
    contents: Callable[[Any], object]
    """An instance of a subclass, as one of the built-in type itself."""
    new: Callable[[Any, Any], Any]
    """An instance of a subclass, from those contents."""


def _made(base: Any, contents: Callable[[Any], object], arguments: Callable[[Any], Any] = lambda data: [data]) -> Base:
    return Base(contents, lambda cls, data: base.__new__(cls, *(() if data is None else arguments(data))))


def _filled(base: Any, contents: Callable[[Any], object], fill: Callable[[Any, Any], object] | None = None) -> Base:
    def new(cls: type, data: Any) -> object:
        value = base.__new__(cls)
        if data is not None:
            (fill or base.__init__)(value, data)
        return value

    return Base(contents, new)


def _timed(base: Any, *names: str) -> Base:
    def copy(cls: type, value: Any) -> object:
        fold = {"fold": base.fold.__get__(value)} if hasattr(base, "fold") else {}
        return base.__new__(cls, *(getattr(base, name).__get__(value) for name in names), **fold)

    return Base(lambda value: copy(base, value), copy)


def _fill_in_order(value: Any, data: Any) -> None:
    for key, item in data.items():
        OrderedDict.__setitem__(value, key, item)


_DAY, _TIME = ("year", "month", "day"), ("hour", "minute", "second", "microsecond", "tzinfo")
BASES: dict[type, Base] = {
    object: Base(lambda _: None, lambda cls, _: object.__new__(cls)),
    tzinfo: Base(lambda _: None, lambda cls, _: tzinfo.__new__(cls)),
    str: _made(str, str.__str__),
    int: _made(int, int.__int__),
    float: _made(float, float.__float__),
    complex: _made(complex, complex.__complex__),
    bytes: _made(bytes, bytes.__bytes__),
    Decimal: _made(Decimal, Decimal),
    tuple: _made(tuple, lambda value: tuple(tuple.__iter__(value))),
    frozenset: _made(frozenset, lambda value: frozenset(frozenset.__iter__(value))),
    bytearray: _filled(bytearray, bytearray),
    list: _filled(list, list.copy),
    set: _filled(set, lambda value: set(set.__iter__(value))),
    dict: _filled(dict, lambda value: dict(dict.items(value))),
    OrderedDict: _filled(OrderedDict, lambda value: OrderedDict(OrderedDict.items(value)), _fill_in_order),
    defaultdict: _filled(
        defaultdict,
        lambda value: defaultdict(value.default_factory, dict.items(value)),
        lambda value, data: defaultdict.__init__(value, data.default_factory, data),
    ),
    deque: _filled(
        deque,
        lambda value: deque(deque.__iter__(value), value.maxlen),
        lambda value, data: deque.__init__(value, data, data.maxlen),
    ),
    date: _timed(date, *_DAY),
    time: _timed(time, *_TIME),
    datetime: _timed(datetime, *_DAY, *_TIME),
    timedelta: _timed(timedelta, "days", "seconds", "microseconds"),
}


@lru_cache(4096)
def base_of(cls: type) -> type | None:
    """The built-in type that decides its layout. `None` if that is one whose contents cannot be read."""
    for base in cls.__mro__:
        if base in BASES:
            return base
        is_written_in_c = base.__flags__ & _IMMUTABLE_TYPE or not base.__flags__ & _HEAP_TYPE
        if is_written_in_c and base.__basicsize__ > object.__basicsize__:
            break
    return None


def contents(value: Any) -> dict[str, object]:
    """The entry `$base`, if its class extends a built-in type."""
    base = base_of(value.__class__)
    if base is None:
        raise Refused(f"is a {type(value).__qualname__}, part of which is hidden in C. Use durable.register")
    held = BASES[base].contents(value)
    return {} if held is None else {"$base": held}


def new(cls: type, data: dict[str, Any]) -> Any:
    """An instance with no attributes. This takes `$base` out of the data."""
    return BASES[base_of(cls) or object].new(cls, data.pop("$base", None))


@lru_cache(4096)
def slots(cls: type) -> dict[str, Any]:
    return {
        name: slot
        for owner in reversed(cls.__mro__)
        if owner not in BASES
        for name, slot in vars(owner).items()
        if type(slot) is MemberDescriptorType and not name.startswith("__")
    }


@lru_cache(4096)
def has_only_a_dict(cls: type) -> bool:
    return base_of(cls) is object and not slots(cls)


def in_slots(value: Any, besides: Collection[str] = ()) -> dict[str, object]:
    found = {}
    for name, slot in slots(value.__class__).items():
        if name not in besides:
            with suppress(AttributeError):
                found[name] = slot.__get__(value)
    return found


def in_dict(value: object) -> dict[str, object]:
    attributes = vars(value) if type(value).__dictoffset__ else {}
    if attributes is value:
        raise Refused(f"is a {type(value).__qualname__}, which is its own __dict__. Turn it into a dict")
    return {name: item for name, item in attributes.items() if not name.startswith("__")}


def attributes(value: object) -> dict[str, object]:
    return in_slots(value) | in_dict(value)


def put(value: Any, data: dict[str, Any]) -> None:
    """Set attributes. One for which the class no longer has a place is dropped."""
    places = slots(value.__class__)
    for name, item in data.items():
        if name in places:
            places[name].__set__(value, item)
        elif type(value).__dictoffset__:
            vars(value)[name] = item
