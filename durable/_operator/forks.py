"""A new run that starts from the recorded prefix of another."""

from __future__ import annotations

from msgspec import structs

from durable._engine import opening
from durable._errors import AlreadyDecided, JournalCorrupt, NotFound, UsageError
from durable._format.records import (
    CallRecord,
    Chunk,
    Compensating,
    Disowned,
    Drifted,
    Ended,
    Failed,
    Input,
    Marked,
    Opened,
    Record,
    Started,
    Voided,
    Wait,
)
from durable._interrupts import holding
from durable._journal import names, run_tags, runs
from durable._journal.audit import entries, trail
from durable._journal.views import RunInfo, run_info
from durable._operator.base import Operator, signed
from durable._operator.timeline import Builder, Event

_COPIED = (Input, CallRecord, Chunk, Voided, Drifted, Disowned, Marked, Compensating)


class Forks(Operator):
    def fork(self, run_id: str, *, at: str | int, new_id: str, by: str | None = None, reason: str = "") -> RunInfo:
        """Make a run that replays this one up to the step `at`, and runs that step and the rest afresh.

        Keys stay committed, those made from the run's id too, and approvals are not inherited. An effect that comes to
        a new key runs. The fork of a workflow is due at once, and that of a `journal.run` waits for its caller.

        Args:
            run_id: The run to copy.
            at: The step's number or id in `show`, or its name if only one step has it.
            new_id: The fork's id.
            by: Who decided. It defaults to the user of this process.
            reason: Why.
        """
        backend = self._backend
        names.checked(new_id, "id of the fork")
        summary, source = runs.existing(backend, run_id), backend.stream(names.RUN + run_id)
        records, builder = source.records(), Builder(backend, summary)
        if source.losses:
            raise JournalCorrupt(f"Run {run_id!r} is damaged, so it cannot be forked. See: durable verify")
        for record in records:
            builder.add(record)
        step = _step(builder.events, str(at).strip(), run_id)
        now, signature = self._now(), signed(by, reason)
        opened = structs.replace(summary.opened, at=now, forked_from=run_id, ancestors=[])
        opened.budgets = [new_id] if summary.may_have_a_budget else []
        opened.forked_by, opened.fork_reason = signature["by"], signature["reason"]
        prefix = _prefix(records[: builder.first_records[step.number - 1]], step.id)
        due = Ended(at=now, attempt=0, status="suspended", detail="Forked.", waits=[Wait("timer", until=0.0)])
        with holding(lambda: opening.take(backend, new_id)) as lease:
            stream = backend.stream(names.RUN + new_id)
            copy = [opened, *prefix]
            # A fork that a crash cut short is finished by asking for it again. Until then it has no tag, and no
            # attempt may start on it, since a shorter prefix could lead to other effects.
            there = stream.records()
            stream.flush()
            if not lease or (
                there and (there[1:] != prefix[: len(there) - 1] or getattr(there[0], "forked_from", "") != run_id)
            ):
                raise AlreadyDecided(f"There is already a run {new_id!r}. Give the fork another id.")
            if there and isinstance(there[0], Opened):
                opened = there[0]
            tag, entry = names.run_tag(run_tags.DUE, opened.at), entries.fork(new_id, opened, now, step.name)
            is_copied = opening.append_all(stream, [(record, None) for record in copy[len(there) :]])
            if not (is_copied and stream.append(due, tag, trail.enter(stream, due, entry))):
                raise AlreadyDecided(f"Run {new_id!r} was started meanwhile. Give the fork another id.")
        backend.wake(new_id)
        return run_info(runs.existing(backend, new_id))


def _step(events: list[Event], at: str, run_id: str) -> Event:
    calls = [event for event in events if event.id]
    found = [event for event in calls if at in (str(event.number), event.id)] or [e for e in calls if e.name == at]
    show = f"durable show {names.shell(run_id)}"
    if not found:
        raise NotFound(f"Run {run_id!r} has no step {at!r}. Give a step's number, id or name from: {show}")
    if len({event.id for event in found}) > 1:
        numbers = ", ".join(str(event.number) for event in found[:10])
        raise UsageError(f"Run {run_id!r} has several steps called {at!r} ({numbers}). Give a number from: {show}")
    if found[0].kind == "timeout":  # The calls inside it follow its first try, and must not be copied without it.
        return next(event for event in calls if event.id == found[0].id)
    return found[0]


def _is_of(record: Record, step: str) -> bool:
    """Its previews do not count. They are numbered with the outcomes, which must keep their positions."""
    return getattr(record, "id", "") == step and not (isinstance(record, Chunk) and record.name)


def _prefix(before: list[Record], step: str) -> list[Record]:
    """The records to copy. A call that the cut leaves unfinished loses its approval, key and child, and starts anew."""
    copied = [record for record in before if isinstance(record, _COPIED) and not _is_of(record, step)]
    latest = {record.id: record for record in copied if isinstance(record, CallRecord)}
    prefix: list[Record] = []
    for record in copied:
        if isinstance(record, Started):
            last = latest[record.id]
            if isinstance(last, Started) or (isinstance(last, Failed) and last.retrying):
                record = structs.replace(record, key="", keyless=False, child="", tries=0, deadline=None)
            record = structs.replace(record, approval="", grant="", once="")
        prefix.append(record)
    return prefix
