"""Who is calling, and whether the run has any other branch that could call."""

from __future__ import annotations

import asyncio
import sys
import weakref
from contextvars import ContextVar
from types import FrameType
from typing import Any

from durable._scheduler import host

Caller = asyncio.Task[Any] | int
running_loop = asyncio._get_running_loop


def caller() -> Caller:
    loop = running_loop()
    return (loop and asyncio.current_task(loop)) or host.get_ident()


def weakly(who: Caller) -> object:
    """A stand-in that compares as the caller does, and lets a finished task go."""
    return who if isinstance(who, int) else weakref.ref(who)


def main_task() -> asyncio.Task[Any] | None:
    """The task that `asyncio.run` was given, if this thread is inside that. Only the stack below the loop knows."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_globals.get("__name__") in ("asyncio.runners", "asyncio.base_events"):
            local = {"run": "task", "run_until_complete": "future"}.get(frame.f_code.co_name)
            if local and local in frame.f_locals:
                task = frame.f_locals[local]
                return task if isinstance(task, asyncio.Task) else None
        frame = frame.f_back
    return None


class _Token:
    __slots__ = ("__weakref__",)


_TOKEN: ContextVar[_Token | None] = ContextVar("durable_branches", default=None)


class Branches:
    """Knows whether the run's own task or thread is its only branch.

    A task, a thread or a timer gets into a run by copying its context. So the context holds a token. The owner swaps
    its token for a new one, and if the old one is still alive then somebody has a copy. A copy that lingers costs only
    time: the run is then ordered, and waits, as one with branches is.
    """

    def __init__(self) -> None:
        self._owner = weakly(caller())
        self._outside = _TOKEN.get()
        self._copied: weakref.ref[_Token] | None = None
        self._renew()

    def is_alone(self) -> bool:
        if not self._is_owner() or (self._copied and self._copied()):
            return False
        self._copied = self._mine
        self._renew()
        return self._copied() is None

    def forget(self) -> None:
        """Copies made up to now do not count. A step's body leaves some behind, in a connection pool for one."""
        if self._is_owner():
            self._copied = None
            self._renew()

    def leave(self) -> None:
        _TOKEN.set(self._outside)

    def _is_owner(self) -> bool:
        token = _TOKEN.get()
        return token is not None and token is self._mine() and weakly(caller()) == self._owner

    def _renew(self) -> None:
        token = _Token()
        self._mine = weakref.ref(token)
        _TOKEN.set(token)
