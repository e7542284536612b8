"""Structured output, which LangChain parses from a reply after the reply has been recorded."""

from __future__ import annotations

import weakref
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import aclosing
from typing import Any

from langchain_core.messages import BaseMessage

from durable import current
from durable.tools import Reply, allow_schema, first_value, has_fresh_defaults
from durable_langchain._context import own_node

_replies: dict[int, Reply] = {}
"""By the identity of each message that a recorded call gave."""
_chunks: weakref.WeakValueDictionary[int, BaseMessage] = weakref.WeakValueDictionary()
"""Those that a recorded stream gave."""


def note_reply(step_id: str, messages: Iterable[BaseMessage]) -> None:
    reply = Reply(step_id)
    for message in messages:
        _replies[id(message)] = reply
        weakref.finalize(message, _replies.pop, id(message), None)
    if node := own_node():
        node.last_reply = reply


def note_chunk(chunk: BaseMessage) -> BaseMessage:
    _chunks[id(chunk)] = chunk
    return chunk


def parse_result(original: Callable[..., Any], parser: Any, result: list[Any], *, partial: bool = False) -> Any:
    """Stands in for that method of the parsers that build a model."""
    message = getattr(result[0], "message", None) if result else None
    reply = None if partial else _replies.get(id(message))
    if message is None or reply is None:
        return original(parser, result, partial=partial)
    try:
        parsed = original(parser, result, partial=partial)
    except Exception as error:
        reply.reject(error)
        raise
    return _as_first_parsed(parser, [reply.step_id, message], parsed) if _fills_in_afresh(parser) else parsed


def transform(original: Callable[..., Any], parser: Any, chunks: Iterator[Any]) -> Iterator[Any]:
    """Stands in for `_transform`, which parses a stream anew at each chunk. Only the last value is recorded."""

    def recorded(stream: _ParsedStream) -> Iterator[Any]:
        for parsed in original(parser, map(stream.read, chunks)):
            yield from stream.hold(parsed)
        yield from stream.last()

    return recorded(_ParsedStream(parser)) if current() and _fills_in_afresh(parser) else original(parser, chunks)


def atransform(original: Callable[..., Any], parser: Any, chunks: AsyncIterator[Any]) -> AsyncIterator[Any]:
    async def recorded(stream: _ParsedStream) -> AsyncIterator[Any]:
        async with aclosing(original(parser, (stream.read(chunk) async for chunk in chunks))) as values:
            async for parsed in values:
                for earlier in stream.hold(parsed):
                    yield earlier
        for last in stream.last():
            yield last

    return recorded(_ParsedStream(parser)) if current() and _fills_in_afresh(parser) else original(parser, chunks)


class _ParsedStream:
    """Holds each value back until the next arrives, since only the stream's end shows which was the last."""

    def __init__(self, parser: Any) -> None:
        self._parser = parser
        self._source: list[object] = []
        self._held: list[Any] = []

    def read(self, chunk: Any) -> Any:
        if id(chunk) in _chunks:
            self._source.append([chunk.id, chunk.content, getattr(chunk, "tool_calls", None)])
        return chunk

    def hold(self, parsed: object) -> list[Any]:
        earlier, self._held = self._held, [parsed]
        return earlier

    def last(self) -> list[Any]:
        if not self._source:
            return self._held  # The reply is not on record, so a replay may get another.
        return [_as_first_parsed(self._parser, self._source, parsed) for parsed in self._held]


def _as_first_parsed(parser: Any, source: list[object], parsed: Any) -> Any:
    schemas = _schemas(parser)
    for schema in schemas:
        allow_schema(schema)
    return first_value("structured output", [*source, [each.__name__ for each in schemas]], parsed)


def _fills_in_afresh(parser: Any) -> bool:
    return any(map(has_fresh_defaults, _schemas(parser)))


def _schemas(parser: Any) -> list[type]:
    schemas = getattr(parser, "tools", None) or [getattr(parser, "pydantic_object", None)]
    return [schema for schema in schemas if isinstance(schema, type)]
