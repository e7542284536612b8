"""A body may not change its arguments in place, since a replay would go on without the change.

Only the body's own changes count. So the arguments are looked at around each stretch in which it has the thread:
between two awaits if the run has other branches, and between two chunks. What changes in between is somebody else's
doing. Nobody can tell which of two threads made a change, so a sync body beside other threads is not watched.
"""

from __future__ import annotations

import types
from collections.abc import Awaitable, Generator
from enum import Enum, auto
from typing import Any

from durable._declare.invocation import Invocation
from durable._declare.parameters import Parameters, Values
from durable._engine.attempt import Attempt
from durable._engine.calls import Call
from durable._errors import NotRecordable, UsageError
from durable._format import identity
from durable._format.snapshots import Snapshot, Snapshots, is_immutable
from durable._scheduler.drivers import SYNC


class Beside(Enum):
    """What else could change a body's arguments while it runs."""

    NOTHING = auto()
    TASKS = auto()
    THREADS = auto()


class Watch:
    """Over the mutable arguments of one run of a body."""

    def __init__(self, attempt: Attempt, name: str, values: Values, digests: dict[str, str], *, is_alone: bool) -> None:
        self._attempt = attempt
        self._name = name
        self._is_alone = is_alone
        self._values = values
        self._digests = dict(digests)
        self._snapshots = {name: self._snapshot(name) for name in values}
        self._changed: list[str] = []

    def before(self) -> None:
        """The body is about to go on. Whatever has changed meanwhile was not its doing."""
        self._look()

    def after(self) -> None:
        self._changed += self._look()

    async def through(self, body: Awaitable[Any]) -> Any:
        if not self._is_alone:
            return await self._by_stretches(body.__await__())
        try:  # With no other branch, even a change by a thread or task is one that the body started.
            return await body
        finally:
            self.after()

    def require_none(self) -> None:
        if self._changed:
            raise self._attempt.halt(
                UsageError(
                    f"{self._name} in run {self._attempt.run_id!r} changed its argument {self._changed[0]!r} in place. "
                    "A replay would not repeat that change, so the run has stopped, unharmed. Have the function work "
                    "on a copy and return what the caller needs, and then run it again."
                )
            )

    @types.coroutine
    def _by_stretches(self, body: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        sent, thrown = None, None
        self.after()  # A plain wrapper around the async function has run already.
        while True:
            try:
                waited_for = body.throw(thrown) if thrown else body.send(sent)
            except StopIteration as end:
                return end.value
            finally:
                self.after()
            try:
                sent, thrown = (yield waited_for), None
            except BaseException as error:
                thrown = error
            self.before()

    def _look(self) -> list[str]:
        changed = []
        for name in [name for name, snapshot in self._snapshots.items() if snapshot.may_have_changed()]:
            try:
                digest = identity.digest(self._values[name])
            except NotRecordable:
                digest = ""
            if digest != self._digests[name]:
                changed.append(name)
            self._digests[name], self._snapshots[name] = digest, self._snapshot(name)
        return changed

    def _snapshot(self, name: str) -> Snapshot:
        return self._attempt.state(Snapshots).take(self._values[name], name)


def watch(call: Call, invocation: Invocation) -> Watch | None:
    parameters, attempt = invocation.boundary.parameters, call.attempt
    values = _mutable(parameters, invocation.values, call.digests)
    if not values or (others := beside(call)) is Beside.THREADS:
        return None
    # Since the call was made, an amendment or another branch may have changed them.
    is_as_made = others is Beside.NOTHING and not invocation.boundary.guarded
    digests = call.digests if is_as_made else parameters.digests(values, attempt.prefixes.digest)
    return Watch(attempt, call.name, values, digests, is_alone=call.alone)


def watch_child(attempt: Attempt, parameters: Parameters, values: Values, others: Beside) -> Watch | None:
    """It is the child's own attempt that is stopped. Had the child succeeded, its body would not be run again."""
    if others is Beside.THREADS or not (attempt.plan.is_child or attempt.opened.ancestors):
        return None
    digests = parameters.digests(values)
    values = _mutable(parameters, values, digests)
    return Watch(attempt, parameters.name, values, digests, is_alone=others is Beside.NOTHING) if values else None


def beside(call: Call) -> Beside:
    if call.attempt.scheduler.is_alone(call):
        return Beside.NOTHING
    return Beside.THREADS if call.io is SYNC and call.io.can_wait else Beside.TASKS


def _mutable(parameters: Parameters, values: Values, digests: dict[str, str]) -> Values:
    return {
        name: value
        for name, value in values.items()
        if not is_immutable(value.__class__) and name in digests and name != parameters.receiver
    }
