"""Stored values and replies as a timeline gives them: plain JSON, cut down to text if longer than was asked for."""

from __future__ import annotations

from typing import Any

from msgspec import Raw

from durable._format import codec
from durable._operator import replies
from durable._operator.replies import Reply, ToolCall


def of_reply(kind: str, result: Raw | None, chunks: list[Raw], longest: int | None) -> Reply | None:
    """It is read from the whole of each value, and only then cut."""
    found = None
    if chunks:
        values = [codec.plain(chunk) for chunk in chunks]
        if kind == "model" or all(isinstance(chunk, str) for chunk in values):
            found = replies.of_chunks(values)
    elif kind == "model" and result is not None:
        found = replies.of_result(codec.plain(result))
    if found is None or longest is None:
        return found
    calls = tuple(ToolCall(call.name, _plain_within(call.arguments, longest)) for call in found.tool_calls)
    return Reply(_plain_within(found.text, longest), calls)


def _plain_within(value: Any, longest: int) -> Any:
    data = value.encode() if isinstance(value, str) else codec.from_tree(value)
    return _cut(data, longest) if len(data) > longest else value


def of_value(value: Any, longest: int | None) -> Any:
    if not isinstance(value, Raw):
        return value
    if longest is not None and len(value) > longest:
        return _cut(value, longest)
    return codec.plain(value)


def _cut(data: Raw | bytes, longest: int) -> str:
    return f"{bytes(memoryview(data)[:longest]).decode(errors='ignore')}... ({len(data):,} bytes in all)"
