"""Namespaces of attributes."""

from __future__ import annotations

from types import SimpleNamespace

from durable._format.standard import Form

FORMS: dict[type, Form] = {SimpleNamespace: Form("types.namespace", vars, lambda data: SimpleNamespace(**data))}
