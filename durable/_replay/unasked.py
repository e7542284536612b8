"""The records that an attempt has yet to ask for, across all of its open scopes.

Only the scopes that have been opened count. A scope that has not is itself an unasked record of the one around it, and
a finished step is never opened, so the lines inside it are skipped.

The scheduler asks each question in logarithmic time. A run with one branch never asks the first, so each index is
built only when it is needed.
"""

from __future__ import annotations

from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count

from durable._model.calls import Past, unpacked
from durable._replay.lanes import Lane


class _Index:
    def __init__(self, rank: Callable[[Lane, Past], int | None]) -> None:
        self.new_lanes: list[Lane] = []
        self._rank = rank
        self._heap: list[tuple[int, int, Lane, str]] = []
        self._arrivals = count()

    def first(self) -> Past | None:
        while self.new_lanes:
            self._add(self.new_lanes.pop())
        while self._heap:
            _, _, lane, call = self._heap[0]
            entry = lane.pending.get(call)
            if entry and not any(outer.closed for outer in lane.outward()):
                return unpacked(entry)
            heappop(self._heap)
        return None

    def _add(self, lane: Lane) -> None:
        for past in map(unpacked, list(lane.pending.values())):
            rank = self._rank(lane, past) if lane.is_required(past) else None
            if rank is not None:
                heappush(self._heap, (rank, next(self._arrivals), lane, past.id))


class Unasked:
    def __init__(self) -> None:
        self.ever = False
        """Whether any scope has had records. Until one has, there is no replay."""
        self._in_order = _Index(lambda lane, past: past.made_after)
        self._guarded = _Index(lambda lane, past: past.recorded_after if lane.guards(past) else None)
        self._guarded_in_a_retry = _Index(
            lambda lane, past: 0 if lane.guards(past) and not lane.follows_a_failure(past) else None
        )

    def add(self, lane: Lane) -> None:
        self.ever = True
        for index in (self._in_order, self._guarded, self._guarded_in_a_retry):
            index.new_lanes.append(lane)

    def next_in_order(self) -> Past | None:
        """The call that was made earliest. No outcome after its `made_after` may be handed out."""
        return self._in_order.first()

    def first_guarded(self) -> Past | None:
        """The effect, gate or child that was recorded earliest, or the scope or step that holds it."""
        return self._guarded.first()

    def first_guarded_in_a_retry(self) -> Past | None:
        """The same, less what was recorded after a failure that is being tried again."""
        return self._guarded_in_a_retry.first()
