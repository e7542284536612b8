"""A chat model whose calls are steps."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from langchain_core.language_models import BaseChatModel
from langchain_core.outputs import ChatGeneration, LLMResult

from durable import UsageError, current, durable_step
from durable.tools import warn_outside_run
from durable_langchain._copies import mixed
from durable_langchain._values import allow_schema

M = TypeVar("M", bound=BaseChatModel)
OnDrift = Literal["raise", "replay"] | None
_FOR_TRACING = ("callbacks", "tags", "metadata", "run_name", "run_id", "ls_structured_output_format")
_Model = BaseChatModel if TYPE_CHECKING else object


def durable_model(model: M, *, name: str = "model", on_drift: OnDrift = None) -> M:
    """A copy of a chat model that records each call, streamed or not. It is still an instance of the model's class.

    Args:
        model: The chat model. Call `bind_tools` or `with_structured_output` on the copy.
        name: What its records are called.
        on_drift: With `"replay"`, a resumed run gets the recorded reply even if the prompt has changed.
    """
    if not isinstance(model, BaseChatModel):
        raise UsageError(
            f"durable_model takes a chat model, not a {type(model).__name__}. Wrap the model itself, and call "
            "bind_tools or with_structured_output afterwards."
        )
    if isinstance(model, RecordedModel):
        raise UsageError("This chat model is durable already. Wrap it once.")
    return mixed(model, RecordedModel, _steps=Steps(name, on_drift))


class Steps:
    """The steps that a model's calls become. `request` identifies the call beside its messages; `send` makes it."""

    def __init__(self, name: str, on_drift: OnDrift) -> None:
        whole = durable_step(name=name, kind="model", ignore="send", on_drift=on_drift)
        streamed = durable_step(name=f"{name} stream", kind="model", ignore="send", on_drift=on_drift)
        self.ask, self.aask = whole(_ask), whole(_aask)
        self.stream, self.astream = streamed(_stream), streamed(_astream)


def _ask(messages: object, request: object, send: Callable[[], Any]) -> Any:
    return send()


async def _aask(messages: object, request: object, send: Callable[[], Any]) -> Any:
    return await send()


def _stream(messages: object, request: object, send: Callable[[], Any]) -> Iterator[Any]:
    yield from send()


async def _astream(messages: object, request: object, send: Callable[[], Any]) -> AsyncIterator[Any]:
    async with aclosing(send()) as chunks:
        async for chunk in chunks:
            yield chunk


class RecordedModel(_Model):  # type: ignore[misc, valid-type]
    """`invoke` and `batch` pass through `generate`, in the caller's own thread or task, which gives them its order."""

    __slots__ = ()

    def generate(self, messages: Any, stop: Any = None, callbacks: Any = None, **kwargs: Any) -> LLMResult:
        send = partial(super().generate, messages, stop, callbacks, **kwargs)
        return _result(self._steps.ask(messages, _request(self, stop, kwargs), lambda: _stored(send())))

    async def agenerate(self, messages: Any, stop: Any = None, callbacks: Any = None, **kwargs: Any) -> LLMResult:
        generate = super().agenerate

        async def send() -> dict[str, Any]:
            return _stored(await generate(messages, stop, callbacks, **kwargs))

        return _result(await self._steps.aask(messages, _request(self, stop, kwargs), send))

    def stream(self, input: Any, config: Any = None, *, stop: Any = None, **kwargs: Any) -> Iterator[Any]:
        send = partial(super().stream, input, config, stop=stop, **kwargs)
        yield from self._chunks(input, stop, kwargs, send, is_async=False)

    async def astream(self, input: Any, config: Any = None, *, stop: Any = None, **kwargs: Any) -> AsyncIterator[Any]:
        send = partial(super().astream, input, config, stop=stop, **kwargs)
        async with aclosing(self._chunks(input, stop, kwargs, send, is_async=True)) as chunks:
            async for chunk in chunks:
                yield chunk

    def stream_events(self, *args: Any, **kwargs: Any) -> Any:
        _refuse_protocol_stream(kwargs)
        return super().stream_events(*args, **kwargs)

    def astream_events(self, *args: Any, **kwargs: Any) -> Any:
        _refuse_protocol_stream(kwargs)
        return super().astream_events(*args, **kwargs)

    def _chunks(self, input: Any, stop: Any, kwargs: dict[str, Any], send: Callable[[], Any], is_async: bool) -> Any:
        if not self._should_stream(async_api=is_async, **kwargs | {"stream": True}):
            return send()  # LangChain falls back on `invoke`, which is recorded.
        step = self._steps.astream if is_async else self._steps.stream
        return step(self._convert_input(input).to_messages(), _request(self, stop, kwargs), send)


def _refuse_protocol_stream(kwargs: dict[str, Any]) -> None:
    if kwargs.get("version") == "v3" and current():
        raise UsageError('A chat model\'s own version="v3" event stream cannot be recorded. Use stream or astream.')


def _request(model: BaseChatModel, stop: object, kwargs: dict[str, Any]) -> dict[str, Any]:
    """Parallel branches that send the same messages to other models, or for other schemas, must not swap replies."""
    warn_outside_run("durable_langchain")
    allow_schema(kwargs.get("response_format"))
    settings = {name: getattr(model, name, None) for name in ("model_name", "model", "model_id", "temperature")}
    request = {name: value for name, value in settings.items() if isinstance(value, str | int | float)}
    request |= {name: _named(value) for name, value in kwargs.items() if name not in _FOR_TRACING}
    return {name: value for name, value in (request | {"stop": stop}).items() if value is not None}


def _named(value: Any) -> Any:
    """A schema counts by its name, since its JSON varies with the libraries' versions and with each docstring."""
    if isinstance(value, list | tuple):
        return [_named(each) for each in value]
    if isinstance(value, dict):
        inner = value.get("function") or value.get("json_schema") or value
        return (
            inner["name"] if isinstance(inner, dict) and "name" in inner else {k: _named(v) for k, v in value.items()}
        )
    if value is None or isinstance(value, str | int | float):
        return value
    return (value if isinstance(value, type) else type(value)).__qualname__


def _stored(result: Any) -> dict[str, Any]:
    return {
        "messages": [[each.message for each in choices] for choices in result.generations],
        "info": [[each.generation_info for each in choices] for choices in result.generations],
        "output": result.llm_output,
    }


def _result(stored: dict[str, Any]) -> LLMResult:
    generations: Any = [
        [ChatGeneration(message=message, generation_info=info) for message, info in zip(*choices, strict=True)]
        for choices in zip(stored["messages"], stored["info"], strict=True)
    ]
    return LLMResult(generations=generations, llm_output=stored["output"])
