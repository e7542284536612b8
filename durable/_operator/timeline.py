"""The records of a run as a list of events that a person can follow."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from durable._format import codec
from durable._format.chunks import unpacked
from durable._format.credentials import masked
from durable._format.durations import moment, stamp
from durable._format.records import (
    NULL,
    Accepted,
    Began,
    CallRecord,
    CancelAsked,
    Chunk,
    Compensating,
    Drifted,
    Ended,
    Failed,
    Input,
    Marked,
    Noted,
    Outcome,
    Output,
    Record,
    Ref,
    Returned,
    Settled,
    Started,
    Voided,
)
from durable._journal import names, signals
from durable._journal.backend import Backend
from durable._journal.runs import Summary
from durable._journal.views import Approval, Effect, RunInfo, Signal, approval_info, effect_info
from durable._model import tokens
from durable._operator import excerpts
from durable._operator.replies import Reply
from durable._ops.undo import effects_of_run

_CANCELLED = "exception durable:RunCancelled"


@dataclass(frozen=True, kw_only=True)
class FailedTry:
    """A try of a call that raised."""

    number: int
    at: datetime
    error: str
    traceback: str
    """Files, lines and functions, with no source and no values. Format 1 has none."""


@dataclass(kw_only=True)
class Event:
    """One line of a timeline. Its values are plain JSON."""

    number: int
    """Its place in the timeline, from 1."""
    kind: str
    """`attempt`; `step`, `model`, `tool`, `effect`, `undo`, `child`, `sleep`, `signal`, `timeout`, `value`, `scope` or
    `block` for a call; or a note: `iteration`, `patch`, `drift`, `compensation`, `cancel`, `retry`, `loss` or a
    `RunJournal`'s `event`."""
    name: str
    status: str = ""
    """For a call: `done`, `failed`, `cancelled`, `closed`, `in flight`, `waiting`, `interrupted`, `unknown`, `undone`
    or `superseded`. For an attempt, how it left the run."""
    at: datetime
    attempt: int
    """The attempt that last worked on it."""
    id: str = ""
    """The id of a call."""
    depth: int = 0
    agent: str | None = None
    """The agent behind the call, if its adapter has said."""
    seconds: float | None = None
    tries: int = 0
    retry_at: datetime | None = None
    """When its next try is due, while it waits for that."""
    arguments: Any = None
    """For a gate or an effect. The arguments of a step are not stored."""
    result: Any = None
    chunks: list[Any] = field(default_factory=list)
    reply: Reply | None = None
    """For a model step of a known shape, or a stream of text: what it said and called, with its chunks joined."""
    detail: str = ""
    failed_tries: list[FailedTry] = field(default_factory=list)
    origin: Literal["live", "original", "key", "settlement"] = "live"
    """Where a call's outcome came from: its own body, the run that this one was forked from, another call with its
    key, or a settlement of that key."""
    key: str | None = None
    approval: Approval | None = None
    grant_id: str | None = None
    child: str | None = None
    model: str | None = None
    input_tokens: int | None = 0
    output_tokens: int | None = 0
    """Both are `None` for a model step whose count is unknown."""
    replayed: int = 0
    """For an attempt, how many calls it replayed. For a call, how many later attempts began with it on record."""
    tokens_saved: int = 0


@dataclass(frozen=True, kw_only=True)
class Timeline(RunInfo):
    """A run with its events."""

    input: Any
    result: Any
    attempts: int
    tokens: int
    """Those that its model steps and its finished children are known to have used, in all attempts."""
    tokens_saved: int
    children: tuple[str, ...]
    total_events: int
    events: tuple[Event, ...]
    failed_call: Event | None = None
    """If it has failed with the error of a call: the innermost such call, whether or not it is among `events`."""
    traceback: str = ""
    """If it has failed: from its own code to where the error was raised."""
    original_effects: tuple[Effect, ...] = ()
    """For a fork that has yet to run: the keys that its original went on to use. It may come to the same ones."""
    unreceived: tuple[Signal, ...] = ()
    """The signals that were sent to it and that no wait has received, the earliest first."""
    budget_approvals: tuple[Approval, ...] = ()
    """Each time that people were asked for more budget, the earliest first."""


