"""The gist of a model's reply, in the shapes that OpenAI, Anthropic and LangChain give it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from durable._cli import text

_HOLDERS = ("choices", "message", "delta", "output", "result", "content", "content_block", "text", "tool_calls")
_ARGUMENTS = ("arguments", "args", "input")


def gist(reply: Any) -> str:
    """What the model said and which tools it called or, for any other shape, the value itself."""
    parts = list(_parts(reply))
    said = "".join(part for part in parts if isinstance(part, str))
    calls = [f"calls {part[0]}({part[1]})" for part in parts if isinstance(part, tuple)]
    return "; ".join([text.value(said)] * bool(said) + calls) or text.value(reply)


def _parts(found: Any) -> Iterator[str | tuple[str, str]]:
    if isinstance(found, str):
        yield found
    elif isinstance(found, list):
        for each in found:
            yield from _parts(each)
    elif isinstance(found, dict):
        tool = found["function"] if isinstance(found.get("function"), dict) else found
        given = next((tool[name] for name in _ARGUMENTS if name in tool), None)
        if tool.get("name") and given is not None:
            yield str(tool["name"]), given if isinstance(given, str) else text.value(given)
        else:
            yield from _parts([found.get(name) for name in _HOLDERS])
