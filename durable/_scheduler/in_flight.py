"""The wait at the end of a run or a compensating block, for the calls that its code has left in flight.

It waits only for calls that can go on meanwhile, so it never deadlocks with one.
"""

from __future__ import annotations

from durable._scheduler import host
from durable._scheduler.drivers import SHIELD
from durable._scheduler.scheduler import Scheduler
from durable._scheduler.tickets import Ticket
from durable._scheduler.waiting import For

HURRIED = 5.0
"""Seconds for the steps in flight when the run is being interrupted."""


async def wait_for_calls(
    scheduler: Scheduler, waiter: Ticket, *, inside: Ticket | None = None, hurried: bool = False
) -> None:
    """Give the loop its turns, and wait for the calls in flight. A cancellation of the waiter is held back."""
    room, stops = scheduler.room, scheduler.stops
    if waiter.alone and not room.live:
        return
    room.wake(*For)
    hurried_at = host.monotonic() if hurried else None

    def is_awaited(ticket: Ticket) -> bool:
        if inside and inside not in ticket.outward():
            return False
        if stops.has_cut_bodies and ticket.kind == "effect":
            return ticket.can_go_on(waiter)  # Letting the run go would say that its sender has stopped.
        patience = SHIELD + 1 if ticket.shielded else HURRIED
        return ticket.can_go_on(waiter) and (hurried_at is None or host.monotonic() - hurried_at < patience)

    def is_busy() -> bool:
        unwinding = list(room.live) if stops.stopping else room.in_flight()
        return any(map(is_awaited, unwinding)) or any(map(is_awaited, room.about_to_go_on()))

    await scheduler.give_turns(waiter)
    while is_busy():
        with room.seat(waiter, For.OTHERS):
            while is_busy():
                await room.doze(waiter)
                if waiter.io.cancelled and hurried_at is None and inside is None:
                    hurried_at = host.monotonic()
        await scheduler.give_turns(waiter)
