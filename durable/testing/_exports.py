"""Replaying an exported run against today's code."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import msgspec

from durable._calls import order
from durable._calls.attempt import Stop
from durable._calls.driver import outside_loop
from durable._errors import UsageError
from durable._format import lines
from durable._format.trees import describe
from durable._journal import names
from durable._journal.clock import Clock
from durable._operator.journal import Journal
from durable._run import opening
from durable._run.session import Session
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
                journal._backend.store.append(Append(stream, position, lines.to_line(lines.decode(record))))
        runs = [stream.removeprefix(names.RUN) for stream in saved.streams if stream.startswith(names.RUN)]
        for run_id in runs:
            start = flow if flow and run_id == saved.id else _by_id(journal, run_id)
            if problem := _replay(run_id, start, same_result):
                raise AssertionError(f"The exported run {run_id!r} does not replay. {problem}")


def _read(export: Mapping[str, Any] | str | os.PathLike[str]) -> _Export:
    try:
        text = msgspec.json.encode(export) if isinstance(export, Mapping) else Path(export).read_text("utf-8-sig")
        saved = msgspec.json.decode(text, type=_Export)
        if saved.format > lines.VERSION:
            raise UsageError(f"The export has format {saved.format}, from a newer release. Upgrade durable-kit.")
        if not saved.streams.get(names.RUN + saved.id):
            raise UsageError(f"The export holds no record of its run {saved.id!r}.")
        for records in saved.streams.values():
            for record in records:
                lines.decode(record)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise UsageError(f"This is not what `durable export` or Journal.export gives: {error}.") from error
    return saved


def _by_id(journal: Journal, run_id: str) -> Callable[[], Any]:
    return lambda: journal.resume(run_id)


def _replay(run_id: str, start: Callable[[], Any], same_result: bool) -> str:
    begin, end = opening.begin, Session.end
    found: list[str] = []

    def begin_checking(plan: opening.Plan, *args: Any) -> Any:
        if plan.run_id != run_id:
            raise UsageError(f"The flow starts the run {plan.run_id!r}, and the export is of {run_id!r}.")
        return begin(replace(plan, checking=True), *args)

    async def judge(session: Session, io: Any, error: BaseException | None, output: Any = None) -> None:
        with suppress(Exception):
            await end(session, io, error, output)
        found.append(_verdict(session, error, output if same_result else None))
        raise Stop  # Nothing after the run is replayed, so none of it may run.

    with patch.object(opening, "begin", begin_checking), patch.object(Session, "end", judge):
        try:
            outside_loop(lambda: call(start))
        except (Exception, Stop, BaseExceptionGroup) as error:
            if not found:
                return describe(error)
    return found[0] if found else "The flow never starts it."


def _verdict(session: Session, error: BaseException | None, output: msgspec.Raw | None) -> str:
    history = session.root.attempt.history
    if session.stopped_by:
        return str(session.stopped_by)
    if history.ended and history.ended.status == "succeeded":
        if session.root.stopped:
            return "It had succeeded, and now makes a call that it did not make then."
        if error:
            return f"It had succeeded, and now raises {describe(error)}"
        if output and history.output and (problem := difference(bytes(history.output.value), bytes(output))):
            return f"Its result changes: {problem}."
    elif error and not session.root.stopped and order.has_records_ahead(session.root):
        return f"Before its last record, it raises {describe(error)}"
    return ""
