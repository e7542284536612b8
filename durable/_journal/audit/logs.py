"""Where entries are kept, and reading them from the newest without reading the rest.

An entry is in three logs: its day's, its person's for that day, and its run's. A log is in the order of writing, which
racing writers and wrong clocks part from the order of time. So each line says how far that has gone, in `latest` and
`lag`, and a reader needs no more lines than that to be sure of the order.
"""

from __future__ import annotations

import hashlib
import heapq
import math
from bisect import bisect_right
from collections.abc import Iterator

from msgspec import structs

from durable._format.audit_records import Audited
from durable._journal import names
from durable._journal.stream import backwards, log, records_in
from durable._model.approvals import folded
from durable.store import Store

DAYS = "audit/"
PEOPLE = "auditby/"
RUNS = "auditrun/"
ALL = (DAYS, PEOPLE, RUNS)
_LAST_DAY = 9_999_999
_FIRST_PAGE, _LONGEST_PAGE = 16, 1024


def logs_of(entry: Audited) -> tuple[str, str, str]:
    return of_day(DAYS, entry.at), of_day(of_person(entry.by), entry.at), of_run(entry.run)


def of_day(prefix: str, at: float) -> str:
    """Sorts the newest day first."""
    return f"{prefix}{_LAST_DAY - int(min(max(at / 86400, 0), _LAST_DAY)):07d}"


def of_person(by: str) -> str:
    return f"{PEOPLE}{names.short_hash(folded(by))}/"


def of_run(run_id: str) -> str:
    return RUNS + names.short_hash(run_id)


def proof_of(stream: str, line: bytes) -> str:
    return hashlib.sha256(stream.encode() + b"\n" + line).hexdigest()[:24]


def last_in(store: Store, name: str, length: int) -> Audited | None:
    return next((record for record in backwards(store, name, length) if isinstance(record, Audited)), None)


def placed_after(last: Audited | None, entry: Audited) -> Audited:
    """The entry as the line that follows `last`."""
    if last is None:
        return entry
    latest = _latest(last)
    lag = max(last.lag, math.ceil(latest - entry.at))
    return structs.replace(entry, latest=latest if latest > entry.at else 0.0, lag=lag)


def days(store: Store, prefix: str, since: float, until: float) -> Iterator[str]:
    """The logs that the period touches, the newest first."""
    after, oldest, size = of_day(prefix, until + 86400), of_day(prefix, since), _FIRST_PAGE
    while True:
        page = [entry.stream for entry in store.streams(prefix, after=after, limit=size)]
        wanted = [name for name in page if name <= oldest]
        yield from wanted
        if len(wanted) < size:
            return
        after, size = page[-1], min(size * 8, _LONGEST_PAGE)


def newest_first(store: Store, name: str, until: float) -> Iterator[Audited]:
    """A log's entries, of which some may be later than `until`. Those of one time are in the reverse of its order."""
    waiting: list[tuple[float, int, Audited]] = []
    for number, entry in enumerate(_upwards(store, name, _end_for(store, name, until))):
        while waiting and waiting[0][2].at >= _latest(entry):
            yield heapq.heappop(waiting)[2]
        heapq.heappush(waiting, (-entry.at, number, entry))
    yield from (entry for _, _, entry in sorted(waiting))


def _latest(entry: Audited) -> float:
    return max(entry.at, entry.latest)


def _end_for(store: Store, name: str, until: float) -> int:
    """A position from which every entry is later than `until`."""
    length = store.length(name)
    last = last_in(store, name, length) if length > _FIRST_PAGE else None
    if last is None or _latest(last) <= until + last.lag:
        return length

    def latest_at(position: int) -> float:
        entry = last_in(store, name, position + 1)
        return _latest(entry) if entry else -math.inf

    return bisect_right(range(length), until + last.lag, key=latest_at)


def _upwards(store: Store, name: str, end: int) -> Iterator[Audited]:
    size = _FIRST_PAGE
    while end:
        start = max(end - size, 0)
        for position, line in reversed(list(enumerate(store.read(name, start, end - start), start))):
            records = records_in(line, name, position)
            if not records:
                log.warning("Line %d of %r is damaged, so the audit may lack an entry", position + 1, name)
            yield from (record for record in reversed(records) if isinstance(record, Audited))
        end, size = start, min(size * 2, _LONGEST_PAGE)
