"""JSON as a person types it, on the command line or in the console. What could be read in two ways is refused."""

from __future__ import annotations

import json
import math
from typing import Any

from durable._errors import UsageError


def from_json(text: str, refusal: str, quoting: str) -> Any:
    """An error opens with `refusal`. `quoting` tells the person how to write text in this place."""
    try:
        return json.loads(text.strip(), object_pairs_hook=_unique, parse_constant=_finite, parse_float=_finite)
    except json.JSONDecodeError as error:
        curly = "\u201c" in text or "\u201d" in text
        hint = 'Use straight quotes (") in place of curly ones.' if curly else quoting
        where = f"{error.msg.removesuffix(' at').lower()} at line {error.lineno}, column {error.colno}"
        raise UsageError(f"{refusal}: {where}. {hint}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{refusal}: {error}.") from None


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in pairs:
        if name in found:
            raise ValueError(f"the name {name!r:.80} is given twice")
        found[name] = value
    return found


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text:.80} is not a finite number")
    return number
