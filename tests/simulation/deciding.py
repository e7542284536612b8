"""The sync simulation, with policies, deploys that change them, and people who race, amend and lack roles.

Each process runs the code of the deploy at which it started, so old and new code overlap as in a rolling deploy.
"""

import random
import sys
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import durable
from durable import approval_gate, side_effect
from tests.simulation import actors, oracle, program, world
from tests.simulation.provider import Refused
from tests.simulation.scenario import Op, Scenario
from tests.simulation.scheduler import Violation

SMALL, LARGE = 100, 5000
BOTH = ("finance", "cfo")
PEOPLE = (
    ("ann", BOTH),
    (" ANN", BOTH),
    ("bob", BOTH),
    ("cy", BOTH),
    ("dee", ("Finance",)),
    ("eve", ()),
    ("Rita", BOTH),
)

MEANT_TO_MEET = (
    '"consented"',
    '"tightened"',
    '"carried"',
    '"final":false',
    '"granted"',
    "NotAllowed",
    "has amended",
)
"""Words that some of the stories must hold."""


class Deploy(NamedTuple):
    approvers: tuple
    """For a small amount, and for a large one. So are the roles."""
    roles: tuple
    also_not_by: tuple = ()
    amend: tuple = ("amount", "requester")

    def needs(self, values):
        is_large = values["amount"] > 1000
        return self.approvers[is_large], {self.roles[is_large]}, {values.get("requester"), *self.also_not_by}


DEPLOYS = (
    Deploy((1, 2), ("finance", "finance")),
    Deploy((2, 3), ("finance", "finance"), amend=("amount",)),
    Deploy((1, 1), ("finance", "cfo")),
    Deploy((2, 1), ("cfo", "finance"), ("ann",)),
    Deploy((1, 2), ("finance", "cfo"), ("bob",), amend=()),
)


def gates_of(deploy):
    def role(amount):
        return deploy.roles[amount > 1000]

    @approval_gate(
        approvers=lambda amount: deploy.approvers[amount > 1000],
        role=role,
        not_by=["{requester}", *deploy.also_not_by],
        amend=deploy.amend,
        expires="1h",
    )
    @side_effect(name="wire", key="wired:{slot}", not_applied=Refused)
    def wire(slot, requester, amount: int):
        program.world.oracle.gated_body_runs("wire", slot=slot, requester=requester, amount=amount)
        return program.world.provider.send(slot)

    @approval_gate(role=role, standing="{customer}", expires="1h")
    @side_effect(name="draw", key="drawn:{slot}", not_applied=Refused)
    def draw(slot, customer, amount: int):
        program.world.oracle.gated_body_runs("draw", slot=slot, customer=customer, amount=amount)
        return program.world.provider.send(slot)

    return wire, draw


GATES = {deploy: gates_of(deploy) for deploy in DEPLOYS}


class Intent(NamedTuple):
    """What a person meant by one command. Its reason is unique, and so tells which line is its own."""

    name: str
    roles: set
    changes: dict


@dataclass
class Votes:
    """Who stands behind an approval, by what people meant and not by what the kit wrote of it."""

    shown: dict
    policy: dict
    counted: list = field(default_factory=list)
    ever: list = field(default_factory=list)
    spent_under: Deploy | None = None


