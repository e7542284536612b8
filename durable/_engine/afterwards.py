"""What follows the end of an attempt. The end is on record, so no failure here may change what the caller gets."""

from __future__ import annotations

from durable._engine import context
from durable._engine.attempt import Attempt
from durable._engine.plan import Admitted
from durable._errors import JournalCorrupt, StoreError
from durable._format.records import Ended
from durable._journal import notices, run_tags, runs, signals, wake_index
from durable._journal.backend import Backend
from durable._journal.stream import log
from durable._scheduler.drivers import Driver


def let_go(attempt: Attempt, ended: Ended | None) -> None:
    """Release the run, and then look once more at what it waits for, or at the signals that it leaves."""
    attempt.release_unless_sending()
    try:
        if ended and run_tags.at_end(ended) == run_tags.DUE:
            wake_index.put_to_rest(attempt.backend, attempt.run_id, flushed=attempt.stream.position)
        elif ended and ended.status in runs.FINISHED and not ended.diverged:
            signals.log_unreceived(attempt.backend, attempt.run_id, ended.status)
        if isinstance(attempt.lease, Admitted):
            attempt.lease.has_ended()
    except (StoreError, JournalCorrupt) as error:
        log.warning("The end of run %r is recorded, but its waits and signals were not read: %s", attempt.run_id, error)


async def tell_of_trouble(io: Driver, backend: Backend, run_id: str) -> None:
    try:
        with context.outside_the_run(None):
            await notices.tell_of_trouble(io.callback, io.blocking, backend, run_id)
    except (StoreError, JournalCorrupt) as error:
        log.warning("The on_failure hooks for run %r are left to the next recovery: %s", run_id, error)
