"""The records of one scope, as an attempt works through them.

The task or thread that owns a scope makes its calls one after another: that is its *lane*. A call from the lane that
has no outcome on record may run only if every earlier record of the lane has been asked for. Other tasks' calls are in
the same scope, and have no place in its lane.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator

from durable._format import identity
from durable._model.calls import Entry, Past, unpacked
from durable._model.history import History


class Lane:
    __slots__ = (
        "_counts", "_history", "_in_order", "_parameters", "_pinned", "closed", "id", "inner_scopes", "lent",
        "outer", "pending",
    )  # fmt: skip

    def __init__(self, scope: str, outer: Lane | None, history: History, pinned: set[str]) -> None:
        self.id = scope
        self.outer = outer
        self.closed = False
        """Its body has ended, so nothing waits for what it left unasked."""
        self.inner_scopes: list[Lane] = []
        """The scopes with records that were opened in it."""
        self.lent: set[str] = set()
        """The first ids of the calls whose records were given to steps that drifted."""
        self._history = history
        self._pinned = pinned
        self._parameters: dict[str, set[frozenset[str]]] | None = None
        recorded = history.scopes.get(scope)
        self.pending: dict[str, Entry] = dict(recorded) if recorded else {}
        self._in_order: deque[str] | None = deque(self.pending) if recorded else None
        # Starting from the recorded ids spares a replay a second copy of each.
        self._counts: dict[str, int] = dict.fromkeys(self.pending, 0) if recorded else {}

    @property
    def has_calls(self) -> bool:
        return bool(self._counts)

    def next_id(self, first: str) -> str:
        """The id of one more call like the one whose id is `first`."""
        count = self._counts.get(first, 0)
        self._counts[first] = count + 1
        return identity.occurrence(first, count) if count else first

    def give_back(self, call: str) -> None:
        """The call has left no record, so a replay may never make it. The next one like it gets its id."""
        first = identity.first_occurrence(call)
        if identity.occurrence(first, self._counts[first] - 1) == call:
            self._counts[first] -= 1

    def peek_id(self, first: str) -> str:
        """What `next_id` would give."""
        return identity.occurrence(first, self._counts.get(first, 0))

    def parameters_of(self, name: str) -> set[frozenset[str]]:
        """Each set of parameters that its records of this name have. They are read once, when first asked about."""
        if self._parameters is None:
            found: dict[str, set[frozenset[str]]] = {}
            for past in map(unpacked, list(self.pending.values())):
                found.setdefault(past.name, set()).add(frozenset(past.latest.args))
            self._parameters = found
        return self._parameters.get(name, set())

    def outward(self) -> Iterator[Lane]:
        lane: Lane | None = self
        while lane:
            yield lane
            lane = lane.outer

    def is_required(self, past: Past) -> bool:
        """A failed call may be corrected or dropped, unless it is pinned: other arguments could repeat its effect."""
        return not past.optional and (not past.reopened or past.id in self._pinned)

    def expected(self, before: str = "") -> Past | None:
        """The first record of the lane that must still be asked for, if it comes before that call."""
        in_order = self._in_order
        while in_order and in_order[0] != before:
            entry = self.pending.get(in_order[0])
            past = unpacked(entry) if entry else None
            if past and past.is_in_lane and self.is_required(past):
                return past
            in_order.popleft()
        return None

    def left_over(self) -> Past | None:
        """The first record that the lane may not end without."""
        pasts = (unpacked(entry) for entry in list(self.pending.values()))
        return next((past for past in pasts if past.is_in_lane and not (past.optional or past.reopened)), None)

    def has_records_ahead(self) -> bool:
        pasts = map(unpacked, list(self.pending.values()))
        return any(past.outcome or not (past.reopened or past.optional) for past in pasts)

    def unasked(self) -> Iterator[Past]:
        """What must still be asked for, here and in the scopes that were opened here."""
        yield from filter(self.is_required, map(unpacked, list(self.pending.values())))
        for inner in self.inner_scopes:
            yield from inner.unasked()

    def follows_a_failure(self, past: Past) -> bool:
        return self._history.follows_a_failure(past)

    def guards(self, past: Past) -> bool:
        """Whether leaving this record unasked would leave an effect, a gate or a child behind."""
        if past.is_guarded:
            return True
        if past.outcome:
            return any(inner.is_guarded for inner in self._history.within(past.id))
        inside = list(self._history.scopes.get(past.id, {}).values())
        return any(each.ran_late or (self.is_required(each) and self.guards(each)) for each in map(unpacked, inside))
