"""Giving a thread or task an ordered lane, and carrying a run into a thread."""

from __future__ import annotations

import contextvars
import functools
import inspect
from collections.abc import Callable
from types import TracebackType
from typing import Any, ParamSpec, TypeVar

from durable._calls import order
from durable._calls.call import Call
from durable._calls.driver import SYNC
from durable._calls.frames import FRAME, Frame, active
from durable._errors import UsageError
from durable._format import identity

P = ParamSpec("P")
T = TypeVar("T")


class Lane:
    """An open scope. Entering one does no I/O, so `with` and `async with` are the same."""

    def __init__(self, name: str, kind: str = "scope") -> None:
        self._name = name
        self._kind = kind
        self.frame: Frame | None = None

    def __enter__(self) -> None:
        if outer := active():
            self.open(outer)

    def open(self, outer: Frame) -> Frame:
        if self.frame:
            raise UsageError(f"This {self._kind} is already open. Make a new one for each `with`.")
        with outer.attempt.lock:
            if self._kind == "scope" and self._name in outer.open_scopes:
                raise UsageError(
                    f"The scope {self._name!r} is open in another thread or task of run {outer.attempt.run_id!r}, so a "
                    "replay could swap the two. Give each a name of its own."
                )
            call = Call(SYNC, outer, f"durable.{self._kind}", self._kind, {"name": identity.digest(self._name)})
            outer.open_scopes[self._name] = None
        call.label = self._name if self._kind == "scope" else "undo" if self._name else "compensating block"
        call.tracked = call.retries = bool(outer.call and outer.call.retries)
        self.frame = Frame(outer.attempt, call, is_body=False)
        self._outside = FRAME.get()
        FRAME.set(self.frame)
        return self.frame

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        frame, self.frame = self.frame, None
        if frame and frame.call:
            FRAME.set(self._outside)
            frame.call.frame.open_scopes.pop(self._name, None)
            if error is None and not frame.attempt.stopping:
                order.require_finished(frame)

    async def __aenter__(self) -> None:
        self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.__exit__(kind, error, traceback)


def scope(name: str | int) -> Lane:
    """Give the calling thread or task an ordered lane of its own, with `with` or `async with`.

    Branches that run at the same time need different names, and each must get the same name on every replay.
    """
    if not isinstance(name, str | int) or not str(name).strip():
        raise UsageError(f"A scope needs a name that is text or a whole number, but it was given {name!r:.80}.")
    return Lane(str(name))


def bind(function: Callable[P, T]) -> Callable[P, T]:
    """Carry the current run into whichever thread calls the result, as in `pool.submit(durable.bind(work), item)`."""
    context, frame = contextvars.copy_context(), FRAME.get()

    @functools.wraps(function)
    async def awaited(*args: Any, **kwargs: Any) -> Any:
        token = FRAME.set(frame)
        try:
            return await function(*args, **kwargs)  # type: ignore[misc]
        finally:
            FRAME.reset(token)

    @functools.wraps(function)
    def called(*args: P.args, **kwargs: P.kwargs) -> T:
        return context.copy().run(function, *args, **kwargs)

    return awaited if inspect.iscoroutinefunction(function) else called  # type: ignore[return-value]
