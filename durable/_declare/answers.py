"""What a `reconcile` function can answer."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Generic, TypeVar

from durable._format.durations import Duration, seconds

T = TypeVar("T")


@dataclass(frozen=True)
class Done(Generic[T]):
    """The answer of `reconcile` when the effect happened. `result` is what the call then returns."""

    result: T | None = None


@dataclass(frozen=True, kw_only=True)
class NotDone:
    """The answer of `reconcile` when the provider has seen no such request.

    A request can land after its sender has died, so the key is released only if the answer is the same once the sender
    has been stopped for `quiet`. With `final=True` (the provider will refuse a late arrival) it is released at once.
    """

    final: bool = False
    quiet: Duration = "5m"

    def __post_init__(self) -> None:
        seconds(self.quiet, "quiet time")
