"""One crash point: run the flow on a fresh journal, kill it there, and be its operator until it ends."""

from __future__ import annotations

import os
import pickle
import signal
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from durable._journal.views import RunInfo, WaitingFor
from durable._operator.journal import Journal
from durable.testing._child import Child
from durable.testing._clock import SkippableClock
from durable.testing._ledger import Ending, Ledger
from durable.testing._policy import Policy
from durable.testing._results import difference

_MOST_CALLS = 1000
UNRECORDED = (
    "Something that it depends on is not recorded. Take the time and random values from durable.now(), "
    "durable.uuid4() and durable.random(), or from a step, and make keys from the arguments alone."
)


class Broken(Exception):
    """The flow did not survive."""


class Undecided(Broken):
    """It stopped, rightly, at an effect whose outcome neither the tester nor the policy knows."""


@dataclass(frozen=True)
class Script:
    flow: Callable[[], object]
    policy: Policy
    raises: tuple[type[BaseException], ...]
    same_result: bool
    later: float
    timeout: float


class Rehearsal:
    """It is used while this process's journals are redirected to `url`, with `clock`."""

    def __init__(self, script: Script, url: str, folder: str, clock: SkippableClock, target: int | None) -> None:
        self._script, self._url, self._clock, self._target = script, url, clock, target
        self.ledger = Ledger(os.path.join(folder, "ledger"))
        self.imported: list[str] = []
        self._calls = 0
        self._refilled = False

    def play(self) -> Ending:
        due: dict[tuple[str, str], RunInfo] = {}
        for _ in range(_MOST_CALLS):
            ending = self._call()
            runs = self._runs()
            if ending and not self._kill_cost_a_try(ending):
                self._require_sound(ending, due, runs)
                waiting = [place for place, run in runs.items() if run.status == "suspended"]
                if not (waiting or ending.suspended):
                    self._require_finished(runs)
                    return ending
                if waiting:
                    self._answer(runs)
            due = self._due()
        raise Broken(f"It has not ended after {_MOST_CALLS:,} calls.")

    def require_same_on_replay(self, first: Ending) -> None:
        """A `with journal.run` block stores no result, so the only way to see its replay is to call it again."""
        if first.stored and self._script.same_result and not self.ledger.outputs:
            again = self._call()
            if again and again.error:
                raise Broken(f"It raises when it is called again after its end.\n\n{again.error}")
            if again and again.stored and (problem := difference(first.stored, again.stored)):
                raise Broken(f"The flow's result changes: {problem}. {UNRECORDED}")

    def result(self, ending: Ending) -> object:
        if ending.value is None:
            raise Broken("check takes the flow's result, which cannot be pickled to leave its process.")
        return pickle.loads(ending.value)

    def timeline(self) -> str:
        lines = []
        for journal in self._journals():
            for run in reversed(journal.runs()):
                lines.append(f"Run {run.id!r}: {run.status}")
                for event in journal.show(run.id).events:
                    indent = "  " * (event.depth + (event.kind != "attempt"))
                    name = event.name if event.kind == "attempt" else f"{event.kind} {event.name}"
                    notes = [
                        event.status,
                        event.key and f"key {event.key!r}",
                        event.detail and f"{event.detail!r:.160}",
                    ]
                    lines.append(f"{event.number:4} {indent}{name}: {', '.join(filter(None, notes))}".rstrip(": "))
        return "\n".join(lines) or "No run is on record."

    def _call(self) -> Ending | None:
        """`None` if it was killed at the crash point."""
        script, ledger = self._script, self.ledger
        target = None if ledger.killed_at else self._target
        ledger.skipped = self._clock._skipped
        child = Child(script.flow, script.raises, self._url, ledger, target, script.later * self._calls)
        self._calls += 1
        code = child.run(script.timeout)
        self._clock._skipped = ledger.skipped
        if code is None:
            raise Broken(f"One call of it took over {script.timeout:g} seconds. If that is right, raise timeout=.")
        if target and ledger.killed_at:
            return None
        if ledger.ending is None:
            how = f"by {signal.Signals(-code).name}" if code < 0 else f"with exit code {code}"
            raise Broken(f"Its process ended by itself, {how}.")
        self.imported += ledger.ending.imported
        return ledger.ending

    def _kill_cost_a_try(self, ending: Ending) -> bool:
        """A killed try counts, so the run may fail for want of one. It is then run again, once, for a fresh budget."""
        if self._refilled or not (self.ledger.killed_at and ending.error) or ending.suspended or ending.expected:
            return False
        failed = [journal.show(run.id) for journal in self._journals() for run in journal.runs("failed")]
        self._refilled = any(event.tries and event.status == "failed" for run in failed for event in run.events)
        return self._refilled

    def _require_sound(
        self, ending: Ending, due: dict[tuple[str, str], RunInfo], runs: dict[tuple[str, str], RunInfo]
    ) -> None:
        for run in runs.values():
            if run.blocked:
                raise Broken(f"{run.detail}\n{UNRECORDED if run.detail.startswith('Diverged') else ''}".strip())
        if ending.error and not (ending.suspended or ending.expected):
            hint = "If the flow is meant to end so, pass raises=." if self._target is None else ""
            raise Broken(f"It raised an exception. {hint}\n\n{ending.error}")
        if due and all(runs.get(place) == run for place, run in due.items()):
            raise _never_resumed(next(iter(due.values())))
        for stream, (first, *others) in self.ledger.outputs.items() if self._script.same_result else ():
            if others and (problem := difference(first, others[-1])):
                raise Broken(f"The result of {stream!r} changes: {problem}. {UNRECORDED}")

    def _require_finished(self, runs: dict[tuple[str, str], RunInfo]) -> None:
        for run in runs.values():
            if run.status == "interrupted" and not run.parent:
                raise _never_resumed(run)

    def _answer(self, runs: dict[tuple[str, str], RunInfo]) -> None:
        waits = [(place, wait) for place, run in runs.items() for wait in run.waiting_for]
        for (namespace, run_id), wait in waits:
            self._consult(Journal(namespace=namespace), run_id, wait)
        deadlines = [wait.until for _, wait in waits if wait.until]
        deadlines += [
            each.expires_at for journal in self._journals() for each in journal.approvals() if each.expires_at
        ]
        for deadline in sorted(deadlines):
            if not self._due():
                self._clock.advance(max(0.0, deadline.timestamp() - self._clock.time()) + 0.001)
        for power in range(32) if any(wait.on == "limit" for _, wait in waits) else ():
            if not self._due():  # A rate's window is not on record.
                self._clock.advance(2**power)
        if self._due():
            return
        for _, wait in waits:
            if wait.on == "key":
                raise Undecided(
                    f"Nobody knows whether the effect with the key {wait.ref!r} happened. Give it a reconcile=, "
                    "or pass a policy= whose `unknown` asks your fake provider."
                )
        raise Broken(f"The policy leaves it waiting for ever, for: {[(wait.on, wait.ref) for _, wait in waits]}.")

    def _consult(self, journal: Journal, run_id: str, wait: WaitingFor) -> None:
        policy = self._script.policy
        if wait.on == "approval" and (approval := journal.approval(wait.ref)).status == "pending":
            policy.approval(journal, approval)
        elif wait.on == "signal":
            policy.signal(journal, run_id, wait.ref)
        # A key with a deadline is in the hands of the user's own reconcile, which is then what gets tested.
        elif wait.on == "key" and not wait.until and (effect := journal.effect(wait.ref)).state == "unknown":
            policy.unknown(journal, effect, self.ledger.seen(journal.namespace, effect.key))

    def _journals(self) -> Iterator[Journal]:
        return (Journal(namespace=namespace) for namespace in Journal()._backend.store.namespaces())

    def _runs(self) -> dict[tuple[str, str], RunInfo]:
        return {(journal.namespace, run.id): run for journal in self._journals() for run in journal.runs()}

    def _due(self) -> dict[tuple[str, str], RunInfo]:
        return {(journal.namespace, run.id): run for journal in self._journals() for run in journal.ready()}


def _never_resumed(run: RunInfo) -> Broken:
    return Broken(f"Calling it again does not resume the run {run.id!r}. Is the run's id the same on every call?")
