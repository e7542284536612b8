"""The streams of a store, each read as what it holds. The upgrade uses this too, before any journal is open."""

from __future__ import annotations

from durable._format.records import Signalled
from durable._journal import names
from durable._journal.approvals import Request
from durable._journal.clock import Clock
from durable._journal.grants import Standing
from durable._journal.keys import Key
from durable._journal.stream import Stream
from durable.store import Store


class Access:
    def __init__(self, store: Store, clock: Clock) -> None:
        self.store = store
        self.clock = clock

    def stream(self, name: str) -> Stream:
        return Stream(self.store, name)

    def key(self, key: str) -> Key:
        return Key(self.stream(names.KEY + key)).refresh()

    def request(self, approval_id: str) -> Request:
        return Request(self.stream(names.APPROVAL + approval_id)).refresh()

    def standing(self, grant_id: str) -> Standing:
        return Standing(self.stream(names.GRANT + grant_id)).refresh()

    def signals(self, run_id: str, name: str) -> tuple[Stream, list[Signalled]]:
        stream = self.stream(names.signals_of(run_id) + name)
        return stream, [record for record in stream.records() if isinstance(record, Signalled)]
