"""The stored forms of the standard library's types that JSON lacks."""

from __future__ import annotations

import base64
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PosixPath, PurePosixPath, PureWindowsPath
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from durable._format.classes import Refused


class Form(NamedTuple):
    tag: str
    take_apart: Callable[[Any], object]
    build: Callable[[Any], object]


def _with_zone(value: datetime | time) -> object:
    zone = value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else None
    return [value.isoformat(), zone, value.fold] if zone or value.fold else value.isoformat()


def _from_zone(kind: type[datetime] | type[time], data: Any) -> object:
    if isinstance(data, str):
        return kind.fromisoformat(data)
    text, zone, fold = data
    value = kind.fromisoformat(text)
    return value.replace(tzinfo=ZoneInfo(zone) if zone else value.tzinfo, fold=fold)


def _default_dict(value: defaultdict[Any, Any]) -> object:
    if value.default_factory not in _FACTORIES.values():
        raise Refused("is a defaultdict whose factory is code. Turn it into a dict")
    return [getattr(value.default_factory, "__name__", ""), dict(value)]


def _base64(value: bytes | bytearray) -> str:
    return base64.b64encode(value).decode()


def _offset(value: tzinfo) -> object:
    return [value.utcoffset(None), value.tzname(None)]


def _trimmed(value: Decimal) -> str:
    """`Decimal.normalize` would round to the context's precision."""
    sign, digits, exponent = value.as_tuple()
    if not isinstance(exponent, int):
        return str(value)
    text = "".join(map(str, digits))
    kept = text.rstrip("0")
    return f"{'-' * sign}{kept}e{exponent + len(text) - len(kept)}" if kept else "0"


def _instant(value: datetime) -> object:
    if value.utcoffset() is None:
        return value.isoformat()
    return (value - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(microseconds=1)


_FACTORIES = {"": None, **{kind.__name__: kind for kind in (list, dict, set, int, float, str)}}

FORMS: dict[type, Form] = {
    int: Form("int", hex, lambda data: int(data, 16)),
    float: Form("float", repr, float),
    str: Form(
        "str",
        lambda value: _base64(value.encode(errors="surrogatepass")),
        lambda data: base64.b64decode(data).decode(errors="surrogatepass"),
    ),
    dict: Form("dict", lambda value: [list(pair) for pair in value.items()], dict),
    tuple: Form("tuple", list, tuple),
    set: Form("set", list, set),
    frozenset: Form("frozenset", list, frozenset),
    bytes: Form("bytes", _base64, base64.b64decode),
    bytearray: Form("bytearray", _base64, lambda data: bytearray(base64.b64decode(data))),
    complex: Form("complex", lambda value: [value.real, value.imag], lambda data: complex(*data)),
    range: Form("range", lambda value: [value.start, value.stop, value.step], lambda data: range(*data)),
    OrderedDict: Form("ordereddict", lambda value: dict(value.items()), OrderedDict),
    Counter: Form("counter", dict, lambda data: Counter(dict(data))),
    defaultdict: Form("defaultdict", _default_dict, lambda data: defaultdict(_FACTORIES[data[0]], data[1])),
    deque: Form("deque", lambda value: [list(value), value.maxlen], lambda data: deque(*data)),
    date: Form("date", date.isoformat, date.fromisoformat),
    time: Form("time", _with_zone, lambda data: _from_zone(time, data)),
    datetime: Form("datetime", _with_zone, lambda data: _from_zone(datetime, data)),
    timedelta: Form(
        "timedelta", lambda value: [value.days, value.seconds, value.microseconds], lambda data: timedelta(*data)
    ),
    timezone: Form("timezone", _offset, lambda data: timezone(*data)),
    ZoneInfo: Form("zoneinfo", lambda value: value.key, ZoneInfo),
    Decimal: Form("decimal", str, Decimal),
    Fraction: Form("fraction", lambda value: list(value.as_integer_ratio()), lambda data: Fraction(data[0], data[1])),
    UUID: Form("uuid", str, UUID),
    PosixPath: Form("path", str, Path),
    PurePosixPath: Form("posixpath", str, PurePosixPath),
    PureWindowsPath: Form("windowspath", str, PureWindowsPath),
}
BUILDERS = {form.tag: form.build for form in FORMS.values()}

SAME_AS: dict[type, Callable[[Any], object]] = {
    frozenset: set,
    bytearray: bytes,
    OrderedDict: dict,
    Counter: dict,
    defaultdict: dict,
    PosixPath: PurePosixPath,
}
"""In a digest, these count as the plainer value that they equal."""

CANONICAL: dict[type, Callable[[Any], object]] = {
    float: lambda value: (value + 0.0).hex(),  # Adding zero turns -0.0 into 0.0.
    deque: list,
    time: time.isoformat,
    datetime: _instant,
    timezone: lambda value: value.utcoffset(None),
    Decimal: _trimmed,
}
"""In a digest, these drop what equality ignores."""
