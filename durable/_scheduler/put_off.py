"""Cancellations that reached a replayed call before its recorded outcome did, though no outcome had led to them.

A timer or an outsider sent such a cancellation, and in the first run the result came first. So the call gets its
result, and the cancellation is kept for the task's next new call.
"""

from __future__ import annotations

from asyncio import CancelledError, Task
from typing import Any
from weakref import WeakKeyDictionary

from durable._scheduler.drivers import SYNC
from durable._scheduler.tickets import Ticket


class PutOff:
    def __init__(self) -> None:
        self._by_task: WeakKeyDictionary[Task[Any], tuple[int, CancelledError]] = WeakKeyDictionary()

    def keep(self, ticket: Ticket) -> None:
        """Take the call's cancellation from it, if it has one."""
        if (cancelled := ticket.io.cancelled) and isinstance(ticket.who, Task):
            self._by_task[ticket.who] = (ticket.who.cancelling(), cancelled)
            ticket.io.ignore_cancellation()

    def deliver(self, ticket: Ticket) -> None:
        """Raise the one that was kept, if it still stands. A timeout takes its own back when its block ends."""
        if ticket.io is not SYNC and isinstance(ticket.who, Task) and ticket.who in self._by_task:
            count, cancelled = self._by_task.pop(ticket.who)
            if ticket.who.cancelling() >= count:
                raise cancelled
