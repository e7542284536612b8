"""The engine's two seams. Features and test tools plug in here, and patch nothing.

*Admissions* are asked, in order, before a live call does anything. Each answers go, park or refuse.
A *wrapper* goes around work, to watch it or to stand in for it. While there is none, each costs one look at a list.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from msgspec import Raw

from durable._declare.boundary import Boundary
from durable._declare.invocation import Invocation
from durable._engine.attempt import Attempt
from durable._engine.calls import Call, Frame
from durable._engine.plan import Plan
from durable._errors import Suspended
from durable._format.records import Wait

T = TypeVar("T")


@dataclass(frozen=True)
class Go(Generic[T]):
    """The call may go on, on these terms."""

    terms: T


@dataclass(frozen=True)
class Park:
    """The call must wait. It is asked about again if the answer comes before the run suspends."""

    error: Suspended
    wait: Wait
    at_once: bool = False
    """Suspend the run without waiting for its other branches."""


@dataclass(frozen=True)
class Refuse:
    """The call fails with this error, which is recorded."""

    error: Exception


Admission = Callable[[Call, T], Awaitable[Go[T] | Park | Refuse]]
admissions: list[Admission[None]] = []
"""Asked about every live call in the process, before those of the attempt and those of the call's own decorators."""


async def admit(call: Call, asked: Iterable[Admission[T]], terms: T) -> T:
    for admission in asked:
        while not isinstance(answer := await admission(call, terms), Go):
            if isinstance(answer, Refuse):
                raise answer.error
            if answer.at_once:
                raise call.suspend(answer.error, answer.wait)
            await call.park(answer.error, answer.wait)
        terms = answer.terms
    return terms


class Ending(NamedTuple):
    """How an attempt ended."""

    root: Frame | None
    """There is none if it could not begin."""
    error: BaseException | None
    """What came out of the user's code."""
    stopped_by: BaseException | None
    """What the kit raises at the boundary in its place."""
    output: Raw | None = None

    @property
    def attempt(self) -> Attempt | None:
        return self.root.attempt if self.root else None


Proceed = Callable[[], Awaitable[Any]]


class Wrapper:
    """Override what you need. From the outside in: a workflow, each attempt at it, a live call, and its body."""

    async def workflow(self, proceed: Proceed) -> Any:
        """`proceed` makes one attempt. If it is called again, the next takes its input from the journal."""
        return await proceed()

    def attempt(self, plan: Plan) -> tuple[Plan, Callable[[Ending], None]]:
        """An attempt is about to begin. Gives the plan to follow, and what to call when it has ended."""
        return plan, lambda ending: None

    def returned(self, root: Frame) -> None:
        """A workflow's function has returned, and its attempt is still open."""

    async def call(self, call: Call, invocation: Invocation | None, proceed: Proceed) -> Any:
        """Around all that a live call does: its admissions, its tries and its body."""
        return await proceed()

    async def body(self, call: Call, invocation: Invocation, proceed: Proceed) -> Any:
        """Around one run of the user's function."""
        return await proceed()

    def function(self, boundary: Boundary, instance: object, function: Callable[..., Any]) -> Callable[..., Any]:
        """What to call as the user's function, which may be bound to `instance`. It is asked outside a run too."""
        return function


wrappers: list[Wrapper] = []


def function_to_call(boundary: Boundary, instance: object, function: Callable[..., Any]) -> Callable[..., Any]:
    for wrapper in tuple(wrappers):
        function = wrapper.function(boundary, instance, function)
    return function


def wrapped(
    proceed: Proceed, around: Callable[[Wrapper, Proceed], Awaitable[Any]], outermost: Iterable[Wrapper] = ()
) -> Awaitable[Any]:
    for wrapper in reversed([*outermost, *wrappers]):
        proceed = partial(around, wrapper, proceed)
    return proceed()


@contextmanager
def installed(seam: list[T], plug: T) -> Iterator[None]:
    seam.append(plug)
    try:
        yield
    finally:
        seam.remove(plug)
