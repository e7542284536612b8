"""dateutil's time zones. Each comes from the factory that caches it, since arithmetic depends on a zone's identity."""

from __future__ import annotations

import os
from datetime import tzinfo
from typing import Any

from dateutil import tz

from durable._format.classes import Refused
from durable._format.standard import Form

_NO_NAME = "is a time zone that has no name to be found by. Convert the time to a zoneinfo.ZoneInfo"


def _name(zone: Any) -> str:
    for path in (zone._filename, os.path.realpath(zone._filename)):  # The machine's own zone is a link.
        name: str = path.rpartition("zoneinfo/")[2]
        if _is_name(name) and tz.gettz(name) == zone:
            return name
    raise Refused(_NO_NAME)


def _is_name(name: str) -> bool:
    """`gettz` would also open any path."""
    return bool(name) and not name.startswith(("/", ":")) and ".." not in name


def _named(name: str) -> tzinfo:
    zone: tzinfo | None = tz.gettz(name) if _is_name(name) else None
    if zone is None:
        raise Refused(f"needs the time zone {name!r:.80}, which this machine lacks")
    return zone


def _rule(zone: Any) -> list[object]:
    for is_posix in (False, True):
        if tz.tzstr(zone._s, is_posix) == zone:
            return [zone._s, is_posix]
    raise Refused(_NO_NAME)


FORMS: dict[type, Form] = {
    tz.tzutc: Form("dateutil.utc", lambda _: None, lambda _: tz.UTC),
    tz.tzoffset: Form(
        "dateutil.offset",
        lambda zone: [zone.tzname(None), zone.utcoffset(None).total_seconds()],
        lambda data: tz.tzoffset(*data),
    ),
    tz.tzlocal: Form("dateutil.local", lambda _: None, lambda _: tz.tzlocal()),
    tz.tzfile: Form("dateutil.zone", _name, _named, takes_subclasses=True),
    tz.tzstr: Form("dateutil.rule", _rule, lambda data: tz.tzstr(*data)),
}
