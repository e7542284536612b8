"""What pymongo puts in a document. `Int64` and `SON` need no form, being plain subclasses."""

from __future__ import annotations

import re
from typing import Any

from bson import Binary, Code, DatetimeMS, DBRef, Decimal128, MaxKey, MinKey, ObjectId, Regex, Timestamp, tz_util

from durable._format.standard import Form


def _reference(document: dict[str, Any]) -> DBRef:
    return DBRef(document.pop("$ref"), document.pop("$id"), document.pop("$db", None), document)


def _regex(data: list[Any]) -> object:
    return Regex(data[0], re.RegexFlag(data[1]) if data[1] else 0)


def _zone(data: list[Any]) -> object:
    is_utc = data == [tz_util.ZERO, "UTC"]
    return tz_util.utc if is_utc else tz_util.FixedOffset(*data)


FORMS: dict[type, Form] = {
    ObjectId: Form("bson.objectid", str, ObjectId),
    Decimal128: Form("bson.decimal128", str, Decimal128),
    Binary: Form("bson.binary", lambda value: [bytes(value), value.subtype], lambda data: Binary(*data)),
    Code: Form("bson.code", lambda value: [str.__str__(value), value.scope], lambda data: Code(*data)),
    Regex: Form("bson.regex", lambda value: [value.pattern, int(value.flags)], _regex),
    Timestamp: Form("bson.timestamp", lambda value: [value.time, value.inc], lambda data: Timestamp(*data)),
    DatetimeMS: Form("bson.datetime", int, DatetimeMS),
    DBRef: Form("bson.dbref", lambda value: dict(value.as_doc()), _reference),
    MinKey: Form("bson.minkey", lambda _: None, lambda _: MinKey()),
    MaxKey: Form("bson.maxkey", lambda _: None, lambda _: MaxKey()),
    tz_util.FixedOffset: Form("bson.offset", lambda zone: [zone.utcoffset(None), zone.tzname(None)], _zone),
}
