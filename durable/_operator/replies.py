"""What a model said and which tools it called, read from a stored reply or from the chunks of one.

It reads plain JSON, so it imports no SDK and none of the user's code. Reasoning is left out, and so is any choice but
the first. A shape that it does not know gives no reply, never an error, and is shown as it was recorded.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

NOT_IN_A_TRANSCRIPT = ("scope", "block", "value", "iteration", "patch")
"""The kinds of event that say only how a run is laid out."""

_DEPTH = 12
_HOLDERS = (
    *("response", "choices", "candidates", "messages", "generations", "message", "output", "result"),
    *("content", "parts", "text", "refusal"),
)
"""The first of these that holds anything is the reply. Those after it tend to repeat it."""
_ALTERNATIVES = ("choices", "candidates")
_CALL_HOLDERS = ("function", "function_call", "functionCall", "toolUse")
_ARGUMENTS = ("arguments", "args", "input")
_NOT_SAID = ("thinking", "reasoning", "compaction")
_PRAISONAI_OPENING = "opened"


@dataclass(frozen=True)
class ToolCall:
    """A tool that a model asked for."""

    name: str
    arguments: Any
    """Plain JSON, or the model's own text where that is not valid JSON or not yet whole."""


@dataclass(frozen=True)
class Reply:
    """What a model said, and the tools that it asked for."""

    text: str
    tool_calls: tuple[ToolCall, ...] = ()


def of_result(result: Any) -> Reply | None:
    parts = list(_parts(result, _DEPTH))
    text = "\n\n".join(part for part in parts if isinstance(part, str))
    return Reply(text, tuple(part for part in parts if isinstance(part, ToolCall))) if parts else None


def of_chunks(chunks: Sequence[Any]) -> Reply | None:
    """The chunks joined, as far as they go."""
    if chunks and chunks[0] == _PRAISONAI_OPENING and not any(isinstance(chunk, str) for chunk in chunks[1:]):
        chunks = chunks[1:]
    stream = _Stream()
    for chunk in chunks:
        stream.add(chunk)
    return stream.reply()


def _parts(found: Any, depth: int) -> Iterator[str | ToolCall]:
    if not (found and depth):
        return
    if isinstance(found, str):
        yield found
    elif isinstance(found, list):
        for each in found:
            yield from _parts(each, depth - 1)
    elif isinstance(found, dict) and _is_said(found):
        yield from [call] if (call := _tool_call(found)) else _parts_of_message(found, depth - 1)


def _parts_of_message(message: dict[str, Any], depth: int) -> list[str | ToolCall]:
    held = (_list(message.get(name))[:1] if name in _ALTERNATIVES else message.get(name) for name in _HOLDERS)
    parts = next(filter(None, (list(_parts(each, depth)) for each in held)), [])
    listed = (*_list(message.get("tool_calls")), *_list(message.get("invalid_tool_calls")))
    if calls := [call for each in listed if (call := _tool_call(_dict(each)))]:
        return [*(part for part in parts if isinstance(part, str)), *calls]  # LangChain has them in the content too.
    return parts


def _is_said(part: dict[str, Any]) -> bool:
    kind = _text(part.get("type")) or _text(part.get("part_kind"))
    is_result = kind.endswith(("_result", "-return"))  # That of a tool which the provider runs.
    is_prompt = part.get("role") in ("user", "system", "tool") or kind in ("human", "system", "tool")
    return not (kind in _NOT_SAID or is_result or is_prompt or part.get("thought") is True)


def _tool_call(part: dict[str, Any]) -> ToolCall | None:
    tool = next((part[name] for name in _CALL_HOLDERS if _dict(part.get(name))), part)
    name, given = _text(tool.get("name")) or _text(tool.get("tool_name")), [tool[at] for at in _ARGUMENTS if at in tool]
    return ToolCall(name, _parsed(given[0])) if name and given else None


