"""Telling the application that a person is needed: for an approval, or for a run in trouble.

A notice is due for as long as its stream has no `notified` record after its cause. That record is written only once
every hook has returned. So neither a crash nor a failing hook loses a notice, and a hook may get one twice.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any

from durable._errors import JournalCorrupt
from durable._format.records import Notified
from durable._journal import names, run_tags, runs, wake_index
from durable._journal.approvals import Request
from durable._journal.backend import Backend
from durable._journal.runs import Summary
from durable._journal.stream import log
from durable._journal.views import approval_info, run_info
from durable._model.runs import trouble

Callback = Callable[[Callable[[], Any]], Awaitable[Any]]
"""Calls a hook, and awaits it if it is async."""
Ask = Callable[..., Awaitable[Any]]
"""Calls a function that waits for the store."""


async def _tell(callback: Callback, hooks: Sequence[Callable[[Any], object]], news: object, failure: str) -> bool:
    try:
        for hook in hooks:
            await callback(lambda: hook(news))  # noqa: B023
    except Exception:
        log.exception("%s", failure)
        return False
    return True


# Approvals


async def tell_of_approval(callback: Callback, ask: Ask, backend: Backend, request: Request) -> None:
    failure = f"The on_approval hook failed. Approval {request.id} is parked all the same"
    if await _tell(callback, backend.approval_hooks, approval_info(request, backend.clock.time()), failure):
        await ask(_note_approval, backend, request)


def _note_approval(backend: Backend, request: Request) -> None:
    while not (request.notified or request.append(Notified(at=backend.clock.time()))):
        pass


def untold_approvals(backend: Backend) -> Iterator[Request]:
    """Less those whose run is held, since its attempt is about to tell of them. One that was told is read once."""
    pending = dict.fromkeys(entry.stream for entry in backend.store.tagged(names.PENDING_APPROVALS))
    told = backend.told_approvals = backend.told_approvals & pending.keys()
    for stream in (each for each in pending if each not in told):
        request = backend.request(stream.removeprefix(names.APPROVAL))
        if request.notified:
            told.add(stream)
        is_due = not (request.notified or request.decided or request.stream.losses)
        if is_due and request.parked and not backend.store.is_held(names.RUN + request.parked.run):
            yield request


# Runs


async def tell_of_trouble(callback: Callback, ask: Ask, backend: Backend, run_id: str) -> None:
    """The lease keeps two processes from telling at once. It is not the run's, so that a hook can retry the run."""
    lease = await ask(backend.hold_notice, run_id)
    if lease is None:
        return
    try:
        run = await ask(runs.summary_of, backend, run_id)
        if run and _is_untold(run):
            failure = f"The on_failure hook failed for run {run_id!r}, and will be called again"
            if await _tell(callback, backend.failure_hooks, run_info(run), failure):
                await ask(_note_trouble, backend, run)
    finally:
        await ask(lease.release)


def _note_trouble(backend: Backend, told: Summary) -> None:
    while (run := runs.summary_of(backend, told.id)) and run.ended and run.ended == told.ended and _is_untold(run):
        stream = backend.stream(names.RUN + run.id)
        stream.position = run.lines
        tag = run_tags.at_rest(run.ended, run.status, notified=True)
        new_tag = names.run_tag(tag, run.opened.at) if tag == run_tags.REPORTED else None
        if stream.append(Notified(at=backend.clock.time()), new_tag):
            return


def untold_trouble(backend: Backend) -> Iterator[str]:
    """The ids of the runs whose notice is due."""
    for run_id in maybe_in_trouble(backend, "failed", run_tags.UNKNOWN):
        try:
            if (run := runs.summary_of(backend, run_id)) and _is_untold(run):
                yield run_id
        except JournalCorrupt as error:
            log.warning("Run %r is left alone: %s", run_id, error)


def maybe_in_trouble(backend: Backend, *also: str) -> list[str]:
    """The ids of the runs that may be stuck, or are under these tags. Format 1 has no tag for a blocked run."""
    tags = (run_tags.DUE, "interrupted", run_tags.BLOCKED, run_tags.SET_ASIDE, *also)
    if not backend.is_indexed():
        return list(runs.listed(backend, (*tags, "suspended", "failed")))
    alarmed = [names.run_in(entry.stream) for entry in wake_index.due_alarms(backend)]
    return list(dict.fromkeys((*alarmed, *runs.listed(backend, tags))))


def _is_untold(run: Summary) -> bool:
    return bool(trouble(run.ended)) and not (run.notified or run.status == "cancelled" or run.opened.by_hand)
