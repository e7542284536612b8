"""Workers, recoverers and operators. Each is one short use of the public API."""

from contextlib import suppress

import durable
from tests.simulation import program
from tests.simulation.scheduler import Violation


class Actors:
    def __init__(self, world):
        self.world, self.oracle, self.random = world, world.oracle, world.random
        self.promises = []
        """For each command that was acknowledged: its stream, what it promised, and a test that this still holds."""

    def pick(self):
        """Something worth doing just now, or something that was until a moment ago."""
        options = [option for option in self.options() if option[2]]
        [(_, action, targets)] = self.random.choices(options, [option[0] for option in options])
        return self.work(action, self.random.choice(targets))

    def options(self):
        """Each action, between its weight and what it could be done to."""
        oracle, disk = self.oracle, self.world.disk
        runs, roots = disk.runs(), self.world.roots
        options = [(3, self.call, roots), (0.5, self.submit, roots), (2, self.recover, runs), (0.3, self.resume, runs)]
        pending = [key for key, asked in oracle.approvals.items() if not asked.verdict]
        open_keys = [stream.removeprefix("key/") for stream, tags in disk.tags.items() if tags[-1] == "key/open"]
        return [
            *options,
            (6, self.decide, pending),
            (0.5, self.decide, list(oracle.approvals)),
            (0.5, self.extend, pending),
            (2, self.revoke, list(oracle.grants)),
            (2, self.settle, open_keys),
            (2, self.call_later, roots if open_keys else ()),
            (2 * self.world.has_signals, self.signal, runs),
            (0.25, self.cancel, runs),
            (3, self.search, runs[:1]),
            (0.5, self.queue_again, runs),
            (0.5, self.accept, sorted(oracle.damaged)),
        ]

    def work(self, action, target):
        def work(journal):
            self.world.scheduler.note("begins to", action.__name__, target)
            try:
                action(journal, target)
            except program.FAILURES as error:
                self.world.scheduler.note("gets", type(error).__name__, error)
                self.require_expected(target, type(error).__name__.lower(), str(error))

        return work

    def require_expected(self, run, outcome, detail):
        refused = outcome in ("diverged", "usageerror", "notrecordable", "journalcorrupt")
        if refused and not self.oracle.may_stop_short(run, detail):
            raise Violation(4, f"with no change of code and no damage: {detail}")

    def call(self, journal, run):
        program.flow(run)

    def call_later(self, journal, run):
        """After the quiet time."""
        self.world.pass_time(500)
        self.call(journal, run)

    def submit(self, journal, run):
        journal.submit(program.flow, run)

    def resume(self, journal, run):
        with suppress(durable.UsageError):  # Its input may not be on record yet.
            journal.resume(run)

    def recover(self, journal, run):
        for report in journal.recover(run):
            self.world.scheduler.note("reports", report)
            self.require_expected(run, report.outcome, report.detail)
            expected = [kind.__name__ for kind in (*program.FAILURES, *durable.DurableError.__subclasses__())]
            if report.outcome == "failed" and not report.detail.startswith(tuple(expected)):
                raise Violation(5, f"run {run} failed with {report.detail}")

    def search(self, journal, _):
        """It clears leads, and so races with whatever makes them."""
        self.world.scheduler.note("finds", [info.id for info in journal.ready()])

    def queue_again(self, journal, run):
        if "/" not in run:
            with suppress(durable.UsageError):  # Its first line may be damaged.
                journal.retry(run, by="op")

    def decide(self, journal, approval_id):
        choices = [None, {}, {"set": {"amount": self.random.randint(1, 3)}}]
        if "customer" in self.oracle.approvals[approval_id].values:
            choices += [{"standing": "30m"}] * 2
        terms = self.random.choice(choices)
        told = journal.deny(approval_id, by="op") if terms is None else journal.approve(approval_id, by="op", **terms)
        meant = ("denied", {}) if terms is None else ("approved", terms.get("set", {}))

        def stands(journal):
            found = journal.approval(approval_id)
            return (found.status, found.amended) == (told.status, told.amended) == meant

        self.promises.append((f"approval/{approval_id}", meant, stands))

    def extend(self, journal, approval_id):
        journal.extend(approval_id, self.random.choice((None, "5m")), by="op")

    def revoke(self, journal, grant_id):
        journal.revoke(grant_id, by="op")
        self.promises.append((f"grant/{grant_id}", "revoked", lambda j: grant_id not in [g.id for g in j.grants()]))

    def settle(self, journal, key):
        provider = self.world.provider
        if provider.may_yet_land(key) and self.world.luck() > 0.1:  # Now and then an operator is too hasty.
            return
        done = key in provider.receipts
        settled = journal.settle(key, done=done, result=provider.receipts.get(key), by="op")
        if done and settled.detail.startswith("Settled"):
            self.promises.append((f"key/{key}", "done", lambda j: j.effect(key).state in ("done", "undone")))

    def signal(self, journal, run):
        token, stream = self.world.token("signal"), f"signal/{len(run)}/{run}/go"
        for _ in range(self.random.randint(1, 2)):
            journal.signal(run, "go", token, id=token, by="op")
        lines = self.world.disk.lines
        self.promises.append(
            (stream, token, lambda _: b"".join(lines.get(stream, ())).count(f':"{token}"'.encode()) == 2)
        )

    def cancel(self, journal, run):
        journal.cancel(run, by="op")
        over = ("cancelled", "succeeded", "interrupted")  # Recovery ends an interrupted one as cancelled.
        self.promises.append((f"run/{run}", "cancelled", lambda journal: journal.info(run).status in over))

    def accept(self, journal, stream):
        journal.accept_loss(stream, by="op")
