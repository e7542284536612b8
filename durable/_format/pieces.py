"""JSON in pieces of bounded size, since a small value in memory can repeat one long string many times."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import msgspec

sorted_json = msgspec.json.Encoder(order="sorted").encode
AT_ONCE = 16 * 2**20
"""A tree with this much text is safe to write whole, even if every character needs an escape."""
_PIECE = 3 * 2**18  # A multiple of three, so that pieces of base64 need no padding.


def pieces(tree: Any, *, sort: bool) -> Iterator[bytes]:
    """Together, they are exactly what the encoder writes."""
    if type(tree) is dict:
        yield b"{"
        for place, key in enumerate(sorted(tree) if sort else tree):
            yield b"," * bool(place) + sorted_json(key) + b":"
            yield from pieces(tree[key], sort=sort)
        yield b"}"
    elif type(tree) is list:
        yield b"["
        for place, item in enumerate(tree):
            yield b"," * bool(place)
            yield from pieces(item, sort=sort)
        yield b"]"
    elif type(tree) in (str, bytes, bytearray) and len(tree) > _PIECE:
        yield b'"'
        for start in range(0, len(tree), _PIECE):
            yield sorted_json(tree[start : start + _PIECE])[1:-1]
        yield b'"'
    else:
        yield sorted_json(tree)
