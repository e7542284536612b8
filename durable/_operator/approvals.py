"""Deciding approvals, and standing grants."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from durable._declare import amendments
from durable._errors import AlreadyDecided, NotFound, UsageError
from durable._format.durations import Duration, seconds, stamp
from durable._format.records import NULL, Decided, Extended, Granted, Revoked
from durable._journal import names
from durable._journal.approvals import Request
from durable._journal.grants import Standing
from durable._journal.views import Approval, Grant, approval_info, grant_info
from durable._operator.base import Operator, signed

Hook = TypeVar("Hook", bound=Callable[[Approval], object])
_LONGEST_GRANT = 30 * 86400


class Approvals(Operator):
    def on_approval(self, hook: Hook) -> Hook:
        """Call `hook` with each approval that parks, to send a chat message, say. It works as a decorator.

        If it fails, the approval is parked all the same, and the hook is tried again at the next resume or recovery.
        """
        self._backend.approval_hooks.append(hook)
        return hook

    def approvals(self, *, run_id: str | None = None, limit: int | None = None) -> list[Approval]:
        """The approvals that wait for a decision, the oldest first."""
        found: list[Approval] = []
        for listed in self._backend.store.tagged(names.PENDING_APPROVALS):
            if len(found) == limit:
                break
            request = self._backend.request(listed.stream.removeprefix(names.APPROVAL))
            pending = request.parked and not (request.decided or request.overdue(self._now()))
            if pending and request.parked and run_id in (None, request.parked.run):
                found.append(approval_info(request, self._now()))
        return found

    def approval(self, approval_id: str) -> Approval:
        """One approval, decided or not."""
        return approval_info(self._request(approval_id), self._now())

    def approve(
        self,
        approval_id: str,
        *,
        set: Mapping[str, Any] | None = None,
        standing: Duration | None = None,
        by: str | None = None,
        reason: str = "",
    ) -> Approval:
        """Let that one call run, once, with exactly those arguments. Repeating the same decision changes nothing.

        Args:
            approval_id: The approval.
            set: Arguments to run with in place of those that were asked for.
            standing: Also let calls of this gate with this scope run unasked for so long, 30 days at most.
            by: Who decided. It defaults to the user of this process.
            reason: Why.

        Raises:
            AlreadyDecided: It was decided otherwise, or has expired.
        """
        request = self._request(approval_id)
        parked = request.parked
        assert parked
        length = None if standing is None else seconds(standing, "length of a standing grant")
        if length is not None:
            if parked.standing is None:
                raise UsageError(f"The gate on {parked.name} declares no standing=, so it can have no standing grant.")
            if not 0 < length <= _LONGEST_GRANT:
                raise UsageError(f"A standing grant lasts more than zero and at most 30 days, not {standing!r}.")
            if set:
                raise UsageError("An amended call may fall in another scope, so it cannot give a standing grant too.")
        amended = amendments.checked(parked, dict(set)) if set else NULL
        decision = Decided(at=self._now(), verdict="approved", amended=amended, standing=length, **signed(by, reason))
        return self._decide(request, decision)

    def deny(self, approval_id: str, reason: str = "", *, by: str | None = None) -> Approval:
        """Refuse the call, and every later one like it in its run. It raises `ApprovalDenied` with this reason."""
        return self._decide(self._request(approval_id), Decided(at=self._now(), verdict="denied", **signed(by, reason)))

    def extend(
        self, approval_id: str, duration: Duration | None = None, *, by: str | None = None, reason: str = ""
    ) -> Approval:
        """Restart the time until an approval expires: the gate's own, or `duration`."""
        request = self._request(approval_id)
        assert request.parked
        lifetime = request.parked.lifetime if duration is None else seconds(duration)
        while True:
            now = self._now()
            if request.expire_if_due(now).decided:
                request.stream.flush()
                raise _already(request)
            if request.append(Extended(at=now, lifetime=lifetime, **signed(by, reason))):
                return approval_info(request, now)

    def grants(self) -> list[Grant]:
        """The standing grants that are in force."""
        listed = self._backend.store.tagged(names.LIVE_GRANTS)
        found = [self._backend.standing(entry.stream.removeprefix(names.GRANT)) for entry in listed]
        return sorted((grant_info(grant) for grant in found if grant.live(self._now())), key=lambda g: g.created_at)

    def revoke(self, grant_id: str, *, by: str | None = None, reason: str = "") -> Grant:
        """End a standing grant, from the next call on."""
        grant = self._backend.standing(_typed(grant_id, "grant id"))
        if grant.granted is None:
            raise NotFound(f"There is no standing grant {grant_id!r} in {self._backend}. To list them: durable grants")
        while grant.revoked is None:
            grant.revoke(Revoked(at=self._now(), **signed(by, reason)))
        grant.stream.flush()
        return grant_info(grant)

    def _request(self, approval_id: str) -> Request:
        request = self._backend.request(_typed(approval_id, "approval id")).whole()
        if request.parked is None:
            raise NotFound(f"There is no approval {approval_id!r} in {self._backend}. To list them: durable approvals")
        return request

    def _decide(self, request: Request, decision: Decided) -> Approval:
        parked, stands = request.parked, request.decide(decision)
        assert parked
        request.stream.flush()
        if stands.standing and parked.standing is not None and stands.standing == decision.standing:
            # The id follows from the approval, so repeating the command finishes what a crash cut short, and no more.
            granted = Granted(
                at=stands.at,
                by=stands.by,
                reason=stands.reason,
                name=parked.name,
                scope=parked.standing,
                expires=stands.at + stands.standing,
                approval=request.id,
                module=parked.module,
            )
            stream = self._backend.stream(names.GRANT + names.short_hash("grant", request.id))
            Standing(stream).give(granted)
            stream.flush()
        self._backend.wake(parked.run)
        if (stands.verdict, stands.amended, stands.standing) != (decision.verdict, decision.amended, decision.standing):
            raise _already(request)
        return approval_info(request, self._now())


def _typed(text: str, what: str) -> str:
    """These ids are hexadecimal, and get pasted with spaces around them."""
    return names.checked(text, what).strip().lower()


def _already(request: Request) -> AlreadyDecided:
    decided = request.decided
    assert decided
    how = f"was already {decided.verdict}" + (f" by {decided.by!r}" if decided.by else "") + f" at {stamp(decided.at)}"
    if decided.verdict == "expired":
        how = f"expired at {stamp(request.expires or decided.at)}, which is a denial"
    terms = " on other terms" if decided.verdict == "approved" and (decided.amended != NULL or decided.standing) else ""
    reason = f" ({decided.reason!r})" if decided.reason else ""
    return AlreadyDecided(f"Approval {request.id} {how}{terms}{reason}. The first decision stands.")