class Oracle(oracle.Oracle):
    def __init__(self, world):
        super().__init__(world)
        self.intents, self.votes = {}, {}

    def _approval(self, approval_id, record, process, position):
        super()._approval(approval_id, record, process, position)
        kind, asked = record["t"], self.approvals.get(approval_id)
        if kind == "parked":
            self.votes[approval_id] = Votes(record["values"] | record.get("carried", {}), record.get("policy", {}))
        if not asked:
            return
        votes = self.votes[approval_id]
        if kind == "tightened":
            votes.policy = record["policy"]
        elif kind == "spent":
            votes.spent_under = self.world.deploy_of(process)
        elif intent := self.intents.get(record.get("reason")):
            self._person(approval_id, record, intent)
        if kind == "decided":
            asked.amended = votes.shown | asked.amended
            asked.verdict = asked.verdict if record.get("final", True) else "not yet"

    def _person(self, approval_id, record, intent):
        votes, is_whole = self.votes[approval_id], f"approval/{approval_id}" not in self.damaged
        if is_whole and not intent.roles >= set(votes.policy.get("roles", ())):
            raise Violation(3, f"{intent.name} has a say in {approval_id} without its role")
        if record["t"] == "extended" or record.get("verdict") == "denied":
            return
        values = votes.shown | intent.changes
        changed = {name for name in values if values[name] != votes.shown[name]}
        if is_whole and intent.name in votes.policy.get("not_by", ()):
            raise Violation(3, f"{intent.name} approves {approval_id}, which bars them")
        if is_whole and not changed <= set(votes.policy.get("amend", changed)):
            raise Violation(3, f"{intent.name} amends {changed} of {approval_id}, which does not allow that")
        is_refused = partial(_is_refused, votes.policy)
        others = [each for each in votes.counted if each[1] != values and not is_refused(*each, votes.shown)]
        if is_whole and others and not intent.changes:
            raise Violation(3, f"{intent.name} drops an amendment of {approval_id} that they never saw")
        votes.counted = [*(each for each in votes.counted if each[1] == values), (intent, values)]
        votes.ever.append((intent, values))

    def gated_body_runs(self, name, **values):
        super().gated_body_runs(name, **values)
        here, process = durable.current(), self.scheduler.process
        for approval_id, asked in self.approvals.items():
            is_mine = (asked.run, asked.call) == (here.run_id, here.step_id) and self.votes[approval_id].spent_under
            if is_mine and self._is_enough(approval_id, values):
                return
        grant = self.standing_uses.get((process, here.run_id, here.step_id))
        needed = self.world.deploy_of(process).needs(values)[1]
        if not (grant and set(self.votes[grant["approval"]].policy["roles"]) == needed):
            raise Violation(2, f"{name}{values} runs without the approvals that its policy asks for")

    def _is_enough(self, approval_id, values):
        """For the code that spent it. A lost line may be the amendment that dropped an approval."""
        votes, asked = self.votes[approval_id], self.approvals[approval_id]
        deploy = votes.spent_under
        if asked.name == "draw":
            deploy = Deploy((1, 1), deploy.roles)
        counts, roles, barred = zip(deploy.needs(asked.values), deploy.needs(values), strict=True)
        people = {
            intent.name
            for intent, approved in (votes.ever if f"approval/{approval_id}" in self.damaged else votes.counted)
            if approved == values and intent.roles >= set.union(*roles) and intent.name not in set.union(*barred)
        }
        is_allowed = all(name in deploy.amend for name in values if values[name] != asked.values[name])
        return is_allowed and len(people) >= max(counts)


def _is_refused(policy, intent, values, shown):
    """By a policy that was tightened since."""
    is_fixed = any(values[name] != shown[name] and name not in policy.get("amend", values) for name in values)
    return is_fixed or intent.name in policy.get("not_by", ()) or not intent.roles >= set(policy.get("roles", ()))


