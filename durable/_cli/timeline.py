"""A run's timeline, drawn for a person."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby

from durable import Approval, Event, Reply, RunInfo, Timeline
from durable._cli import terminal, text
from durable._operator import next_steps

_HEAD, _TAIL = 20, 80
_LONGEST = 160
_UNFINISHED = ("in flight", "waiting", "interrupted", "unknown")
_WAITS = {
    "approval": "approval {}",
    "key": "the key {} to be settled",
    "sender": "the sender of the key {}",
    "signal": "signal {}",
    "timer": "a timer",
    "child": "child run {}",
    "limit": "room under the limit {}",
    "retry": "a retry of {}",
}
_ORIGINS = {
    "live": "",
    "original": "copied from the original",
    "key": "did not run, since its key was done",
    "settlement": "settled as done",
}


def waits(run: RunInfo) -> Iterator[str]:
    for wait in run.waiting_for:
        if wait.until and not wait.until.timestamp():
            yield "due now"
        else:
            until = f" until {text.moment(wait.until)}" if wait.until else ""
            yield f"waits for {_WAITS[wait.on].format(text.word(wait.ref))}{until}"


def draw(run: Timeline, *, abridge: bool, full: bool) -> None:
    longest = None if full else _LONGEST
    terminal.say(*(f"{name:<10}{fact}" for name, fact in _facts(run, longest) if fact), "")
    shown = _worth_showing(run.events) if abridge else None
    rows: list[terminal.Row] = []
    for keep, group in groupby(run.events, lambda event: shown is None or event.number in shown):
        events = list(group)
        if keep:
            rows += [_row(event, longest) for event in events]
        else:
            rows.append(f"... {text.count(len(events), 'event')} left out: --all, or --from {events[0].number}")
    terminal.table(["#", "AT", "KIND", "NAME", "STATUS", "TOOK", "DETAIL"], rows)


def _worth_showing(events: Sequence[Event]) -> set[int] | None:
    if len(events) <= _HEAD + _TAIL + 20:
        return None
    unfinished = [event for event in events if event.id and event.status in _UNFINISHED]
    return {event.number for event in (*events[:_HEAD], *unfinished, *events[-_TAIL:])}


def _facts(run: Timeline, longest: int | None) -> Iterator[tuple[str, str]]:
    yield "Run", text.word(run.id)
    yield "Status", run.status + ", set aside" * run.set_aside + ", blocked" * run.blocked
    yield from (("", wait) for wait in waits(run))
    yield "Detail", run.detail
    yield from _failure(run, longest)
    yield "Workflow", run.workflow or ""
    yield "Agent", text.cut(run.agent, longest)
    yield "Task", text.cut(run.task, longest)
    for name, value in (("Metadata", run.metadata), ("Input", run.input), ("Result", run.result)):
        yield name, "" if value is None else text.cut(text.value(value), longest)
    yield "Parent", text.word(run.parent) if run.parent else ""
    yield "Fork of", text.word(run.forked_from) if run.forked_from else ""
    yield "Forked by", (run.forked_by or "") + (f": {run.fork_reason}" if run.fork_reason else "")
    if run.forked_from and not run.attempts:
        yield from _what_a_fork_will_do(run)
    yield "Created", text.moment(run.created_at)
    yield "Updated", text.moment(run.updated_at)
    saved = f", with {text.count(run.tokens_saved, 'token')} saved by replay" if run.tokens_saved else ""
    yield "Attempts", f"{run.attempts}{saved}"
    yield "Tokens", f"{run.tokens:,}" if run.tokens else ""
    yield "Spent", str(run.spend or "")
    for approval in run.budget_approvals[0 if longest is None else -_HEAD :]:
        yield "Budget", _decision(approval, longest)
    shown = run.unreceived if longest is None else run.unreceived[:_HEAD]
    for signal in shown:
        payload = text.cut(text.value(signal.payload), longest)
        yield "Signal", f"{text.word(signal.name)} not received (id {text.word(signal.id)}): {payload}"
        fate = "" if run.status in ("succeeded", "cancelled") else ", and queued"
        yield "", f"sent by {signal.sent_by} at {text.moment(signal.sent_at)}{fate}"
    if left_out := len(run.unreceived) - len(shown):
        yield "", f"... and {left_out:,} more: --full"


def _failure(run: Timeline, longest: int | None) -> Iterator[tuple[str, str]]:
    if call := run.failed_call:
        yield "Failed in", f"{call.name} (#{call.number})" + (f", run {text.word(call.child)}" if call.child else "")
        for each in call.failed_tries[0 if longest is None else -_HEAD :] if len(call.failed_tries) > 1 else ():
            yield f"Try {each.number}", text.cut(each.error, longest)
    yield from (("", line) for line in run.traceback.split("\n"))


def _what_a_fork_will_do(run: Timeline) -> Iterator[tuple[str, str]]:
    yield "", "" if run.workflow else next_steps.CALLER_RESUMES
    yield "Effects", next_steps.EFFECTS_IN_A_FORK
    yield from (("", f"the key {text.word(effect.key)} is {effect.state}") for effect in run.original_effects)


def _row(event: Event, longest: int | None) -> list[str]:
    return [
        str(event.number),
        f"{event.at:%m-%d %H:%M:%S}",
        event.kind,
        "  " * event.depth + event.name,
        event.status,
        "" if event.seconds is None else text.length(event.seconds),
        "; ".join(filter(None, _details(event, longest))),
    ]


def _details(event: Event, longest: int | None) -> Iterator[str]:
    gist = _gist(event.reply) if event.reply and longest else ""
    if event.agent and event.status:
        yield f"agent {text.word(event.agent)}"
    if isinstance(event.arguments, dict):
        yield text.cut(text.call("", event.arguments), longest)
    if event.key:
        yield f"key {text.word(event.key)}"
    if event.child:
        yield f"run {text.word(event.child)}"
    if event.approval:
        yield _decision(event.approval, longest)
    if event.grant_id:
        yield f"under grant {event.grant_id}"
    yield _ORIGINS[event.origin]
    if event.tries > 1:
        yield f"try {event.tries}"
    if event.retry_at:
        yield f"next try at {text.moment(event.retry_at)}"
    if event.chunks:
        produced = "streamed" if event.status == "done" else "had produced"
        chunks = text.cut(gist or text.value(event.chunks), longest)
        yield f"{produced} {text.count(len(event.chunks), 'chunk')}: {chunks}"
    if event.result is not None and event.kind != "iteration":
        yield "-> " + text.cut(gist or text.value(event.result), longest)
    if event.input_tokens or event.output_tokens:
        yield f"{event.input_tokens:,}+{event.output_tokens:,} tokens"
    if event.kind == "attempt" and event.replayed:
        yield f"replayed {text.count(event.replayed, 'call')}"
    # A suspension's advice is stale once the run has moved on, and heads the page while it has not.
    if not (event.kind == "attempt" and event.status == "suspended" and longest):
        yield text.cut(event.detail or "", longest)


def _gist(reply: Reply) -> str:
    calls = (f"calls {call.name}({text.value(call.arguments)})" for call in reply.tool_calls)
    return "; ".join([text.value(reply.text)] * bool(reply.text) + list(calls))


def _decision(approval: Approval, longest: int | None) -> str:
    who = ", ".join(approval.approved_by) if approval.status == "approved" else approval.decided_by
    by = f" by {who}" if who else ""
    amended = f" with {text.cut(text.call('', approval.amended), longest)}" if approval.amended else ""
    reason = f": {text.cut(text.value(approval.reason), longest)}" if approval.reason else ""
    return f"approval {approval.id} {approval.status}{by}{amended}{reason}"
