"""A model's requests as steps."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, aclosing, asynccontextmanager
from functools import partial
from typing import Any, Literal, Protocol

from pydantic_ai import RunContext
from pydantic_ai.messages import ModelMessage, ModelResponse
from pydantic_ai.models import Model, ModelRequestContext, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings

from durable import Limit, bind, current, durable_step
from durable.tools import report_usage
from durable_pydantic_ai._streams import Chunk, RecordedStream, chunk_of
from durable_pydantic_ai._values import stored


class Turns(Protocol):
    def asking(self, messages: list[ModelMessage]) -> AbstractContextManager[list[str]]: ...
    def note_reply(self, step_id: str) -> None: ...


class ModelSteps:
    def __init__(self, on_drift: Literal["raise", "replay"] | None, limit: Limit | None) -> None:
        step = partial(durable_step, kind="model", ignore="send", on_drift=on_drift, limit=limit)
        self.ask = step(name="model")(_ask)
        self.stream = step(name="model stream")(_stream)


async def _ask(messages: list[str], send: Callable[[], Awaitable[ModelResponse]]) -> dict[str, Any]:
    response = await send()
    _report(response)
    return {"step": _step_id(), "response": response}


async def _stream(
    messages: list[str], send: Callable[[], AbstractAsyncContextManager[StreamedResponse]]
) -> AsyncGenerator[Chunk, None]:
    report_usage(None, None)  # The first chunk may hold the count of the input alone.
    async with send() as stream:
        yield {"step": _step_id(), "response": stored(stream.get())}
        async for event in stream:
            yield chunk_of(event)
    response = stream.get()
    _report(response)
    yield {"response": stored(response)}


def _report(response: ModelResponse) -> None:
    """A `FallbackModel` may have paid for replies that it turned down."""
    paid = [response.usage, *(each.usage for each in response.failed_attempts or () if each.usage)]
    if any(usage.unmeasured_requests for usage in paid):
        report_usage(None, None)
    else:
        read, written = sum(usage.input_tokens for usage in paid), sum(usage.output_tokens for usage in paid)
        report_usage(read, written, response.model_name)


def _step_id() -> str | None:
    where = current()
    return where.step_id if where else None


class RecordedModel(WrapperModel):
    def __init__(self, wrapped: Model, steps: ModelSteps, turns: Turns) -> None:
        super().__init__(wrapped)
        self._steps = steps
        self._turns = turns

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        send = partial(self.wrapped.request, messages, model_settings, model_request_parameters)
        return await self._asked(messages, send)

    async def compact_messages(
        self, request_context: ModelRequestContext, *, instructions: str | None = None
    ) -> ModelResponse:
        send = partial(self.wrapped.compact_messages, request_context, instructions=instructions)
        return await self._asked(request_context.messages, send)

    async def _asked(self, messages: list[ModelMessage], send: Callable[[], Awaitable[ModelResponse]]) -> ModelResponse:
        with self._turns.asking(messages) as said:
            reply = await self._steps.ask(said, send)
            self._turns.note_reply(reply["step"])
        response: ModelResponse = reply["response"]
        return response

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncGenerator[StreamedResponse, None]:
        live: list[StreamedResponse] = []

        @asynccontextmanager
        async def send() -> AsyncGenerator[StreamedResponse, None]:
            asked = self.wrapped.request_stream(messages, model_settings, model_request_parameters, run_context)
            async with asked as stream:
                live.append(stream)
                yield stream

        with self._turns.asking(messages) as said:
            chunks = self._steps.stream(said, send)
            opening = await anext(chunks)
        note_reply = bind(self._turns.note_reply)  # Another task may read the stream to its end.
        async with aclosing(chunks):
            yield RecordedStream(model_request_parameters, opening, chunks, live[0] if live else None)
        note_reply(opening["step"])
