"""`@transaction`: a `side_effect` whose body is given a session, and whose `reconcile` reads the receipt."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable
from types import MethodType
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, overload

from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker
from sqlalchemy.orm import Session, sessionmaker
from sqlalchemy.util import await_only

from durable import Retry, UsageError, describe, side_effect
from durable.tools import Claim, beneath, current_claim, signature
from durable_sqlalchemy._sending import find_out, send

P = ParamSpec("P")
R = TypeVar("R")
Self = TypeVar("Self")
S = TypeVar("S", bound=Session)
A = TypeVar("A", bound=AsyncSession)
Supplied = TypeVar("Supplied", covariant=True)
_Template = str | Callable[..., object]
_NO_KEY: Any = ...


class _Decorator(Protocol[Supplied]):
    @overload
    def __call__(self, function: Callable[Concatenate[Supplied, P], R], /) -> Callable[P, R]: ...
    @overload
    def __call__(self, method: Callable[Concatenate[Self, Supplied, P], R], /) -> Callable[Concatenate[Self, P], R]: ...


@overload
def transaction(
    sessions: sessionmaker[S],
    /,
    *,
    key: _Template = ...,
    name: str | None = None,
    retry: Retry | None = None,
    ignore: str | Iterable[str] = (),
    undo: Callable[..., Any] | None = None,
) -> _Decorator[S]: ...
@overload
def transaction(
    sessions: async_sessionmaker[A],
    /,
    *,
    key: _Template = ...,
    name: str | None = None,
    retry: Retry | None = None,
    ignore: str | Iterable[str] = (),
    undo: Callable[..., Any] | None = None,
) -> _Decorator[A]: ...
def transaction(
    sessions: Any,
    /,
    *,
    key: _Template = _NO_KEY,
    name: str | None = None,
    retry: Retry | None = None,
    ignore: str | Iterable[str] = (),
    undo: Callable[..., Any] | None = None,
) -> Any:
    """Commit a function's writes exactly once per key. Its first parameter, after any `self`, is given a session.

    Args:
        sessions: A `sessionmaker` or an `async_sessionmaker`, on PostgreSQL or SQLite.
        key: A format template over the other parameters and `run_id`, or a callable. Without one, the key is this call
            in this run.
        name: What its records are called. It defaults to the function's `__qualname__`.
        retry: Try again after these exceptions, in a new transaction.
        ignore: Parameters that are no part of the call's identity, and are never stored.
        undo: Reverses the writes in a `compensating` block, exactly once. It takes a session first, and can name
            `result` beside the parameters.
    """
    if not isinstance(sessions, sessionmaker | async_sessionmaker):
        raise UsageError(
            f"@transaction takes a sessionmaker or an async_sessionmaker, and not a {type(sessions).__name__}. "
            'Write @transaction(sessionmaker(engine), key="...").'
        )
    if describe(undo):
        raise UsageError("undo= takes a plain function. @transaction gives it a session and a receipt of its own.")
    database = _Database(sessions)
    options: dict[str, Any] = {} if key is _NO_KEY else {"key": key}
    if undo is not None:
        options |= {"undo": database.supplying(undo, is_undo=True), "reconcile_undo": database.reconcile}
    effect = side_effect(
        name=name, retry=retry, ignore=ignore, reconcile=database.reconcile, not_applied=Exception, **options
    )

    def decorate(function: Any) -> Any:
        if type(function) in (classmethod, staticmethod):
            return type(function)(decorate(function.__func__))
        if not inspect.isroutine(function):
            raise UsageError(
                f"@transaction goes on a function, but it was given {function!r:.80}. Put it under a framework's @tool."
            )
        return effect(beneath(function, database.supplying))

    return decorate


class _Database:
    def __init__(self, sessions: Any) -> None:
        self._sessions = sessions
        self._is_async = issubclass(sessions.class_, AsyncSession)

    def _session(self) -> Any:
        """Where `binds=` names only one engine, the receipt belongs there too."""
        options = self._sessions.kw
        engines = set((options.get("binds") or {}).values())
        if options.get("bind") is None and len(engines) == 1:
            return self._sessions(bind=engines.pop())
        return self._sessions()

    def reconcile(self, effect_claim: Claim) -> Any:
        session = self._session()
        return session.run_sync(find_out, effect_claim) if self._is_async else find_out(session, effect_claim)

    def supplying(self, function: Any, *, is_undo: bool = False) -> Any:
        """`function` as its callers see it: with no parameter for the session."""
        if type(function) is MethodType and not is_undo:  # The kit must still see which object it is for.
            return MethodType(self.supplying(function.__func__), function.__self__)
        self._require_fitting(function)
        whole = signature(function)
        parameters = list(whole.parameters.values())
        place = 1 if parameters and parameters[0].name in ("self", "cls") else 0
        if len(parameters) <= place or parameters[place].kind > inspect.Parameter.POSITIONAL_OR_KEYWORD:
            raise UsageError(f"{_name(function)} must take the session as its first parameter, after any `self`.")
        del parameters[place]

        def run(session: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if place and not args:  # An undo is given everything by name.
                args = (kwargs.pop(parameters[0].name),)
            value = function(*args[:place], session, *args[place:], **kwargs)
            if self._is_async:
                value = await_only(value)
            elif inspect.iscoroutine(value):
                value.close()
                raise UsageError(f"{_name(function)} returned a coroutine, which a sync transaction cannot await.")
            return None if is_undo else value

        def sync(*args: Any, **kwargs: Any) -> Any:
            session = self._session()
            return send(session, current_claim(), lambda: run(session, args, kwargs))

        async def asynchronous(*args: Any, **kwargs: Any) -> Any:
            session = self._session()
            return await session.run_sync(send, current_claim(), lambda: run(session, args, kwargs))

        wrapper: Any = functools.update_wrapper(asynchronous if self._is_async else sync, function, updated=())
        wrapper.__signature__ = whole.replace(parameters=parameters)
        shown = {each.name: each.annotation for each in parameters} | {"return": whole.return_annotation}
        wrapper.__annotations__ = {name: hint for name, hint in shown.items() if hint is not whole.empty}
        return wrapper

    def _require_fitting(self, function: Any) -> None:
        if not callable(function):
            raise UsageError(f"undo= must be a callable, but it is {function!r:.80}.")
        layers = (function, inspect.unwrap(function))
        if any(inspect.isgeneratorfunction(each) or inspect.isasyncgenfunction(each) for each in layers):
            raise UsageError(f"{_name(function)} is a generator, so it cannot be a transaction. Return a list.")
        if any(map(inspect.iscoroutinefunction, layers)) != self._is_async:
            remedy = (
                "an `async def`, to use an async_sessionmaker"
                if self._is_async
                else "a plain `def`, or be given an async_sessionmaker"
            )
            raise UsageError(f"{_name(function)} must be {remedy}.")


def _name(function: object) -> str:
    return getattr(function, "__qualname__", None) or f"{function!r:.80}"
