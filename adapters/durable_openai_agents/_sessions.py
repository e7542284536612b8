"""A session's reads and writes as steps, so that a resumed run sees the history that it first saw, and adds to it once.

The session is no part of the journal, and a crash can fall between the two. So a write has two steps:

    1. record how long the session is
    2. add the items, unless they are already there beyond that length, and record how long it is now

A session that lived in memory has lost what the replay skips. If it is exactly as long as in 1, the items go in again.
"""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from durable import durable_step
from durable.tools import GrowingList, stop_on_refusal
from durable_openai_agents._conversation import Conversation

_ALL = 2**31 - 1
"""With no limit, a session applies the one in its settings."""


class RecordedSession:
    def __init__(self, session: Any, conversation: Conversation) -> None:
        self._session = session
        self._conversation = conversation
        self._history = GrowingList(f"session {session.session_id}")
        self.session_settings = getattr(session, "session_settings", None)

    @property
    def session_id(self) -> Any:
        return self._session.session_id

    async def get_items(self, limit: int | None = None, *, wrapper: object = None) -> Any:
        limited = {} if limit is None else {"limit": limit}

        async def read() -> object:
            return self._history.pack(list(await self._call("get_items", wrapper, **limited)))

        return self._history.unpack(await self._step("read session", read))

    async def add_items(self, items: list[Any], *, wrapper: object = None) -> None:
        was_measured = was_written = False

        async def everything() -> list[Any]:
            return list(await self._call("get_items", wrapper, limit=_ALL))

        async def measure() -> int:
            nonlocal was_measured
            was_measured = True
            return len(await everything())

        async def write() -> int:
            nonlocal was_written
            was_written = True
            if was_measured or not _holds((await everything())[before:], items):
                await self._call("add_items", wrapper, items)
            return len(await everything())

        before = await self._step("measure session", measure)
        after = await self._step("add to session", write)
        if not was_written and after > before == len(await everything()):
            await self._call("add_items", wrapper, items)

    async def pop_item(self, *, wrapper: object = None) -> Any:
        return await self._step("pop from session", lambda: self._call("pop_item", wrapper))

    async def clear_session(self, *, wrapper: object = None) -> None:
        await self._step("clear session", lambda: self._call("clear_session", wrapper))

    async def _step(self, name: str, work: Callable[[], Awaitable[Any]]) -> Any:
        with stop_on_refusal(), self._conversation.scope("session"):
            return await _STEPS[name](work)

    async def _call(self, name: str, wrapper: object, *args: Any, **kwargs: Any) -> Any:
        method = getattr(self._session, name)
        if wrapper is not None and "wrapper" in inspect.signature(method).parameters:
            kwargs["wrapper"] = wrapper
        result = method(*args, **kwargs)
        return await result if inspect.isawaitable(result) else result


def _holds(history: list[Any], items: list[Any]) -> bool:
    return any(history[start : start + len(items)] == items for start in range(len(history)))


async def _do(work: Callable[[], Awaitable[Any]]) -> Any:
    return await work()


_STEPS = {
    name: durable_step(name=name, ignore="work")(_do)
    for name in ("read session", "measure session", "add to session", "pop from session", "clear session")
}
