"""What the records of a run add up to: the calls that a new attempt must replay, scope by scope.

It is a pure fold over the run's lines. An attempt goes on folding its own records, so what it sees after a write is
what the next attempt would read.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from durable._format.lines import Damage, version_of
from durable._format.records import (
    NULL,
    Abandoned,
    Began,
    CallRecord,
    Chunk,
    Compensating,
    Disowned,
    Drifted,
    Ended,
    Failed,
    Marked,
    Outcome,
    Record,
    Ref,
    Returned,
    Started,
    Voided,
)
from durable._model import calls, runs
from durable._model.calls import EFFECT_KINDS, Entry, Past, unpacked
from durable._model.repeats import Repeats
from durable._model.tools import UnfinishedTools


class Unanswered(NamedTuple):
    """How a keyless effect came to give the run no result."""

    failed: bool
    """The run saw it fail, as opposed to dying in it."""
    step: Failed | None = None
    """It finished, but the step around it then failed. Only a repeat of that step is asking for it again."""


class History:
    def __init__(self) -> None:
        self.run = runs.RunState()
        self.outcomes = 0
        """The position of the last outcome or chunk."""
        self.scopes: dict[str, dict[str, Entry]] = {}
        """The calls of each scope, in the order of their first records."""
        self.drifted: dict[str, str] = {}
        self.disowned: set[str] = set()
        self.marks: dict[str, Marked] = {}
        self.compensating: dict[str, Compensating] = {}
        self.abandoned: dict[str, Abandoned] = {}
        self.approvals = Repeats()
        """Every approval that a gate parked. Nothing voids these, so a denial outlives its call."""
        self.keyless = Repeats()
        """By key, the keyless effects that never gave the run a result."""
        self.unanswered: dict[str, Unanswered] = {}
        self.tools = UnfinishedTools()
        self.children: dict[str, Started] = {}
        self.received: dict[str, tuple[str, list[str]]] = {}
        """The name and ids of the signals that each call got."""
        self.has_identical_calls = False
        self.has_branches = False
        self.has_reopened = False
        self.began_in_format_1 = False
        self.first_retry: int | None = None
        """The position of the earliest failure that ended an attempt and was reopened."""
        self.gone_past: set[str] = set()
        """The abandoned blocks and cut streams after which the run has made another call."""
        self._left_at: dict[str, int] = {}
        """The position of each abandoned block and cut stream, until the run makes another call."""
        self._cut_streams: set[Ref] = set()
        self._after_failures: list[range] = []
        self._began_a_retry: set[str] = set()
        """The calls that a later attempt made before its first outcome, which their positions do not show."""
        self._reopened_in_lane: dict[str, dict[str, None]] = {}
        self._first_old_wait: int | None = None
        self.last_call = ""
        self.after_loss: set[str] = set()
        """The first call of each scope after a damaged line. The lost record may have come just before it."""
        self._seen_since_loss: set[str] | None = None
        self._trying: set[Ref] = set()
        self._scope_of: dict[str, str] = {}

    def load(self, items: Iterable[tuple[Record, bytes] | Damage]) -> History:
        for item in items:
            if isinstance(item, Damage):
                self._seen_since_loss = set()
            else:
                self.apply(*item)
        return self

    def apply(self, record: Record, line: bytes | None = None) -> None:
        if isinstance(record, CallRecord):
            is_new = self.has_reopened and record.id not in self.scopes.get(record.scope, ())
            self._call(record, line)
            if is_new:
                self._note_after_reopening(record)
            self.outcomes += type(record) is not Started
        elif isinstance(record, Chunk):
            self.outcomes += 1
            self._chunk(record)
        elif isinstance(record, Voided):
            self._void(record)
        elif isinstance(record, Marked):
            self.marks[record.id] = record
        elif isinstance(record, Drifted):
            self.drifted[record.id] = record.recorded
        elif isinstance(record, Disowned):
            self.disowned.add(record.id)
            self._let_go((record.scope, record.id))
        elif isinstance(record, Compensating):
            self.compensating[record.id] = record
            self.abandoned.pop(record.id, None)
        elif isinstance(record, Abandoned) and record.carried_on:
            self.abandoned.pop(record.id, None)
        elif isinstance(record, Abandoned):
            self.abandoned[record.id], self._left_at[record.id] = record, self.outcomes
        else:
            self._bracket(record)

    def apply_without_value(self, record: Returned | Chunk) -> None:
        """For a call that this attempt cannot come to replay, so that a long run does not keep every result."""
        if isinstance(record, Returned) and self._is_needed_later(record):
            self.apply(replace(record, value=NULL))
        else:
            if isinstance(record, Returned):
                self._note_call(record)
            self.outcomes += 1
            self.last_call = record.id

    def _is_needed_later(self, record: Returned) -> bool:
        is_counted = record.usage and self.run.opened and self.run.opened.ancestors  # A parent is told of its tokens.
        return bool(record.signal or is_counted or record.id in self.scopes.get(record.scope, ()))

    # Questions

    def past(self, ref: Ref) -> Past | None:
        entry = self.scopes.get(ref[0], {}).get(ref[1])
        return unpacked(entry) if entry else None

    def within(self, scope: str) -> Iterator[Past]:
        """Every call nested in a scope, at any depth, less those that only returned."""
        for call, entry in list(self.scopes.get(scope, {}).items()):
            if isinstance(entry, Past):
                yield entry
            yield from self.within(call)

    def holds_effect(self, past: Past) -> bool:
        return any(each.latest.kind in EFFECT_KINDS for each in (past, *self.within(past.id)))

    def follows_a_failure(self, past: Past) -> bool:
        """Whether it was recorded between a failure and the end of the attempt that the failure ended."""
        is_within = any(past.recorded_after in positions for positions in self._after_failures)
        return is_within and past.id not in self._began_a_retry

    def is_left_behind(self, started: Started) -> bool:
        """Whether the run has gone on without this call's result, or that of a call around it."""
        call = started.id
        while call in self._scope_of:
            past = self.past((self._scope_of[call], call))
            if past and past.outcome:
                return isinstance(past.outcome, Failed) or call != started.id
            call = self._scope_of[call]
        return False

    # The fold

    def _bracket(self, record: Record) -> None:
        self.run = runs.after(self.run, record)
        if isinstance(record, Ended) and (record.status == "suspended" or record.diverged) and not record.cut_bodies:
            for past in filter(None, map(self.past, self._trying)):
                # A try that stopped to wait neither failed nor was killed.
                self._put(replace(past, tries=max(past.tries - 1, 0), paused=not record.diverged))
        if isinstance(record, Ended) and self._first_old_wait is not None:
            self._after_failures.append(range(self._first_old_wait, self.outcomes + 1))
            self._first_old_wait = None
        if isinstance(record, Ended) and (record.status == "interrupted" or record.cut_bodies):
            self.reopen_cut_streams()
        if isinstance(record, Began | Ended):
            self.tools.next_attempt()
            self._trying.clear()
            self._cut_streams.clear()

    def reopen_cut_streams(self) -> None:
        """The attempt never ended by itself, so those after which it made no call count as interrupted.

        What cut them may have ended the process too, and a replay that has given out chunks cannot start again.
        """
        for past in filter(None, map(self.past, self._cut_streams)):
            if past.was_cut and past.id in self._left_at:
                self._put(self._reopened(past))

    def _call(self, record: CallRecord, line: bytes | None) -> None:
        scope = self.scopes.get(record.scope)
        if scope is None:
            scope = self.scopes[record.scope] = {}
        call = self.last_call = record.id
        if self._seen_since_loss is not None and self.run.ended:  # The lost line began another attempt.
            self.run = replace(self.run, ended=None)
        if self.tools.starts or type(record) is Started:
            self.tools.apply(record)
        known = scope.get(call)
        if known is None and (record.unordered or self._left_at):
            self._note_call(record)
        if known is None and self._seen_since_loss is not None and not record.unordered:
            if record.scope not in self._seen_since_loss:
                self.after_loss.add(call)
            self._seen_since_loss.add(record.scope)
        if self.run.crashes and type(record) is Returned:
            self.run = runs.progressed(self.run)
        if line and known is None and calls.stays_a_line(record):
            scope[call] = (self.outcomes + 1, line)
            return
        before = unpacked(known) if known else None
        if before and (before.optional or before.movable):
            del scope[call]  # It is being made anew, so it takes a new place in its lane.
        past = calls.after(before, record, self.outcomes)
        if line and isinstance(record, Started) and version_of(line) == 1:
            past = self._old_start(past, record)
        scope[call] = past
        self.has_identical_calls |= record.identical
        if past.chunks and past.was_cut:
            self._cut_streams.add((record.scope, call))
            self._left_at[call] = past.position
        if isinstance(record, Started):
            self._started(record)
        else:
            self._finished(record)
        if past.started and past.started.keyless:
            self._note_keyless(past.started, record)
        if call in self.disowned:  # It was in flight when it was disowned.
            self._let_go((record.scope, call))

    def _note_after_reopening(self, first: CallRecord) -> None:
        """A new call may be the correction of a reopened effect, which must then never run in front of it."""
        if self._after_failures and self.outcomes in self._after_failures[-1]:
            self._began_a_retry.add(first.id)
        scope, waiting = self.scopes[first.scope], self._reopened_in_lane.get(first.scope, {})
        for call in () if first.unordered else list(waiting):
            if call in scope and unpacked(scope[call]).reopened:
                scope[call] = scope.pop(call)
            else:
                del waiting[call]

    def _let_go(self, ref: Ref) -> None:
        """A disowned step is made again. One that holds an effect stays required, so that the effect is not."""
        past = self.past(ref)
        if past and not self.holds_effect(past):
            self._put(replace(past, optional=True))

    def _note_call(self, first: CallRecord) -> None:
        self.has_branches |= first.unordered
        for block, position in list(self._left_at.items()):
            if self.outcomes - first.behind >= position and getattr(first, "how", "") != "cancelled":
                self.gone_past.add(block)
                del self._left_at[block]

    def _old_start(self, past: Past, record: Started) -> Past:
        """Format 1 let branches go on past a waiting call, even those queued behind it, as they do past a failure."""
        self.began_in_format_1 = True
        if not (self.has_branches and (record.approval or record.kind in ("sleep", "signal", "child"))):
            return past
        if self._first_old_wait is None:
            self._first_old_wait = self.outcomes
        return replace(past, retried=True)

    def _started(self, record: Started) -> None:
        self._scope_of[record.id] = record.scope
        if record.tries or record.approval in self.approvals.calls:  # The first with an approval only parks.
            self._trying.add((record.scope, record.id))
        if record.approval and record.approval not in self.approvals.calls:
            self.approvals.add(record.approval, record)
        if record.child:
            self.children[record.child] = record
            self.abandoned.pop(record.id, None)

    def _finished(self, record: CallRecord) -> None:
        self._trying.discard((record.scope, record.id))
        if isinstance(record, Failed) and record.retrying:
            self._prepare_another_try(record.id, record.reopens)
            return
        if isinstance(record, Failed):
            for started in self._finished_keyless(record.id):
                self._set_unanswered(started, Unanswered(True, record))
        if isinstance(record, Returned):
            self.abandoned.pop(record.id, None)  # A child that was cut has been carried on to its end.
        if isinstance(record, Returned) and record.signal:
            ids = [record.signal] if isinstance(record.signal, str) else record.signal
            self.received[record.id] = (record.name, ids)
        elif isinstance(record, Outcome):
            self.received.pop(record.id, None)

    def _chunk(self, record: Chunk) -> None:
        past = None if record.name else self.past((record.scope, record.id))  # No replay reads a preview.
        if past and past.chunks is not None:
            past.chunks.append((self.outcomes, bytes(record.value)))
        elif past:
            self._put(replace(past, chunks=[(self.outcomes, bytes(record.value))]))

    def _put(self, past: Past) -> None:
        self.scopes[past.latest.scope][past.id] = past

    # Keyless effects

    def _note_keyless(self, started: Started, latest: CallRecord) -> None:
        if isinstance(latest, Returned):
            self.keyless.discard(started.key)
        elif isinstance(latest, Failed) or started.key not in self.keyless.calls:
            self._set_unanswered(started, Unanswered(isinstance(latest, Failed)))

    def _set_unanswered(self, started: Started, how: Unanswered) -> None:
        self.unanswered[started.key] = how
        self.keyless.add(started.key, started)

    def _finished_keyless(self, scope: str) -> list[Started]:
        finished = (past.started for past in self.within(scope) if isinstance(past.outcome, Returned))
        return [started for started in finished if started and started.keyless]

    # Trying again

    def _prepare_another_try(self, scope: str, ending: list[Ref], effect_follows: bool = False) -> bool:
        """Make the nested calls optional and reopen their failures. Says whether any was reopened.

        A failure that was caught and led to an effect stays, since another path could repeat that effect.
        """
        pasts = list(map(unpacked, self.scopes.get(scope, {}).values()))
        effects = {place for place, past in enumerate(pasts) if self.holds_effect(past)}
        last_effect = max(effects, default=-1)
        any_reopened = False
        for place, past in enumerate(pasts):
            led_to_effect = (scope, past.id) not in ending and (effect_follows or last_effect > place)
            if any_reopened or place not in effects:
                past = replace(past, optional=True)
            if isinstance(past.outcome, Failed) and not led_to_effect:
                past, any_reopened = self._reopened(past), True
            self._put(past)
            if past.outcome is None:
                any_reopened |= self._prepare_another_try(past.id, ending, led_to_effect)
        return any_reopened

    def _void(self, record: Voided) -> None:
        failures = [past for past in map(self.past, record.reopens) if past and past.outcome]
        if failures:
            first = min(past.position for past in failures)
            self.first_retry = min(first, self.first_retry or first)
            self._after_failures.append(range(first, self.outcomes + 1))
        for past in failures:
            self._put(self._reopened(past))
        for past in filter(None, map(self.past, record.loosens)):
            self._put(replace(past, movable=True) if record.in_order else replace(past, optional=True))
        for scope, call in record.supersedes:
            self.scopes.get(scope, {}).pop(call, None)
            self._forget(call)

    def _reopened(self, past: Past) -> Past:
        for started in self._finished_keyless(past.id):  # These will be replayed, and not asked for again.
            self.keyless.discard(started.key)
        self.has_reopened = True
        if past.is_in_lane and self.holds_effect(past):
            self._reopened_in_lane.setdefault(past.latest.scope, {})[past.id] = None
        return calls.reopened(past)

    def _forget(self, call: str) -> None:
        self.received.pop(call, None)
        for nested in self.scopes.pop(call, ()):
            self._forget(nested)
