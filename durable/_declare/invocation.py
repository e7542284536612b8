"""A decorated function with the arguments of one call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from durable._declare.boundary import Boundary
from durable._declare.parameters import Values


class Invocation:
    __slots__ = ("args", "boundary", "instance", "kwargs", "values", "wrapped")

    def __init__(
        self,
        boundary: Boundary,
        wrapped: Callable[..., Any],
        instance: object,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> None:
        self.boundary = boundary
        self.wrapped = wrapped
        self.instance = instance
        self.args = args
        self.kwargs = kwargs
        self.values = boundary.parameters.bind(instance, args, kwargs)

    def changed(self, changes: Values) -> Invocation:
        """The same call with other values for these arguments."""
        parameters = self.boundary.parameters
        passed = parameters.passed(self.instance, self.args, self.kwargs)
        args, kwargs = parameters.unbind(self.values | changes, passed, skip_first=self.instance is not None)
        return Invocation(self.boundary, self.wrapped, self.instance, args, kwargs)
