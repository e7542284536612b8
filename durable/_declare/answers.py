"""What a `reconcile` function can be told, and what it can answer."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Generic, TypeVar

from durable._format.durations import Duration, seconds

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Claim:
    """One sender's turn at a key. `reconcile` gets the claim that it is asked about, if it names `effect_claim`."""

    id: str
    """No other claim has it, not even another try of the same call."""
    namespace: str
    key: str
    undo_key: str
    """The key that the effect's undo has, if it ever runs."""
    name: str
    """That of the effect."""
    digest: str
    """That of the arguments, with any amendment."""
    run_id: str


@dataclass(frozen=True)
class Done(Generic[T]):
    """The answer of `reconcile` when the effect happened. `result` is what the call then returns."""

    result: T | None = None
    run_id: str | None = field(default=None, kw_only=True)
    """The run that made it happen, if the provider knows. Unless the claim is that run's, it is never undone."""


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


@dataclass(frozen=True)
class AskAgain:
    """The answer of `reconcile` when it cannot tell yet. The run waits for `after`, and needs no person."""

    why: str
    after: Duration = "10s"

    def __post_init__(self) -> None:
        seconds(self.after, "time before reconcile is asked again")
