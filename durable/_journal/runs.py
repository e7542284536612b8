"""How a run stands, from the two ends of its stream, and whether it can move."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from heapq import merge

from durable._errors import NotFound, RunCancelled, RunPruned
from durable._format.records import (
    Accepted,
    Bounds,
    CancelAsked,
    Decided,
    Ended,
    Failed,
    Input,
    Notified,
    Opened,
    Status,
    Wait,
)
from durable._journal import budgets, limits, names, run_tags
from durable._journal.access import Access
from durable._journal.stream import Stream, backwards, records_in
from durable._model.history import History
from durable.store import Listed

FINISHED: tuple[Status, ...] = ("succeeded", "failed", "cancelled")
OPEN_TAGS = run_tags.of("running", "interrupted", "suspended")
CUT_BY_PARENT = "Its parent cut it short, so only its parent carries it on."
_PAGE = 200
declared_bounds: dict[str, Bounds] = {}
"""What the code in this process allows each workflow, so that a deploy which raises a limit speeds up its queue."""


@dataclass
class Summary:
    id: str
    opened: Opened
    status: Status
    updated: float
    ended: Ended | None
    cancelling: bool
    lines: int = 0
    """The length of its stream when this was read."""
    notified: bool = False
    """The `on_failure` hooks know how it ended."""
    failed_try: Failed | None = None
    """Its last record, if that is a try which another will follow."""

    @property
    def may_have_a_budget(self) -> bool:
        return self.id in self.opened.budgets or bool(self.ended and self.ended.budgeted)

    @property
    def is_stuck(self) -> bool:
        return bool(self.ended and (self.ended.diverged or self.ended.set_aside)) and self.status != "cancelled"


def summary_of(backend: Access, run_id: str) -> Summary | None:
    store, name = backend.store, names.RUN + run_id
    first = store.read(name, 0, 1)
    if not first:
        return None
    opened = next((record for record in records_in(first[0], name, 0) if isinstance(record, Opened)), None)
    if opened is None:
        opened = next((each for each in Stream(store, name).walk() if isinstance(each, Opened)), stand_in(run_id))
    # Asked before the end is read: a holder writes its end record and only then lets go.
    status: Status = "running" if store.is_held(name) else "interrupted"
    updated, cancelled, notified, ended = 0.0, False, False, None
    lines, failed_try = store.length(name), None
    for record in backwards(store, name, lines):
        if isinstance(record, Notified):
            notified = True
            continue
        updated = updated or record.at
        cancelled |= isinstance(record, CancelAsked)
        if not isinstance(record, CancelAsked | Accepted | Input):  # These can come between attempts.
            ended = record if isinstance(record, Ended) else None
            failed_try = record if isinstance(record, Failed) and record.retrying else None
            break
    if ended:
        status = "cancelled" if cancelled and ended.status != "succeeded" else ended.status
    elif status == "interrupted" and (opened.by_hand or store.is_held(name)):
        status = "running"
    cancelling = status == "cancelled" or (cancelled and not ended)
    return Summary(
        run_id,
        opened,
        status,
        updated,
        ended,
        cancelling,
        lines,
        notified or bool(ended and ended.notified),
        failed_try,
    )


def existing(backend: Access, run_id: str) -> Summary:
    require_not_pruned(backend, names.checked(run_id, "run id"))
    summary = summary_of(backend, run_id)
    if summary is None:
        raise NotFound(f"There is no run {run_id!r} in {backend}. To list them: durable runs")
    return summary


def require_not_pruned(backend: Access, run_id: str) -> None:
    if backend.store.read(names.PRUNED + run_id, 0, 1):
        raise RunPruned(
            f"Run {run_id!r} finished and was pruned. Starting it afresh could repeat its effects, so use a new id."
        )


def load(backend: Access, run_id: str) -> tuple[Stream, History]:
    stream = backend.stream(names.RUN + run_id)
    return stream, History().load(stream.scan())


def input_of(backend: Access, run_id: str) -> Input | None:
    name = names.RUN + run_id
    opening = (record for line in backend.store.read(name, 1, 1) for record in records_in(line, name, 1))
    return next((record for record in opening if isinstance(record, Input)), None) or load(backend, run_id)[1].run.input


def stand_in(run_id: str) -> Opened:
    """For a run whose first record is damaged."""
    return Opened(at=0.0, root=run_id, seed="")


def listed(backend: Access, tags: tuple[str, ...], after: Summary | None = None, page: int = _PAGE) -> Iterator[str]:
    """The ids of the runs under these tags, the newest first. A tag is a hint, which the run's stream overrules."""

    def under(tag: str) -> Iterator[tuple[str, str]]:
        cursor = Listed(names.run_tag(tag, after.opened.at), names.RUN + after.id) if after else None
        while True:
            found = backend.store.tagged(f"{names.RUN}{tag}/", after=cursor, limit=page)
            yield from ((entry.tag.rpartition("/")[2], entry.stream) for entry in found)
            if len(found) < page:
                return
            cursor = found[-1]

    last = None
    for _, stream in merge(*map(under, tags)):
        if stream != last:
            yield stream.removeprefix(names.RUN)
        last = stream


