"""Deciding approvals, and standing grants."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

from durable._declare import amendments
from durable._errors import AlreadyDecided, NotAllowed, NotFound, UsageError
from durable._format import codec
from durable._format.durations import Duration, seconds, stamp
from durable._format.records import NULL, Consented, Decided, Extended, Granted, Revoked
from durable._journal import names
from durable._journal.approvals import Request
from durable._journal.audit import entries, trail
from durable._journal.grants import InForce, Standing, id_given_with
from durable._journal.views import Approval, Grant, approval_info, grant_info
from durable._model import approvals as table
from durable._operator.base import Operator, Signature, is_named, signed

Hook = TypeVar("Hook", bound=Callable[[Approval], object])
Roles = str | Iterable[str]
_LONGEST_GRANT = 30 * 86400


class Approvals(Operator):
    def on_approval(self, hook: Hook) -> Hook:
        """Call `hook` with each approval that parks, to send a chat message, say. It works as a decorator.

        If it fails, the approval is parked all the same, and the hook is tried again at the next resume or recovery.
        """
        self._backend.approval_hooks.append(hook)
        return hook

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
        roles: Roles = (),
        reason: str = "",
    ) -> Approval:
        """Let that one call run, once, with exactly those arguments. Repeating the same decision changes nothing.

        If the gate needs more people than have approved, the approval that is returned is still pending.

        Args:
            approval_id: The approval.
            set: Arguments to run with in place of those that were asked for. Approvals of other arguments are dropped.
                To second an amendment, pass the same again.
            standing: Also let calls of this gate with this scope run unasked for so long, 30 days at most.
            by: Who decided. It defaults to the user of this process, unless the gate has `approvers` or `not_by`.
            roles: The roles that this person holds.
            reason: Why.

        Raises:
            NotAllowed: The gate's policy does not let this person approve, or amend that argument.
            UsageError: The gate needs a name and `by` is missing, or an argument does not take its new value.
            AlreadyDecided: It was decided otherwise, has expired, or has an amendment that `set` takes no notice of.
        """
        request, person = self._request(approval_id), _Person.of(by, roles, reason)
        length = None if standing is None else _grant_length(request, standing, is_amended=bool(set))

        def wish(now: float) -> Decided:
            amended = amendments.checked(request.state, set) if set else NULL
            return Decided(
                at=now,
                verdict="approved",
                amended=amended,
                converts=amended != NULL,
                standing=length,
                unnamed=not person.gave_a_name,
                **person.signs,
            )

        return self._decide(request, person, "approve", wish, has_set=bool(set))

    def deny(
        self, approval_id: str, reason: str = "", *, by: str | None = None, roles: Roles = (), final: bool = True
    ) -> Approval:
        """Refuse the call, and every later one like it in its run. It raises `ApprovalDenied` with this reason.

        One denial denies, whoever has approved. With `final=False` it refuses this call alone, so that the agent may
        fix something and ask again.
        """
        request, person = self._request(approval_id), _Person.of(by, roles, reason)
        if not isinstance(final, bool):
            raise UsageError(f"final= is True or False, and not {final!r:.80}.")
        return self._decide(
            request, person, "deny", lambda now: Decided(at=now, verdict="denied", final=final, **person.signs)
        )

    def extend(
        self,
        approval_id: str,
        duration: Duration | None = None,
        *,
        by: str | None = None,
        roles: Roles = (),
        reason: str = "",
    ) -> Approval:
        """Restart the time until an approval expires: the gate's own, or `duration`."""
        request, person = self._request(approval_id), _Person.of(by, roles, reason)
        assert request.parked
        lifetime = request.parked.lifetime if duration is None else seconds(duration)
        while True:
            now = self._now()
            person.require_allowed(request, "extend")
            if request.expire_if_due(now).decided:
                request.stream.flush()
                raise _already(request)
            if self._write_decision(request, Extended(at=now, lifetime=lifetime, **person.signs)):
                return approval_info(request, now)

    def grant(self, grant_id: str) -> Grant:
        """One standing grant, in force or not."""
        return self._grant_info(self._standing(grant_id))

    def revoke(self, grant_id: str, *, by: str | None = None, reason: str = "") -> Grant:
        """End a standing grant, from the next call on. Its calls still run unasked if it has `also_covered_by`."""
        grant = self._standing(grant_id)
        assert grant.granted
        parked = self._backend.request(grant.granted.approval).parked
        while grant.revoked is None:
            record = Revoked(at=self._now(), **signed(by, reason))
            entry = entries.revocation(grant.id, parked, grant.granted, record)
            grant.revoke(record, trail.enter(grant.stream, record, entry))
        grant.stream.flush()
        return self._grant_info(grant)

    def _standing(self, grant_id: str) -> Standing:
        grant = self._backend.standing(_typed(grant_id, "grant id"))
        if grant.granted is None:
            raise NotFound(f"There is no standing grant {grant_id!r} in {self._backend}. To list them: durable grants")
        return grant

    def _grant_info(self, grant: Standing) -> Grant:
        assert grant.granted
        return grant_info(grant, self._in_force(names.grant_tag(grant.granted.name, grant.granted.scope)))

    def _in_force(self, tag: str) -> InForce:
        ids = (entry.stream.removeprefix(names.GRANT) for entry in self._backend.store.tagged(tag))
        return InForce(map(self._backend.standing, ids), self._now())

    def _request(self, approval_id: str) -> Request:
        request = self._backend.request(_typed(approval_id, "approval id")).whole()
        if request.parked is None:
            raise NotFound(f"There is no approval {approval_id!r} in {self._backend}. To list them: durable approvals")
        return request

    def _decide(
        self,
        request: Request,
        person: _Person,
        action: table.Action,
        wish_at: Callable[[float], Decided],
        *,
        has_set: bool = False,
    ) -> Approval:
        """If another line comes first, everything is judged again with that line in view."""
        assert request.parked
        # Only `set=` says that a person knows of an amendment. Nobody knows of a line that comes after this.
        seen = request.state.consents if has_set else ()
        while True:
            person.require_allowed(request, action)
            wish = wish_at(self._now())
            if request.expire_if_due(wish.at).decided:
                break
            if table.overlooks(request.state, wish, seen):
                request.stream.flush()
                raise _approved_otherwise(request)
            line = table.line_for(request.state, wish)
            if line is None or self._write_decision(request, line):
                break
        request.stream.flush()
        if stands := request.decided:
            if stands.standing and stands.standing == wish.standing:
                self._give_grant(request, stands)
            self._backend.wake(request.parked.run)
            if not table.agrees(stands, wish):
                raise _already(request)
        return approval_info(request, self._now())

    def _write_decision(self, request: Request, line: Consented | Decided | Extended) -> bool:
        """Every approval, amendment, denial and extension by a person is appended here, unless another comes first."""
        entry = entries.decision(request.id, request.state, line)
        return request.append(line, trail.enter(request.stream, line, entry))

    def _give_grant(self, request: Request, stands: Decided) -> None:
        """The id follows from the approval, so repeating the command finishes what a crash cut short, and no more."""
        parked = request.parked
        assert parked and parked.standing is not None and stands.standing
        granted = Granted(
            at=stands.at,
            by=stands.by,
            reason=stands.reason,
            roles=stands.roles,
            name=parked.name,
            scope=parked.standing,
            expires=stands.at + stands.standing,
            approval=request.id,
            module=parked.module,
            role=next(iter(request.state.policy.roles), ""),
        )
        grant = self._backend.standing(id_given_with(request.id))
        if not grant.stream.position:
            grant.give(granted, trail.enter(grant.stream, granted, entries.grant(grant.id, parked, granted)))
        grant.stream.flush()


