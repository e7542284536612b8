"""Stored text, values and times as one line that a terminal can only display."""

from __future__ import annotations

import json
import shlex
from datetime import UTC, datetime
from typing import Any

from durable._operator import unseen
from durable._platform import WINDOWS, windows_word

_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))


def visible(text: str) -> str:
    """Control, invisible and direction-changing characters are spelt out, as in `\\n` and `\\u202e`."""
    return unseen.escaped(text)


def word(text: str) -> str:
    """An id or a key as one word of a shell command, so that what is copied from the screen names it exactly."""
    if WINDOWS:
        return windows_word(text, lambda each: not unseen.is_in(each))
    if not unseen.is_in(text):
        return shlex.quote(text)
    quotable = text.replace("\\", _as_bytes("\\")).replace("'", _as_bytes("'"))
    return f"$'{unseen.spelt_out(quotable, _as_bytes)}'"


def _as_bytes(character: str) -> str:
    return "".join(f"\\x{byte:02x}" for byte in character.encode())


def value(plain: Any) -> str:
    return json.dumps(plain, ensure_ascii=False)


def call(name: str, arguments: dict[str, Any]) -> str:
    parts = (f"{each if each.isidentifier() else value(each)}={value(given)}" for each, given in arguments.items())
    return f"{name}({', '.join(parts)})"


def cut(text: str, longest: int | None) -> str:
    if longest is None or len(text) <= longest:
        return text
    return f"{text[:longest]}... (+{len(text) - longest:,} characters)"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def moment(when: datetime | None) -> str:
    return f"{when:%Y-%m-%d %H:%M:%S}Z" if when else ""


def length(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds * 1000:.0f}ms" if seconds < 1 else f"{seconds:.1f}s"
    parts: list[str] = []
    left = int(seconds)
    for unit, size in _UNITS:
        whole, left = divmod(left, size)
        if whole or parts:
            parts.append(f"{whole}{unit}")
    return "".join(parts[:2])


def time_left(until: datetime | None) -> str:
    return f"in {length(max((until - datetime.now(UTC)).total_seconds(), 0))}" if until else "never"
