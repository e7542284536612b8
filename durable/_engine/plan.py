"""What an attempt is asked to be."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol

from durable._declare.forms import Forms
from durable._errors import UsageError
from durable._format.records import Allowance, Input, Opened, Wait
from durable._journal.backend import Backend
from durable._model.runs import RunState
from durable._scheduler.drivers import Waker
from durable.store import Lease


class Drain(Protocol):
    """How a worker stops its attempts. Each method takes a `Call`."""

    async def admit(self, call: Any, terms: None) -> Any:
        """The admission."""

    def require_going(self, call: Any) -> None:
        """Ask it again, for a call that was parked and has its answer."""

    async def pause(self, call: Any, seconds: float) -> None:
        """Wait in place, or stop the call as soon as the drain begins."""

    def waking(self, waker: Waker) -> AbstractContextManager[None]:
        """Wake it if the drain begins during the block."""


class Admitted(Lease):
    """The lease on a run whose workflow has a limit. Releasing it frees the run's slot too."""

    slot_of: str | None = None
    """The key of the limit, if it holds a slot."""

    @abstractmethod
    def enter(self, run: RunState) -> Wait | None:
        """Take what the attempt needs, or say what the run must wait for. This may be repeated."""

    @abstractmethod
    def has_begun(self, before: RunState) -> None:
        """The attempt's start is on record."""

    @abstractmethod
    def has_ended(self) -> None:
        """The lease has been released."""


class RunLimit(Protocol):
    """What may keep an attempt from beginning."""

    def wait(self, run: RunState) -> Wait:
        """What the run waits for while it is kept out."""

    def around(self, lease: Lease) -> Admitted:
        """This takes nothing yet."""


class CallSlot(Protocol):
    """What one try of a call has of its limit."""

    async def before_body(self) -> None:
        """Nothing more comes before the body."""

    async def regain(self, inner: Any) -> None:
        """This call inside it is about to go on, and the slot may have been lent while that waited."""

    async def give_back(self) -> None:
        """This may be repeated."""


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
    limit: RunLimit | None = None
    trace: str = ""
    """Recorded with the attempt's start, for the next attempt's span to link to."""
