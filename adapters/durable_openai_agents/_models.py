"""A model's calls as steps. Each try of the SDK's retry policy is one."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import aclosing, contextmanager
from functools import lru_cache, partial
from typing import Any

import wrapt
from agents import Model, ModelBehaviorError, ModelProvider, ModelResponse, ModelTimeoutError

from durable import Limit, current, durable_step
from durable.tools import report_usage
from durable_openai_agents._conversation import Conversation, active, step_id
from durable_openai_agents._options import OnDrift

_PARAMETERS = ("system_instructions", "input", "model_settings", "tools", "output_schema", "handoffs", "tracing")
_SETTINGS = ("temperature", "top_p", "max_tokens", "tool_choice")
_STEP = "durable_step"
"""A field that is added to the first recorded event of a stream, since a replay must know which step it came from."""
_FAILURES = ("response.failed", "response.incomplete", "response.error", "error")
"""The events that end a stream badly."""
_OUTAGE = "_durable_outage"
"""It is recorded with the error."""


def recorded(model: Any) -> Any:
    """A name stays a name. The provider makes a model of it."""
    return model if isinstance(model, _RecordedModel) or not isinstance(model, Model) else _RecordedModel(model)


def is_outage(error: BaseException) -> bool:
    """Whether a model's call raised it, or an error that it wraps. The SDK wraps each one that leaves a tool."""
    pending: list[BaseException | None] = [error]
    seen: set[int] = set()
    while pending:
        if (each := pending.pop()) is None or id(each) in seen:
            continue
        if isinstance(each, ModelTimeoutError) or vars(each).get(_OUTAGE):
            return True
        seen.add(id(each))
        pending += [each.__cause__, *(each.exceptions if isinstance(each, BaseExceptionGroup) else ())]
    return False


class RecordedProvider(ModelProvider):
    def __init__(self, provider: ModelProvider) -> None:
        self._provider = provider

    def get_model(self, model_name: str | None) -> Any:
        return recorded(self._provider.get_model(model_name))

    async def aclose(self) -> None:
        await self._provider.aclose()


class _RecordedModel(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """A proxy, since the SDK shapes a request by the model's class and by more methods than its interface lists."""

    def _reports_dispatch(self, *, stream: bool) -> bool:
        """The SDK would wait for this very object to report its request, and never count the turn."""
        return False

    async def get_response(self, *args: Any, **kwargs: Any) -> Any:
        send = partial(self.__wrapped__.get_response, *args, **kwargs)
        if (conversation := active()) is None or current() is None:
            return await send()
        asked = dict(zip(_PARAMETERS, args, strict=False)) | kwargs
        with conversation.scope("model"):
            ask = _step(_ask, conversation.options.on_drift, conversation.options.limit)
            stored = await ask(send, **_identity(self.__wrapped__, asked, conversation))
            conversation.note_reply(stored["step"], stored["response"].output, asked["handoffs"])
        return stored["response"]

    async def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        send = partial(self.__wrapped__.stream_response, *args, **kwargs)
        if (conversation := active()) is None or current() is None:
            async with aclosing(_events(send)) as events:
                async for event in events:
                    yield event
            return
        asked = dict(zip(_PARAMETERS, args, strict=False)) | kwargs
        step, output = None, []
        with conversation.scope("model"):
            stream = _step(_stream, conversation.options.on_drift, conversation.options.limit)
            async with aclosing(stream(send, **_identity(self.__wrapped__, asked, conversation))) as events:
                async for event in events:
                    step = step or vars(event).pop(_STEP, None)
                    if event.type == "response.completed":
                        output = event.response.output
                    yield event
            conversation.note_reply(step, output, asked["handoffs"])


def _identity(model: Model, asked: dict[str, Any], conversation: Conversation) -> dict[str, Any]:
    """What tells one request from another. No key or header counts, nor `prompt_cache_key`, which is new each time.

    A schema counts by its name, since its JSON varies with the libraries' versions and with each docstring.
    """
    name, schema = getattr(model, "model", None), asked["output_schema"]
    settings = {each: getattr(asked["model_settings"], each) for each in _SETTINGS}
    return {
        "model": name if isinstance(name, str) else None,
        "instructions": asked["system_instructions"],
        "input": conversation.as_grown(asked["input"]),
        "request": {
            "tools": sorted([tool.name for tool in asked["tools"]] + [each.tool_name for each in asked["handoffs"]]),
            "output": schema and schema.name(),
            "settings": {each: value for each, value in settings.items() if isinstance(value, str | int | float)},
            "after": asked.get("previous_response_id"),
            "prompt": asked.get("prompt"),
        },
    }


@lru_cache(256)
def _step(body: Callable[..., Any], on_drift: OnDrift, limit: Limit | None) -> Callable[..., Any]:
    name = "model" if body is _ask else "model stream"
    return durable_step(name=name, kind="model", ignore="send", on_drift=on_drift, limit=limit)(body)


async def _ask(send: Callable[[], Any], model: str | None, instructions: object, input: object, request: object) -> Any:
    with _marking_outages():
        response: ModelResponse = await send()
    report_usage(response.usage.input_tokens, response.usage.output_tokens, model)
    return {"step": step_id(), "response": response}


async def _stream(
    send: Callable[[], Any], model: str | None, instructions: object, input: object, request: object
) -> AsyncIterator[Any]:
    is_first = True
    with _marking_outages():
        async with aclosing(_raising_failures(send, model)) as events:
            async for event in events:
                if is_first:
                    event, is_first = event.model_copy(), False
                    vars(event)[_STEP] = step_id()
                yield event


async def _raising_failures(send: Callable[[], Any], model: str | None) -> AsyncGenerator[Any, None]:
    """If a stream does not complete, the SDK stops reading, and raises an error that is not known for an outage."""
    failure, is_complete = None, False
    async with aclosing(_events(send)) as events:
        async for event in events:
            if event.type not in _FAILURES:
                is_complete |= event.type == "response.completed"
                yield event
                continue
            failure = event  # The SDK's own models raise after it.
            if usage := getattr(getattr(event, "response", None), "usage", None):
                report_usage(usage.input_tokens, usage.output_tokens, model)
    if failure and failure.type == "response.incomplete":
        yield failure  # A model that has not raised may mean it as a pause, from which the SDK goes on.
    elif failure:
        detail = getattr(getattr(failure, "response", failure), "error", None) or getattr(failure, "message", "")
        raise ModelBehaviorError(f"The model's stream ended with {failure.type}: {detail}")
    elif not is_complete:
        raise ModelBehaviorError("The model's stream ended before its response.completed event.")


async def _events(send: Callable[[], Any]) -> AsyncGenerator[Any, None]:
    """A model may give any async iterator, and only a generator can be closed."""
    events = send()
    try:
        async for event in events:
            yield event
    finally:
        if hasattr(events, "aclose"):
            await events.aclose()


@contextmanager
def _marking_outages() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        vars(error)[_OUTAGE] = True
        raise