class Actors(actors.Actors):
    def options(self):
        pending = [key for key, asked in self.oracle.approvals.items() if not asked.verdict]
        return [
            *super().options(),
            (8, self.decide, pending),
            (4, self.race, pending),
            (4, self.call, self.world.roots),
            (2, self.deploy, DEPLOYS),
        ]

    def race(self, journal, approval_id):
        """Two people who may both approve, and who have the same page before them."""
        seen, choices = journal.approval(approval_id), self.world.choices

        def approve(journal, name):
            self._approve(journal, seen, name, BOTH, choices.choice((seen.amended, seen.amended, {"amount": LARGE})))

        one, other = choices.sample(("ann", "bob", "cy"), 2)
        self.world.begin(self.world.scheduler.process, self.work(approve, one))
        approve(journal, other)

    def deploy(self, journal, deploy):
        self.world.deploy = deploy

    def call(self, journal, run):
        try:
            super().call(journal, run)
        except durable.ApprovalPending as pending:
            asked, votes = self.oracle.approvals[pending.approval_id], self.oracle.votes[pending.approval_id]
            needed = self.world.deploy_of(self.world.scheduler.process).needs(votes.shown)[0]
            is_in_time = not asked.verdict and journal.approval(pending.approval_id).status == "pending"
            if asked.name == "wire" and is_in_time and votes.policy.get("approvers", 1) < needed:
                raise Violation(3, f"{pending.approval_id} still asks for fewer people than its code does") from None
            raise

    def _as(self, name, roles, changes):
        reason = self.world.token("reason")
        self.oracle.intents[reason] = Intent(name.strip().lower(), {role.lower() for role in roles}, changes)
        self.world.scheduler.note("as", name, roles, changes, reason)
        return {"by": name, "roles": roles, "reason": reason}

    def decide(self, journal, approval_id):
        choose, seen = self.world.choices.choice, journal.approval(approval_id)
        if not self.world.faulty:
            for name in ("fay", "gus", "hal")[: seen.approvers]:
                self._approve(journal, seen, name, BOTH, seen.amended)
        elif self.world.choices.random() < 0.15:
            journal.deny(approval_id, final=choose((False, True)), **self._as(*choose(PEOPLE), {}))
        else:
            amendments = [{"amount": choose((SMALL, LARGE, 7))}, {"amount": LARGE}]
            amendments += [{"requester": choose(("ann", "zed"))}] * (seen.name == "wire")
            self._approve(journal, seen, *choose(PEOPLE), choose([{}, {}, seen.amended, seen.amended, *amendments]))

    def _approve(self, journal, seen, name, roles, changes):
        standing = "30m" if seen.standing_scope and not changes else None
        signed = self._as(name, roles, changes)
        told = journal.approve(seen.id, set=changes, standing=standing, **signed)
        is_counted = name.strip().lower() in [each.strip().lower() for each in told.approved_by]
        if told.arguments | told.amended != seen.arguments | changes or not (is_counted or told.status == "approved"):
            raise Violation(3, f"{name} was told that {changes} is approved, and {seen.id} is {told}")
        if signed["reason"] in [each.reason for each in told.consents]:
            stream, written = f"approval/{seen.id}", f'"{signed["reason"]}"'.encode()
            self.promises.append((stream, signed, lambda _: written in b"".join(self.world.disk.lines[stream])))

    def extend(self, journal, approval_id):
        journal.extend(approval_id, **self._as(*self.world.choices.choice(PEOPLE), {}))


class World(world.World):
    oracle_type, actors_type = Oracle, Actors

    def __init__(self, scenario):
        self.choices = random.Random(f"deciders {scenario.seed}")
        self.deploy, self._deploys = self.choices.choice(DEPLOYS), {}
        super().__init__(scenario)

    def deploy_of(self, process):
        return self._deploys[process]

    def begin(self, process, work):
        self._deploys.setdefault(process, self.deploy)
        return super().begin(process, work)

    def perform(self, slot, op):
        wire, draw = GATES[self.deploy_of(self.scheduler.process)]
        amount = (SMALL, LARGE)[op.choice]
        if op.kind == "draw":
            return draw(slot, "customer", amount)
        if op.kind == "wire":
            return wire(slot, "rita", amount)
        with suppress(durable.ApprovalDenied):
            return wire(slot, "rita", amount)
        try:
            return wire(slot, "rita", amount)
        except durable.ApprovalDenied as denied:
            asked = self.oracle.approvals[denied.approval_id]
            if asked.verdict == "not yet" and "." not in asked.call:  # The id of a repeat has a dot.
                raise Violation(3, f"{denied.approval_id} said not yet, and denies the next call too") from None
            raise


def scenario_of(seed):
    """The store and the faults of the same seed in the plain simulation, with other programs and more actors."""
    choices = random.Random(f"programs {seed}")
    kind = choices.choice(("wire", "wire", "wire again", "draw"))
    programs = tuple(
        tuple(Op(kind, choices.random() < 0.5, choices.randint(0, 1)) for _ in range(choices.randint(1, 2)))
        for _ in range(2 if kind == "draw" else 1)
    )
    drawn = Scenario.draw(random.Random(seed))
    return replace(
        drawn, programs=programs, actors=choices.randint(10, 24), fault_rate=drawn.fault_rate / 3, switch_rate=0.4
    )


simulate = partial(world.simulate, world_type=World)

if __name__ == "__main__":
    with world.simulating():
        print(simulate(scenario_of(int(sys.argv[1]))).story())
