"""Inside a child process: count the crash points, and die by SIGKILL at one of them."""

from __future__ import annotations

import itertools
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, cast

import wrapt

from durable._declare.invocation import Invocation
from durable._engine import seams
from durable._engine.calls import Call
from durable._errors import NotRecordable
from durable._format import codec
from durable._format.chunks import unpacked
from durable._format.lines import whole
from durable._format.records import Output
from durable.store import Append, Store
from durable.testing._ledger import Ledger

_GRACE = 1.0
_FOR_EVER = 3600.0


class Tripwire(seams.Wrapper):
    """From the chosen point on, nothing is written and no body begins.

    Effects that are under way in other threads and tasks get a moment to end, so that their outcomes are known.
    """

    def __init__(self, ledger: Ledger, target: int | None, skipped: Callable[[], float]) -> None:
        self._ledger, self._target, self._skipped = ledger, target, skipped
        self._numbers = itertools.count(len(ledger.points) + 1)
        self._busy: set[object] = set()
        self._tripped = False

    def store(self, store: Store) -> Store:
        return cast(Store, _Watched(store, self))

    async def body(self, call: Call, invocation: Invocation, proceed: seams.Proceed) -> Any:
        effect = invocation.boundary.effect
        name = call.key if effect else call.started and call.started.once
        key, not_applied = (call.attempt.backend.namespace, name), effect.not_applied if effect else (Exception,)
        with self._under_way(effect is not None or bool(name)) as may_begin:
            if may_begin and not name:
                value = await proceed()
            elif may_begin:
                self._ledger.write("body", key, "began", None)
                try:
                    value = await proceed()
                except not_applied:  # An undecorated tool that raised may be called again.
                    self._ledger.write("body", key, "began" if call.chunks else "not applied", None)
                    raise
                with suppress(NotRecordable):
                    result = [*map(codec.decode, unpacked(call.chunks))] if invocation.boundary.streams else value
                    self._ledger.write("body", key, "returned", bytes(codec.encode(result)))
        if self._reach(f"just after the body of {call.name} returns"):
            await call.io.pause(_FOR_EVER)
        return value

    def write(self, what: str, write: Callable[[], Any]) -> Any:
        if not self._reach(f"before {what}"):
            with self._under_way(True) as may_begin:
                written = may_begin and write()
            if not self._reach(f"after {what}"):
                return written
        while True:
            time.sleep(_FOR_EVER)

    def note_output(self, stream: str, output: Output) -> None:
        self._ledger.write("output", stream, bytes(output.value))

    @contextmanager
    def _under_way(self, worth_waiting_for: bool) -> Iterator[bool]:
        token = object()
        if worth_waiting_for:
            self._busy.add(token)
        try:
            yield not self._tripped
        finally:
            self._busy.discard(token)

    def _reach(self, label: str) -> bool:
        """Whether the process is dying."""
        if not self._tripped:
            self._ledger.write("point", label)
            if next(self._numbers) == self._target:
                self._tripped = True
                self._ledger.write("killed", label, self._skipped())
                threading.Thread(target=self._die).start()
        return self._tripped

    def _die(self) -> None:
        deadline = time.monotonic() + _GRACE
        while self._busy and time.monotonic() < deadline:
            time.sleep(0.001)
        os.kill(os.getpid(), signal.SIGKILL)  # type: ignore[attr-defined, unused-ignore]


class _Watched(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """A store with a crash point on each side of every write. A batch is split, since some stores can tear one."""

    def __init__(self, store: Store, tripwire: Tripwire) -> None:
        super().__init__(store)
        self._self_tripwire = tripwire

    def append(self, append: Append) -> bool:
        record = whole(append.line)
        if isinstance(record, Output):
            self._self_tripwire.note_output(append.stream, record)
        name = f" of {record.name}" if record and hasattr(record, "name") else ""
        kind = record.__struct_config__.tag if record else "line"
        what = f"the record {kind!r}{name} is written to {append.stream!r}"
        return bool(self._self_tripwire.write(what, lambda: self.__wrapped__.append(append)))

    def append_at_once(self, append: Append) -> None:
        """Every write goes through `append`."""

    def append_many(self, appends: Sequence[Append]) -> list[bool]:
        return Store.append_many(cast(Store, self), appends)

    def delete(self, stream: str) -> None:
        self._self_tripwire.write(f"{stream!r} is deleted", lambda: self.__wrapped__.delete(stream))
