"""Giving a thread or task a lane of its own, and carrying a run into a thread."""

from __future__ import annotations

import contextvars
import functools
import inspect
from collections.abc import Callable
from types import TracebackType
from typing import Any, ParamSpec, TypeVar

from durable._declare.misuse import NoDecorator
from durable._engine import context, live
from durable._engine.calls import Call, Frame
from durable._engine.context import FRAME
from durable._errors import UsageError
from durable._format import identity
from durable._scheduler.drivers import SYNC

P = ParamSpec("P")
T = TypeVar("T")


class Scope(NoDecorator):
    """Entering one does no I/O and never waits, so `with` and `async with` are the same."""

    _instead = "Write `with durable.scope(name):` inside the function."

    def __init__(
        self, name: str, kind: str = "scope", *, label: str = "", agent: str = "", independent: bool = False
    ) -> None:
        self._name = name
        self._kind = kind
        self._label = label or name
        self._agent = agent
        self._independent = independent
        self._frame: Frame | None = None

    def __enter__(self) -> None:
        if outer := context.active("durable.scope"):
            self.open(outer)

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        frame = self.close()
        if frame and error is None and not frame.attempt.stops.stopping:
            live.require_finished(frame)

    async def __aenter__(self) -> None:
        self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.__exit__(kind, error, traceback)

    def open(self, outer: Frame) -> Frame:
        if self._frame:
            raise UsageError(f"This {self._kind} is already open. Make a new one for each `with`.")
        with outer.attempt.scheduler.lock:
            if self._kind == "scope" and self._name in outer.open_scopes:
                raise UsageError(
                    f"The scope {self._name!r} is open in another thread or task of run {outer.attempt.run_id!r}, so a "
                    "replay could swap the two. Give each a name of its own."
                )
            digests = {"name": identity.digest(self._name)}
            call = Call(SYNC, outer, f"durable.{self._kind}", self._kind, digests, independent=self._independent)
            outer.open_scopes[self._name] = None
        call.label, call.agent = self._label, self._agent
        self._frame, self._outside = call.open(is_body=False), FRAME.get()
        FRAME.set(self._frame)
        return self._frame

    def close(self) -> Frame | None:
        frame, self._frame = self._frame, None
        if frame and frame.call:
            here = FRAME.get()
            if here and frame in here.outward():  # A generator may be closed from a context that was never inside.
                FRAME.set(self._outside)
            frame.call.frame.open_scopes.pop(self._name, None)
            frame.call.inner = None
        return frame


def scope(name: str | int, *, independent: bool = False) -> Scope:
    """Give the calling thread or task an ordered lane of its own, with `with` or `async with`.

    Args:
        name: Branches that run at the same time need different names, and each must get the same name on every replay.
        independent: Its effects have nothing to do with those of other branches. If a replay stalls, they need not
            wait for what the others have on record. Never say this of a branch in a race.
    """
    if not isinstance(name, str | int) or not str(name).strip():
        raise UsageError(f"A scope needs a name that is text or a whole number, but it was given {name!r:.80}.")
    return Scope(str(name), independent=independent)


def bind(function: Callable[P, T]) -> Callable[P, T]:
    """Carry the current run into a thread that it did not start, as in `jobs.put(durable.bind(work))`."""
    carried = contextvars.copy_context()

    @functools.wraps(function)
    async def awaited(*args: Any, **kwargs: Any) -> Any:
        token = FRAME.set(carried.get(FRAME))
        try:
            return await function(*args, **kwargs)  # type: ignore[misc]
        finally:
            FRAME.reset(token)

    @functools.wraps(function)
    def called(*args: P.args, **kwargs: P.kwargs) -> T:
        return carried.copy().run(function, *args, **kwargs)

    return awaited if inspect.iscoroutinefunction(function) else called  # type: ignore[return-value]
