"""What the audit says of each action. An entry outlives its run, so it must make sense alone.

Nothing erases an entry. So of a call's arguments it keeps only the numbers, and leaves the rest for a prune to erase.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from durable._format import codec
from durable._format.audit_records import Action, Audited
from durable._format.durations import moment, stamp
from durable._format.records import (
    NULL,
    Accepted,
    CancelAsked,
    Claimed,
    Consented,
    Decided,
    Decision,
    Extended,
    Granted,
    Opened,
    Parked,
    Pruned,
    Revoked,
    Settled,
    Signalled,
)
from durable._journal import names
from durable._model.approvals import ApprovalState, read

_LONGEST_VALUE = 200
_LONGEST_SUMMARY = 2000


def decision(approval_id: str, before: ApprovalState, record: Consented | Decided | Extended) -> Audited:
    """For an approval, an amendment, a denial or an extension. Whoever only seconds an amendment approves."""
    action: Action
    parked, is_amended = before.parked, False
    if isinstance(record, Extended):
        until = "with no expiry" if record.lifetime is None else f"until {stamp(record.at + record.lifetime)}"
        action, said = "extend", f"Extended {until}"
    elif isinstance(record, Decided) and record.verdict == "denied":
        action, said = "deny", "Denied" if record.final else "Denied for now"
    else:
        action = "approve" if record.amended in (NULL, before.amended) else "amend"
        is_amended = record.amended != NULL
        said = "Approved" + (f" with {_listed(codec.stored_fields(record.amended))}" if is_amended else "")
        if before.policy.approvers > 1:
            said += f" ({len(read(before, record).consents)} of {before.policy.approvers})"
    summary = f"{said}: {_call(parked)}"
    if parked and parked.summary:
        summary += f". {'It was asked as: ' * is_amended}{parked.summary}"
    return _entry(action, record, approval_id, parked.run if parked else "", summary)


def grant(grant_id: str, parked: Parked | None, record: Granted) -> Audited:
    summary = f"Let {record.name} run unasked in the scope {_shown(record.scope)} until {stamp(record.expires)}"
    return _entry("grant", record, grant_id, parked.run if parked else "", summary)


def revocation(grant_id: str, parked: Parked | None, granted: Granted | None, record: Revoked) -> Audited:
    terms = f" for {granted.name} in the scope {_shown(granted.scope)}" if granted else ""
    return _entry("revoke", record, grant_id, parked.run if parked else "", f"Revoked the grant{terms}")


def settlement(key: str, claim: Claimed | None, record: Settled) -> Audited:
    summary = f"Settled as {'done' if record.done else 'not done'}: {_call(claim)}"
    return _entry("settle", record, key, claim.run if claim else "", summary)


def cancellation(run_id: str, record: CancelAsked) -> Audited:
    return _entry("cancel", record, run_id, run_id, f"Cancelled the run {run_id}")


def fork(run_id: str, opened: Opened, at: float, step: str = "") -> Audited:
    signed = Decision(at=at, by=opened.forked_by, reason=opened.fork_reason)
    summary = f"Forked {opened.forked_from} as {run_id}" + (f", at {step}" if step else "")
    return _entry("fork", signed, opened.forked_from, run_id, summary)


def retry(run_id: str, signed: Decision, accept_drift: bool) -> Audited:
    return _entry("retry", signed, run_id, run_id, f"Retried the run {run_id}" + ", accepting drift" * accept_drift)


def pruning(run_id: str, record: Pruned) -> Audited:
    return _entry("prune", record, run_id, run_id, f"Pruned the {record.status} run {run_id}")


def acceptance(stream: str, first: Parked | Claimed | None, record: Accepted) -> Audited:
    """`first` names the run of an approval or a key."""
    run_id = first.run if first else ""
    if stream.startswith((names.RUN, names.SUBMITTED, names.PRUNED)):
        run_id = stream.partition("/")[2]
    elif stream.startswith(names.SIGNAL):
        run_id = names.run_in(stream)
    lost = "a damaged record" if len(record.damage) == 1 else f"{len(record.damage):,} damaged records"
    return _entry("accept", record, stream, run_id, f"Accepted the loss of {lost} in {stream}")


def signal(run_id: str, name: str, record: Signalled) -> Audited:
    """The payload is left out. It may be a whole message, which a prune is meant to erase."""
    return _entry("signal", record, name, run_id, f"Sent the signal {name}, with the id {record.id}")


def _entry(action: Action, record: Decision, target: str, run_id: str, summary: str) -> Audited:
    return Audited(
        at=moment(record.at).timestamp(),  # As it is shown, so that an entry's own time can begin a period.
        action=action,
        target=target,
        by=record.by,
        roles=record.roles,
        run=run_id,
        summary=names.storable(_cut(summary, _LONGEST_SUMMARY)),
        reason=record.reason,
    )


def _call(record: Parked | Claimed | None) -> str:
    if record is None:
        return "a call whose record is lost"
    carried = codec.stored_fields(record.carried) if isinstance(record, Parked) else {}
    return f"{record.name}({_listed(codec.stored_fields(record.values) | carried)})"


def _listed(trees: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={_if_a_number(tree)}" for name, tree in trees.items())


def _if_a_number(tree: Any) -> str:
    if isinstance(tree, dict) and tree.get("$") == "decimal":
        return _cut(str(tree["of"]), _LONGEST_VALUE)
    return _shown(tree) if isinstance(tree, int | float | None) else "..."


def _shown(value: Any) -> str:
    return _cut(json.dumps(value, ensure_ascii=False), _LONGEST_VALUE)


def _cut(text: str, longest: int) -> str:
    return text if len(text) <= longest else f"{text[:longest]}... (+{len(text) - longest:,} characters)"
