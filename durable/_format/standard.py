"""The stored forms of the standard library's types that JSON lacks."""

from __future__ import annotations

import base64
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PosixPath, PurePosixPath, PureWindowsPath, WindowsPath
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from durable._format.classes import Refused
from durable._format.state import base_of


class Form(NamedTuple):
    tag: str
    take_apart: Callable[[Any], object]
    build: Callable[[Any], object]
    canonical: Callable[[Any], object] | None = None
    """What a digest is made from, if that is not what is stored. It drops what equality ignores."""
    size: Callable[[Any], int] | None = None
    """Roughly the bytes that taking it apart would copy."""
    takes_subclasses: bool = False


def shown(value: object) -> dict[str, object]:
    """The entry `text`, which a person is shown in place of data that only its library can read."""
    return {"text": str(value)[:2000]}


def _with_zone(value: datetime | time) -> object:
    zone = _zone(value.tzinfo)
    return [value.isoformat(), zone, value.fold] if zone is not None or value.fold else value.isoformat()


def _zone(zone: tzinfo | None) -> object:
    """Nothing if the offset says it all, or else a key or the zone itself."""
    if zone is None or (type(zone) is timezone and zone.tzname(None) == timezone(zone.utcoffset(None)).tzname(None)):
        return None
    return zone.key if type(zone) is ZoneInfo and zone.key else zone


def is_a_bare_offset(zone: Any) -> bool:
    """A parser that is written in C has a class of its own for the offset that it read."""
    return base_of(zone.__class__) is None and zone.utcoffset(None) is not None


def key_of(zone: ZoneInfo) -> str:
    if not zone.key:
        raise Refused("is a time zone that was read from a file, and has no key. Use ZoneInfo(key)")
    return zone.key


def _timezone(data: list[Any]) -> timezone:
    unnamed = timezone(data[0])
    return unnamed if unnamed.tzname(None) == data[1] else timezone(*data)


def _from_zone(kind: type[datetime] | type[time], data: Any) -> object:
    if isinstance(data, str):
        return kind.fromisoformat(data)
    text, zone, fold = data
    value = kind.fromisoformat(text).replace(fold=fold)
    if zone is None:
        return value
    zoned = value.replace(tzinfo=ZoneInfo(zone) if isinstance(zone, str) else zone)
    # The zone's rules may have changed, or be another machine's. The moment and the clock time must not.
    return zoned if zoned.utcoffset() == value.utcoffset() else value


def _default_dict(value: defaultdict[Any, Any]) -> object:
    if value.default_factory not in _FACTORIES.values():
        raise Refused("is a defaultdict whose factory is code. Turn it into a dict")
    return [getattr(value.default_factory, "__name__", ""), dict(value)]


def _base64(value: bytes) -> str:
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
    float: Form("float", repr, float, lambda value: (value + 0.0).hex()),  # Adding zero turns -0.0 into 0.0.
    str: Form(
        "str",
        lambda value: _base64(value.encode(errors="surrogatepass")),
        lambda data: base64.b64decode(data).decode(errors="surrogatepass"),
        size=len,
    ),
    dict: Form("dict", lambda value: [list(pair) for pair in value.items()], dict),
    tuple: Form("tuple", list, tuple),
    set: Form("set", list, set),
    frozenset: Form("frozenset", list, frozenset),
    bytes: Form("bytes", bytes, base64.b64decode),
    bytearray: Form("bytearray", bytes, lambda data: bytearray(base64.b64decode(data))),
    complex: Form("complex", lambda value: [value.real, value.imag], lambda data: complex(*data)),
    range: Form("range", lambda value: [value.start, value.stop, value.step], lambda data: range(*data)),
    OrderedDict: Form("ordereddict", lambda value: dict(value.items()), OrderedDict),
    Counter: Form("counter", dict, lambda data: Counter(dict(data))),
    defaultdict: Form("defaultdict", _default_dict, lambda data: defaultdict(_FACTORIES[data[0]], data[1])),
    deque: Form("deque", lambda value: [list(value), value.maxlen], lambda data: deque(*data), list),
    date: Form("date", date.isoformat, date.fromisoformat),
    time: Form("time", _with_zone, lambda data: _from_zone(time, data), time.isoformat),
    datetime: Form("datetime", _with_zone, lambda data: _from_zone(datetime, data), _instant),
    timedelta: Form(
        "timedelta", lambda value: [value.days, value.seconds, value.microseconds], lambda data: timedelta(*data)
    ),
    timezone: Form("timezone", _offset, _timezone, lambda value: value.utcoffset(None)),
    ZoneInfo: Form("zoneinfo", key_of, ZoneInfo, lambda value: value.key),
    Decimal: Form("decimal", str, Decimal, _trimmed),
    Fraction: Form("fraction", lambda value: list(value.as_integer_ratio()), lambda data: Fraction(data[0], data[1])),
    UUID: Form("uuid", str, UUID),
    PosixPath: Form("path", str, Path),
    WindowsPath: Form("path", Path.as_posix, Path),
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
    WindowsPath: PureWindowsPath,
}
"""In a digest, these count as the plainer value that they equal."""
