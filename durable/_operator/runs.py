"""Looking at runs, and acting on one from outside."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, get_args

import msgspec

from durable._engine import cancelling
from durable._errors import AlreadyDecided, DurableError, Suspended, UsageError
from durable._format import codec
from durable._format.durations import Duration
from durable._format.lines import Damage, version_of
from durable._format.records import CancelAsked, Status
from durable._journal import behind, budgets, names, notices, run_tags, runs, signals
from durable._journal.runs import Summary
from durable._journal.stream import log
from durable._journal.views import RunInfo, WaitingFor, approval_info, run_info, spend_info
from durable._operator import results
from durable._operator.base import Operator, is_named, signed
from durable._operator.timeline import Builder, Timeline


class Runs(Operator):
    def runs(
        self,
        status: str | None = None,
        *,
        search: str = "",
        stuck: bool = False,
        workflow: str | None = None,
        after: str | None = None,
        limit: int | None = None,
    ) -> list[RunInfo]:
        """Runs, the newest first.

        Args:
            status: Only those that are running, interrupted, suspended, succeeded, failed or cancelled.
            search: Only those whose id holds this text, in any case.
            stuck: Only those that are blocked or set aside, and so cannot move without an engineer.
            workflow: Only those of the workflow with this name.
            after: The id of the last run of the page before.
            limit: At most so many.
        """
        status = status.strip().lower() if status else None
        if status not in (None, *get_args(Status)):
            raise UsageError(f"There is no status {status!r}. Use one of: {', '.join(get_args(Status))}.")
        backend, wanted = self._backend, search.strip().casefold()
        last = runs.existing(backend, after) if after else None
        found: Iterable[Summary | None]
        if stuck:
            found = (run for run in self._stuck() if last is None or _place(run) > _place(last))
        else:
            tags = run_tags.of(*(each for each in get_args(Status) if status in (None, each)))
            ids = runs.listed(backend, tags, last, 2000 if wanted or workflow or not limit else limit)
            found = (runs.summary_of(backend, run_id) for run_id in ids if wanted in run_id.casefold())
        matching = (
            run
            for run in filter(None, found)
            if status in (None, run.status) and workflow in (None, run.opened.workflow) and wanted in run.id.casefold()
        )
        return list(islice(map(self._described, matching), limit))

    def _described(self, run: Summary, *, has_budget: bool = False) -> RunInfo:
        keys = behind.limits_of(self._backend, run.id) if run.status == "running" else []
        waits = tuple(WaitingFor(on="limit", ref=key, until=None) for key in keys)
        info = run_info(run)
        if has_budget or run.may_have_a_budget:
            info = replace(info, spend=spend_info(budgets.Ledger(self._backend, run.id).refresh().balance))
        return replace(info, waiting_for=info.waiting_for + waits) if waits else info

    def _stuck(self) -> Sequence[Summary]:
        found = (runs.summary_of(self._backend, run_id) for run_id in notices.maybe_in_trouble(self._backend))
        return sorted((run for run in found if run and run.is_stuck), key=_place)

    def info(self, run_id: str) -> RunInfo:
        """How one run stands. This reads only the two ends of it."""
        return self._described(runs.existing(self._backend, run_id))

    def show(self, run_id: str, *, offset: int = 0, limit: int | None = None, longest: int | None = None) -> Timeline:
        """A run with its timeline.

        Args:
            run_id: The run.
            offset: How many events to skip.
            limit: At most so many events.
            longest: Cut each value that takes more bytes than this down to text.
        """
        summary = runs.existing(self._backend, run_id)
        builder = Builder(self._backend, summary)
        for record in self._backend.stream(names.RUN + run_id).records():
            builder.add(record)
        found = builder.finish(self._described(summary, has_budget=builder.has_budget), offset, limit, longest)
        asked = map(self._backend.request, budgets.approvals(self._backend, run_id) if builder.has_budget else ())
        return replace(found, budget_approvals=tuple(approval_info(each, self._now()) for each in asked if each.parked))

    def result(self, run_id: str, *, timeout: Duration | None = 0) -> Any:
        """What the run's workflow returned. Otherwise this raises its failure, `RunCancelled` or `Suspended`.

        Args:
            run_id: The run.
            timeout: How long to wait for it to end. With `None` there is no limit.
        """
        for pause in results.pauses(timeout):
            if results.has_ended(self._backend, run_id):
                break
            time.sleep(pause)
        summary = runs.existing(self._backend, run_id)
        if summary.status == "failed" and summary.ended:
            error = codec.decode(summary.ended.error, f"error of run {run_id!r}")
            raise error if isinstance(error, Exception) else DurableError(summary.ended.detail)
        if summary.status not in runs.FINISHED:
            ended = summary.ended
            why = f" {ended.detail}" if ended and (ended.diverged or ended.set_aside) else ""
            unfinished = Suspended(f"Run {run_id!r} is {summary.status}, and has no result yet.{why}")
            unfinished.run_id = run_id
            raise unfinished
        history = runs.load(self._backend, run_id)[1]
        if history.run.cancel and summary.status == "cancelled":
            raise runs.cancelled(run_id, history.run.cancel)
        return codec.decode(history.run.output.value, f"result of run {run_id!r}") if history.run.output else None

    def signal(
        self, run_id: str, name: str, payload: Any = None, *, id: str | None = None, by: str | None = None
    ) -> str:
        """Send a signal, which is kept until the run waits for it. Returns its id.

        Args:
            run_id: The run.
            name: What the run passes to `wait_for_signal`.
            payload: What that returns.
            id: Sending the same id again changes nothing, so a sender can retry.
            by: Who sent it. It defaults to the user of this process. Only if it is given is the signal in the `audit`.

        Raises:
            AlreadyDecided: The run has succeeded or was cancelled, and will never receive this signal.
        """
        names.checked(name, "name of a signal")
        signal_id = None if id is None else names.checked(id, "id of a signal")
        raw, summary = codec.encode(payload, "payload"), runs.existing(self._backend, run_id)
        if _is_over(summary):
            if signal_id and signals.was_sent(self._backend, run_id, name, raw, signal_id):
                if not summary.cancelling:  # Its sender may be retrying because it never heard our refusal.
                    self._require_received(summary, name, signal_id)
                return signal_id
            raise _never_received(summary, name)
        sender, audited = signed(by, "")["by"], is_named(by)
        signal_id = signals.send(self._backend, run_id, name, raw, signal_id=signal_id, by=sender, audited=audited)
        summary = runs.existing(self._backend, run_id)  # It may have ended while the signal was on its way.
        if _is_over(summary):
            self._require_received(summary, name, signal_id)
        if summary.status == "failed":
            log.warning(
                "Run %r has failed. The signal %r is kept, and is received only if the run is resumed", run_id, name
            )
        self._backend.wake(run_id)
        return signal_id

    def _require_received(self, summary: Summary, name: str, signal_id: str) -> None:
        if (name, signal_id) not in signals.received(self._backend, summary.id):
            raise _never_received(summary, name)

    def cancel(self, run_id: str, reason: str = "", *, by: str | None = None) -> RunInfo:
        """Stop a run and its children at their next boundary, and withdraw their approvals. Nothing is undone."""
        summary = runs.existing(self._backend, run_id)
        asked = CancelAsked(at=self._now(), **signed(by, reason))
        if not cancelling.cancel(self._backend, run_id, asked, by_a_person=True):
            raise AlreadyDecided(f"Run {run_id!r} has already succeeded, so there is nothing to cancel.")
        if summary.opened.ancestors:
            self._backend.wake(summary.opened.ancestors[0])
        return self.info(run_id)

    def export(self, run_id: str) -> dict[str, Any]:
        """Every record of a run and of its children, approvals, signals and keys, as stored, for `json.dump`."""
        runs.existing(self._backend, run_id)
        streams, newest = {}, 1
        for name in dict.fromkeys(self._streams_of(run_id, set())):
            found = [item for item in self._backend.stream(name).scan() if not isinstance(item, Damage)]
            if found:
                streams[name] = [msgspec.json.decode(line) for _, line in found]
                newest = max(newest, *(version_of(line) for _, line in found))
        return {"format": newest, "id": run_id, "status": self.info(run_id).status, "streams": streams}

    def _streams_of(self, run_id: str, seen: set[str]) -> Iterator[str]:
        seen.add(run_id)
        history = runs.load(self._backend, run_id)[1]
        yield names.RUN + run_id
        yield from runs.belongings(self._backend, run_id, history)
        yield from (names.KEY + past.started.key for past in history.within("") if past.started and past.started.key)
        for child in history.children:
            if child not in seen:
                yield from self._streams_of(child, seen)


def _place(run: Summary) -> tuple[float, str]:
    """In a listing, where the newest is first."""
    return -run.opened.at, run.id


def _is_over(summary: Summary) -> bool:
    return summary.status == "succeeded" or summary.cancelling


def _never_received(summary: Summary, name: str) -> AlreadyDecided:
    how = "cancelled" if summary.cancelling else summary.status
    return AlreadyDecided(f"Run {summary.id!r} has ended ({how}), so it will never receive the signal {name!r}.")
