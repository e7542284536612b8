"""Pruning finished runs, and finding damage."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from durable._errors import NotFound
from durable._format.durations import Duration, seconds
from durable._format.lines import Damage
from durable._format.records import Accepted, Claimed, Parked
from durable._journal import names, run_tags, runs, wake_index
from durable._journal.audit import entries, trail
from durable._journal.stream import Stream, listing
from durable._operator.base import Operator, signed
from durable._operator.pruning import Pruning


class Upkeep(Operator):
    def prune(self, older_than: Duration, *, dry_run: bool = False, by: str | None = None) -> list[str]:
        """Delete the runs that finished longer ago than this, with their approvals and signals. Returns their ids.

        Keys, standing grants and the audit stay. A pruned id raises `RunPruned` from then on. A failed run that
        needs an unknown key in order to finish is kept, with its children, and a warning in the log names the key.
        So is any run that an unfinished run has called.
        """
        pruning = Pruning(self._backend, self._now() - seconds(older_than, "age"))
        old = pruning.candidates()
        return old if dry_run else pruning.prune(old, by)

    def verify(self) -> list[Damage]:
        """Read every stream, and list the lines that are not whole records."""
        return [damage for stream in self._scanned("") for damage in stream.damage]

    def accept_loss(self, stream: str | None = None, *, by: str | None = None, reason: str = "") -> list[Damage]:
        """Record that the damage in one stream, or in all, is lost for good, so that its runs can go on.

        A key whose outcome was lost stays unknown, and a damaged standing grant stays void. Returns what was accepted.
        """
        if stream is not None and not self._backend.store.length(names.checked(stream, "stream", 2000)):
            raise NotFound(f"There is no stream {stream!r} in {self._backend}. To list the damage: durable verify")
        accepted, has_losses = [], False
        for found in self._scanned(stream or ""):
            while stream in (None, found.name) and (losses := found.losses):
                record = Accepted(at=self._now(), damage=[loss.fingerprint for loss in losses], **signed(by, reason))
                if self._accept(found, record):
                    accepted += [replace(loss, accepted=True) for loss in losses]
                    break
                found.records()
            if stream in (None, found.name) and any(damage.accepted for damage in found.damage):
                found.flush()
                has_losses = True
        # A lost line may have ended a wait, or have been all that named the run which waits.
        if (accepted or has_losses) and self._backend.is_indexed():
            wake_index.build(self._backend)
        return accepted

    def _accept(self, stream: Stream, record: Accepted) -> bool:
        name = stream.name
        entry = entries.acceptance(name, self._names_the_run(name), record)
        logs = trail.enter(stream, record, entry)
        if name in logs:  # The damage is in the audit itself, which has just grown.
            stream.records()
        if not stream.append(record, self._tag_after_loss(name), logs):
            return False
        # No prune knows this stream to be a run's, and yet it may go.
        if not entry.run:
            trail.witness(self._backend, entry.run)
        return True

    def _names_the_run(self, stream: str) -> Parked | Claimed | None:
        if stream.startswith(names.APPROVAL):
            return self._backend.request(stream.removeprefix(names.APPROVAL)).parked
        return self._backend.key(stream.removeprefix(names.KEY)).claim if stream.startswith(names.KEY) else None

    def _tag_after_loss(self, stream: str) -> str | None:
        """The lost line may be the one that closed the stream, which must then be listed as open again."""
        if stream.startswith(names.RUN) and (run := runs.summary_of(self._backend, stream.removeprefix(names.RUN))):
            return names.run_tag(run_tags.DUE if run.ended else "running", run.opened.at)
        if stream.startswith(names.APPROVAL):
            request = self._backend.request(stream.removeprefix(names.APPROVAL))
            parked = None if request.decided else request.parked
            return names.approval_tag(parked.at, request.expires) if parked else None
        return names.OPEN_KEYS if stream.startswith(names.KEY) else None

    def _scanned(self, prefix: str) -> Iterator[Stream]:
        for listed in listing(self._backend.store, prefix):
            stream = self._backend.stream(listed.stream)
            for _ in stream.walk():
                pass
            yield stream
