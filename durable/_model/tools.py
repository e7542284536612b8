"""Which undecorated tools began and never ended. Nobody knows what such a tool did, so it may not run again.

    record of the tool                      what is known
    started, with `once`                    nothing: it is unfinished
    returned or raised, in that attempt     it ended
    cancelled                               nothing more, since it was cut in mid-call
    started, with `reenter`                 it may be re-entered
    any record of a call inside it          it may be re-entered

This is kept apart from a call's `Past`, since voiding a call does not take back what the tool did.
"""

from __future__ import annotations

from durable._format.records import CallRecord, Failed, Started


class UnfinishedTools:
    def __init__(self) -> None:
        self.starts: dict[str, Started] = {}
        """By the id of the call."""
        self._of_this_attempt: set[str] = set()

    def apply(self, record: CallRecord) -> None:
        if isinstance(record, Started) and record.once:
            self.starts[record.id] = record
            self._of_this_attempt.add(record.id)
        elif record.id in self.starts and self._clears(record):
            del self.starts[record.id]
        self.starts.pop(record.scope, None)

    def next_attempt(self) -> None:
        self._of_this_attempt.clear()

    def _clears(self, record: CallRecord) -> bool:
        if isinstance(record, Started):
            return record.reenter
        was_cut = isinstance(record, Failed) and record.how != "raised"
        # A later attempt can fail the call without running it, which says nothing of the first.
        return record.id in self._of_this_attempt and not was_cut
