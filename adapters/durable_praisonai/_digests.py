"""Short digests of prompts and arguments. They are part of call ids, so they may never change."""

from __future__ import annotations

import hashlib
import json
from typing import Any


def short(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=_as_data).encode()).hexdigest()[:16]


def _as_data(value: Any) -> object:
    return value.model_dump(exclude_none=True) if hasattr(value, "model_dump") else type(value).__qualname__