def can_move(backend: Access, run_id: str, status: Status, ended: Ended | None) -> bool:
    if ended and (ended.set_aside or ended.cut):
        return False
    if status == "suspended" and ended:
        return any(is_over(backend, run_id, wait) for wait in ended.waits)
    return status == "interrupted"


def is_over(backend: Access, run_id: str, wait: Wait) -> bool:
    now = backend.clock.time()
    if wait.until is not None and now >= wait.until:
        return True
    match wait.on:
        case "approval":
            request = backend.request(wait.ref)
            return request.decided is not None or request.parked is None or request.overdue(now)
        case "key":
            return not backend.key(wait.ref).open
        case "sender":
            return backend.key(wait.ref).state != "running"
        case "signal" if wait.passed is not None:
            return _has_more(backend, names.signals_of(run_id) + wait.ref, wait.passed)
        case "signal":
            return bool({signal.id for signal in backend.signals(run_id, wait.ref)[1]} - set(wait.seen))
        case "limit":
            return limits.has_room(backend, wait.ref, bounds_of(wait))
        case "child":
            child = summary_of(backend, wait.ref)
            if child is None or child.status in FINISHED:
                return True
            is_cut = bool(child.ended and child.ended.cut)
            can_go_on = is_cut or can_move(backend, child.id, child.status, child.ended)
            return can_go_on and not backend.store.is_held(names.RUN + child.id)
    return False


def bounds_of(wait: Wait) -> Bounds:
    """What a queued run must find room in."""
    bounds = declared_bounds.get(wait.workflow, wait.bounds) or Bounds()
    return bounds if wait.is_start else Bounds(slots=bounds.slots)


def _has_more(backend: Access, stream: str, position: int) -> bool:
    """A blank line only changed the stream's tag."""
    while lines := backend.store.read(stream, position, 2):
        if any(line.strip() for line in lines):
            return True
        position += len(lines)
    return False


def withdraw_approvals(backend: Access, approval_ids: Iterable[str], reason: str) -> None:
    """No call will ever read these, so nobody should be asked."""
    for approval_id in list(approval_ids):
        request = backend.request(approval_id)
        if not request.stream.losses:  # Even one not yet parked, which a frozen holder could still write.
            stands = request.decide(Decided(at=backend.clock.time(), verdict="withdrawn", reason=reason))
            if stands.verdict == "withdrawn":
                request.stream.flush()


def approvals_of(backend: Access, run_id: str, history: History) -> list[str]:
    """The ids of those that may be pending: its gates', and its budget's."""
    for_budget = budgets.Ledger(backend, run_id).refresh().balance.approval if run_id in history.run.budgets else ""
    return [*history.approvals.calls, *filter(None, [for_budget])]


def belongings(backend: Access, run_id: str, history: History) -> list[str]:
    """The streams of a run's approvals, budget and signals. Its keys belong to the namespace."""
    approvals = [names.APPROVAL + each for each in history.approvals.calls]
    approvals += budgets.streams_of(backend, run_id)
    return approvals + [entry.stream for entry in backend.store.streams(names.signals_of(run_id))]


def own_children(backend: Access, run_id: str, child_ids: Iterable[str]) -> list[Summary]:
    """A child belongs to the run that first called it."""
    found = (summary_of(backend, child_id) for child_id in list(child_ids))
    return [child for child in found if child and child.opened.ancestors[:1] == [run_id]]


def cancelled(run_id: str, record: CancelAsked) -> RunCancelled:
    reason = f": {record.reason!r}" if record.reason else ""
    return RunCancelled(f"Run {run_id!r} was cancelled by {record.by!r}{reason}. Use a new run id to start again.")
