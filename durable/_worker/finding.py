"""Finding the runs that can move."""

from __future__ import annotations

from durable._errors import JournalCorrupt
from durable._journal import runs
from durable._journal.backend import Backend
from durable._journal.runs import Summary
from durable._journal.stream import log


def ready(backend: Backend) -> list[Summary]:
    """The runs that can move, the oldest first."""
    found = []
    for run_id in runs.listed(backend, runs.OPEN_TAGS):
        try:
            summary = runs.summary_of(backend, run_id)
            if summary and runs.can_move(backend, summary.id, summary.status, summary.ended):
                found.append(summary)
        except JournalCorrupt as error:  # One run from a newer release must not hold up the others.
            log.warning("Run %r is left alone: %s", run_id, error)
    return found[::-1]
