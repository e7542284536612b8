"""How many tokens the calls of a run stand for.

A call stands for the calls inside it, at any depth. Its own count is used only if they have none, since a step around
model steps reports what they have reported.
"""

from __future__ import annotations

from durable._format.records import CallRecord, Failed, Outcome, Returned
from durable._model.calls import Entry, Past, unpacked
from durable._model.history import History


def of_call(history: History, record: Outcome) -> int:
    """What a replay of this outcome need not pay for again."""
    return _inside(history, record.id) or _own(record)


def of_run(history: History) -> int:
    """An attempt forgets the plain steps that it has made, so this does not rely on them to reach what they hold."""
    entries = [entry for scope in list(history.scopes.values()) for entry in list(scope.items())]
    return sum(own for call, entry in entries if (own := _of_entry(entry)) and not _inside(history, call))


def _inside(history: History, scope: str) -> int:
    calls = history.scopes.get(scope)
    return sum(_inside(history, call) or _of_entry(entry) for call, entry in list(calls.items())) if calls else 0


def _of_entry(entry: Entry) -> int:
    may_have_tokens = isinstance(entry, Past) or b'"usage"' in entry[1]  # Most lines need not be decoded.
    outcome = unpacked(entry).outcome if may_have_tokens else None
    return _own(outcome) if outcome else 0


def _own(record: Outcome) -> int:
    own = record.usage.input + record.usage.output if record.usage else 0
    return own + (record.child_tokens if isinstance(record, Returned) else 0)


class Count:
    """The same, as a fold over a run's records for an operator."""

    def __init__(self) -> None:
        self.used = 0
        """By every try of every call so far."""
        self.on_record: dict[str, int] = {}
        """By each call that has an outcome."""
        self._scope_of: dict[str, str] = {}
        self._around_others: set[str] = set()

    def add(self, record: CallRecord) -> None:
        self._scope_of[record.id] = record.scope
        if not isinstance(record, Outcome) or record.id in self._around_others or not (own := _own(record)):
            return
        is_cut = isinstance(record, Failed) and record.how == "cancelled"
        if not (is_cut and record.id in self.on_record):  # That second line is of the same reply.
            self.used += own
        if not (isinstance(record, Failed) and record.retrying):
            self.on_record[record.id] = own
        scope = record.scope
        while scope and scope not in self._around_others:
            self._around_others.add(scope)
            scope = self._scope_of.get(scope, "")
