"""The scheduler of one attempt: every wait that a call can be put to.

We run on the user's loop, beside awaits that we cannot see. So there are two layers. `order` makes a replay follow the
first run, and is given up after a stall. `barrier` keeps effects from repeating, and never is.

A call goes through these in turn, and skips what it does not need:

    arrive ─┬─ has an outcome ───────────────────────────────► take_turn, or wait_to_be_cut
            └─ pass_barrier ─► enter ─► park, as often as it must ─► take_turn ─► leave

A run with one branch never waits here. `timekeeper` says when a wait has lasted too long.
"""

from __future__ import annotations

import threading
from collections.abc import Awaitable, Callable

from durable._model.calls import Past
from durable._model.history import History
from durable._replay.unasked import Unasked
from durable._scheduler import barrier, deadlines, host
from durable._scheduler.barrier import Claim, Risk
from durable._scheduler.callers import Branches, caller
from durable._scheduler.deadlines import Deadline
from durable._scheduler.drivers import SYNC
from durable._scheduler.order import Order, Turn
from durable._scheduler.owner import Owner
from durable._scheduler.put_off import PutOff
from durable._scheduler.retrying import Retrying
from durable._scheduler.stops import Stop, Stops, Suspension
from durable._scheduler.tickets import Ticket
from durable._scheduler.timekeeper import Timekeeper
from durable._scheduler.waiting import For, Room


class Blocked(Exception):
    """The call may not pass the barrier."""

    def __init__(self, unasked: Past | None) -> None:
        self.unasked = unasked


