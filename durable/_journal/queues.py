"""The runs that wait behind a limit, the oldest first.

A queued run's alarm has a tag that sorts by its limit's key, its workflow and then its age. So a search reads the front
of each queue and never the rest. Nothing has to tell of a slot that comes free, since each search asks the leases. That
is why a holder's death loses no wake-up.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import islice, takewhile

from durable._errors import JournalCorrupt
from durable._format.records import Wait
from durable._journal import limits, names, runs
from durable._journal.access import Access
from durable._journal.runs import Summary
from durable.store import Listed

Wanted = Callable[[Summary], bool]
_QUEUES = "queue/"
_NAME_LENGTH = len(_QUEUES) + 2 * len(names.short_hash())
_PAGE = 16
_NEAR_THE_FRONT = 8


def place_of(run: Summary) -> str | None:
    """The tag for its alarm, if it is queued."""
    wait = wait_of(run)
    if wait is None:
        return None
    # Those that the rate holds back have a queue of their own, since one that only needs a slot may pass them.
    kind = names.short_hash(wait.workflow, str(wait.is_start))
    return f"{_QUEUES}{names.short_hash(wait.ref)}{kind}{_age(run.opened.at)}"


def _age(opened_at: float) -> str:
    return f"{int(opened_at * 1e6):018d}"


def wait_of(run: Summary) -> Wait | None:
    ended = run.ended
    return ended.limit() if ended and run.status == "suspended" and not (ended.diverged or ended.cut) else None


def fronts(
    journal: Access, wanted: Wanted, *, key: str | None = None, most: int | None = None, before: float | None = None
) -> tuple[list[Summary], list[str]]:
    """The runs that there is room for, the oldest first, and the alarms that were met whose runs are not queued.

    Args:
        journal: The journal.
        wanted: A run that nobody would start keeps its place, and holds up no other.
        key: Look only behind this limit.
        most: How many to take from each queue.
        before: Read only the runs that were opened before this time.
    """
    found: dict[str, list[Summary]] = defaultdict(list)
    places: dict[str, int] = defaultdict(int)
    stale: list[str] = []
    listing = _Listing(journal, _QUEUES + ("" if key is None else names.short_hash(key)))
    for queue in listing.queues():
        room: Iterator[object] | None = None
        has_room, taken = False, 0
        for entry in takewhile(lambda entry: before is None or entry.tag[_NAME_LENGTH:] < _age(before), queue):
            try:
                run = runs.summary_of(journal, names.run_in(entry.stream))
            except JournalCorrupt:
                continue
            if run is None or (wait := wait_of(run)) is None or place_of(run) != entry.tag:
                stale.append(entry.stream)
                continue
            room = room or limits.room(journal, wait.ref, runs.bounds_of(wait))
            if not (has_room := has_room or next(room, None) is not None):
                break
            if wanted(run) and not journal.store.is_held(names.RUN + run.id):
                has_room, taken = False, taken + 1
                found[wait.ref].append(run)
                places[wait.ref] = max(places[wait.ref], taken)
                if taken == most:
                    break
    # The queues behind one key have each been offered the same room.
    return _by_age(run for each in found for run in _by_age(found[each])[: places[each]]), stale


def _by_age(found: Iterable[Summary]) -> list[Summary]:
    return sorted(found, key=lambda run: (run.opened.at, run.id))


def must_give_way(journal: Access, run: Summary, wanted: Wanted) -> bool:
    """Whether older runs would take the room that there is. News of a run must not let it pass them."""
    wait = wait_of(run)
    return wait is not None and is_left_no_room(journal, wait, run.opened.at, wanted)


def is_left_no_room(journal: Access, wait: Wait, opened_at: float, wanted: Wanted) -> bool:
    """The same for a run that need not be queued yet. If no run is older, this costs one read."""
    older = len(fronts(journal, wanted, key=wait.ref, most=_NEAR_THE_FRONT, before=opened_at)[0])
    if not older:
        return False
    room_after_them = islice(limits.room(journal, wait.ref, runs.bounds_of(wait)), older, None)
    return older >= _NEAR_THE_FRONT or next(room_after_them, None) is None


def worker_for(workflow: str) -> str:
    """The lease by which a worker says that it would start this workflow's queued runs."""
    return f"limit/worker/{names.short_hash(workflow)}"


class _Listing:
    """Pages through the queues, and skips what is left unread of each."""

    def __init__(self, journal: Access, prefix: str) -> None:
        self._store, self._prefix = journal.store, prefix
        self._page: list[Listed] = []
        self._after: Listed | None = None
        self._is_last_page = False

    def queues(self) -> Iterator[Iterator[Listed]]:
        while first := self._peek():
            name = first.tag[:_NAME_LENGTH]
            yield self._entries(name)
            self._page = [entry for entry in self._page if not entry.tag.startswith(name)]
            self._after = Listed(f"{name}z", "")

    def _entries(self, name: str) -> Iterator[Listed]:
        while (entry := self._peek()) and entry.tag.startswith(name):
            self._after = self._page.pop(0)
            yield entry

    def _peek(self) -> Listed | None:
        if not (self._page or self._is_last_page):
            self._page = self._store.tagged(self._prefix, after=self._after, limit=_PAGE)
            self._is_last_page = len(self._page) < _PAGE
        return self._page[0] if self._page else None
