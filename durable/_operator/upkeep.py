"""Pruning finished runs, and finding damage."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from durable._errors import NotFound
from durable._format.durations import Duration, seconds
from durable._format.lines import Damage
from durable._format.records import Accepted, Pruned, Settled, Started
from durable._interrupts import holding
from durable._journal import names, runs, signal_index
from durable._journal.stream import Stream, log
from durable._operator.base import Operator, signed

_PAGE = 1000


class Upkeep(Operator):
    def prune(self, older_than: Duration, *, dry_run: bool = False, by: str | None = None) -> list[str]:
        """Delete the runs that finished longer ago than this, with their approvals and signals. Returns their ids.

        Keys and standing grants are never deleted. A pruned id raises `RunPruned` from then on. A failed run that
        needs an unknown key in order to finish is kept, with its children, and a warning in the log names the key.
        """
        cutoff = self._now() - seconds(older_than, "age")
        old = [run_id for run_id in runs.listed(self._backend, runs.FINISHED) if self._prunable(run_id, cutoff)]
        return old if dry_run else [run_id for run_id in old if self._prune(run_id, cutoff, by)]

    def verify(self) -> list[Damage]:
        """Read every stream, and list the lines that are not whole records."""
        return [damage for stream in self._scanned("") for damage in stream.damage]

    def accept_loss(self, stream: str | None = None, *, by: str | None = None, reason: str = "") -> list[Damage]:
        """Record that the damage in one stream, or in all, is lost for good, so that its runs can go on.

        A key whose outcome was lost stays unknown, and a damaged standing grant stays void. Returns what was accepted.
        """
        if stream is not None and not self._backend.store.length(names.checked(stream, "stream", 2000)):
            raise NotFound(f"There is no stream {stream!r} in {self._backend}. To list the damage: durable verify")
        accepted = []
        for found in self._scanned(stream or ""):
            while stream in (None, found.name) and (losses := found.losses):
                record = Accepted(at=self._now(), damage=[loss.fingerprint for loss in losses], **signed(by, reason))
                if found.append(record, self._tag_after_loss(found.name)):
                    accepted += [replace(loss, accepted=True) for loss in losses]
                    break
                found.records()
        return accepted

    def _tag_after_loss(self, stream: str) -> str | None:
        """The lost line may be the one that closed the stream, which must then be listed as open again."""
        if stream.startswith(names.RUN) and (run := runs.summary_of(self._backend, stream.removeprefix(names.RUN))):
            return None if run.ended and run.ended.set_aside else names.run_tag(run.status, run.opened.at)
        if stream.startswith(names.APPROVAL):
            request = self._backend.request(stream.removeprefix(names.APPROVAL))
            return names.approval_tag(request.parked.at) if request.parked and not request.decided else None
        return names.OPEN_KEYS if stream.startswith(names.KEY) else None

    def _scanned(self, prefix: str) -> Iterator[Stream]:
        after = ""
        while page := self._backend.store.streams(prefix, after=after, limit=_PAGE):
            for listed in page:
                stream = self._backend.stream(listed.stream)
                for _ in stream.scan():
                    pass
                yield stream
            after = page[-1].stream

    def _prunable(self, run_id: str, cutoff: float) -> runs.Summary | None:
        summary = runs.summary_of(self._backend, run_id)
        if summary is None or summary.status not in runs.FINISHED or summary.updated > cutoff:
            return None
        # A parent that can still run may yet ask for this child's result.
        above = (runs.summary_of(self._backend, ancestor) for ancestor in summary.opened.ancestors)
        done = all(run is None or (run.status in runs.FINISHED and run.updated <= cutoff) for run in above)
        if not done:
            return None
        if key := self._awaited_key(run_id, cutoff):
            log.warning("Run %r is kept: it failed, and %s", run_id, key)
            return None
        return None if any(self._awaited_key(each, cutoff) for each in summary.opened.ancestors) else summary

    def _awaited_key(self, run_id: str, cutoff: float) -> str | None:
        """Why a failed run may yet be resumed: what stands with one of its keys, or with a failed child's."""
        backend, pending, seen = self._backend, [run_id], set()
        while pending:
            seen.add(each := pending.pop())
            summary = runs.summary_of(backend, each)
            if summary is None or summary.status in ("succeeded", "cancelled"):
                continue
            calls = [record for record in backend.stream(names.RUN + each).records() if isinstance(record, Started)]
            for key in map(backend.key, dict.fromkeys(call.key for call in calls if call.key)):
                if key.open:
                    return f"its key {key.key!r} is {key.state}. Settle the key and resume the run, or cancel the run"
                if isinstance(key.last, Settled) and key.last.at > cutoff:
                    return f"its key {key.key!r} was settled too recently. Resume the run, or cancel it"
            pending += {call.child for call in calls if call.child} - seen
        return None

    def _prune(self, run_id: str, cutoff: float, by: str | None) -> bool:
        backend = self._backend
        with holding(lambda: backend.hold(run_id)) as lease:
            summary = self._prunable(run_id, cutoff) if lease else None
            if summary is None:
                return False
            # The tombstone first and the run last, so that a crash leaves a run that is refused, and pruned next time.
            backend.stream(names.PRUNED + run_id).append(
                Pruned(at=self._now(), status=summary.status, **signed(by, ""))
            )
            belongings = runs.belongings(backend, run_id, runs.load(backend, run_id)[1])
            belongings.append(names.SUBMITTED + run_id)
            for name in [*belongings, *signal_index.streams_of(backend.store, run_id), names.RUN + run_id]:
                backend.store.delete(name)
            return True
