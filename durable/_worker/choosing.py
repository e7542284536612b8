"""Which of the runs that can move are worth an attempt now. A worker and Celery's periodic task both ask here.

A run that this code could not carry on stays ready, so it is given a rest, or it would be tried at every look.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from durable._errors import JournalCorrupt, StoreError
from durable._journal import queues, runs
from durable._journal.backend import Backend
from durable._journal.runs import Summary
from durable._worker import finding
from durable._worker.dispatch import NEEDS_OTHER_CODE, Report, can_move

REST = 300.0
"""Seconds until a run that needs other code is tried again. A provider or the store may have been put right."""
AFTER_AN_ERROR = 1.0
_CRASHES_IN_COMPANY = 2


class _Rest(NamedTuple):
    until: float
    lines: int | None
    """How long the run was, if that could be read."""


class Chooser:
    def __init__(self, backend: Backend, *, once: bool = False) -> None:
        """With `once`, no rest ever runs out, so that one pass comes to an end."""
        self._backend = backend
        self._once = once
        self._rests: dict[str, _Rest] = {}

    def look(self, wanted: Callable[[Summary], bool], *, thorough: bool = True) -> list[Summary]:
        """The oldest first. A child whose parent is going too is left to that parent."""
        for run_id, rest in list(self._rests.items()):
            if rest.until <= time.time():
                self._rests.pop(run_id, None)
        ready = finding.ready(self._backend, thorough=thorough, wanted=partial(self._would_start, wanted))
        due = [run for run in ready if not self._is_resting(run) and wanted(run)]
        going = {run.id for run in due}
        return [run for run in due if not going.intersection(run.opened.ancestors[:1])]

    def look_for_others(self, wanted: Callable[[Summary], bool], loaded: float) -> list[Summary]:
        """Other processes make the attempts and hear how they went, so a blocked run rests by its own record."""
        rested_before = max(loaded, time.time() - REST)
        return self.look(lambda run: (not _is_blocked(run) or run.updated < rested_before) and wanted(run))

    def note_for_others(self, report: Report) -> None:
        """Only what leaves no mark on the run need be remembered."""
        run = runs.summary_of(self._backend, report.id)
        if run and not _is_blocked(run):
            self.note(report.id, report)

    def look_at(self, run_id: str) -> Summary | None:
        """What a look would choose because of news of this run: itself, or a run above it."""
        chosen, run = None, runs.summary_of(self._backend, run_id)
        if run and queues.must_give_way(self._backend, run, partial(self._would_start, lambda run: True)):
            return None
        while run:
            if can_move(self._backend, run) and not self._is_resting(run):
                chosen = run
            elif run.id != run_id:
                break
            run = runs.summary_of(self._backend, run.opened.ancestors[0]) if run.opened.ancestors else None
        return chosen

    def note(self, run_id: str, report: Report | None, chosen: Summary | None = None) -> None:
        """Hear how an attempt went. With no report, the run looked ready and could not be had."""
        needs_a_rest = report.outcome in (*NEEDS_OTHER_CODE, "error") if report else self._once
        if not needs_a_rest:
            self._rests.pop(run_id, None)
            return
        run = None
        with suppress(StoreError, JournalCorrupt):
            run = runs.summary_of(self._backend, run_id)
        if run and report is None and queues.wait_of(run):
            return  # Another took the room, and it is found again only when there is more.
        if run and chosen and run.ended and run.ended.retried and run.lines != chosen.lines and not self._once:
            return  # An operator has already asked for another attempt.
        length = REST if report and report.outcome != "error" else AFTER_AN_ERROR
        self._rests[run_id] = _Rest(math.inf if self._once else time.time() + length, run.lines if run else None)

    def must_go_alone(self, run: Summary) -> bool:
        """So that the run which kills the process does not get its neighbours set aside."""
        with suppress(StoreError, JournalCorrupt):  # Its attempt reports these.
            is_interrupted = run.status == "interrupted"
            return is_interrupted and runs.load(self._backend, run.id)[1].run.crashes >= _CRASHES_IN_COMPANY
        return False

    def _would_start(self, wanted: Callable[[Summary], bool], run: Summary) -> bool:
        """By itself, or through a run above it that would call it."""
        if wanted(run) and not self._is_resting(run):
            return True
        parent = runs.summary_of(self._backend, run.opened.ancestors[0]) if run.opened.ancestors else None
        return bool(parent and can_move(self._backend, parent) and self._would_start(wanted, parent))

    def _is_resting(self, run: Summary) -> bool:
        rest = self._rests.get(run.id)
        if rest is None or rest.until <= time.time():
            return False
        # A change ends the rest, unless it is only another worker's failure to get further.
        return _is_blocked(run) or rest.lines in (None, run.lines)


def _is_blocked(run: Summary) -> bool:
    return bool(run.ended and run.ended.diverged)
