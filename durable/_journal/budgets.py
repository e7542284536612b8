"""A budget in a store: a stream beside its run, which the run and its children share.

Each line holds the whole balance, so a reader needs only the last, however long the run. Each append is conditional on
nothing having been added since. So two processes never take the same last call, or ask two questions at once.
"""

from __future__ import annotations

import threading
from collections.abc import Callable

from msgspec.structs import replace

from durable._errors import JournalCorrupt
from durable._format.records import Allowance, Balance
from durable._journal import names
from durable._journal.access import Access
from durable._journal.stream import Stream
from durable._model import budgets as table


class Ledger:
    """The budget of one run, as last read. Any thread may use it."""

    def __init__(self, backend: Access, run_id: str) -> None:
        self.run_id = run_id
        self.name = names.BUDGET + run_id
        self.balance = table.NOTHING
        self._backend = backend
        self._stream: Stream | None = None
        self._lock = threading.RLock()

    def refresh(self) -> Ledger:
        """Read from the last whole balance on."""
        store = self._backend.store
        with self._lock:
            for start in range(max(store.length(self.name) - 1, 0), -1, -1):
                stream = self._backend.stream(self.name)
                stream.position = start
                if found := [record for record in stream.records() if isinstance(record, Balance)]:
                    break
            self._stream, self.balance = stream, found[-1] if found else table.NOTHING
        return self

    def change(self, to: Callable[[Balance], Balance | None]) -> bool:
        """Append what `to` makes of the current balance. `False` if it makes nothing of that."""
        with self._lock:
            is_fresh = False
            while True:
                if self._stream is None or self._stream.failure:
                    self.refresh()
                    is_fresh = True
                assert self._stream
                if self._stream.losses:
                    self._stream = None
                    raise JournalCorrupt(
                        f"The budget of run {self.run_id!r} has lost its last record, so its spend is not known. "
                        f"Restore it, or accept the loss: durable verify --accept {names.shell(self.name)}"
                    )
                balance = to(self.balance)
                if balance is None and is_fresh:
                    return False
                if balance and self._stream.append(balance := replace(balance, at=self._backend.clock.time())):
                    self.balance = balance
                    return True
                self._stream = None

    def drop_question(self, approval_id: str) -> bool:
        return self.change(lambda now: replace(now, approval="") if now.approval == approval_id else None)


def declare(backend: Access, run_id: str, budget: Allowance, *, has_calls: bool) -> Balance:
    """Make this the run's budget. One that is new to a run starts from what the run has on record."""
    ledger = Ledger(backend, run_id).refresh()
    if ledger.balance.budget != budget:
        on_record = recount(backend, run_id) if has_calls and not table.is_in_force(ledger.balance) else table.NOTHING
        ledger.change(lambda now: table.declared(now, budget, on_record))
    return ledger.balance


def recount(backend: Access, run_id: str, seen: set[str] | None = None) -> Balance:
    """What the records of a run and its children add up to. This reads them all."""
    seen = set() if seen is None else seen
    if run_id in seen:
        return table.NOTHING
    seen.add(run_id)
    return table.recount(backend.stream(names.RUN + run_id).walk(), lambda child: recount(backend, child, seen))


def approvals(backend: Access, run_id: str) -> list[str]:
    """The id of every approval that the budget has asked for, the oldest first."""
    named = (each.approval for each in backend.stream(names.BUDGET + run_id).walk() if isinstance(each, Balance))
    return list(dict.fromkeys(filter(None, named)))


def streams_of(backend: Access, run_id: str) -> list[str]:
    """Those of a budget's approvals, and then its own. There are none for a run that never had one."""
    if not backend.store.length(names.BUDGET + run_id):
        return []
    return [*(names.APPROVAL + each for each in approvals(backend, run_id)), names.BUDGET + run_id]
