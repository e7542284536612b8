"""pytz's time zones. A zone with summer time has one object for each of its offsets."""

from __future__ import annotations

from typing import Any

import pytz
from pytz.tzinfo import BaseTzInfo, DstTzInfo

from durable._format.standard import Form


def _take_apart(zone: Any) -> list[object]:
    return [zone.zone, zone._utcoffset, zone._dst, zone._tzname] if isinstance(zone, DstTzInfo) else [zone.zone]


def _build(data: list[Any]) -> object:
    zone = pytz.timezone(data[0])
    return getattr(zone, "_tzinfos", {}).get(tuple(data[1:]), zone)


FORMS: dict[type, Form] = {
    type(pytz.utc): Form("pytz.utc", lambda _: None, lambda _: pytz.utc),
    type(pytz.FixedOffset(1)): Form("pytz.offset", lambda zone: zone._minutes, pytz.FixedOffset),
    BaseTzInfo: Form("pytz.zone", _take_apart, _build, takes_subclasses=True),
}
