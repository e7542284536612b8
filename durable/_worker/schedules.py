"""Submitting the ticks of scheduled workflows.

A schedule stores nothing. A tick's run has an id that is made from its time, and submitting a run again changes
nothing. So any number of processes may submit a tick, and it has one run, even after that run has been pruned.
"""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from durable._declare.parameters import Values
from durable._declare.schedule import Schedule
from durable._engine import opening
from durable._errors import AlreadyDecided, RunPruned, StoreError, UsageError
from durable._format.trees import describe
from durable._journal import names
from durable._journal.backend import Backend
from durable._journal.stream import log
from durable._ops.workflow import Workflow, registry

_scheduled: dict[tuple[str, str], tuple[Workflow, Schedule]] = {}
_SHORTEST_PAUSE = 0.01
_LONGEST_PAUSE = 1.0
"""The journal's clock may be set, or the host may sleep, while a worker waits for the next tick."""


@dataclass(frozen=True, kw_only=True)
class ScheduleInfo:
    """A scheduled workflow, and when it is next due."""

    workflow: str
    cron: str
    zone: str
    catch_up: float
    """In seconds."""
    next_tick: datetime
    """In the schedule's zone."""
    next_run_id: str


def declare(flow: Workflow, schedule: Schedule) -> None:
    if not isinstance(schedule, Schedule):
        raise UsageError(f"schedule= of {flow.name} is {schedule!r:.80}. Pass Schedule('0 9 * * MON-FRI').")
    if flow.backend is None:
        raise UsageError(f"The workflow {flow.name} has a schedule, so it needs journal=, whose workers start it.")
    flow.parameters.require("at", "schedule=")
    if "at" in flow.parameters.ignored:
        raise UsageError(f"The workflow {flow.name} has a schedule, so its `at` must be stored. Drop it from ignore=.")
    ticks: dict[str, datetime] = {}
    for tick in schedule._alike(flow.backend.clock.time()):
        run_id = flow.run_id(_input(flow, tick))
        if (other := ticks.setdefault(run_id, tick)) is not tick:
            raise UsageError(
                f"id= of {flow.name} is {run_id!r} for two ticks, {other} and {tick}, so only one would run. It must "
                "hold `at`, or enough of it, as in id='digest:{at}'."
            )
    _scheduled[flow.name, flow.module] = flow, schedule


def listed(backend: Backend) -> list[ScheduleInfo]:
    found = []
    for flow, schedule in _of(backend):
        tick = next(schedule._after(backend.clock.time()))
        found.append(
            ScheduleInfo(
                workflow=flow.name,
                cron=schedule.cron,
                zone=schedule.zone,
                catch_up=schedule.catch_up,
                next_tick=tick,
                next_run_id=flow.run_id(_input(flow, tick)),
            )
        )
    return sorted(found, key=lambda each: (each.next_tick.timestamp(), each.workflow))


class Ticker:
    """Remembers the ticks that it has seen to, so that the store is left alone until the next."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._seen_to: dict[Workflow, tuple[float, float]] = {}
        """For each workflow, when it was last looked at and its next tick after that."""

    def submit_due(self) -> list[str]:
        """Returns the ids of the runs that are new. After a `StoreError`, the next call tries the same tick again."""
        new = []
        for flow, schedule in _of(self._backend):
            now, (since, until) = self._backend.clock.time(), self._seen_to.get(flow, (0, 0))
            if since <= now < until:
                continue
            if (tick := schedule._due(now)) and (run_id := self._submit(flow, tick)):
                new.append(run_id)
            self._seen_to[flow] = now, next(schedule._after(now)).timestamp()
        return new

    def pause(self) -> float:
        """The seconds until it is worth calling `submit_due` again."""
        if not _scheduled:
            return math.inf
        now = self._backend.clock.time()
        ahead = [self._seen_to.get(flow, (0, 0))[1] - now for flow, _ in _of(self._backend)]
        return max(min([*ahead, _LONGEST_PAUSE]), _SHORTEST_PAUSE)

    def _submit(self, flow: Workflow, tick: datetime) -> str | None:
        backend = self._backend
        try:
            values = _input(flow, tick)
            run_id = flow.run_id(values)
            is_new = not backend.store.length(names.RUN + run_id)
            with suppress(RunPruned, AlreadyDecided):  # The second is a tick that someone has run by hand.
                opening.submit(flow.plan(backend, run_id, values, flow.parameters.passed(None, (), {"at": tick})))
                return run_id if is_new else None
        except StoreError:
            raise
        except Exception as error:  # One workflow must not hold up the others, or the runs that are ready.
            log.error("The tick of %s at %s was not submitted: %s", flow.name, tick, describe(error))
        return None


def _of(backend: Backend) -> list[tuple[Workflow, Schedule]]:
    """A workflow that has been defined again has only its new schedule, if any."""
    return [
        (flow, schedule)
        for flow, schedule in list(_scheduled.values())
        if registry.get(flow.name, {}).get(flow.module) is flow and flow.backend and flow.backend.same_as(backend)
    ]


def _input(flow: Workflow, tick: datetime) -> Values:
    try:
        return flow.parameters.bind(None, (), {"at": tick})
    except TypeError as error:
        raise UsageError(
            f"A schedule passes only at=, by keyword, but: {error}. Give each other parameter a default."
        ) from None
