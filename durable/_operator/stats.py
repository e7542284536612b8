"""How many runs are in each state, and how much waits for a person."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from durable._format.durations import moment
from durable._journal import names, pending, run_tags, runs
from durable._operator.effects import Effects
from durable._operator.runs import Runs
from durable._worker import finding


@dataclass(frozen=True, kw_only=True)
class Tally:
    """How many there are of one kind."""

    count: int
    oldest: datetime | None
    """When the oldest was created: the run, the approval or the key's claim."""


@dataclass(frozen=True, kw_only=True)
class Stats:
    """A namespace at a glance. No run is counted twice."""

    running: Tally
    ready: Tally
    """Runs that can move, and wait only for a worker."""
    waiting: Tally
    """Suspended runs whose wait is not over."""
    stuck: Tally
    """Runs that are blocked or set aside."""
    approvals: Tally
    """Those that wait for a decision."""
    unknown: Tally
    """Keys whose outcome is unknown."""


class Statistics(Runs, Effects):
    def stats(self) -> Stats:
        """Count the open runs, the pending approvals and the unknown keys. What only waits is not read."""
        backend = self._backend
        stuck = {run.id: run.opened.at for run in self._stuck()}
        ready = {run.id: run.opened.at for run in finding.ready(backend, tidy=False) if run.id not in stuck}
        running: dict[str, float] = {}
        waiting: dict[str, float] = {}
        for run_id in runs.listed(backend, (*run_tags.of("running"), run_tags.DUE)):
            run = None if run_id in stuck or run_id in ready else runs.summary_of(backend, run_id)
            if run and run.status in ("running", "suspended"):
                (running if run.status == "running" else waiting)[run_id] = run.opened.at
        for tag in ("suspended", run_tags.UNKNOWN):
            for entry in backend.store.tagged(f"{names.RUN}{tag}/"):
                run_id = entry.stream.removeprefix(names.RUN)
                if not (run_id in stuck or run_id in ready or run_id in running):
                    waiting.setdefault(run_id, names.created_in(entry.tag))
        return Stats(
            running=_tally(map(moment, running.values())),
            ready=_tally(map(moment, ready.values())),
            waiting=_tally(map(moment, waiting.values())),
            stuck=_tally(map(moment, stuck.values())),
            approvals=_tally(map(moment, pending.creation_times(backend))),
            unknown=_tally(effect.started_at for effect in self._unknown(None, search=False)),
        )


def _tally(times: Iterable[datetime | None]) -> Tally:
    found = list(times)
    return Tally(count=len(found), oldest=min(filter(None, found), default=None))
