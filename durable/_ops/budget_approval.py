"""Asking people for more budget. A budget has one approval at a time, which every step that finds it used up shares.

the approval is            the step
pending                    waits
approved                   adds the grant to the balance, and tries again
denied                     is refused, as is every later one
expired                    the same, until a step that was refused for it is tried again and asks anew
denied for now             is refused if it is the first to see that. The next asks anew.
withdrawn                  tries again, unless the run has ended
"""

from __future__ import annotations

from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from durable._engine.calls import Call
from durable._engine.seams import Go, Park, Refuse
from durable._errors import ApprovalDenied, ApprovalPending
from durable._format import codec, identity
from durable._format.records import Allowance, Balance, Decided, Parked, Policy, Wait
from durable._journal import names, runs, views
from durable._journal.approvals import Request
from durable._journal.budgets import Ledger
from durable._model import budgets as table
from durable._ops import parking

NAME = "budget"
OVERSHOOT = Go(None)
_LIFETIME = 7 * 86400.0
_told: WeakKeyDictionary[Ledger, str] = WeakKeyDictionary()
"""The approval that the hooks were last told of, so that many branches tell them once."""


async def ask(call: Call, ledger: Ledger) -> Go[None] | Park | Refuse | None:
    """For a step that found no room. With no answer, it is to try again."""
    request = await call.ask(_parked_request, call, ledger)
    if request is None:
        return None
    if request.decided is None:
        with call.attempt.scheduler.lock:
            is_first, _told[ledger] = _told.get(ledger) != request.id, request.id
        if is_first:
            await parking.tell(call, request)
    if request.decided is None:
        return _wait_for(call, ledger, request)
    return await call.ask(_act_on, call, ledger, request, request.decided)


async def look(call: Call, ledger: Ledger) -> Go[None] | Park | Refuse | None:
    """For a step inside an effect, which cannot wait. It goes on unless people have said no."""
    if approval_id := ledger.balance.approval:
        request = await call.ask(parking.read, call.attempt.backend, approval_id)
        if request.decided:
            return await call.ask(_act_on, call, ledger, request, request.decided)
    return OVERSHOOT


def is_denial(error: BaseException | None) -> bool:
    return isinstance(error, ApprovalDenied) and error.over_budget


def _parked_request(call: Call, ledger: Ledger) -> Request | None:
    """The budget's approval, which this parks if need be. There is none if the budget has room after all."""
    attempt, backend = call.attempt, call.attempt.backend

    def naming(now: Balance) -> Balance | None:
        if now.approval or table.has_room(now):
            return None
        return replace(now, approval=names.short_hash(attempt.opened.seed, ledger.name, call.id, repr(now)))

    if not ledger.balance.approval:
        ledger.change(naming)
    balance = ledger.balance
    if not balance.approval:
        return None
    request = parking.read(backend, balance.approval)
    while request.parked is None and request.decided is None:
        request.append(_parked(call, ledger.run_id, balance), (ledger.name, *attempt.lineage))
    # Asked after it is parked. Whoever ends the run records that first, or has read this balance since.
    if request.decided is None and (_has_ended(call, ledger) or not table.is_used_up(ledger.refresh().balance)):
        runs.withdraw_approvals(backend, [request.id], "The run no longer waits for more budget.")
        request.refresh()
    return request


def _has_ended(call: Call, ledger: Ledger) -> bool:
    owner = runs.summary_of(call.attempt.backend, ledger.run_id)
    return owner is None or owner.cancelling or owner.status == "succeeded"


def _parked(call: Call, run_id: str, balance: Balance) -> Parked:
    owner, spend = runs.summary_of(call.attempt.backend, run_id), views.spend_info(balance)
    opened = owner.opened if owner else runs.stand_in(run_id)
    more = {"tokens": balance.budget.tokens, "calls": balance.budget.calls}
    shown: dict[str, Any] = {"tokens": balance.tokens, "calls": balance.calls}
    shown |= {"unknown_replies": balance.unknown} if balance.unknown else {}
    shown |= {f"more_{unit}": count for unit, count in more.items() if count}
    grant = " and ".join(f"{count:,} more {unit[:-1]}{'s' * (count > 1)}" for unit, count in more.items() if count)
    return Parked(
        at=call.attempt.now(),
        run=run_id,
        call=call.id,
        name=NAME,
        digest=identity.digest(shown),
        values=codec.encode(shown, "spend"),
        summary=f"The budget is used up: {spend}. Approving allows {grant}.",
        agent=opened.agent,
        task=opened.task,
        metadata=opened.metadata,
        lifetime=_LIFETIME,
        policy=Policy(amend=()),
        shared=True,
    )


def _wait_for(call: Call, ledger: Ledger, request: Request) -> Park:
    error = ApprovalPending(
        f"{call} waits for a person, since the budget of run {ledger.run_id!r} is used up: "
        f"{views.spend_info(ledger.balance)}. Allow as much again with: durable approve {request.id}, or stop it "
        f"with: durable deny {request.id}. Then run it again."
    )
    error.approval_ids = (request.id,)
    return Park(error, Wait("approval", request.id, shared=ledger.run_id != call.attempt.run_id))


def _act_on(call: Call, ledger: Ledger, request: Request, decided: Decided) -> Refuse | None:
    request.stream.flush()
    if decided.verdict == "approved" and request.parked:
        shown = codec.plain(request.parked.values)
        ledger.change(partial(_granted, request.id, Allowance(shown.get("more_tokens", 0), shown.get("more_calls", 0))))
        return None
    if _has_lapsed(call, ledger, decided):
        ledger.drop_question(request.id)
        return None
    if not (decided.final or ledger.drop_question(request.id)):
        return None
    error = parking.denial(call, request.id, decided, f"more budget for run {ledger.run_id!r}")
    error.name, error.over_budget = NAME, True
    return Refuse(error)


def _granted(approval_id: str, more: Allowance, now: Balance) -> Balance | None:
    return table.approved(now, more) if now.approval == approval_id else None


def _has_lapsed(call: Call, ledger: Ledger, decided: Decided) -> bool:
    if decided.verdict == "expired":
        failure = call.past.reopened if call.past else None
        return bool(failure and failure.at >= decided.at) or not table.is_used_up(ledger.balance)
    if decided.verdict == "withdrawn":
        return not _has_ended(call, ledger)
    return decided.verdict == "approved"  # What was approved is lost.
