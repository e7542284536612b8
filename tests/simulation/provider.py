"""The outside world that effects act on. It alone knows what really happened."""

from asyncio import CancelledError

import durable
from tests.simulation.scheduler import Violation


class Refused(Exception):
    """Nothing happened."""


class TimedOut(Exception):
    """The request may have landed, and may land yet."""


class Provider:
    def __init__(self, world):
        self.world, self.oracle = world, world.oracle
        self.receipts = {}
        """By key."""
        self.actions = {}
        """The key under which each action landed."""
        self.late = []
        """Requests that their senders gave up on, which land before the quiet time is over."""
        self.sending, self.fences = {}, {}

    def send(self, action):
        return self._answer(self._request(action))

    async def send_slowly(self, action):
        request = self._request(action)
        try:
            await self.world.latency()
        except CancelledError:
            # The sender has stopped listening, which does not call its request back.
            if self.sending.pop(request, None) and self.world.random.random() < 0.5:
                self.late.append(request)
            raise
        receipt = self._answer(request)
        await self.world.latency()
        return receipt

    def _request(self, action):
        self.world.scheduler.require_alive()
        here = durable.current()
        claim = self.oracle.effect_runs(here.effect_key)
        request = (self.world.action_in(here.run_id, action), here.effect_key, claim, here.run_id)
        self.sending[request] = self.world.scheduler.process
        return request

    def _answer(self, request):
        world = self.world
        world.moment()
        del self.sending[request]
        luck = world.luck()
        if luck < 0.08:
            raise Refused
        if luck < 0.16:
            self.late += [request] * (luck < 0.12)
            raise TimedOut
        receipt = self.land(*request)
        world.moment()
        if luck < 0.24 or receipt is None:
            raise TimedOut
        return receipt

    def undo(self, action, result):
        self._require_receipt(action, result)
        self.send(f"undo {action}")

    async def undo_slowly(self, action, result):
        self._require_receipt(action, result)
        await self.send_slowly(f"undo {action}")

    def _require_receipt(self, action, result):
        action = self.world.action_in(durable.current().run_id, action)
        if result != self.receipts.get(self.actions.get(action)) and not self.oracle.misled:
            raise Violation(1, f"{action} is undone with {result!r}, which is not what it returned")

    def land(self, action, key, claim, run):
        if claim <= self.fences.get(key, 0):
            return None
        self.world.scheduler.note("lands", action, key)
        earlier = self.actions.get(action)
        # An operator's wrong settlement, or a loss that an operator accepted, can repeat an action. Nothing else may.
        if earlier and earlier not in self.oracle.misled and (earlier == key or not self.oracle.loss_accepted(run)):
            raise Violation(1, f"{action} happened twice, under the keys {earlier} and {key}")
        self.actions[action] = key
        self.receipts[key] = self.world.token("receipt")
        return self.receipts[key]

    def sender_died(self, process):
        for request in [request for request, sender in self.sending.items() if sender is process]:
            del self.sending[request]
            self.late.append(request)

    def land_late_requests(self):
        while self.late:
            self.land(*self.late.pop())

    def reconcile(self, key, *, final):
        self.world.moment()
        if key in self.receipts:
            answer = durable.Done(self.receipts[key])
        else:
            answer = durable.NotDone(final=final)
            if final:
                self.fences[key] = self.oracle.claims[key]
        self.world.moment()
        return answer

    def on_its_way(self, key):
        return any(sent == key and claim > self.fences.get(key, 0) for _, sent, claim, _ in (*self.late, *self.sending))

    def may_yet_land(self, key):
        return self.on_its_way(key) or self.oracle.has_live_sender(key)
