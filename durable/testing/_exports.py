"""Replaying an exported run against today's code."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from durable._engine import seams
from durable._engine.calls import Frame
from durable._engine.plan import Plan
from durable._errors import UsageError
from durable._format import lines
from durable._format.trees import describe
from durable._journal import names
from durable._journal.clock import Clock
from durable._operator.journal import Journal
from durable._scheduler.drivers import outside_loop
from durable._scheduler.stops import Stop
from durable.store import Append
from durable.testing._child import call
from durable.testing._redirect import redirected
from durable.testing._results import difference


class _Export(msgspec.Struct):
    format: int
    id: str
    streams: dict[str, list[msgspec.Raw]]


def replay_export(
    export: Mapping[str, Any] | str | os.PathLike[str],
    flow: Callable[[], Any] | None = None,
    *,
    same_result: bool = True,
) -> None:
    """Replay a saved run and its children against the code that is imported. No step runs, and no journal is touched.

    Args:
        export: What `Journal.export` returned, or the path of a file from `durable export`.
        flow: Starts the run, if that is not a `@workflow` which can be called with its stored input.
        same_result: Whether a workflow that had succeeded must return the same today.

    Raises:
        AssertionError: Today's code would not carry that run on.
    """
    __tracebackhide__ = True
    saved = _read(export)
    with redirected("memory://", Clock()):
        journal = Journal()
        for stream, records in saved.streams.items():
            for position, record in enumerate(records):
                journal._backend.store.append(Append(stream, position, lines.from_export(record)))
        runs = [stream.removeprefix(names.RUN) for stream in saved.streams if stream.startswith(names.RUN)]
        for run_id in runs:
            start = flow if flow and run_id == saved.id else _by_id(journal, run_id)
            if problem := _replay(run_id, start, same_result):
                raise AssertionError(f"The exported run {run_id!r} does not replay. {problem}")


def _text_of(path: Path) -> str:
    data = path.read_bytes()
    return data.decode(json.detect_encoding(data))  # Windows PowerShell's `>` writes UTF-16.


def _read(export: Mapping[str, Any] | str | os.PathLike[str]) -> _Export:
    try:
        text = msgspec.json.encode(export) if isinstance(export, Mapping) else _text_of(Path(export))
        saved = msgspec.json.decode(text, type=_Export)
        if saved.format > lines.VERSION:
            raise UsageError(f"The export has format {saved.format}, from a newer release. Install that release.")
        if not saved.streams.get(names.RUN + saved.id):
            raise UsageError(f"The export holds no record of its run {saved.id!r}.")
        for records in saved.streams.values():
            for record in records:
                lines.from_export(record)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise UsageError(f"This is not what `durable export` or Journal.export gives: {error}.") from error
    return saved


def _by_id(journal: Journal, run_id: str) -> Callable[[], Any]:
    return lambda: journal.resume(run_id)


class _Judge(seams.Wrapper):
    """Makes the attempt a check, and says what was wrong with it."""

    def __init__(self, run_id: str, same_result: bool) -> None:
        self._run_id = run_id
        self._same_result = same_result
        self.verdict: str | None = None

    def attempt(self, plan: Plan) -> tuple[Plan, Callable[[seams.Ending], None]]:
        if plan.run_id != self._run_id:
            raise UsageError(f"The flow starts the run {plan.run_id!r}, and the export is of {self._run_id!r}.")
        return replace(plan, checking=True), self._judge

    def _judge(self, ending: seams.Ending) -> None:
        if ending.root:
            self.verdict = _verdict(ending.root, ending if self._same_result else ending._replace(output=None))
            raise Stop  # Nothing after the run is replayed, so none of it may run.


def _replay(run_id: str, start: Callable[[], Any], same_result: bool) -> str:
    judge = _Judge(run_id, same_result)
    with seams.installed(seams.wrappers, judge):
        try:
            outside_loop(lambda: call(start))
        except (Exception, Stop, BaseExceptionGroup) as error:
            if judge.verdict is None:
                return describe(error)
    return "The flow never starts it." if judge.verdict is None else judge.verdict


def _verdict(root: Frame, ending: seams.Ending) -> str:
    run, error, output = root.attempt.found, ending.error, ending.output
    if ending.stopped_by:
        return str(ending.stopped_by)
    if run.status == "succeeded":
        if root.stopped:
            return "It had succeeded, and now makes a call that it did not make then."
        if error:
            return f"It had succeeded, and now raises {describe(error)}"
        if output and run.output and (problem := difference(bytes(run.output.value), bytes(output))):
            return f"Its result changes: {problem}."
    elif error and not root.stopped and root.lane.has_records_ahead():
        return f"Before its last record, it raises {describe(error)}"
    return ""
