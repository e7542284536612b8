"""Stored text, values and times as one line that a terminal can only display."""

from __future__ import annotations

import json
import re
import shlex
from datetime import UTC, datetime
from typing import Any

from durable._platform import WINDOWS, windows_word

# `str.isprintable` passes these, but they draw nothing: joiners, fillers, variation selectors, blank Braille.
_BLANK = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")
_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))


def _shows(text: str) -> bool:
    return text.isprintable() and not _BLANK.search(text)


def visible(text: str) -> str:
    """Control, invisible and direction-changing characters are spelt out, as in `\\n` and `\\u202e`."""
    if _shows(text):
        return text
    return "".join(each if _shows(each) else each.encode("unicode_escape").decode() for each in text)


def word(text: str) -> str:
    """An id or a key as one word of a shell command, so that what is copied from the screen names it exactly."""
    if WINDOWS:
        return windows_word(text, _shows)
    if _shows(text):
        return shlex.quote(text)
    parts = (
        each if _shows(each) and each not in "\\'" else "".join(f"\\x{byte:02x}" for byte in each.encode())
        for each in text
    )
    return f"$'{''.join(parts)}'"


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
