"""Finding the runs that can move, at a cost that does not grow with those that wait.

A search follows the leads of the `wake_index`, and asks each run's own records whether it can move. It then clears the
leads that led nowhere, so that the next search need not follow them.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from durable._errors import JournalCorrupt, StoreError
from durable._journal import names, queues, run_tags, runs, wake_index
from durable._journal.backend import Backend
from durable._journal.runs import Summary
from durable._journal.stream import NAMES_PER_PAGE, log


def ready(
    backend: Backend, *, thorough: bool = True, tidy: bool = True, wanted: queues.Wanted = lambda run: True
) -> list[Summary]:
    """The runs that can move, the oldest first.

    Args:
        backend: The journal.
        thorough: Also ask whether each holder is alive, and read each blocked run. Nothing tells of a death or of new
            code, so that costs in proportion to those runs. Whoever searches many times a second does it less often.
        tidy: Clear the leads that led nowhere. Without it nothing is written.
        wanted: Which of the runs that are queued behind a limit the caller would start.
    """
    search = _Search(backend)
    if backend.is_indexed():
        stale = [stream for stream in dict.fromkeys(_leads(backend, thorough)) if not search.follow(stream)]
        for run_id in runs.listed(backend, (run_tags.BLOCKED,), page=NAMES_PER_PAGE) if thorough else ():
            search.ask(run_id)
        front, left = queues.fronts(backend, wanted)
        for run in front:
            search.ask(run.id)
        if tidy:
            _clear(backend, [*stale, *left])
    else:
        for run_id in runs.listed(backend, runs.OPEN_TAGS):
            search.ask(run_id)
    return sorted(search.found, key=lambda run: (run.opened.at, run.id))


def _leads(backend: Backend, thorough: bool) -> Iterator[str]:
    store = backend.store
    if thorough:
        yield from (entry.stream for entry in store.tagged(f"{names.RUN}running/") if not store.is_held(entry.stream))
    for tag in (run_tags.DUE, "interrupted"):
        yield from (entry.stream for entry in store.tagged(f"{names.RUN}{tag}/"))
    yield from (entry.stream for entry in wake_index.leads(backend))


def _clear(backend: Backend, streams: list[str]) -> None:
    try:
        for stream in streams:
            with suppress(JournalCorrupt):
                wake_index.clear(backend, stream)
    except StoreError as error:  # A lead that stays costs only time, so what was found still stands.
        log.warning("Cannot tidy the index of waiting runs, and will try again: %s", error)


class _Search:
    def __init__(self, backend: Backend) -> None:
        self.found: list[Summary] = []
        self._backend = backend
        self._needs_its_lead: dict[str, bool] = {}

    def follow(self, stream: str) -> bool:
        """Ask about the runs behind a lead, and say whether it is plainly still needed."""
        try:
            run_ids = wake_index.runs_behind(self._backend, stream)
        except JournalCorrupt as error:
            log.warning("The stream %r is left alone: %s", stream, error)
            return True
        for run_id in run_ids:
            self.ask(run_id)
        return any(self._needs_its_lead[run_id] for run_id in run_ids)

    def ask(self, run_id: str) -> None:
        """Note the run if it can move, and then the runs that wait for it, since they would call it."""
        pending = [run_id]
        while pending:
            if (run_id := pending.pop()) not in self._needs_its_lead and self._can_move(run_id):
                pending += wake_index.watchers(self._backend, names.RUN + run_id)

    def _can_move(self, run_id: str) -> bool:
        self._needs_its_lead[run_id] = True
        try:
            run = runs.summary_of(self._backend, run_id)
            can_move = run is not None and runs.can_move(self._backend, run_id, run.status, run.ended)
        except JournalCorrupt as error:  # One run from a newer release must not hold up the others.
            log.warning("Run %r is left alone: %s", run_id, error)
            return False
        if run is None or (run.ended and (run.ended.diverged or not can_move or queues.wait_of(run))):
            self._needs_its_lead[run_id] = False
        if run and can_move:
            self.found.append(run)
        return can_move