class _Signature(Signature):
    roles: tuple[str, ...]


class _Person(NamedTuple):
    signs: _Signature
    gave_a_name: bool

    @classmethod
    def of(cls, by: str | None, roles: Roles, reason: str) -> _Person:
        return cls({**signed(by, reason), "roles": roles_in(roles)}, is_named(by))

    def require_allowed(self, request: Request, action: table.Action) -> None:
        policy = request.state.policy
        if policy.needs_name and not self.gave_a_name:
            raise UsageError(f"The gate of approval {request.id} must know who decides. Give a name with by= or --by.")
        if why := table.objection(policy, action, self.signs["by"], self.signs["roles"]):
            raise NotAllowed(why)


def roles_in(roles: Roles) -> tuple[str, ...]:
    held = list(roles) if isinstance(roles, Iterable) and not isinstance(roles, str) else [roles]
    if not all(isinstance(role, str) and role.strip() for role in held):
        raise UsageError(f"roles= is {roles!r:.80}. Give the name of each role, as in roles=['finance'].")
    return tuple(dict.fromkeys(names.storable(str.strip(role)) for role in held))


def _grant_length(request: Request, standing: Duration, *, is_amended: bool) -> float:
    parked, length = request.parked, seconds(standing, "length of a standing grant")
    assert parked
    if is_amended or parked.carried != NULL:
        raise UsageError("An amended call may fall in another scope, so it cannot give a standing grant too.")
    if parked.standing is None or request.state.policy.needs_name:
        raise UsageError(f"The gate on {parked.name} declares no standing=, so it can have no standing grant.")
    if not 0 < length <= _LONGEST_GRANT:
        raise UsageError(f"A standing grant lasts more than zero and at most 30 days, not {standing!r}.")
    return length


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
    if decided.verdict == "denied" and not decided.final:
        terms = ", for now"
    reason = f" ({decided.reason!r})" if decided.reason else ""
    return AlreadyDecided(f"Approval {request.id} {how}{terms}{reason}. The first decision stands.")


def _approved_otherwise(request: Request) -> AlreadyDecided:
    who, changes = request.state.consents[0].by, codec.plain(request.state.amended)
    if not changes:
        return AlreadyDecided(
            f"{who!r} has just approved {request.id} as it was asked, and your amendment would drop that. "
            "Nothing was changed. If you still want to amend it, do so again."
        )
    shown = ", ".join(f"{name}={json.dumps(value, ensure_ascii=False):.300}" for name, value in changes.items())
    return AlreadyDecided(
        f"{who!r} has amended approval {request.id} to {shown}. Nothing was changed. To second that, give the same "
        "values with set= or --set. To replace it, give the values that you want."
    )
