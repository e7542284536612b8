"""Invariants 1 to 4. It is told of each line that reaches the disk and each body that runs, and forgets nothing."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass

import durable
from tests.simulation.scheduler import Violation


@dataclass
class Asked:
    """An approval, from its lines as they were written."""

    run: str
    call: str
    name: str
    values: dict
    verdict: str | None = None
    amended: dict | None = None
    spent_at: int | None = None
    used_up_at: int | None = None


class Oracle:
    """It reads lines as plain JSON, so that it shares no mistake with the kit's own reading of them."""

    def __init__(self, world):
        self.world, self.disk, self.scheduler = world, world.disk, world.scheduler
        self.claims, self.releases, self.bodies = Counter(), Counter(), Counter()
        self.senders = defaultdict(dict)
        self.misled = set()
        self.approvals, self.grants, self.revoked, self.standing_uses = {}, {}, set(), {}
        self.returned = defaultdict(dict)
        self.seen = defaultdict(dict)
        """For each run, what each slot gave, and how long the run's stream was then."""
        self.cancelled, self.too_late = set(), set()
        self.damaged, self.accepted = set(), set()

    def written(self, process, append):
        record = json.loads(append.line)
        self.scheduler.note("writes", append.stream, append.line)
        family, _, name = append.stream.partition("/")
        if record["t"] == "accepted":
            self.accepted.add(append.stream)
        elif family in ("key", "approval", "grant", "run"):
            getattr(self, f"_{family}")(name, record, process, append.position)

    def _key(self, key, record, process, position):
        kind, provider = record["t"], self.world.provider
        if kind == "claimed":
            self.claims[key] += 1
            self.senders[key][record["holder"]] = self.claims[key]
        self.releases[key] += kind == "released" or (kind == "settled" and not record["done"])
        if kind == "settled" and record["by"] != "reconcile":
            true = record.get("value") == provider.receipts.get(key) and not provider.may_yet_land(key)
            self.misled |= set() if true else {key}
        elif kind == "settled" and not record["done"] and provider.on_its_way(key) and key not in self.misled:
            raise Violation(1, f"{key} is released while its request may yet land")

    def _approval(self, approval_id, record, process, position):
        asked = self.approvals.get(approval_id)
        if record["t"] == "parked" and not asked:
            self.approvals[approval_id] = Asked(record["run"], record["call"], record["name"], record["values"])
        elif record["t"] == "decided" and asked:
            if asked.verdict and f"approval/{approval_id}" not in self.damaged:
                raise Violation(3, f"approval {approval_id} was {asked.verdict}, and is now {record['verdict']}")
            asked.verdict, asked.amended = record["verdict"], dict(record.get("amended", {}).get("of", ()))
        elif record["t"] == "spent":
            asked.spent_at = position

    def _grant(self, grant_id, record, process, position):
        if record["t"] == "granted":
            self.grants[grant_id] = record
        elif record["t"] == "revoked":
            self.revoked.add(grant_id)
        elif grant_id not in self.revoked and record["at"] < self.grants[grant_id]["expires"]:
            self.standing_uses[process, record["run"], record["call"]] = self.grants[grant_id]

    def _run(self, run, record, process, position):
        kind = record["t"]
        if kind == "cancel":
            self.cancelled.add(run)
        elif kind == "started" and run in self.cancelled and not self.is_damaged(run):
            self.too_late.add((process, run, record["id"]))
        elif kind == "returned":
            self.returned[run].setdefault(record["id"], position)
        elif (
            kind == "failed" and record.get("how") == "cancelled"
        ):  # Its caller was cancelled before it got the result.
            self.returned[run].pop(record["id"], None)
        # A gated step that was cut short has no outcome, and may run again under its grant as it may after a crash.
        if kind in ("returned", "failed") and record.get("how") != "cancelled":
            for asked in self.approvals.values():
                if (asked.run, asked.call) == (run, record["id"]) and asked.spent_at and asked.used_up_at is None:
                    asked.used_up_at = position

    def rolled_back(self, stream, length):
        """What a power loss took from a run was not recorded after all."""
        run = stream.removeprefix("run/")
        self.returned[run] = {call: at for call, at in self.returned[run].items() if at < length}
        self.seen[run] = {slot: seen for slot, seen in self.seen[run].items() if seen[1] <= length}
        for asked in self.approvals.values():
            if asked.run == run and (asked.used_up_at or 0) >= length:
                asked.used_up_at = None

    def is_cut_short(self, run):
        """Whether its parent ended its last attempt. A power cut may have brought that line back to the end."""
        brackets = [line for line in self.disk.lines[f"run/{run}"] if b'"t":"began"' in line or b'"t":"ended"' in line]
        return bool(brackets) and b'"cut":true' in brackets[-1]

    def is_damaged(self, run):
        return f"run/{run}" in self.damaged

    def loss_accepted(self, run):
        return f"run/{run}" in self.accepted

    def may_stop_short(self, run, detail):
        """Whether the kit may refuse to go on with this run, as it does with `Diverged`."""
        return bool(self.damaged)

    def has_live_sender(self, key):
        return any(self._may_send(self.disk.leases[holder]) for holder in self.senders[key])

    def _may_send(self, lease):
        return lease.process.alive and lease.state is not durable.store.Liveness.STOPPED

    def _holds(self, run):
        """Whether the caller still has the run. One that lost it can repeat a step, and then record nothing."""
        lease, process = self.disk.holds.get(f"run/{run}"), self.scheduler.process
        return lease and lease.actor is self.scheduler.actor and f"run/{run}" not in process.store.rolled_back

    # Told by bodies

    def effect_runs(self, key):
        """Returns which claim of the key this is."""
        self.scheduler.require_alive()
        here, process, actor = durable.current(), self.scheduler.process, self.scheduler.actor
        self.scheduler.note("runs the effect", key)
        self.bodies[key] += 1
        if self.bodies[key] > 1 + self.releases[key]:
            raise Violation(1, f"the body of {key} runs again, and the key was not released")
        if (process, here.run_id, here.step_id) in self.too_late:
            raise Violation(3, f"{key} was begun after run {here.run_id} was cancelled")
        mine = [n for holder, n in self.senders[key].items() if self.disk.leases[holder].actor is actor]
        return max(mine, default=self.claims[key] + 1)

    def step_runs(self):
        self.scheduler.require_alive()
        here = durable.current()
        self.scheduler.note("runs the step", here.step_id)
        if here.step_id in self.returned[here.run_id] and self._holds(here.run_id) and not self.is_damaged(here.run_id):
            raise Violation(4, f"the recorded step {here.step_id} of run {here.run_id} runs again")

    def gated_body_runs(self, name, **values):
        self.scheduler.require_alive()
        here = durable.current()
        run, call = here.run_id, here.step_id
        mine = {key: asked for key, asked in self.approvals.items() if (asked.run, asked.name) == (run, name)}
        grants = {
            key: asked
            for key, asked in mine.items()
            if asked.call == call and asked.verdict == "approved" and asked.values | (asked.amended or {}) == values
        }
        for key, asked in mine.items():
            covered = asked.values == values or any(asked.values == grant.values for grant in grants.values())
            lost = self.loss_accepted(run) or f"approval/{key}" in self.accepted
            if asked.verdict == "denied" and covered and not lost and self._holds(run):
                raise Violation(3, f"{name}{values} runs in {run}, where approval {key} denied it")
        for key, asked in grants.items():
            spent = asked.spent_at is not None and asked.spent_at < self.disk.flushed.get(f"approval/{key}", 0)
            fresh = asked.used_up_at is None or here.effect_key or self.is_damaged(run) or not self._holds(run)
            if spent and (fresh or f"approval/{key}" in self.accepted):
                return
        standing = self.standing_uses.get((self.scheduler.process, run, call))
        if not (standing and (standing["name"], standing["scope"]) == (name, values.get("customer"))):
            raise Violation(2, f"{name}{values} runs in {run} with no grant spent on it")

    # Told by the program

    def saw(self, slot, value):
        self.scheduler.require_alive()
        run = durable.current().run_id
        if self._holds(run):
            self.require_same(run, slot, value)

    def went_past(self, slot, failure):
        self.saw(slot, failure)

    def require_same(self, run, slot, value):
        if self.is_damaged(run):
            return
        seen = self.seen[run]
        first, _ = seen.setdefault(slot, (value, len(self.disk.lines.get(f"run/{run}", ()))))
        if first != value:
            raise Violation(4, f"{slot} gave {first!r}, and on replay gives {value!r}")
        if str(value).startswith("signal") and sum(other == value for other, _ in seen.values()) > 1:
            raise Violation(3, f"{value} was delivered twice")

    def block_failed(self, actions):
        landed = self.world.provider.actions
        if durable.current().run_id in self.cancelled:  # Nothing is undone in a run that an operator has cancelled.
            return
        for action in actions:
            if action in landed and f"undo {action}" not in landed and not (self.misled or self.damaged):
                raise Violation(5, f"a block failed, and {action} was not undone")
