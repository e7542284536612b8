"""What an attempt is asked to be."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from durable._declare.forms import Forms
from durable._errors import UsageError
from durable._format.records import Allowance, Input, Opened
from durable._journal.backend import Backend


class Drain(Protocol):
    """How a worker stops its attempts. Each method takes a `Call`."""

    async def admit(self, call: Any, terms: None) -> Any:
        """The admission."""

    def require_going(self, call: Any) -> None:
        """Ask it again, for a call that was parked and has its answer."""

    async def pause(self, call: Any, seconds: float) -> None:
        """Wait in place, or stop the call as soon as the drain begins."""


@dataclass(frozen=True)
class Plan:
    backend: Backend
    run_id: str
    opened: Opened = field(default_factory=lambda: Opened(at=0.0, root="", seed=""))
    input: Input | None = None
    forms: Forms | None = None
    """Those of its input."""
    if_new: UsageError | None = None
    """Why this call may only carry on a run that is on record."""
    has_namesake_in: Callable[[str], bool] | None = None
    """Whether that module has another workflow with the name of this one."""
    recovering: bool = False
    checking: bool = False
    """It only replays: it runs no body, and writes nothing."""
    accept_drift: bool = False
    budget: Allowance | None = None
    budgets_above: tuple[str, ...] = ()
    """For a child, the runs whose budgets its parent draws on."""
    is_child: bool = False
    """Its parent is calling it."""
    drain: Drain | None = None
    trace: str = ""
    """Recorded with the attempt's start, for the next attempt's span to link to."""
