"""The `RunJournal`."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from durable._errors import AlreadyDecided, JournalCorrupt, RunBusy, StoreError, UsageError
from durable._events import by_hand, decorated
from durable._events.shapes import KIND_ITERATION, JournalEvent, RunMeta
from durable._format.records import Began, CancelAsked, Ended, Opened, Record
from durable._interrupts import holding
from durable._journal import names, run_tags, runs, signal_index
from durable._journal.audit import trail
from durable._journal.stream import Stream, backwards, records_in
from durable._operator.journal import Journal
from durable._operator.pruning import Pruning


class RunJournal:
    """A log of events for a loop that records and replays by hand, with the methods of PraisonAI's class of this name.

    It promises no more than theirs: nothing here makes an action happen at most once. A decorated run can be read
    through it, and never written.

    Args:
        db_path: `":memory:"`, the path of a SQLite file, a journal's URL or an open `Journal`. It defaults as
            `Journal()` does.
        namespace: A tenant, unless a `Journal` is given.
    """

    def __init__(self, db_path: str | os.PathLike[str] | Journal | None = None, *, namespace: str = "default") -> None:
        self._borrowed = isinstance(db_path, Journal)
        self._journal = db_path if isinstance(db_path, Journal) else _open(db_path, namespace)
        self._backend = self._journal._backend

    def open_run(
        self,
        run_id: str,
        *,
        agent: str = "",
        task: str = "",
        checkpoint_id: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        """Start the run, or mark it as running again. Its events, agent, task and metadata stay as they were."""

        def opening(now: float) -> Iterator[Record]:
            history = runs.load(self._backend, run_id)[1]
            if history.run.cancel:
                raise runs.cancelled(run_id, history.run.cancel)
            if history.run.opened is None:
                yield by_hand.opened(run_id, now, agent, task, dict(metadata or {}))
            yield by_hand.began(now, history.run.attempts + 1)
            if checkpoint_id is not None:
                yield by_hand.checkpointed(now, checkpoint_id)

        self._write(run_id, opening)

    def set_checkpoint(self, run_id: str, checkpoint_id: str) -> None:
        """Note the latest snapshot of the run's workspace. A run that was never opened is left alone."""
        self._write(run_id, lambda now: [by_hand.checkpointed(now, checkpoint_id)] if self._opened(run_id) else [])

    def close_run(self, run_id: str, outcome: str = "done") -> None:
        """End the run as `done`, `succeeded`, `failed` or `cancelled`. Another outcome is kept, and counts as done."""

        def closing(now: float) -> list[Record]:
            history = runs.load(self._backend, run_id)[1]
            return [by_hand.ended(now, history.run.attempts, outcome)] if history.run.opened else []

        self._write(run_id, closing)

    def delete_run(self, run_id: str) -> None:
        """Remove the run and its events. No key is ever removed.

        A decorated run must have finished. It is pruned, so its id raises `RunPruned` from then on.
        """
        name, backend = names.RUN + names.checked(run_id, "run id"), self._backend
        with holding(lambda: backend.hold(run_id)) as lease:  # Or a run could start between the look and the delete.
            if lease is None:
                raise RunBusy(f"Run {run_id!r} is held by an attempt, so it cannot be deleted now.")
            if self._is_by_hand(run_id):
                trail.witness(backend, run_id)
                signals = [entry.stream for entry in backend.store.streams(names.signals_of(run_id))]
                for stream in [*signals, *signal_index.streams_of(backend.store, run_id), name]:
                    backend.store.delete(stream)
                return
        if not Pruning(backend, math.inf).prune([run_id], None):
            raise UsageError(
                f"Run {run_id!r} is a decorated run, and it or its parent has not finished. "
                f"End it first: durable cancel {names.shell(run_id)}"
            )

    def run_meta(self, run_id: str) -> RunMeta | None:
        """How the run stands, or `None` if it was never opened."""
        if self._is_by_hand(run_id):
            return by_hand.meta(run_id, self._records(run_id))
        return decorated.meta(self._journal.info(run_id))

    def interrupted_runs(self) -> list[str]:
        """The ids of runs that were opened here and not closed, and of interrupted decorated runs. Oldest first."""
        found = (runs.summary_of(self._backend, each) for each in runs.listed(self._backend, runs.OPEN_TAGS))
        waiting = [run for run in found if run and run.status == ("running" if run.opened.by_hand else "interrupted")]
        return [run.id for run in sorted(waiting, key=lambda run: run.opened.at)]

    def append(self, ev: JournalEvent) -> None:
        """Record an event, in place of any earlier one with its run, `seq` and kind."""
        self._write(ev.run_id, lambda now: [by_hand.noted(ev, now)])

    def events(self, run_id: str) -> list[JournalEvent]:
        """The run's events by `seq`, and within one `seq` in the order of their first writing."""
        records = self._records(run_id)
        if by_hand.is_by_hand(records):
            return by_hand.events(run_id, records)
        return decorated.events(self._journal.show(run_id))

    def replay_index(self, run_id: str) -> dict[tuple[int, str], dict[str, Any]]:
        """`{(seq, kind): payload}`. Real work starts again at the first step that is not in it."""
        return {(event.seq, event.kind): event.payload for event in self.events(run_id)}

    def last_iteration(self, run_id: str) -> int | None:
        """The `index` of the last iteration event that has one."""
        for event in reversed(self.events(run_id)):
            if event.kind == KIND_ITERATION:
                with suppress(KeyError, TypeError, ValueError):
                    return int(event.payload["index"])
        return None

    def assert_replay_order(self, run_id: str, expected: Iterable[Any]) -> None:
        """Raise `RuntimeError` unless the run's events are exactly these `(seq, kind)` pairs, or these kinds."""
        replayed = [step if isinstance(step, str) else tuple(step) for step in expected]
        kinds_alone = all(isinstance(step, str) for step in replayed)
        recorded = [event.kind if kinds_alone else (event.seq, event.kind) for event in self.events(run_id)]
        if replayed != recorded:
            raise RuntimeError(f"Run {run_id!r} has a replay divergence: it recorded {recorded}, and not {replayed}.")

    def import_praisonai(self, path: str | os.PathLike[str]) -> list[str]:
        """Copy in every run of a journal file that PraisonAI wrote, and return their ids. The file is only read.

        Repeating it changes nothing, or finishes an import that was cut short. If an id is taken by another run,
        nothing is copied.
        """
        from durable._events import praisonai_file

        found, missing = praisonai_file.read(Path(path).expanduser()), []
        for run_id, records in found.items():
            runs.require_not_pruned(self._backend, run_id)
            stream = Stream(self._backend.store, names.RUN + run_id)
            there = stream.records()
            if stream.losses or there[: len(records)] != records[: len(there)]:
                raise AlreadyDecided(
                    f"There is already another run {run_id!r} in {self._backend}, so nothing was imported from {path}. "
                    "Delete that run, or import into another namespace."
                )
            missing += [(stream, record, records[0].at) for record in records[len(there) :]]
        self._backend.before_write()  # These streams bypass the backend's queue, which must not wait inside `bulk`.
        with self._backend.store.bulk():
            for stream, record, created in missing:
                if not stream.append(record, _tag(record, created)):
                    raise RunBusy(f"The stream {stream.name!r} was written to during the import. Import {path} again.")
        for run_id, records in found.items():
            self._backend.store.flush(names.RUN + run_id, len(records))
        return list(found)

    def close(self) -> None:
        """Free the store's connections, unless they belong to a `Journal` that was passed in."""
        if not self._borrowed:
            self._journal.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _records(self, run_id: str) -> list[Record]:
        stream = self._backend.stream(names.RUN + names.checked(run_id, "run id"))
        records = stream.records()
        if stream.losses:
            raise JournalCorrupt(
                f"Line {stream.losses[0].line} of run {run_id!r} is damaged, so a replay could repeat what it "
                f"recorded. Restore the journal, or accept the loss: durable verify --accept {names.shell(stream.name)}"
            )
        return records

    def _from_start(self, run_id: str) -> Iterator[Record]:
        """The first record nearly always settles the question, so the rest are read only if they are asked for."""
        name = names.RUN + names.checked(run_id, "run id")
        for line in self._backend.store.read(name, 0, 1):
            yield from records_in(line, name, 0)
            yield from self._records(run_id)

    def _is_by_hand(self, run_id: str) -> bool:
        return by_hand.is_by_hand(self._from_start(run_id))

    def _opened(self, run_id: str) -> Opened | None:
        return next((record for record in self._from_start(run_id) if isinstance(record, Opened)), None)

    def _write(self, run_id: str, make: Callable[[float], Iterable[Record]]) -> None:
        """Every append is conditional on the length that was read first, so what is checked here still holds."""
        store, stream = self._backend.store, self._backend.stream(names.RUN + names.checked(run_id, "run id"))
        while True:
            stream.position = store.length(stream.name)
            runs.require_not_pruned(self._backend, run_id)
            opened = self._opened(run_id)
            if not (opened.by_hand if opened else self._is_by_hand(run_id)):
                raise UsageError(
                    f"Run {run_id!r} is a decorated run, which a RunJournal can read and not write. Use another id."
                )
            now = self._backend.clock.time()
            records = list(make(now))
            if records and not any(isinstance(record, Began | Ended) for record in records):
                # A run's status is read from its last record, so a closed run must still end with its end.
                last = next((each for each in backwards(store, stream.name) if not isinstance(each, CancelAsked)), None)
                records += [last] if isinstance(last, Ended) else []
            writes = [stream.post(record, _tag(record, opened.at if opened else now)) for record in records]
            if all([stream.queue.finish(write) for write in writes]):  # noqa: C419
                return


def _tag(record: Record, created: float) -> str | None:
    if isinstance(record, Opened | Began | Ended):
        return names.run_tag(record.status if isinstance(record, Ended) else run_tags.BY_HAND, created)
    return None


def _open(where: str | os.PathLike[str] | None, namespace: str) -> Journal:
    text = None if where is None else os.fspath(where)
    if text is None or "://" in text or not text.strip():
        return Journal(text, namespace=namespace)
    try:
        return Journal("memory://" if text == ":memory:" else f"sqlite:///{text}", namespace=namespace)
    except StoreError as error:
        from durable._events import praisonai_file

        if not praisonai_file.is_one(Path(text).expanduser()):
            raise
        raise StoreError(
            f"{text} is a journal in PraisonAI's own format, and was left as it is. Give another path, and copy its "
            f"runs in: RunJournal(new_path).import_praisonai({text!r})"
        ) from error
