"""Another body for a decorated function. All that the kit does around the body stays as it is."""

from __future__ import annotations

import inspect
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator
from contextlib import AbstractContextManager, aclosing, nullcontext
from functools import partial
from itertools import takewhile
from types import MethodType
from typing import Any, TypeVar

from durable._declare import forwarding
from durable._declare.boundary import Boundary
from durable._declare.layers import layers
from durable._declare.proxy import Proxy, made_from
from durable._engine import seams
from durable._errors import UsageError

B = TypeVar("B", bound=Callable[..., Any])
_WHERE_TOOLS_KEEP_THEIRS = ("__wrapped__", "func", "coroutine", "function")


def fake(function: object, body: B) -> AbstractContextManager[B]:
    """In a `with` block, run `body` in place of a decorated function's own. Its gate, key and record stay.

    That holds in every thread, and by whatever name or framework the function is called. The `with` gives `body`.

    Args:
        function: A step, an effect or a gated function, or a framework's tool that was made from one.
        body: Takes the arguments that a caller of `function` passes. It may be sync though `function` is async. For a
            generator, it may return any iterable.
    """
    if not callable(body):
        raise UsageError(f"fake takes a body to call, such as lambda *args, **kwargs: result, and not {body!r:.80}.")
    boundaries = [_innermost(each) for each in functions_of(function)]
    if not boundaries:
        raise UsageError(
            f"fake was given {function!r:.80}, which has no @durable_step, @side_effect or @approval_gate. "
            "Replace an undecorated function with unittest.mock.patch."
        )
    if not any(boundary.is_async for boundary in boundaries) and forwarding.nature(body).is_async:
        raise UsageError(f"{boundaries[0].name} is not async, so nothing would await its fake. Give a plain function.")
    return _Fake(boundaries, _receiver_of(function), body)


def functions_of(target: object) -> list[Any]:
    """`target` if it has the kit's decorators, or else those of a framework's tool's functions that have."""
    if made_from(target):
        return [target]
    held = (getattr(target, name, None) for name in _WHERE_TOOLS_KEEP_THEIRS)
    return [function for function in held if made_from(function)]


def _receiver_of(function: object) -> object:
    """The object in `thing.method`, or `None`. Another library's decorator may lie over the bound method."""
    above_the_kit = takewhile(lambda layer: type(layer) is not Proxy, layers(function))
    return next((layer.__self__ for layer in above_the_kit if type(layer) is MethodType), None)


def _innermost(function: object) -> Boundary:
    """With another library's decorator between two of the kit's, only the lower one has the body under it."""
    declared = made_from(function)[-1]
    if not isinstance(declared, Boundary):
        raise UsageError(f"{declared.name} is a workflow, which has no body to fake. Fake the steps that it calls.")
    return declared


class _Fake(seams.Wrapper):
    """No `contextmanager`: that could decorate an async test, and would end before the test began."""

    def __init__(self, boundaries: list[Boundary], receiver: object, body: Any) -> None:
        self._boundaries = boundaries
        self._receiver = receiver
        """The one object whose method is faked, if it was given as `thing.method`."""
        self._body = body

    def __enter__(self) -> Any:
        seams.wrappers.append(self)
        return self._body

    def __exit__(self, *error: object) -> None:
        seams.wrappers.remove(self)

    def function(self, boundary: Boundary, instance: object, function: Callable[..., Any]) -> Callable[..., Any]:
        if not any(_has_the_body_of(ours, boundary) for ours in self._boundaries):
            return function
        body = partial(_as_the_function_gives(boundary), self._body)
        # A function that was bound before it was decorated never shows its callers a `self`.
        bound = () if instance is None or inspect.ismethod(boundary.function) else (instance,)

        def call(*args: Any, **kwargs: Any) -> Any:
            everything = (*bound, *args)
            if self._receiver is None:
                return body(*everything, **kwargs)
            if everything and self._is_for(everything[0]):
                return body(*everything[1:], **kwargs)
            return function(*args, **kwargs)

        return call

    def _is_for(self, receiver: object) -> bool:
        ours = self._receiver
        return receiver is ours or (isinstance(receiver, type) and ours in receiver.__mro__)


def _has_the_body_of(faked: Boundary, called: Boundary) -> bool:
    """Each decorator that is stacked on a function later makes a new boundary, so the two need not be one object."""
    is_named_alike = faked.options.name in (None, called.options.name)
    is_over_it = any(layer is faked.function for layer in layers(called.function))
    is_the_kits_lowest = not made_from(called.function)
    return is_named_alike and is_over_it and is_the_kits_lowest


def _as_the_function_gives(boundary: Boundary) -> Callable[..., Any]:
    if boundary.streams:
        return _async_chunks if boundary.is_async else _chunks
    return _awaited if boundary.is_async else _called


def _called(body: Any, /, *args: Any, **kwargs: Any) -> Any:
    return body(*args, **kwargs)


async def _awaited(body: Any, /, *args: Any, **kwargs: Any) -> Any:
    value = body(*args, **kwargs)
    return await value if inspect.isawaitable(value) else value


def _chunks(body: Any, /, *args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
    return (yield from body(*args, **kwargs))


async def _async_chunks(body: Any, /, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
    source = await _awaited(body, *args, **kwargs)
    if not hasattr(source, "__aiter__"):
        for chunk in source:
            yield chunk
        return
    async with aclosing(source) if isinstance(source, AsyncGenerator) else nullcontext():
        async for chunk in source:
            yield chunk
