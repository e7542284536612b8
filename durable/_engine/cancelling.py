"""Stopping a run from outside it: for good, or until its parent calls it again."""

from __future__ import annotations

from msgspec import structs

from durable._engine import context, opening
from durable._errors import RunBusy
from durable._format.records import CancelAsked, Ended
from durable._interrupts import holding
from durable._journal import names, run_tags, runs, signals, wake_index
from durable._journal.audit import entries, trail
from durable._journal.backend import Backend


def cancel(backend: Backend, run_id: str, record: CancelAsked, *, by_a_person: bool = False) -> bool:
    """Cancel a run and its children. `False` if it has succeeded."""
    stream, history = runs.load(backend, run_id)
    after: tuple[str, ...] = ()
    while history.run.cancel is None or history.run.status == "succeeded":
        if history.run.status == "succeeded" or not stream.position:
            stream.flush()
            return False
        if by_a_person and not after:
            after = trail.enter(stream, record, entries.cancellation(run_id, record))
        # It goes in the run's own stream, so the holder's next write runs into it and no step pays to poll.
        tag = names.run_tag(run_tags.DUE, history.run.created) if history.run.ended else None
        if stream.append(record, tag, after):
            break
        before = stream.position
        history.load(stream.scan())
        if stream.position == before:
            raise RunBusy(f"Run {run_id!r} changed while it was being cancelled. Try again.")
    stream.flush()
    for attempt in list(context.attempts):
        if attempt.run_id == run_id:
            attempt.writer.expect_news()
    runs.withdraw_approvals(backend, runs.approvals_of(backend, run_id, history), "The run was cancelled.")
    for child in runs.own_children(backend, run_id, history.children):
        cancel(backend, child.id, record)
    opening.close_bracket(backend, run_id)
    if not backend.store.is_held(stream.name):  # A holder does this when it stops.
        signals.log_unreceived(backend, run_id, "cancelled")
    return True


def hold_back(backend: Backend, run_id: str) -> None:
    """Keep recovery from carrying on a child, and its children, that the parent no longer waits for."""
    with holding(lambda: backend.hold(run_id)) as lease:
        if lease is None:
            return
        stream, history = runs.load(backend, run_id)
        run, now = history.run, backend.clock.time()
        if run.status in runs.FINISHED or (run.ended and run.ended.cut) or not stream.position:
            return
        # The children go first, so that a crash in between leaves this to be done again.
        for child in runs.own_children(backend, run_id, history.children):
            hold_back(backend, child.id)
        ended = run.ended or Ended(at=now, attempt=run.attempts, status="interrupted")
        ended = structs.replace(ended, at=now, cut=True, detail=runs.CUT_BY_PARENT)
        while not stream.append(ended, names.run_tag(run_tags.DUE, run.created)):
            before = stream.position
            if history.load(stream.scan()).run.ended != run.ended or history.run.cancel or stream.position == before:
                return
        wake_index.put_to_rest(backend, run_id, flushed=stream.position)