class Builder:
    """Values stay raw until an event is asked for, so one page of a long run costs little more than reading it."""

    def __init__(self, backend: Backend, summary: Summary) -> None:
        self._backend = backend
        self._summary = summary
        self.events: list[Event] = []
        self.first_records: list[int] = []
        """For each event, the index of the record that began it."""
        self._calls: dict[str, Event] = {}
        self._approvals: dict[int, str] = {}
        self._nested: dict[str, list[str]] = {}
        self._attempt: Event | None = None
        self._input = self._output = NULL
        self._tokens = tokens.Count()
        self._reopened: list[Event] = []
        """The calls that the latest attempt left to be made again."""
        self._index = -1
        self.has_budget = False

    def add(self, record: Record) -> None:
        self._index += 1
        match record:
            case CallRecord():
                self._call(record)
            case Chunk(name="") if record.id in self._calls:
                self._calls[record.id].chunks.append(record.value)
            case Began():
                self.has_budget |= self._summary.id in record.budgets
                self._attempt = self._event(record, "attempt", f"attempt {record.attempt}", status="running")
                self._attempt.attempt, self._attempt.detail = record.attempt, "Recovered." * record.recovered
                # An attempt that is killed never says what it replayed, so until its end this stands in.
                self._attempt.tokens_saved, self._reopened = sum(self._tokens.on_record.values()), []
            case Ended(retried=True, cut=False):
                self._event(record, "retry", "retried", detail=record.detail)
            case Ended() if self._attempt and self._attempt.status == "running":
                began = self._attempt
                began.status, began.detail = "diverged" if record.diverged else record.status, masked(record.detail)
                began.seconds = None if record.status == "interrupted" else record.at - began.at.timestamp()
                if record.replayed or record.status != "interrupted":
                    began.replayed, began.tokens_saved = record.replayed, record.tokens_saved
            case Voided():
                self._void(record)
            case Input():
                self._input = record.values
            case Output():
                self._output = record.value
            case _:
                self._note(record)

    def finish(self, info: RunInfo, offset: int, limit: int | None, longest: int | None) -> Timeline:
        attempts = self._attempt.attempt if self._attempt else 0
        page = self.events[offset : None if limit is None else offset + limit]
        failure = self._summary.ended if info.status == "failed" else None
        failed_call = self._failed_call(failure) if failure else None
        for event in {each.number: each for each in (*page, failed_call) if each}.values():
            self._fill_in(event, attempts, longest)
        return Timeline(
            **vars(info),
            input=excerpts.of_value(self._input, longest),
            result=excerpts.of_value(self._output, longest),
            attempts=attempts,
            tokens=self._tokens.used,
            tokens_saved=sum(event.tokens_saved for event in self.events),
            children=tuple(dict.fromkeys(event.child for event in self.events if event.child)),
            total_events=len(self.events),
            events=tuple(page),
            failed_call=failed_call,
            traceback=failure.traceback if failure else "",
            original_effects=self._original_effects(info.forked_from) if info.forked_from and not attempts else (),
            unreceived=tuple(
                Signal(
                    id=sent.id,
                    name=name,
                    payload=excerpts.of_value(sent.payload, longest),
                    sent_at=moment(sent.at),
                    sent_by=sent.by,
                )
                for name, sent in signals.unreceived(self._backend, info.id)
            ),
        )

    def _failed_call(self, ended: Ended) -> Event | None:
        """The run's error is that of the call, unless code on the way has raised another from it."""
        error = codec.plain(ended.error)
        same = [each for each in self.events if each.failed_tries and each.detail == error and each.status != "done"]
        reopened = [each for each in self._reopened if each.failed_tries]
        sealed = [each for each in same if each.id in self._calls]  # A block that was undone reopens nothing.
        found = [each for each in reopened if each.detail == error] or sealed or reopened
        return max(found, key=lambda each: (each.depth, each.number), default=None)

    def _original_effects(self, original: str) -> tuple[Effect, ...]:
        copied = {each.key for each in effects_of_run(self._backend, self._summary.id)}
        later = dict.fromkeys(each.key for each in effects_of_run(self._backend, original) if each.key not in copied)
        return tuple(effect_info(key) for key in map(self._backend.key, later) if key.state != "free")

    def _event(self, record: Record, kind: str, name: str, scope: str = "", **fields: Any) -> Event:
        event = Event(
            number=len(self.events) + 1,
            kind=kind,
            name=name,
            at=moment(record.at),
            attempt=self._attempt.attempt if self._attempt else 0,
            depth=self._calls[scope].depth + 1 if scope in self._calls else 0,
            agent=self._calls[scope].agent if scope in self._calls else None,
            **fields,
        )
        self.events.append(event)
        self.first_records.append(self._index)
        return event

    def _note(self, record: Record) -> None:
        match record:
            case Marked(kind="iteration"):
                self._event(record, "iteration", f"iteration {record.value}", record.scope, result=record.value)
            case Marked():
                self._event(record, "patch", record.name, record.scope, result=bool(record.value))
            case Noted():
                self._event(record, "event", f"{record.kind} {record.seq}", result=record.payload)
            case Drifted():
                self._event(
                    record, "drift", record.name, detail=f"Replayed though {', '.join(record.changed)} changed."
                )
            case Compensating():
                self._event(record, "compensation", "undoing a block", detail=codec.plain(record.error))
            case CancelAsked() | Accepted():
                kind, name = ("cancel", "cancelled") if isinstance(record, CancelAsked) else ("loss", "loss accepted")
                self._event(record, kind, name, detail=f"By {record.by}. {record.reason}".strip())

    def _call(self, record: CallRecord) -> None:
        event = self._calls.get(record.id)
        if event is None:
            event = self._calls[record.id] = self._event(record, record.kind, record.name, record.scope, id=record.id)
            self._nested.setdefault(record.scope, []).append(record.id)
        event.attempt = self._attempt.attempt if self._attempt else 0
        event.origin = "original" if self._summary.opened.forked_from and not self._attempt else "live"
        self._tokens.add(record)
        if event.origin == "original":
            self._tokens.used = 0
        event.retry_at = moment(record.until) if isinstance(record, Failed) and record.until else None
        if record.kind == "model":
            event.input_tokens = event.output_tokens = None
        if isinstance(record, Started):
            scope = record.kind in ("scope", "block")
            event.status, event.chunks, event.tries = "" if scope else "in flight", [], record.tries
            event.name, event.agent = record.label or record.name, record.agent or event.agent
            event.arguments = record.values if record.digest else None
            event.key, event.child, event.grant_id = record.key or None, record.child or None, record.grant or None
            if record.key.startswith(names.UNDO):
                event.kind = "undo"
            if record.deadline:
                event.detail = f"Until {stamp(record.deadline)}."
            if record.approval:
                self._approvals[event.number] = record.approval
        elif isinstance(record, Outcome):
            event.seconds = record.took / 1e6
            if (usage := record.usage) and usage.input:  # Format 1 holds an unknown count as 0.
                event.model, event.input_tokens, event.output_tokens = usage.model or None, usage.input, usage.output
            if isinstance(record, Returned):
                event.status, event.result, event.detail = "done", record.value, ""
            elif isinstance(record, Failed):
                event.status, event.result, event.detail = _status(record), None, codec.plain(record.error) or ""
                if record.how == "raised":
                    number, at = len(event.failed_tries) + 1, moment(record.at)
                    failed = FailedTry(number=number, at=at, error=event.detail, traceback=record.traceback)
                    event.failed_tries.append(failed)

    def _void(self, record: Voided) -> None:
        self._reopened += [self._calls[call] for _, call in record.reopens if call in self._calls]
        for _, call in record.reopens:
            self._tokens.on_record.pop(call, None)
            if call not in self._nested:  # Its failure stays in view, and the next try gets a line of its own.
                self._calls.pop(call, None)
        pending: list[Ref] = list(record.supersedes)
        while pending:
            call = pending.pop()[1]
            pending += [(call, nested) for nested in self._nested.pop(call, ())]
            self._tokens.on_record.pop(call, None)
            # An undo stands whatever becomes of the calls around it, since its key says so.
            if (event := self._calls.pop(call, None)) and not _is_undoing(event):
                event.status = "superseded"

    def _fill_in(self, event: Event, attempts: int, longest: int | None) -> None:
        status = self._summary.status
        event.chunks = list(unpacked(event.chunks))
        event.reply = excerpts.of_reply(event.kind, event.result, event.chunks, longest)
        event.arguments, event.result = (
            excerpts.of_value(event.arguments, longest),
            excerpts.of_value(event.result, longest),
        )
        event.chunks = [excerpts.of_value(chunk, longest) for chunk in event.chunks]
        if approval_id := self._approvals.get(event.number):
            request = self._backend.request(approval_id)
            event.approval = approval_info(request, self._backend.clock.time()) if request.parked else None
        if event.status == "superseded" or status in ("succeeded", "failed", "cancelled"):
            event.retry_at = None
        if event.retry_at:
            event.status = "waiting"
        elif event.status == "done":
            event.replayed = attempts - event.attempt
        elif event.status == "running" and (status != "running" or event.attempt < attempts):
            event.status = "interrupted"
        elif event.status == "in flight" and (status != "running" or event.attempt < attempts):
            event.status = (
                "waiting" if status == "suspended" else "cancelled" if status == "cancelled" else "interrupted"
            )
        if event.key:
            self._fill_in_from_key(event, event.key)

    def _fill_in_from_key(self, event: Event, name: str) -> None:
        key = self._backend.key(name)
        if event.status != "done" and key.state == "unknown":
            event.status = "unknown"
        if event.status == "done" and event.origin == "live" and key.claim:
            if (key.claim.run, key.claim.call) != (self._summary.id, event.id):
                event.origin = "key"
            elif isinstance(key.outcome, Settled):
                event.origin = "settlement"
        # A key is marked as undone before its undo runs.
        if key.state == "undone" and self._backend.key(names.UNDO + name).state == "done":
            event.status = "undone"


def _status(record: Failed) -> str:
    if record.how != "raised":
        return record.how
    error = codec.stored_tree(record.error)
    return "cancelled" if isinstance(error, dict) and error.get("$") == _CANCELLED else "failed"


def _is_undoing(event: Event) -> bool:
    return event.kind == "undo" or (event.kind, event.name) == ("block", "undo")
