"""Who answers a run that waits, in a crash test."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from durable._declare.answers import Done, NotDone
from durable._journal.views import Approval, Effect
from durable._operator.journal import Journal


@dataclass
class Policy:
    """The operator in a `crash_test`. Override a method to answer otherwise, with any call on the journal.

    When nothing is answered, the clock skips to the next deadline, so a method that does nothing tests a timeout.

    Args:
        signals: The payload for each name of a signal. A name that is not here gets `None`.
    """

    signals: Mapping[str, Any] = field(default_factory=dict)

    def approval(self, journal: Journal, approval: Approval) -> None:
        """Approve it as it stands, as so many people as it needs, each with its roles."""
        people = (f"crash_test {number}" if number > 1 else "crash_test" for number in count(1))
        while approval.status == "pending":
            if approval.why_not("approve", by=(name := next(people)), roles=approval.roles) is None:
                approval = journal.approve(approval.id, set=approval.amended, by=name, roles=approval.roles)

    def signal(self, journal: Journal, run_id: str, name: str) -> None:
        """Send the signal that the run waits for."""
        journal.signal(run_id, name, self.signals.get(name), by="crash_test")

    def unknown(self, journal: Journal, effect: Effect, seen: Done[Any] | NotDone | None) -> None:
        """Settle the key with what the tester saw its body do, and never guess.

        `seen` is `Done(result)` if the body returned, and `NotDone()` if it never began or raised one of `not_applied`.
        It is `None` if the body was killed half way, or raised anything else. Only your provider knows that outcome.
        """
        if seen is not None:
            done = isinstance(seen, Done)
            journal.settle(effect.key, done=done, result=getattr(seen, "result", None), by="crash_test")
