"""Token counts, read from a model's reply in whichever shape its SDK gives them."""

from __future__ import annotations

from typing import Any

from durable._format.records import Usage

_HOLDERS = ("message", "response", "result", "messages")


def usage_of(reply: object, depth: int = 0) -> Usage | None:
    """Looks at an OpenAI, Anthropic or LangChain reply or chunk, or at a list or an envelope of them."""
    if depth > 3 or reply is None or isinstance(reply, str):
        return None
    if isinstance(reply, list | tuple):
        found = None
        for part in reply:
            found = merged(found, usage_of(part, depth + 1))
        return found
    counts = _get(reply, "usage") or _get(reply, "usage_metadata")
    if not counts:
        return usage_of([_get(reply, name) for name in _HOLDERS], depth)
    model = _get(reply, "model") or _get(_get(reply, "response_metadata"), "model_name")
    return Usage(
        _count(counts, "input_tokens", "prompt_tokens"),
        _count(counts, "output_tokens", "completion_tokens"),
        model if type(model) is str and model.isprintable() else "",
    )


def merged(one: Usage | None, other: Usage | None) -> Usage | None:
    """Streams report running totals, so the larger count stands."""
    if one is None or other is None:
        return one or other
    return Usage(max(one.input, other.input), max(one.output, other.output), one.model or other.model)


def _get(holder: Any, name: str) -> Any:
    """Stored state only: a property could raise, or make a request."""
    if isinstance(holder, dict):
        return holder.get(name)
    found = getattr(holder, "__dict__", {}).get(name)
    return (getattr(holder, "__pydantic_extra__", None) or {}).get(name) if found is None else found


def _count(counts: object, *names: str) -> int:
    return next((count for name in names if type(count := _get(counts, name)) is int and 0 <= count < 2**53), 0)
