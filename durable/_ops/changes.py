"""A body may not change its arguments in place, since a replay would go on without the change.

Only the body's own changes count. So the arguments are looked at around each stretch in which it has the thread:
between two awaits if the run has other branches, and between two chunks. What changes in between is somebody else's
doing. Nobody can tell which of two threads made a change, so a sync body beside other threads is not watched.
"""

from __future__ import annotations

import types
from collections.abc import Awaitable, Generator
from typing import Any

from durable._declare.invocation import Invocation
from durable._engine.calls import Call
from durable._errors import NotRecordable, UsageError
from durable._format import identity
from durable._format.snapshots import IMMUTABLE, Snapshot, Snapshots
from durable._scheduler.drivers import SYNC


class Watch:
    """Over the mutable arguments of one run of a body."""

    def __init__(self, call: Call, values: dict[str, Any], digests: dict[str, str]) -> None:
        self._call = call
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
        if not self._call.alone:
            return await self._by_stretches(body.__await__())
        try:  # With no other branch, even a change by a thread or task is one that the body started.
            return await body
        finally:
            self.after()

    def require_none(self) -> None:
        if self._changed:
            call = self._call
            raise call.attempt.halt(
                UsageError(
                    f"{call} changed its argument {self._changed[0]!r} in place. A replay would not repeat that "
                    "change, so the run has stopped, unharmed. Have the function work on a copy and return what the "
                    "caller needs, and then run it again."
                )
            )

    @types.coroutine
    def _by_stretches(self, body: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        sent, thrown = None, None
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
            changed += [name] * (digest != self._digests[name])
            self._digests[name], self._snapshots[name] = digest, self._snapshot(name)
        return changed

    def _snapshot(self, name: str) -> Snapshot:
        return self._call.attempt.state(Snapshots).take(self._values[name], name)


def watch(call: Call, invocation: Invocation) -> Watch | None:
    parameters, scheduler = invocation.boundary.parameters, call.attempt.scheduler
    values = {
        name: value
        for name, value in invocation.values.items()
        if not isinstance(value, IMMUTABLE) and name in call.digests and name != parameters.receiver
    }
    if not values:
        return None
    is_alone = scheduler.is_alone(call)
    if call.io is SYNC and call.io.can_wait and not is_alone:
        return None
    # Since the call was made, an amendment or another branch may have changed them.
    is_as_made = is_alone and not invocation.boundary.guarded
    digests = call.digests if is_as_made else parameters.digests(values, call.attempt.prefixes.digest)
    return Watch(call, values, digests)
