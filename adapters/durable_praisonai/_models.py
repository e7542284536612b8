"""Model calls as steps. No public hook of PraisonAI sees them all, so they are caught where they leave it.

The patches are process-wide, and do nothing outside a recorded conversation.
"""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from contextlib import AbstractContextManager, aclosing, closing, contextmanager
from functools import cache, lru_cache, partial, wraps
from typing import Any

import wrapt
from praisonaiagents.llm.openai_client import OpenAIClient

import durable
from durable_praisonai import _conversation, _model_errors
from durable_praisonai._conversation import Conversation, within
from durable_praisonai._digests import short
from durable_praisonai._replies import rebuilt, stored

Preparing = Callable[[], AbstractContextManager[None]]
CLIENTS = {"sync_client": False, "async_client": True}
LITELLM = {"completion": False, "responses": False, "acompletion": True, "aresponses": True}
_RESOURCES = ("beta", "chat", "completions", "responses")
_SETTINGS = ("stream", "temperature", "top_p", "max_tokens", "max_completion_tokens", "max_output_tokens", "seed")
_OPENED = "opened"
"""The first chunk of each stream. Reading it makes the request, so that a refusal is raised by the call itself."""


@cache
def install() -> None:
    durable.register("litellm")
    for name, is_async in CLIENTS.items():
        original = getattr(OpenAIClient, name)
        setattr(OpenAIClient, name, original.getter(partial(_client, original.fget, is_async)))
    wrapt.register_post_import_hook(_patch_litellm, "litellm")  # It takes seconds to import, and may never be needed.


def _patch_litellm(litellm: Any) -> None:
    for name, is_async in LITELLM.items():
        if hasattr(litellm, name):
            setattr(litellm, name, _recorded(getattr(litellm, name), is_async, None))


def _client(get: Callable[[Any], Any], is_async: bool, owner: Any) -> Any:
    client = get(owner)
    return _Resource(client, is_async, getattr(client, "api_key", None)) if _conversation.active() else client


class _Resource:
    """An OpenAI client, or a part of one on the way to `create` or `parse`."""

    def __init__(self, real: object, is_async: bool, api_key: str | None) -> None:
        self._real, self._is_async, self._api_key = real, is_async, api_key

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._real, name)
        if name in _RESOURCES:
            return _Resource(found, self._is_async, self._api_key)
        return _recorded(found, self._is_async, self._api_key) if name in ("create", "parse") else found


def _recorded(send: Callable[..., Any], is_async: bool, api_key: str | None) -> Callable[..., Any]:
    def prepare(conversation: Conversation, args: tuple[Any, ...], request: dict[str, Any]) -> Any:
        whole = dict(zip(("model", "messages"), args, strict=False)) | request
        conversation.next_turn(_tool_results(whole))
        step = model_step(is_async, bool(request.get("stream")), conversation.on_drift, conversation.cover.limit)
        ends_run = conversation.cover.raise_errors is not False
        on_error = partial(_model_errors.prepared, request.get("api_key") or api_key, ends_run)
        return partial(step, partial(send, *args, **request), on_error, **_identity(whole))

    @wraps(send)
    def called(*args: Any, **request: Any) -> Any:
        if (conversation := _conversation.active()) is None:
            return send(*args, **request)
        step = prepare(conversation, args, request)
        with _in_order(conversation):
            if not isinstance(reply := step(), Generator):
                return rebuilt(reply)
            next(reply)
            conversation.stream = _read(conversation, reply)
            return conversation.stream

    @wraps(send)
    async def awaited(*args: Any, **request: Any) -> Any:
        if (conversation := _conversation.active()) is None:
            return await send(*args, **request)
        await conversation.aclose_stream()
        step = prepare(conversation, args, request)
        with _in_order(conversation):
            if not isinstance(reply := step(), AsyncGenerator):
                return rebuilt(await reply)
            await anext(reply)
            conversation.stream = _aread(conversation, reply)
            return conversation.stream

    return awaited if is_async else called


@contextmanager
def _in_order(conversation: Conversation) -> Iterator[None]:
    """PraisonAI may call from another thread or task. A scope of its own still lets a changed request diverge."""
    with durable.scope("model"), within(None), _model_errors.restored(conversation.unanswered):
        yield


def _read(conversation: Conversation, chunks: Generator[Any, None, None]) -> Generator[Any, None, None]:
    with closing(chunks), _model_errors.restored(conversation.unanswered):
        yield from map(rebuilt, chunks)


async def _aread(conversation: Conversation, chunks: AsyncGenerator[Any, None]) -> AsyncGenerator[Any, None]:
    async with aclosing(chunks):
        with _model_errors.restored(conversation.unanswered):
            async for chunk in chunks:
                yield rebuilt(chunk)


def _messages(request: dict[str, Any]) -> list[Any]:
    messages = request.get("messages") or request.get("input") or []
    return [{"role": "user", "content": messages}] if isinstance(messages, str) else messages


def _tool_results(request: dict[str, Any]) -> list[object]:
    """The call id of each, in Chat Completions or in Responses."""
    return [
        each.get("tool_call_id") or each.get("call_id")
        for each in _messages(request)
        if isinstance(each, dict) and (each.get("role") == "tool" or each.get("type") == "function_call_output")
    ]


def _identity(request: dict[str, Any]) -> dict[str, Any]:
    """What tells one request from another. Only what is named here counts, so no key or header can reach a digest.

    Replies and tool results count by number alone: they come from the journal, and PraisonAI adds made-up call ids to
    them, and warnings that depend on which parallel tool finished first.
    """
    messages = _messages(request)
    prompts = [
        each.get("content")
        for each in messages
        if isinstance(each, dict) and each.get("role") in ("system", "developer", "user")
    ]
    return {
        "model": request.get("model"),
        "messages": short([request.get("instructions"), len(messages), prompts]),
        "tools": sorted(str(tool.get("function", tool).get("name")) for tool in request.get("tools") or ()),
        "settings": {name: request[name] for name in _SETTINGS if isinstance(request.get(name), int | float)},
    }


def _ask(send: Callable[[], Any], on_error: Preparing, **request: Any) -> Any:
    with on_error():
        return stored(send())


async def _aask(send: Callable[[], Any], on_error: Preparing, **request: Any) -> Any:
    with on_error():
        return stored(await send())


def _stream(send: Callable[[], Any], on_error: Preparing, **request: Any) -> Generator[Any, None, None]:
    with on_error():
        chunks = send()
        yield _OPENED
        yield from map(stored, chunks)


async def _astream(send: Callable[[], Any], on_error: Preparing, **request: Any) -> AsyncGenerator[Any, None]:
    with on_error():
        chunks = await send()
        yield _OPENED
        async for chunk in chunks:
            yield stored(chunk)


@lru_cache(256)
def model_step(is_async: bool, streams: bool, on_drift: Any, limit: durable.Limit | None) -> Callable[..., Any]:
    body: Callable[..., Any] = (_astream if is_async else _stream) if streams else (_aask if is_async else _ask)
    ignore = ("send", "on_error")
    return durable.durable_step(name="model", kind="model", ignore=ignore, on_drift=on_drift, limit=limit)(body)
