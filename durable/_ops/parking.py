"""Putting a question to people, for any admission that has one. Nothing here needs a gate.

The run names an approval before that approval is parked, so a crash in between cannot leave one that no call will read.
"""

from __future__ import annotations

import re
from typing import Any

from durable._engine.calls import Call
from durable._engine.context import outside_the_run
from durable._engine.seams import Park
from durable._errors import ApprovalDenied, ApprovalPending
from durable._format.records import Decided, Parked, Wait
from durable._journal import names
from durable._journal.approvals import Request
from durable._journal.backend import Backend
from durable._journal.notices import tell_of_approval

_NOTICE = re.compile(r"It was approved before, .*?\.(?= |$)")


def read(backend: Backend, approval_id: str) -> Request:
    return backend.request(approval_id).whole().expire_if_due(backend.clock.time())


async def park(call: Call, parked: Parked, named: Request | None, start_fields: dict[str, Any]) -> Request:
    """`named` is an approval that the run already names, and that a crash left unparked."""
    attempt, request = call.attempt, named
    if request is None:
        approval = names.short_hash(attempt.opened.seed, attempt.run_id, call.id, str(attempt.stream.position))
        await call.start(**start_fields | {"approval": approval})
        request = Request(attempt.backend.stream(names.APPROVAL + approval))
    while request.parked is None:
        await call.ask(request.append, parked, attempt.lineage)
    return request


async def tell(call: Call, request: Request) -> None:
    """Tell the hooks, unless they have been told. One of them may decide the approval."""
    backend = call.attempt.backend
    if backend.approval_hooks and not request.notified:
        with outside_the_run(call):
            await tell_of_approval(call.io.callback, call.ask, backend, request)
        await call.ask(lambda: request.refresh().whole())


def wait_for(call: Call, request: Request) -> Park:
    approval_id, notice = request.id, _NOTICE.match(request.parked.summary if request.parked else "")
    missing = request.state.policy.approvers - len(request.state.consents)
    error = ApprovalPending(
        f"{call} waits for {f'{missing} people' if missing > 1 else 'a person'}. "
        f"Decide with: durable approve {approval_id}, or durable deny {approval_id}. "
        f"Then run it again.{f' {notice[0]}' if notice else ''}"
    )
    error.approval_ids = (approval_id,)
    return Park(error, Wait("approval", approval_id))


def denial(call: Call, approval_id: str, decided: Decided, what: str = "") -> ApprovalDenied:
    expired = decided.verdict == "expired"
    reason = "nobody answered before the approval expired" if expired else decided.reason
    by = f" by {decided.by!r}" if decided.by else ""
    for_now = "" if decided.final else " for now"
    denied = f"{call} was denied{what and ' '}{what}{for_now}{by}"
    error = ApprovalDenied(f"{denied}, and did not run" + (f": {reason}" if reason else "."))
    error.name, error.approval_id, error.reason, error.expired = call.name, approval_id, reason, expired
    if not decided.final:
        error.final = False
    return error
