"""What a decorator returns: it looks like the function, and every way of calling it goes through the kit.

As a method it gives a real bound method, so Python itself copies it, pickles it and holds it weakly.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import FunctionType, MethodType
from typing import Any

import wrapt

from durable._declare.layers import as_method, holds, layers

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]
Handler = Callable[[Any, object, Arguments, Keywords], Any]
"""Takes the function to call, the receiver that it is already bound to if any, and the other arguments."""

_NEVER_CALL_THE_BODY = ("cache_info", "cache_clear", "cache_parameters")


class Proxy(wrapt.BaseObjectProxy):  # type: ignore[type-arg]
    # An annotation in this body would hide the function's own.
    _is_durable_proxy = True

    def __init__(self, function: Any, handler: Handler, made_from: Any) -> None:
        super().__init__(function)
        self._self_handler = handler
        self._self_made_from = made_from
        self._self_receiver = function.__self__ if isinstance(function, MethodType) else None
        # A plain function takes `self` as it takes any argument. Another decorator's object may expect to be bound.
        is_method = made_from.parameters.receiver is not None and self._self_receiver is None
        self._self_binds = is_method and type(function) is not FunctionType

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._self_binds and args:
            return self._self_handler(as_method(self.__wrapped__, args[0]), args[0], args[1:], kwargs)
        return self._self_handler(self.__wrapped__, self._self_receiver, args, kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        function = self.__wrapped__
        if isinstance(function, classmethod):
            return MethodType(self, owner or type(instance))
        if instance is None or isinstance(function, staticmethod | MethodType | partial):
            return self
        return MethodType(self, instance)

    def __getattr__(self, name: str) -> Any:
        if name == "__func__" and self._self_receiver is not None:
            return Proxy(self.__wrapped__.__func__, self._self_handler, self._self_made_from)
        value = getattr(self.__wrapped__, name)
        if not _is_a_way_round(self, name, value):
            return value
        if name == "retry_with":
            return partial(_retry_with, self)
        raise AttributeError(
            f"{self._self_made_from.name}.{name} belongs to a decorator under the kit's, and could call the function "
            "with no record, gate or key. Put that decorator above the kit's."
        )

    @property
    def __dict__(self) -> dict[str, Any]:  # type: ignore[override]
        """`functools.wraps` copies these onto a wrapper above, where they would be a way round too."""
        attributes: dict[str, Any] = self.__wrapped__.__dict__
        if not any(_is_a_way_round(self, name, value) for name, value in attributes.items()):
            return attributes
        return {name: getattr(self, name) for name in attributes if hasattr(self, name)}

    # It is copied and pickled as a function is: by name.

    def __copy__(self) -> Proxy:
        return self

    def __deepcopy__(self, memo: object) -> Proxy:
        return self

    def __reduce_ex__(self, protocol: object) -> str:
        return str(self.__qualname__)


def made_from(function: object) -> list[Any]:
    """The declarations of the kit's decorators on `function`, the outermost first."""
    return [layer._self_made_from for layer in layers(function) if type(layer) is Proxy]


def _is_a_way_round(proxy: Proxy, name: str, value: object) -> bool:
    if name.startswith(("__", "_self_")) or name in _NEVER_CALL_THE_BODY:
        return False
    return holds(value, layers(proxy.__wrapped__), not_through=proxy)


def _retry_with(proxy: Proxy, /, *args: Any, **kwargs: Any) -> Proxy:
    """tenacity's: the same body under another policy, and still under the kit's decorators."""
    function = proxy.__wrapped__.retry_with(*args, **kwargs)
    if proxy._self_receiver is not None:
        function = MethodType(function, proxy._self_receiver)
    return Proxy(function, proxy._self_handler, proxy._self_made_from)
