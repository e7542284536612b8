"""What the trial does to the fleet. Each fault counts what it really did."""

import os
import random
import signal
import time
from collections import Counter
from contextlib import suppress

import pytest
from durable_celery import NotSent

from durable import NotFound, StoreError
from examples.fleet.processes import until
from tests.fleet import workflows
from tests.fleet.workflows import notes, worker_of


def submit(local, *call):
    """As a user would: again, until it is acknowledged."""

    def attempt():
        with suppress(NotSent, StoreError):
            return local.fleet.submit(*call)

    return until(attempt, "a submit worked")


class Faults:
    def __init__(self, local, seed):
        self.local = local
        self.random = random.Random(seed)
        self.done = Counter()
        self.cut_off = []
        """Runs whose worker was killed after their effect had landed, and before that was recorded."""

    def kill_a_worker(self):
        self._wait_for_an_effect()
        self._replace(self.random.choice(self.local.workers))

    def kill_a_worker_inside_an_effect(self):
        name = f"cut-off-{len(self.cut_off)}"
        self.cut_off.append(submit(self.local, workflows.long_effect, name))
        self._replace(worker_of(self.local, until(lambda: notes(self.local, f"{name}.reached"), "it had landed")[0]))

    def kill_a_pool_process(self):
        def pool():
            found = []
            for worker in self.local.workers:
                for pid in map(int, notes(self.local, f"pool-{worker.pid}")):
                    with suppress(ProcessLookupError):
                        found += [pid] if os.getpgid(pid) == worker.pid else []
            return found

        self._wait_for_an_effect()
        os.kill(self.random.choice(until(pool, "a worker had a pool")), signal.SIGKILL)
        self.done["pool processes killed"] += 1

    def duplicate_and_drop_messages(self):
        with self.local.broker.client() as broker:
            for message in broker.lrange("celery", 0, -1):
                if b'"durable.run"' not in message:
                    continue
                fate = self.random.random()
                if fate < 0.2:
                    self.done["messages dropped"] += broker.lrem("celery", 1, message)
                elif fate < 0.4:
                    # A delivery has a tag of its own. The copy goes first in line, to race with the original.
                    broker.rpush("celery", message.replace(b'"delivery_tag": "', b'"delivery_tag": "copy-'))
                    self.done["messages duplicated"] += 1

    def restart_the_broker_empty(self):
        with self.local.broker.client() as broker:
            self.done["messages lost with the broker"] += broker.llen("celery") + broker.hlen("unacked")
        self.local.broker.kill()
        time.sleep(1)
        self.local.broker.start()
        self.done["broker restarts"] += 1

    def kill_the_primary(self):
        if server := getattr(self.local.database, "server", None):  # PostgreSQL, which elects nobody.
            self._wait_for_an_effect()
            server.kill()
            server.start()
            self.done["primaries killed"] += 1
            return
        primary = self.local.database.primary()
        self._wait_for_an_effect()
        primary.kill()
        assert self.local.database.primary() is not primary
        primary.start()
        until(lambda: primary.ask("hello").get("secondary") or primary.is_primary(), "it had rejoined", pause=0.5)
        self.done["primaries killed"] += 1

    def freeze_a_worker_in_a_step(self):
        self._freeze("in a step")

    def freeze_a_worker_before_an_effect(self):
        self._freeze("before an effect")

    def _freeze(self, where):
        """The whole worker stops, so the other runs in its hands are frozen wherever they happen to be."""
        local, name = self.local, f"frozen-{self.done['workers frozen']}"
        run = submit(self.local, workflows.frozen, name, where)
        worker = worker_of(local, until(lambda: notes(local, f"{name}.reached"), "a worker had frozen")[0])
        run.result(180)
        recorded = local.journal.export(name)
        worker.wake()
        until(lambda: notes(local, f"{name}.left"), "the woken worker had left the run")

        assert local.journal.export(name) == recorded, "the woken worker wrote to the run"
        stale = f"{name}:{worker.pid}"
        with pytest.raises(NotFound):
            local.journal.effect(stale)
        sent = [key for key in list(local.provider.effects) if key.startswith(f"{name}:")]
        assert len(sent) == 1 and stale not in sent
        self.done["workers frozen"] += 1

    def _replace(self, worker):
        self.local.kill(worker)
        self.local.fill(wait=False)
        self.done["workers killed"] += 1

    def _wait_for_an_effect(self):
        """So that the fault meets work in flight. There may be none left."""
        before, deadline = len(self.local.provider.effects), time.monotonic() + 5
        while len(self.local.provider.effects) == before and time.monotonic() < deadline:
            time.sleep(0.005)
