"""Where the arguments that are never stored come from, when the kit calls a function by itself."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from durable._declare.signatures import signature
from durable._errors import UsageError

_providers: dict[tuple[str, str | None], Callable[..., object]] = {}


def provide(parameter: str, provider: Callable[..., object], *, only: str | None = None) -> None:
    """Say how to make an ignored argument, or `self`, so that `resume` and `recover` need no caller.

    Args:
        parameter: The parameter's name.
        provider: Returns the argument, and may be async. It receives what it names of the stored arguments,
            `run_id`, and `durable_id` (the `__durable_id__` that `self` had).
        only: The name of the one workflow or effect that this is for.
    """
    if not callable(provider):
        raise UsageError(f"The provider for {parameter!r} must be a callable that returns the argument.")
    _providers[parameter, only] = provider


def find(parameter: str, name: str) -> Callable[[dict[str, Any]], object] | None:
    provider = _providers.get((parameter, name)) or _providers.get((parameter, None))
    if provider is None:
        return None
    wanted = signature(provider).parameters
    return lambda known: provider(**{each: known[each] for each in wanted if each in known})
