"""Telling an MCP tool's failure from its result. The SDK makes the same kind of text of both.

Without this, a payment that timed out on the server would be on record as done.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

from durable.tools import ReturnedError

_RESULTS: ContextVar[list[Any] | None] = ContextVar("durable_openai_agents_mcp_results", default=None)


def watch(server: Any) -> None:
    """The SDK compares servers by identity, so this goes on the server itself. It changes no result."""
    if not isinstance(server.call_tool, _Watched):
        server.call_tool = _Watched(server.call_tool)


async def raising_failures(invoke: Callable[[], Awaitable[Any]]) -> Any:
    results: list[Any] = []
    token = _RESULTS.set(results)
    try:
        output = await invoke()
    finally:
        _RESULTS.reset(token)
    if any(result.model_dump(by_alias=True, exclude={"content"}).get("isError") for result in results):
        raise ReturnedError(output)
    return output


class _Watched:
    def __init__(self, call_tool: Callable[..., Awaitable[Any]]) -> None:
        self._call_tool = call_tool

    async def __call__(self, *args: Any, **kwargs: Any) -> Any:
        result = await self._call_tool(*args, **kwargs)
        if (results := _RESULTS.get()) is not None:
            results.append(result)
        return result
