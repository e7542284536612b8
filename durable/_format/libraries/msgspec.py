"""What a struct holds in a field that was not set."""

from __future__ import annotations

from msgspec import UNSET, UnsetType

from durable._format.standard import Form

FORMS: dict[type, Form] = {UnsetType: Form("msgspec.unset", lambda _: None, lambda _: UNSET)}
