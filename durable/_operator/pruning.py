"""Which finished runs may go, and deleting them.

A run stays while any run above it may yet ask for its result or undo its effects. Only its first parent is named in its
own stream, so the others are found by reading the runs that can still move. No run is held in memory whole.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import groupby

from durable._format.records import Ended, Pruned, Settled, Started
from durable._interrupts import holding
from durable._journal import behind, budgets, limits, names, run_tags, runs, wake_index
from durable._journal.audit import entries, trail
from durable._journal.backend import Backend
from durable._journal.stream import NAMES_PER_PAGE, listing, log
from durable._operator.base import signed

_MAY_RUN_AGAIN = run_tags.of("running", "interrupted", "suspended", "failed")
_FEW = 10


class Pruning:
    """One pass over a namespace, for the runs that finished before `cutoff`."""

    def __init__(self, backend: Backend, cutoff: float) -> None:
        self._backend = backend
        self._cutoff = cutoff
        self._awaited: dict[str, str] = {}

    def candidates(self) -> list[str]:
        finished = runs.listed(self._backend, run_tags.of(*runs.FINISHED), page=NAMES_PER_PAGE)
        return [each for each in finished if self._may_go(each)]

    def prune(self, run_ids: list[str], by: str | None) -> list[str]:
        """Tombstones come first and runs go last, so a crash leaves runs that are refused, and pruned next time."""
        store = self._backend.store
        limits.forget_old_starts(self._backend)
        closed = [run_id for run_id in run_ids if self._close(run_id, by)]
        for run_id, streams in groupby(self._signal_streams(set(closed)), names.run_in):
            trail.witness(self._backend, run_id)
            for stream in streams:
                store.delete(stream)
        return [run_id for run_id in closed if self._delete(run_id)]

    def _close(self, run_id: str, by: str | None) -> bool:
        """Write the tombstone, after which the run takes no attempt and no signal."""
        with holding(lambda: self._backend.hold(run_id)) as lease:
            summary = self._may_go(run_id) if lease else None
            if summary is None:
                return False
            tombstone = self._backend.stream(names.PRUNED + run_id)
            record = Pruned(at=self._backend.clock.time(), status=summary.status, **signed(by, ""))
            if self._backend.store.length(tombstone.name) or not tombstone.append(
                record, after=trail.enter(tombstone, record, entries.pruning(run_id, record))
            ):
                tombstone.records()
                tombstone.flush()
            return True

    def _signal_streams(self, run_ids: set[str]) -> Iterator[str]:
        """Any listing costs the file store a whole folder, so many runs share one."""
        prefixes = [names.SIGNAL] if len(run_ids) > _FEW else map(names.signals_of, run_ids)
        for prefix in prefixes:
            for under in ("", names.INDEX):
                found = (entry.stream for entry in listing(self._backend.store, under + prefix))
                yield from (stream for stream in found if names.run_in(stream) in run_ids)

    def _delete(self, run_id: str) -> bool:
        store = self._backend.store
        if not store.length(names.RUN + run_id):  # Another process is pruning too.
            return False
        named: set[str] = set()
        for record in self._backend.stream(names.RUN + run_id).walk():
            if isinstance(record, Started) and record.approval:
                named.add(names.APPROVAL + record.approval)
            elif isinstance(record, Ended):
                named.update(wake_index.streams_for(run_id, record.waits))
        trail.witness(self._backend, run_id)
        for stream in budgets.streams_of(self._backend, run_id):
            store.delete(stream)
        for stream in (*named, names.SUBMITTED + run_id, behind.stream_of(run_id), names.RUN + run_id):
            store.delete(stream)
        return True

    # What must stay

    def _may_go(self, run_id: str) -> runs.Summary | None:
        summary = runs.summary_of(self._backend, run_id)
        if summary is None or not self._is_old(summary):
            return None
        above = self._above(summary)
        if not all(map(self._is_old, above)):
            return None
        if key := self._awaited_key(run_id):
            log.warning("Run %r is kept: it failed, and %s", run_id, key)
            return None
        return None if any(self._awaited_key(each.id) for each in above) else summary

    def _is_old(self, summary: runs.Summary) -> bool:
        return summary.status in runs.FINISHED and summary.updated <= self._cutoff

    def _above(self, summary: runs.Summary) -> list[runs.Summary]:
        """The runs that have called this one, directly or not, as they stand now."""
        found: dict[str, runs.Summary | None] = {}
        pending = [*summary.opened.ancestors, *self._callers.get(summary.id, ())]
        while pending:
            if (run_id := pending.pop()) not in found:
                found[run_id] = runs.summary_of(self._backend, run_id)
                pending += self._callers.get(run_id, ())
        return list(filter(None, found.values()))

    @cached_property
    def _callers(self) -> dict[str, set[str]]:
        """For each child, its callers among the runs that can still move and the runs below those."""
        # Tags are listed one by one, so a run that changes its tag meanwhile can be missed by a single listing.
        seen = {each for _ in range(2) for each in runs.listed(self._backend, _MAY_RUN_AGAIN, page=NAMES_PER_PAGE)}
        callers, pending = defaultdict(set), list(seen)
        while pending:
            run_id = pending.pop()
            children = {call.child for call in self._calls(run_id) if call.child}
            for child in children:
                callers[child].add(run_id)
            pending += children - seen
            seen |= children
        return callers

    def _awaited_key(self, run_id: str) -> str:
        """Why a failed run may yet be resumed: what stands with one of its keys, or with a failed child's."""
        if run_id not in self._awaited:  # Each of a failed run's children asks.
            self._awaited[run_id] = next(self._awaited_keys(run_id), "")
        return self._awaited[run_id]

    def _awaited_keys(self, run_id: str) -> Iterator[str]:
        pending, seen = [run_id], {run_id}
        while pending:
            summary = runs.summary_of(self._backend, pending.pop())
            if summary is None or summary.status in ("succeeded", "cancelled"):
                continue
            for call in self._calls(summary.id):
                key = self._backend.key(call.key) if call.key else None
                if key and key.open:
                    yield f"its key {key.key!r} is {key.state}. Settle the key and resume the run, or cancel the run"
                elif key and isinstance(key.last, Settled) and key.last.at > self._cutoff:
                    yield f"its key {key.key!r} was settled too recently. Resume the run, or cancel it"
                if call.child and call.child not in seen:
                    seen.add(call.child)
                    pending.append(call.child)

    def _calls(self, run_id: str) -> Iterator[Started]:
        return (record for record in self._backend.stream(names.RUN + run_id).walk() if isinstance(record, Started))