def _parsed(arguments: Any) -> Any:
    try:
        return msgspec.json.decode(arguments) if arguments and isinstance(arguments, str) else arguments or {}
    except (msgspec.DecodeError, RecursionError):
        return arguments


class _Stream:
    def __init__(self) -> None:
        self._said: list[str] = []
        self._calls: list[tuple[str, list[str]]] = []
        """The name of each tool, and the pieces of its arguments."""
        self._pieces_at: dict[str, list[str]] = {}
        self._whole: Reply | None = None
        """Some streams end with the whole reply."""

    def reply(self) -> Reply | None:
        calls = tuple(ToolCall(name, _parsed("".join(pieces))) for name, pieces in self._calls)
        text = "".join(self._said)
        return self._whole or (Reply(text, calls) if text or calls else None)

    def add(self, chunk: Any) -> None:
        self._whole = None
        match chunk:
            case {"litellm": _, "response": inner} | {"type": "chunk", "chunk": inner}:
                self.add(inner)
            case {"choices": [{"delta": dict(delta)} as choice, *_]}:  # OpenAI's chat
                if not choice.get("index"):
                    self._said.append(_text(delta.get("content")) or _text(delta.get("refusal")))
                    for call in map(_dict, _list(delta.get("tool_calls"))):
                        function = _dict(call.get("function"))
                        self._call(call.get("index"), function.get("name"), function.get("arguments"))
            case {"type": "AIMessageChunk"}:  # LangChain
                self._said += [part for part in _parts(chunk.get("content"), _DEPTH) if isinstance(part, str)]
                for call in map(_dict, _list(chunk.get("tool_call_chunks"))):
                    self._call(call.get("index"), call.get("name"), call.get("args"))
            case {"response": dict(response)}:  # OpenAI's responses, and Pydantic AI
                self._whole = of_result(response)
            case {"event": dict(event)}:  # Pydantic AI
                self._said.append(_text(chunk.get("text")))
                part, delta = _dict(event.get("part")), _dict(event.get("delta"))
                if event.get("event_kind") != "part_end":
                    self._call(event.get("index"), part.get("tool_name"), part.get("args") or delta.get("args_delta"))
            case {"type": str(kind)}:
                self._event(kind, chunk)
            case _ if piece := of_result(chunk):
                self._said.append(piece.text)
                for each in piece.tool_calls:
                    self._call(None, each.name, each.arguments)

    def _event(self, kind: str, event: dict[str, Any]) -> None:
        """One of Anthropic's, or of OpenAI's responses. The kinds that are not named here repeat those that are."""
        delta, index = event.get("delta"), event.get("index", event.get("output_index"))
        if kind in ("content_block_start", "response.output_item.added"):
            opened = _dict(event.get("content_block") or event.get("item"))
            self._call(index, opened.get("name"), None)
            self._said.append(_text(opened.get("text")))
        elif kind == "content_block_delta":
            self._said.append(_text(_dict(delta).get("text")))
            self._call(index, None, _dict(delta).get("partial_json"))
        elif kind in ("response.output_text.delta", "response.refusal.delta"):
            self._said.append(_text(delta))
        elif kind == "response.function_call_arguments.delta":
            self._call(index, None, delta)

    def _call(self, index: object, name: object, arguments: object) -> None:
        """A name begins a call. Some servers give every call the same index, or none."""
        if _text(name):
            self._calls.append((_text(name), []))
            self._pieces_at[repr(index)] = self._calls[-1][1]
        if arguments and repr(index) in self._pieces_at:
            self._pieces_at[repr(index)].append(arguments if isinstance(arguments, str) else json.dumps(arguments))


def _dict(found: Any) -> dict[str, Any]:
    return found if isinstance(found, dict) else {}


def _list(found: Any) -> list[Any]:
    return found if isinstance(found, list) else []


def _text(found: Any) -> str:
    return found if isinstance(found, str) else ""
