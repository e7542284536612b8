"""Where an error was raised, as text for an operator.

It names files, lines and functions. It quotes no source and no value, since either can hold a secret.
"""

from __future__ import annotations

import traceback

_AT_EACH_END = 15
"""Frames. The application's are at the start, and the cause is at the end."""


def of(error: BaseException) -> str:
    frames = [
        f'  File "{frame.f_code.co_filename}", line {line}, in {frame.f_code.co_name}'
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not str(frame.f_globals.get("__name__")).startswith("durable._")
    ]
    if (left_out := len(frames) - 2 * _AT_EACH_END) > 0:
        frames[_AT_EACH_END:-_AT_EACH_END] = [f"  ... {left_out:,} more"]
    text = "\n".join(["Traceback (most recent call last):", *frames]) if frames else ""
    return text.encode(errors="backslashreplace").decode()
