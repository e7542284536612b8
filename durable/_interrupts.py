"""Letting go of a lock, a lease or a context, wherever one Ctrl-C lands.

Python raises `KeyboardInterrupt` as a Python function starts or resumes, as a loop goes round, and just after a C
function returns. So a plain `finally: release()` can be cut before `release` has done anything, and a `with` block
before its `__exit__` has. The collector does not make up for that, since a REPL keeps the traceback and all its frames.

Code that holds something therefore keeps to three rules:

- Take it inside the `try`, and let the cleanup cope with finding nothing taken.
- Make the cleanup one C call, or else make it safe to repeat, and reach it twice. One interrupt cuts only one.
- Give a `with` block a `sure_exit`.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial, wraps
from types import CoroutineType
from typing import Any, Generic, ParamSpec, TypeVar, cast

from durable.store import Lease

P = ParamSpec("P")
T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
H = TypeVar("H", bound=Lease | None)


class Block:
    """A context manager with a `sure_exit`. It sets `_is_entered` as it enters, and calls `_left` at the end."""

    _is_entered = False
    _watcher: object = None

    def _abandon(self) -> None:
        """Let go of whatever is still held. This may be repeated."""
        raise NotImplementedError

    def _left(self) -> None:
        self._is_entered, self._watcher = False, None  # An interrupt inside the watcher's callback would be lost.

    def _abandon_when_dropped(self, watched: object) -> None:
        self._watcher = weakref.ref(watched, lambda _: self._abandon())


class _SureExit:
    """A `with` statement fetches `__exit__` before it enters, and drops it however it leaves. No traceback keeps it."""

    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method

    def __get__(self, block: Block | None, owner: type) -> Callable[..., Any]:
        if block is None:
            return self._method
        bound = partial(self._call, block)
        if not block._is_entered:
            block._abandon_when_dropped(bound)
        return bound

    def _call(self, block: Block, *ending: object) -> Any:
        result = self._method(block, *ending)
        if isinstance(result, CoroutineType):  # `async with` drops the method, and then awaits this.
            block._abandon_when_dropped(result)
        return result


def sure_exit(method: F) -> F:
    """For a block's `__exit__` or `__aexit__`. If that does not finish, the block is abandoned as `with` is left."""
    return cast(F, _SureExit(method))


class _GeneratorBlock(Block, Generic[T]):
    def __init__(self, manager: Any) -> None:
        self._manager = manager

    def __enter__(self) -> T:
        self._is_entered = True
        value: T = self._manager.__enter__()
        return value

    @sure_exit
    def __exit__(self, *ending: object) -> None:
        self._manager.__exit__(*ending)
        self._left()

    def _abandon(self) -> None:
        self._manager.gen.close()
        self._left()


def block(function: Callable[P, Iterator[T]]) -> Callable[P, AbstractContextManager[T, None]]:
    """As `contextmanager`, but the generator's `finally` is always reached. It may not swallow an exception."""
    manager = contextmanager(function)

    @wraps(function)
    def make(*args: P.args, **kwargs: P.kwargs) -> _GeneratorBlock[T]:
        return _GeneratorBlock(manager(*args, **kwargs))

    return make


@block
def holding(take: Callable[[], H]) -> Iterator[H]:
    """Hold a lease for the length of a `with` block. `take` may give `None`."""
    lease = take()
    held: Lease | None = lease
    try:
        yield lease
    finally:
        if held:
            try:
                held.release()
            finally:
                held.release()
