"""Listing approvals and standing grants."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import islice

from durable._errors import UsageError
from durable._journal import names, pending
from durable._journal.stream import listing
from durable._journal.views import Approval, Grant, approval_info, grant_info
from durable._model.approvals import folded
from durable._operator.approvals import Approvals, Roles, roles_in
from durable._operator.base import page_size


class Listings(Approvals):
    def approvals(
        self,
        *,
        run_id: str | None = None,
        search: str = "",
        name: str | None = None,
        approver: str | None = None,
        roles: Roles = (),
        after: str | None = None,
        limit: int | None = None,
    ) -> list[Approval]:
        """The approvals that wait for a decision, the oldest first.

        Args:
            run_id: Only those of this run.
            search: Only those that hold each of these words, in any case, in their summary, arguments, metadata, task,
                agent, gate's name or ids.
            name: Only those of the gate with this name.
            approver: Only those that this person may approve, and has not yet.
            roles: The roles that `approver` holds.
            after: The id of the last approval of the page before. It may have been decided since.
            limit: At most so many.
        """
        if not (isinstance(search, str | None) and isinstance(name, str | None)):
            raise UsageError(f"search= and name= take text, and not {search!r:.80} and {name!r:.80}.")
        if roles and approver is None:
            raise UsageError("Roles narrow the list only for a person. Give a name too, with approver= or --approver.")
        person = None if approver is None else names.checked(approver, "name of the approver", 10_000).strip()
        held = roles_in(roles)
        words, gate = folded(search or "").split(), (name or "").strip()
        requests = pending.oldest_first(self._backend, self._request(after) if after else None, page_size(limit))
        found = (
            approval_info(request, self._now())
            for request in requests
            if (parked := request.parked) and run_id in (None, parked.run) and gate in ("", parked.name)
        )
        allowed = (each for each in found if person is None or not each.why_not("approve", by=person, roles=held))
        return list(islice((approval for approval in allowed if not words or _holds(approval, words)), limit))

    def grants(self, *, revoked: bool = False) -> list[Grant]:
        """The standing grants that are in force or, with `revoked`, those that were revoked. The oldest is first."""
        in_force = self._in_force(names.LIVE_GRANTS)
        wanted = in_force.all
        if revoked:
            ids = (entry.stream.removeprefix(names.GRANT) for entry in listing(self._backend.store, names.GRANT))
            wanted = [each for each in map(self._backend.standing, ids) if each.granted and each.revoked]
        return sorted((grant_info(each, in_force) for each in wanted), key=lambda grant: grant.created_at)


def _holds(approval: Approval, words: list[str]) -> bool:
    shown = [approval.summary, approval.arguments, approval.amended, approval.metadata, approval.task, approval.agent]
    text = folded(" ".join(_texts([*shown, approval.name, approval.id, approval.run_id])))
    return all(word in text for word in words)


def _texts(value: object) -> Iterator[str]:
    """Text as it is, and not as JSON would escape it."""
    if isinstance(value, dict):
        yield from (f"{name}={text}" for name, item in value.items() for text in list(_texts(item)) or [""])
    elif isinstance(value, list):
        yield from (text for item in value for text in _texts(item))
    elif value is not None:
        yield value if isinstance(value, str) else json.dumps(value)
