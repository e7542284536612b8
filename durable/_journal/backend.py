"""An open journal: its store, its clock and its settings.

Whatever writes gets its stream or its lease here, so this is where a namespace is upgraded before its first write.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from durable._journal import names, upgrade
from durable._journal.access import Access
from durable._journal.clock import Clock
from durable._journal.stream import Stream, log
from durable._journal.writes import WriteQueue
from durable._platform import at_fork
from durable.store import Lease, Store

_open: weakref.WeakSet[Backend] = weakref.WeakSet()
listeners: list[Callable[[Backend, str], None]] = []
"""The workers of this process. Each is told of news of a run, through whichever journal object it comes."""


class Backend(Access):
    def __init__(self, store: Store, namespace: str, clock: Clock, lease: float, heartbeat: float) -> None:
        super().__init__(store, clock)
        self.namespace = namespace
        self.approval_hooks: list[Callable[[Any], object]] = []
        self.failure_hooks: list[Callable[[Any], object]] = []
        self.told_approvals: set[str] = set()
        self.wake_hooks: list[Callable[[str], object]] = []
        self._lease = lease
        self._heartbeat = heartbeat
        self.reset()
        _open.add(self)

    def __str__(self) -> str:
        return f"{self.store.location} (namespace {self.namespace!r})"

    def reset(self) -> None:
        self._guard = upgrade.WriteGuard(self.store, self.namespace)
        self._queue = WriteQueue(self._guard.for_queue()) if self.store.batches else None

    def before_write(self) -> None:
        """Upgrade the namespace if it needs that, or raise if that is not for us to do. This may block."""
        self._guard.require_upgraded()
        if self._queue:
            self._queue.store = self._guard.for_queue()

    def stream(self, name: str) -> Stream:
        """This does no I/O, so it may be called on an event loop."""
        return Stream(self.store, name, self._queue or WriteQueue(self._guard.for_queue()))

    def hold(self, run_id: str) -> Lease | None:
        self.before_write()  # First, since the upgrade is refused while a run is held.
        return self.store.hold(names.RUN + run_id, ttl=self._lease, heartbeat=self._heartbeat)

    def hold_notice(self, run_id: str) -> Lease | None:
        self.before_write()
        return self.store.hold(names.NOTICE + run_id, ttl=self._lease, heartbeat=self._heartbeat)

    def hold_name(self, name: str) -> Lease | None:
        """For a caller that holds a run already."""
        return self.store.hold(name, ttl=self._lease, heartbeat=self._heartbeat)

    def has_listeners(self) -> bool:
        """Whether anyone could hear of a `wake`."""
        return bool(listeners or self.wake_hooks)

    def is_indexed(self) -> bool:
        """A namespace of format 1 has no index until its first write."""
        return self._guard.is_upgraded()

    def same_as(self, other: Backend) -> bool:
        private = self.store.location == "memory://"
        here, there = (self.store.location, self.namespace), (other.store.location, other.namespace)
        return self.store is other.store or (here == there and not private)

    def tell_workers(self, run_id: str) -> None:
        """Spare the workers of this process a poll. This never blocks."""
        for listener in list(listeners):
            listener(self, run_id)

    def wake(self, run_id: str) -> None:
        """Tell the application that a run may be able to move. `recover` finds it whether or not this works."""
        self.tell_workers(run_id)
        for hook in self.wake_hooks:
            try:
                hook(run_id)
            except Exception:
                log.exception("The on_wake hook failed for run %r; the next recovery will pick the run up", run_id)


def _reset_queues() -> None:
    """A forked child must not write its parent's queued lines, or wait for a thread that it does not have."""
    listeners.clear()
    for backend in _open:
        backend.reset()


at_fork(after_in_child=_reset_queues)
