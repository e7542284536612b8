"""The outside world that effects act on. It alone knows what really happened."""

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
        world, key = self.world, durable.current().effect_key
        request = (action, key, self.oracle.effect_runs(key), durable.current().run_id)
        self.sending[request] = world.scheduler.process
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
        if result != self.receipts.get(self.actions.get(action)) and not self.oracle.misled:
            raise Violation(1, f"{action} is undone with {result!r}, which is not what it returned")
        self.send(f"undo {action}")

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
