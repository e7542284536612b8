"""A streamed reply as the chunks of a generator step, and as the stream that Pydantic AI reads from those chunks.

A chunk is a dict. The first and the last hold the `response` as it then stood, and each other holds one event. Any text
that an event adds to the reply is under `text`, for whoever follows the run.
"""

from __future__ import annotations

from collections.abc import AsyncIterator
from dataclasses import replace
from datetime import datetime
from functools import cache
from typing import Any

from pydantic import TypeAdapter
from pydantic_ai.messages import (
    FinalResultEvent,
    ModelResponse,
    ModelResponsePart,
    ModelResponseStreamEvent,
    PartDeltaEvent,
    PartEndEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    ThinkingPartDelta,
)
from pydantic_ai.models import ModelRequestParameters, StreamedResponse
from pydantic_ai.usage import RequestUsage

from durable_pydantic_ai._values import rebuilt

Chunk = dict[str, Any]


@cache
def _events() -> TypeAdapter[ModelResponseStreamEvent]:
    return TypeAdapter(ModelResponseStreamEvent)


def chunk_of(event: ModelResponseStreamEvent) -> Chunk:
    text = {}
    match event:
        case PartDeltaEvent(delta=TextPartDelta(content_delta=added) as delta):
            if delta == TextPartDelta(added):
                return {"text": added, "index": event.index}
            text = {"text": added}
        case PartStartEvent(part=TextPart(content=added)):
            text = {"text": added}
        case PartDeltaEvent(delta=ThinkingPartDelta() as delta) if callable(delta.provider_details):
            event = replace(event, delta=replace(delta, provider_details=None))  # The last chunk has what it made.
    return text | {"event": _events().dump_python(event, warnings=False)}


def _event_of(chunk: Chunk) -> ModelResponseStreamEvent:
    if "event" in chunk:
        return _events().validate_python(chunk["event"])
    return PartDeltaEvent(index=chunk["index"], delta=TextPartDelta(chunk["text"]))


class RecordedStream(StreamedResponse):
    """It is built from the chunks on the first run too, so that a replay cannot differ from that."""

    def __init__(
        self,
        parameters: ModelRequestParameters,
        opening: Chunk,
        chunks: AsyncIterator[Chunk],
        live: StreamedResponse | None,
    ) -> None:
        super().__init__(parameters)
        self._chunks = chunks
        self._live = live
        self._parts: dict[int, ModelResponsePart] = {}
        self._is_whole = False
        self._take(opening)

    def __aiter__(self) -> AsyncIterator[ModelResponseStreamEvent]:
        """The chunks already hold the events that the base class would add."""
        if self._event_iterator is None:
            self._event_iterator = self._get_event_iterator()
        return self._event_iterator

    async def _get_event_iterator(self) -> AsyncIterator[ModelResponseStreamEvent]:
        async for chunk in self._chunks:
            if "response" in chunk:
                self._take(chunk)
                self._is_whole = True
                continue
            match event := _event_of(chunk):
                case PartStartEvent() | PartEndEvent():
                    self._parts[event.index] = event.part
                case PartDeltaEvent():
                    self._parts[event.index] = event.delta.apply(self._parts[event.index])
                case FinalResultEvent():
                    self.final_result_event = event
            yield event

    def _take(self, chunk: Chunk) -> None:
        self._response: ModelResponse = rebuilt(chunk["response"])
        self.provider_response_id, self.metadata = self._response.provider_response_id, self._response.metadata

    def get(self) -> ModelResponse:
        if self._is_whole:
            return replace(self._response)
        parts = [part for _, part in sorted(self._parts.items())]
        return replace(self._response, parts=parts, state="interrupted" if self.cancelled else "incomplete")

    async def close_stream(self) -> None:
        if self._live:
            await self._live.cancel()

    @property
    def usage(self) -> RequestUsage:
        return self._response.usage

    @property
    def model_name(self) -> str:
        return self._response.model_name or ""

    @property
    def provider_name(self) -> str | None:
        return self._response.provider_name

    @property
    def provider_url(self) -> str | None:
        return self._response.provider_url

    @property
    def timestamp(self) -> datetime:
        return self._response.timestamp