class Scheduler:
    def __init__(self, run_id: str, history: History) -> None:
        self.lock = threading.RLock()
        self.unasked = Unasked()
        self.stops = Stops(run_id, self._on_stop)
        self.order = Order(history, self.unasked, self.lock, self._on_progress)
        self.room = Room(self.lock, self._keep_time)
        self.deadlines: dict[Deadline, None] = {}
        self.has_stalled = False
        self.has_ended = False
        self.owner = Owner(None)
        self._retrying = Retrying(history, self.order)
        self._time = Timekeeper(self.order, self.room)
        self._put_off = PutOff()
        self._branches: Branches | None = None
        self._parked: dict[Ticket, Suspension] = {}
        self._barrier_was_open = False
        self._is_stuck = False
        self._is_ending = False

    # Branches

    def take_over(self, *, may_cancel: bool) -> Callable[[], None]:
        """Make the caller the run's own task or thread. Returns what hands its context back."""
        self._branches, self.owner = Branches(), Owner(caller() if may_cancel else None)
        return self._branches.leave

    def is_alone(self, ticket: Ticket) -> bool:
        """Whether the run has no other branch, so that there is nobody to wait for or to be ordered with."""
        return self._is_alone_now() if ticket.io is SYNC else ticket.alone

    def note_branches(self, ticket: Ticket) -> None:
        """Ask now for an async call, since its own waits will leave copies of the context about."""
        ticket.alone = ticket.io is not SYNC and self._is_alone_now()

    def forget_branches(self, ticket: Ticket) -> None:
        """The caller goes on. If it was alone before, then it still is, whatever the call has left behind."""
        if ticket.alone and self._branches:
            self._branches.forget()

    def _is_alone_now(self) -> bool:
        return bool(self._branches and self._branches.is_alone() and not self.room.everyone)

    # Making a call

    def arrive(self, ticket: Ticket, past: Past | None) -> None:
        ticket.made_after = self.order.handed_out
        if ticket.io is not SYNC:
            self.note_branches(ticket)
        if self.unasked.ever:
            self._retrying.note_arrival(ticket, past, self.has_stalled)
            ticket.is_retrying = self._retrying.includes_task_of(ticket)
        if self.room.everyone:
            self._time.note_call()
            if past:
                self.order.look_again()
                self._on_progress()

    def enter(self, ticket: Ticket) -> None:
        ticket.thread = host.get_ident()
        self.room.live[ticket] = None

    def leave(self, ticket: Ticket) -> None:
        self.room.live.pop(ticket, None)
        if ticket.alone:
            self.forget_branches(ticket)
        if self.room.everyone:
            self._time.note_call()
            self.room.wake(For.OTHERS)

    def drop_records(self) -> None:
        """A scope has closed with records unasked, so nothing waits for them any longer."""
        self.order.look_again()
        self._on_progress()

    # Outcomes

    def reserve(self, ticket: Ticket, position: int, *, recorded: bool = False, optional: bool = False) -> Turn | None:
        """Hold the outcome's place in the order, if it needs one. Follow with `take_turn` or `order.withdraw`."""
        if ticket.io is SYNC or ticket.alone:
            self.order.skip(position)
            return None
        return self.order.reserve(ticket, position, recorded=recorded, optional=optional)

    async def take_turn(self, turn: Turn, *, keep_waiting: bool = False, reason: For = For.TURN) -> None:
        """Return when the outcome is handed out, or when the caller is cancelled, unless it is to `keep_waiting`."""
        ticket = turn.ticket
        self.order.offer(turn)
        self._time.begin_waiting()
        with self.room.seat(ticket, reason):
            while not turn.over and (keep_waiting or not ticket.io.cancelled):
                if self.stops.fault:
                    raise ticket.stop()
                await self.room.doze(ticket)
                if turn.recorded and not keep_waiting:
                    if not turn.queue.countdown:
                        self._put_off.keep(ticket)
                    keep_waiting = bool(ticket.io.cancelled) and ticket.was_shielded

    async def wait_to_be_cut(self, ticket: Ticket, turn: Turn | None, patience: float, times: int) -> None:
        """Return when the caller is cancelled, or has waited in vain. Only its canceller can make it take that path."""
        began = host.monotonic()
        self._time.begin_waiting()
        with self.room.seat(ticket, For.CUT):
            while not (ticket.io.cancelled and ticket.io.times_cancelled >= times):
                if self.stops.stopping:
                    raise ticket.stop()
                if turn and turn.first_since is None and not self.order.given_up:
                    began = host.monotonic()  # What cuts it may be an outcome that is still ahead of it.
                if host.monotonic() - began >= patience:
                    return
                await self.room.doze(ticket)

    async def give_turns(self, waiter: Ticket) -> None:
        """Let the loop run its ready tasks, and hand out no outcome meanwhile."""
        with self.order.held():
            await waiter.io.give_turns()

    # The barrier

    async def wait_out_deadlines(self, ticket: Ticket) -> None:
        """If a `durable.timeout` around this call is about to fire, wait to be cut by it."""
        if ticket.io is not SYNC and deadlines.cut_is_coming():
            await self._wait_at_barrier(ticket, For.BARRIER, lambda: not deadlines.cut_is_coming(), lambda: None)
            await self.give_turns(ticket)  # A cancellation takes some turns to come down through the tasks.
            ticket.io.deliver()

    async def wait_for_failure(self, ticket: Ticket, is_due: Callable[[], bool]) -> None:
        """The call is in a block whose failure is on record. Return when that is due, or the replay is over."""
        if self.is_alone(ticket) or not ticket.io.can_wait:
            return
        self._time.begin_waiting()
        with self.room.seat(ticket, For.FAILURE):
            while not (self.is_replay_over() or is_due()):
                await self.room.doze(ticket)
                ticket.io.deliver()

    async def pass_barrier(self, ticket: Ticket, claim: Claim, reason: For = For.BARRIER) -> None:
        """Return when a call with no outcome may run. A cancellation is raised at once, but for `_keep_shielding`.

        Raises:
            Blocked: It may not.
        """
        ticket.is_retrying |= self._retrying.leads_back_to(ticket)
        if claim.risk is Risk.NONE or not self.unasked.ever:
            return
        if reason is For.BARRIER:
            self._put_off.deliver(ticket)

        def in_the_way() -> Past | None:
            with self.lock:
                return barrier.in_the_way(claim, ticket.is_retrying)

        def is_open() -> bool:
            with self.lock:
                if self._replay_has_ended():
                    return True
                # Outcomes that can be handed out still go first, unless a blocked loop is holding them.
                is_draining = ticket.io is not SYNC and self.order.is_reacting_to_replay
                return self.order.given_up and not is_draining and not in_the_way()

        if self.is_alone(ticket) or not ticket.io.can_wait:
            # Nobody could ask for a record meanwhile, so the call is judged as it would be after a stall.
            if not claim.on_record and (unasked := in_the_way()):
                raise Blocked(unasked)
        elif not is_open():
            await self._wait_at_barrier(ticket, reason, is_open, in_the_way)

    def _replay_has_ended(self) -> bool:
        return self.unasked.next_in_order() is None and not self.order.is_replaying

    def is_replay_over(self) -> bool:
        with self.lock:
            return self.order.given_up or self._replay_has_ended()

    async def _wait_at_barrier(
        self, ticket: Ticket, reason: For, is_open: Callable[[], bool], in_the_way: Callable[[], Past | None]
    ) -> None:
        self._time.begin_waiting()
        with self.room.seat(ticket, reason):
            while True:
                self._barrier_was_open = False
                await self._keep_shielding(ticket)
                ticket.io.deliver()
                ticket.require_wanted()
                if self.stops.fault:
                    raise ticket.stop()
                if is_open():
                    return
                if (self.stops.stopping or self._is_ending) and not self.order.is_reacting_to_replay:
                    raise ticket.stop()
                if self._is_stuck and reason is For.BARRIER:
                    raise Blocked(in_the_way() or self.unasked.next_in_order())
                await self.room.doze(ticket)

    async def _keep_shielding(self, ticket: Ticket) -> None:
        """If an effect that had begun let its caller go sooner than it did live, that branch could win a race."""
        if ticket.io.cancelled and ticket.was_shielded:
            while not self.is_replay_over():
                await self.room.doze(ticket)

    # Suspension

    async def park(self, ticket: Ticket, suspension: Suspension, is_answered: Callable[[], Awaitable[bool]]) -> None:
        """Wait in place while the other branches go on. Returns if the answer comes before the run suspends."""
        ticket.io.deliver()
        if self.stops.stopping or self.has_ended or self.is_alone(ticket) or not ticket.io.can_wait:
            self.suspend(suspension)
            raise ticket.stop()
        self._parked[ticket] = suspension
        self._time.note_call()
        asked_at = host.monotonic()
        try:
            with self.room.seat(ticket, For.ANSWER):
                while ticket in self._parked:
                    await self.room.doze(ticket)
                    if self.stops.stopping:
                        raise ticket.stop()
                    ticket.io.deliver()
                    ticket.require_wanted()
                    if host.monotonic() - asked_at >= self.room.tick / 2:
                        if await is_answered():
                            break
                        asked_at = host.monotonic()
        finally:
            self._parked.pop(ticket, None)
        if self.stops.stopping:
            raise ticket.stop()

    def unpark(self, wanted: Callable[[Suspension], bool]) -> None:
        """Have these parked calls look again."""
        for ticket, suspension in list(self._parked.items()):
            if wanted(suspension):
                self._parked.pop(ticket, None)
                ticket.wake()

    @property
    def parked(self) -> list[Suspension]:
        return list(self._parked.values())

    def suspend(self, *also: Suspension) -> Stop:
        """Stop the attempt, to wait for every parked call and open deadline."""
        with self.lock:
            armed = [deadline.suspension for deadline in self.deadlines if deadline.state in ("armed", "firing")]
            return self.stops.suspend(*also) if self.stops.stopping else self.stops.suspend(*self.parked, *also, *armed)

    # The end

    def begin_ending(self) -> None:
        """No more records will be asked for."""
        self._is_ending = True
        self._give_up_order()

    def finish_ending(self) -> None:
        """No branch is left to wait for, so a call that must wait suspends the run at once."""
        self.has_ended = True

    # Progress, stops and stalls

    def _on_progress(self) -> None:
        with self.lock:
            self._time.note_progress()
            is_anyone_waiting = self.room.waiting[For.BARRIER] or self.room.waiting[For.FIRING]
            if not is_anyone_waiting or self._barrier_was_open or self.order.is_reacting_to_replay:
                return
            if self.order.given_up or self._replay_has_ended():
                self._barrier_was_open = True  # Until a call finds it shut, there is no need to wake them again.
                self.room.wake(For.BARRIER, For.FIRING)

    def _on_stop(self) -> None:
        self._give_up_order()
        self.room.wake(*For)
        self.owner.cancel_unless(lambda: any(ticket.can_go_on() for ticket in list(self.room.live)))

    def _give_up_order(self) -> None:
        self.order.give_up()
        self.room.wake(For.BARRIER, For.FIRING, For.FAILURE)

    def _keep_time(self) -> None:
        if self.stops.stopping:
            return
        if self._time.holds_calls_up:
            if self._time.find_stall():
                self._on_stall()
        elif self._parked and not self._is_ending and self._time.find_quiet():
            self.suspend()

    def _on_stall(self) -> None:
        if not self.order.given_up:
            self.has_stalled = True
            self._give_up_order()
        elif self._parked:
            self.suspend()  # The missing calls may be queued behind a parked one.
        else:
            self._is_stuck = True
            self.room.wake(For.BARRIER)
