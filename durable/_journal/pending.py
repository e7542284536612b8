"""The approvals that wait for a decision, found by their tags without reading the others.

A tag holds its approval's creation and expiry, and commits with the line that changes either. It is still a hint: after
a crash, an approval can be listed under its old tag beside its new one.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from heapq import merge
from itertools import groupby
from operator import itemgetter

from durable._journal import names
from durable._journal.access import Access
from durable._journal.approvals import Request
from durable._journal.stream import NAMES_PER_PAGE
from durable.store import Listed, Store


def oldest_first(journal: Access, after: Request | None, page: int | None) -> Iterator[Request]:
    """`page` is how many the caller expects to take."""
    start = (names.micros(after.parked.at), after.stream.name) if after and after.parked else ("", "")
    size = min(page + 2, NAMES_PER_PAGE) if page else NAMES_PER_PAGE
    tags = (_under(journal.store, each, start[0], size) for each in (names.PENDING_APPROVALS, names.EXTENDED_APPROVALS))
    for created, same_time in groupby(merge(*tags, key=itemgetter(0)), itemgetter(0)):
        for stream in sorted({stream for _, stream in same_time if (created, stream) > start}):
            if request := _if_pending(journal, stream):
                yield request


def creation_times(journal: Access) -> Iterator[float]:
    """That of each. An approval is read only if its tag leaves a doubt."""
    listed, now = journal.store.tagged(names.PENDING_APPROVALS), journal.clock.time()
    tags = Counter(entry.stream for entry in (*listed, *journal.store.tagged(names.NEWS))) if listed else Counter()
    for stream, tag in {entry.stream: entry.tag for entry in listed}.items():
        created, expires = names.times_in(tag)
        if (tags[stream] == 1 and expires and now < int(expires)) or _if_pending(journal, stream):
            yield int(created) / 1e6


def _if_pending(journal: Access, stream: str) -> Request | None:
    request = journal.request(stream.removeprefix(names.APPROVAL))
    return request if request.parked and not (request.decided or request.overdue(journal.clock.time())) else None


def _under(store: Store, prefix: str, start: str, size: int) -> Iterator[tuple[str, str]]:
    """The creation and the stream of each. Those with a further word in their tags sort last, and are left out."""
    cursor = Listed(prefix + start, "")
    while True:
        found = store.tagged(prefix, after=cursor, limit=size)
        own = [entry for entry in found if "/" not in entry.tag.removeprefix(prefix)]
        yield from ((names.times_in(entry.tag)[0], entry.stream) for entry in own)
        if len(own) < size:
            return
        cursor, size = found[-1], min(size * 4, NAMES_PER_PAGE)
