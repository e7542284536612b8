"""Which limits the calls of a running run are waiting behind, for an operator to see. Nothing acts on it."""

from __future__ import annotations

from collections.abc import Callable

from durable._format.records import Behind
from durable._journal import names
from durable._journal.access import Access
from durable._journal.stream import backwards
from durable.store import Liveness

_SHOWN = 20


def stream_of(run_id: str) -> str:
    return f"{names.INDEX}behind/{run_id}"


def note(journal: Access, run_id: str, holder: str, keys: Callable[[], list[str]]) -> None:
    """The keys are asked for after the length is read, so the last line is the latest of any thread's."""
    while True:
        stream = journal.stream(stream_of(run_id))
        stream.position = journal.store.length(stream.name)
        if stream.append(Behind(at=journal.clock.time(), holder=holder, limits=keys()[:_SHOWN])):
            return


def limits_of(journal: Access, run_id: str) -> list[str]:
    last = next(backwards(journal.store, stream_of(run_id)), None)
    if isinstance(last, Behind) and last.limits and journal.store.liveness(last.holder) is Liveness.ALIVE:
        return last.limits
    return []
