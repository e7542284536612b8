"""Listing who did what."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby, islice, takewhile
from operator import attrgetter
from typing import get_args

from durable._errors import UsageError
from durable._format.audit_records import Action, Audited
from durable._format.durations import moment, stamp
from durable._format.times import When, boundary
from durable._journal import names
from durable._journal.audit import format_1, logs
from durable._journal.audit.trail import Evidence
from durable._model.approvals import folded
from durable._operator.base import Operator, page_size

Actions = str | Iterable[str]
_ID = re.compile(r"([0-9]{1,18})-([0-9a-f]{24})")


@dataclass(frozen=True, kw_only=True)
class AuditEntry:
    """One thing that a person did."""

    id: str
    """Pass it to `audit` as `after` for the next page."""
    at: datetime
    by: str
    roles: tuple[str, ...]
    """Those that they gave with a decision."""
    action: Action
    target: str
    """The approval's or the grant's id, the key, the run's id, the damaged stream or the signal's name."""
    run_id: str | None
    summary: str
    reason: str


class Audit(Operator):
    def audit(
        self,
        *,
        since: When | None = None,
        until: When | None = None,
        by: str | None = None,
        run_id: str | None = None,
        action: Actions = (),
        after: str | None = None,
        limit: int | None = None,
    ) -> list[AuditEntry]:
        """What people have done, the newest first. Entries outlive `prune`.

        Args:
            since: Only from this time on: an aware `datetime`, a `date`, text such as `"2026-03-01 14:30"` (in UTC) or
                `"yesterday"`, or a duration before now.
            until: Only before this time. A day counts whole.
            by: Only this person's, in any case.
            run_id: Only those of this run.
            action: Only this action, or these, such as `["approve", "deny"]`.
            after: The id of the last entry of the page before.
            limit: At most so many.
        """
        return list(islice(self._audit(since, until, by, run_id, action, after), page_size(limit)))

    def _audit(
        self,
        since: When | None,
        until: When | None,
        by: str | None,
        run_id: str | None,
        action: Actions,
        after: str | None,
    ) -> Iterator[AuditEntry]:
        """Input is refused at once, and entries are read as they are asked for."""
        now = self._now()
        start = 0.0 if since is None else boundary(since, now, "since")
        end = math.inf if until is None else boundary(until, now, "until")
        if since is not None and start > end:
            raise UsageError(f"The period would end before it begins, at {stamp(start)}. Swap since and until.")
        person = None if by is None else folded(names.checked(by, "name of a person", 10_000))
        if run_id is not None:
            names.checked(run_id, "run id")
        actions = _actions(action)
        cursor = _cursor(after) if after else (math.inf, "")
        entered = takewhile(lambda entry: entry.at >= start, self._entered(start, min(end, cursor[0]), person, run_id))
        evidence = Evidence(self._backend.store)
        return (
            _view(entry)
            for entry in _following(entered, *cursor)
            if entry.at < end and person in (None, folded(entry.by)) and run_id in (None, entry.run)
            if entry.action in actions and evidence.is_true(entry)
        )

    def _entered(self, start: float, end: float, person: str | None, run_id: str | None) -> Iterator[Audited]:
        """The entries of the narrowest logs that hold all that is wanted, true or not, the newest first."""
        store = self._backend.store
        if not self._backend.is_indexed():  # To upgrade it would lock an older release out, for the sake of a look.
            yield from sorted(format_1.found_in(store), key=attrgetter("at"))[::-1]
        elif run_id is not None:
            yield from logs.newest_first(store, logs.of_run(run_id), end)
        else:
            for name in logs.days(store, logs.DAYS if person is None else logs.of_person(person), start, end):
                yield from logs.newest_first(store, name, end)


def _actions(given: Actions) -> list[str]:
    known: list[str] = list(get_args(Action))
    listed = given if isinstance(given, Iterable) and not isinstance(given, str) else [given or ""]
    wanted = " ".join(map(str, listed)).replace(",", " ").lower().split()
    if unknown := [each for each in wanted if each not in known]:
        raise UsageError(f"There is no action {unknown[0]!r:.80} in the audit. There are: {', '.join(known)}.")
    return wanted or known


def _cursor(after: str) -> tuple[float, str]:
    found = _ID.fullmatch(str(after).strip().lower())
    if not found:
        raise UsageError(f"{after!r:.80} is not the id of an audit entry. Pass the id of the last entry that you got.")
    return int(found[1]) / 1e6, found[2]


def _following(entered: Iterable[Audited], last_at: float, last_proof: str) -> Iterator[Audited]:
    """Each entry once, from after the one with this time and proof. An action that was tried again has two."""
    for at, same_time in groupby(entered, attrgetter("at")):
        if at > last_at:
            continue
        has_passed, seen = at < last_at, set()
        for entry in same_time:
            if has_passed and entry.proof not in seen:
                yield entry
            has_passed |= entry.proof == last_proof
            seen.add(entry.proof)


def _view(entry: Audited) -> AuditEntry:
    return AuditEntry(
        id=f"{round(entry.at * 1e6)}-{entry.proof}",
        at=moment(entry.at),
        by=entry.by,
        roles=entry.roles,
        action=entry.action,
        target=entry.target,
        run_id=entry.run or None,
        summary=entry.summary,
        reason=entry.reason,
    )
