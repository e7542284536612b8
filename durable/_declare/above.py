"""Finding the decorators above one of the kit's, which it is never told of.

They have all been applied by the time that the function is first used, and their result is in the scope that holds the
`def`. So that scope is kept until then.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Mapping
from functools import partial
from types import FrameType, MethodType
from typing import Any

from durable._declare import forwarding
from durable._declare.layers import holds, layers


class Above:
    def __init__(self, proxy: Any) -> None:
        self._proxy = proxy
        self._scopes = [_scope(frame) for frame in _frames_that_define(layers(proxy)[-1])]
        self._found: list[Any] = []

    def outermost(self) -> list[Any]:
        """What the program calls. It is the proxy itself if nothing is above it, and several if that is in doubt."""
        scopes = self._scopes
        if not self._found:
            self._found = self._look([each.f_locals if isinstance(each, FrameType) else each for each in scopes])
            self._scopes = []
        return self._found

    def own_parameters(self, by_position: int) -> list[str]:
        """The parameters of the decorators above, less those that only stand for the first `by_position` below."""
        return forwarding.own_parameters(self.outermost()[0], self._proxy, by_position)

    def _look(self, scopes: list[Mapping[str, Any]]) -> list[Any]:
        proxy = self._proxy
        name = getattr(proxy, "__name__", "")
        for scope in scopes:
            if name in scope and (_wraps(scope[name], proxy) or _hides(scope[name], proxy)):
                return [_function(scope[name])]
        # It was decorated by calls, and not with `@`, so the result may have any name.
        values = [_function(each) for scope in scopes for each in list(scope.values()) if _wraps(each, proxy)]
        wrappers = list({id(each): each for each in values if type(each) not in (partial, MethodType)}.values())
        outermost = [one for one in wrappers if not any(other is not one and _wraps(other, one) for other in wrappers)]
        return outermost or [proxy]


def _wraps(value: object, inner: object) -> bool:
    return any(layer is inner for layer in layers(value))


def _hides(value: object, proxy: object) -> bool:
    """A decorator with no `functools.wraps`. The body itself may hold the proxy too, to call itself."""
    return not _wraps(proxy, value) and holds(value, [proxy])


def _function(value: Any) -> Any:
    return value.__func__ if type(value) in (classmethod, staticmethod) else value


def _frames_that_define(body: object) -> list[FrameType]:
    """The one that runs the body's `def`, if it still does, and the one that applies the kit's decorator."""
    frames = []
    frame: FrameType | None = sys._getframe()
    while frame:
        if not frame.f_globals.get("__name__", "").startswith("durable._"):
            frames.append(frame)
        frame = frame.f_back
    code = getattr(body, "__code__", None)
    defining = (frame for frame in frames if code and any(constant is code for constant in frame.f_code.co_consts))
    return list(dict.fromkeys([next(defining, frames[0]), frames[0]]))


def _scope(frame: FrameType) -> FrameType | Mapping[str, Any]:
    """A function's variables can be read later only through its frame."""
    return frame if frame.f_code.co_flags & inspect.CO_OPTIMIZED else frame.f_locals
