"""The three public methods of `Agent` that the adapter wraps, for the whole process. No capability can do their work.

Each wrapper only adds a capability to the call. It calls its agent `self`, since Pydantic AI looks past such a frame
for the variable after which to name an agent.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import wraps
from typing import Any

from pydantic_ai import Agent
from pydantic_ai.capabilities import AbstractCapability

from durable import current
from durable_pydantic_ai._capability import DurableCapability, inherited
from durable_pydantic_ai._conversation import Opened

Method = Callable[..., Any]


def install() -> None:
    for name, wrap in [("iter", _iter), ("run_stream_sync", _stream_sync), ("run_stream_events", _stream_events)]:
        original = getattr(Agent, name)
        setattr(Agent, name, wraps(original)(wrap(original)))


def _iter(original: Method) -> Method:
    """Every run of an agent starts here. One that works for a durable agent must not escape that agent's rules."""

    def wrapper(self: Agent[Any, Any], *args: Any, **given: Any) -> Any:
        if (outer := inherited()) and not _own(self, given):
            given = _adding(outer, given)
        return original(self, *args, **given)

    return wrapper


def _stream_sync(original: Method) -> Method:
    def wrapper(self: Agent[Any, Any], user_prompt: Any = None, **given: Any) -> Any:
        if opened := _to_open(self, user_prompt, given):
            opened.open()
            given = _adding(opened, given)
        return original(self, user_prompt, **given)

    return wrapper


def _stream_events(original: Method) -> Method:
    @asynccontextmanager
    async def opening(opened: Opened, stream: AbstractAsyncContextManager[Any]) -> AsyncIterator[Any]:
        await opened.aopen()
        async with stream as events:
            yield events

    def wrapper(self: Agent[Any, Any], user_prompt: Any = None, **given: Any) -> Any:
        if opened := _to_open(self, user_prompt, given):
            return opening(opened, original(self, user_prompt, **_adding(opened, given)))
        return original(self, user_prompt, **given)

    return wrapper


def _to_open(agent: Agent[Any, Any], prompt: Any, given: dict[str, Any]) -> Opened | None:
    """For a method that runs the agent in a task of its own. Only the caller has a place in the lane."""
    capability = (_own(agent, given) or inherited()) if prompt and current() else None
    return Opened(capability._options.opening, capability._agent, prompt) if capability else None


def _own(agent: Agent[Any, Any], given: dict[str, Any]) -> DurableCapability | None:
    found: list[object] = []
    for each in (agent.effective_root_capability, *(given.get("capabilities") or ())):
        if isinstance(each, AbstractCapability):
            each.apply(found.append)
    return next((each for each in found if isinstance(each, DurableCapability)), None)


def _adding(capability: AbstractCapability[Any], given: dict[str, Any]) -> dict[str, Any]:
    return given | {"capabilities": [*(given.get("capabilities") or ()), capability]}
