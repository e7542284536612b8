"""The time zone that pydantic gives to each time that it parses."""

from __future__ import annotations

from pydantic_core import TzInfo

from durable._format.standard import Form

FORMS: dict[type, Form] = {
    TzInfo: Form("pydantic_core.offset", lambda zone: zone.utcoffset(None).total_seconds(), TzInfo)
}
