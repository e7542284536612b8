"""A chat model's calls as steps: those of a `durable_model`, and those that a node of a durable graph makes."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, closing
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

from langchain_core.language_models import BaseChatModel
from langchain_core.outputs import ChatGeneration, LLMResult

from durable import Limit, UsageError, current, durable_step
from durable.tools import allow_schema, join_lane, require_nothing_skipped, warn_outside_run
from durable_langchain._context import OnDrift, is_in_a_plain_graph, limit_around, own_node, suggesting_durable_graph
from durable_langchain._outages import marking_outages
from durable_langchain._parsing import note_chunk, note_reply
from durable_langchain._tokens import previewing_tokens
from durable_langchain._unsupported import note_plain_graph

Send = Callable[..., Any]
"""The model's own method."""
_FOR_TRACING = ("callbacks", "tags", "metadata", "run_name", "run_id", "ls_structured_output_format")
_Model = BaseChatModel if TYPE_CHECKING else object


class Steps:
    """The steps that a model's calls become. `request` identifies the call beside its messages; `send` makes it."""

    def __init__(self, name: str, on_drift: OnDrift, limit: Limit | None = None) -> None:
        self._name, self._on_drift, self._limit = name, on_drift, limit
        whole = durable_step(name=name, kind="model", ignore="send", on_drift=on_drift, limit=limit)
        streamed = durable_step(name=f"{name} stream", kind="model", ignore="send", on_drift=on_drift, limit=limit)
        self.ask, self.aask = whole(_ask), whole(_aask)
        self._stream, self._astream = streamed(_stream), streamed(_astream)

    def generate(
        self, model: BaseChatModel, own: Send, /, messages: Any, stop: Any = None, callbacks: Any = None, **kwargs: Any
    ) -> LLMResult:
        def send() -> dict[str, Any]:
            _require_no_fresh_start(self._name)
            return _stored(own(messages, stop, callbacks, **kwargs))

        with suggesting_durable_graph():
            return _result(self._here().ask(messages, _request(model, stop, kwargs), send))

    async def agenerate(
        self, model: BaseChatModel, own: Send, /, messages: Any, stop: Any = None, callbacks: Any = None, **kwargs: Any
    ) -> LLMResult:
        async def send() -> dict[str, Any]:
            _require_no_fresh_start(self._name)
            return _stored(await own(messages, stop, callbacks, **kwargs))

        with suggesting_durable_graph():
            return _result(await self._here().aask(messages, _request(model, stop, kwargs), send))

    def stream(self, model: BaseChatModel, own: Send, /, *args: Any, **kwargs: Any) -> Iterator[Any]:
        with suggesting_durable_graph(), closing(self._chunks(False, model, own, *args, **kwargs)) as chunks:
            yield from map(note_chunk, chunks)

    async def astream(self, model: BaseChatModel, own: Send, /, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        with suggesting_durable_graph():
            async with aclosing(self._chunks(True, model, own, *args, **kwargs)) as chunks:
                async for chunk in chunks:
                    yield note_chunk(chunk)

    def _chunks(
        self, is_async: bool, model: BaseChatModel, own: Send, /, input: Any, config: Any = None, **kwargs: Any
    ) -> Any:
        stop = kwargs.pop("stop", None)
        streaming: dict[str, Any] = kwargs | {"stream": True}
        if not model._should_stream(async_api=is_async, **streaming):
            return own(input, config, stop=stop, **kwargs)  # LangChain falls back on `invoke`, which is recorded.

        def send() -> Any:
            _require_no_fresh_start(f"{self._name} stream")
            return own(input, config, stop=stop, **kwargs)

        steps = self._here()
        step = steps._astream if is_async else steps._stream
        return step(model._convert_input(input).to_messages(), _request(model, stop, kwargs), send)

    def _here(self) -> Steps:
        """A node that runs again may put another time in its prompt, so its calls replay by their order alone."""
        if own_node() is None:
            note_plain_graph()
            return self.limited()
        join_lane()
        return _variant(self._name, "replay", self._limit or limit_around())

    def limited(self) -> Steps:
        limit = None if self._limit else limit_around()
        return _variant(self._name, self._on_drift, limit) if limit else self


_variant = lru_cache(256)(Steps)


def _ask(messages: object, request: object, send: Callable[[], Any]) -> Any:
    with marking_outages(), previewing_tokens():
        return send()


async def _aask(messages: object, request: object, send: Callable[[], Any]) -> Any:
    with marking_outages(), previewing_tokens():
        return await send()


def _stream(messages: object, request: object, send: Callable[[], Any]) -> Iterator[Any]:
    yield from send()


async def _astream(messages: object, request: object, send: Callable[[], Any]) -> AsyncIterator[Any]:
    async with aclosing(send()) as chunks:
        async for chunk in chunks:
            yield chunk


def _require_no_fresh_start(name: str) -> None:
    """LangGraph's tasks have no lanes, so a changed prompt shows only as a record that nobody has asked for."""
    if is_in_a_plain_graph():
        require_nothing_skipped(name)


class RecordedModel(_Model):  # type: ignore[misc, valid-type]
    """`invoke` and `batch` pass through `generate`, in the caller's own thread or task, which gives them its order."""

    __slots__ = ()

    def generate(self, *args: Any, **kwargs: Any) -> Any:
        return self._steps.generate(self, super().generate, *args, **kwargs)

    async def agenerate(self, *args: Any, **kwargs: Any) -> Any:
        return await self._steps.agenerate(self, super().agenerate, *args, **kwargs)

    def stream(self, *args: Any, **kwargs: Any) -> Any:
        return self._steps.stream(self, super().stream, *args, **kwargs)

    def astream(self, *args: Any, **kwargs: Any) -> Any:
        return self._steps.astream(self, super().astream, *args, **kwargs)

    def stream_events(self, *args: Any, **kwargs: Any) -> Any:
        _refuse_protocol_stream(kwargs)
        return super().stream_events(*args, **kwargs)

    def astream_events(self, *args: Any, **kwargs: Any) -> Any:
        _refuse_protocol_stream(kwargs)
        return super().astream_events(*args, **kwargs)


def in_a_node(method: str) -> Callable[..., Any]:
    """Stands in for that method of `BaseChatModel`. A plain model then makes the records that a wrapped one would."""
    record = getattr(Steps("model", None), method)

    def call(original: Callable[..., Any], model: BaseChatModel, /, *args: Any, **kwargs: Any) -> Any:
        if own_node() is None:
            return original(model, *args, **kwargs)
        return record(model, partial(original, model), *args, **kwargs)

    return call


def events_in_a_node(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if own_node():
        _refuse_protocol_stream(kwargs)
    return original(*args, **kwargs)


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
    where = current()
    return {
        "step": where and where.step_id,
        "messages": [[each.message for each in choices] for choices in result.generations],
        "info": [[each.generation_info for each in choices] for choices in result.generations],
        "output": result.llm_output,
    }


def _result(stored: dict[str, Any]) -> LLMResult:
    if stored.get("step") and current():
        note_reply(stored["step"], (message for choices in stored["messages"] for message in choices))
    generations: Any = [
        [ChatGeneration(message=message, generation_info=info) for message, info in zip(*choices, strict=True)]
        for choices in zip(stored["messages"], stored["info"], strict=True)
    ]
    return LLMResult(generations=generations, llm_output=stored["output"])
