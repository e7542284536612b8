"""What each event does to a budget's balance, and what a run's records say that it has spent.

    event                     changes
    a try begins              one more call
    it never ran after all    one call fewer
    it reports                more tokens, or one more reply whose usage is unknown
    people are asked          the balance names their approval, and no try begins while it does
    they approve              as much again is granted, and no approval is named
    the question lapses       no approval is named
    a deploy                  the budget, and nothing that was spent or granted

A denial changes nothing. Its approval stays named, so it answers every later try.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from durable._format import codec
from durable._format.records import Allowance, Balance, CallRecord, Failed, Outcome, Record, Returned, Started, Usage

NOTHING = Balance(at=0.0)


def allowed(balance: Balance) -> Allowance:
    budget, granted = balance.budget, balance.granted
    return Allowance(budget.tokens and budget.tokens + granted.tokens, budget.calls and budget.calls + granted.calls)


def is_in_force(balance: Balance) -> bool:
    return bool(balance.budget.tokens or balance.budget.calls)


def is_used_up(balance: Balance) -> bool:
    most = allowed(balance)
    is_out_of_tokens = balance.tokens >= most.tokens or balance.unknown > balance.excused
    return bool((most.tokens and is_out_of_tokens) or (most.calls and balance.calls >= most.calls))


def has_room(balance: Balance) -> bool:
    return not (is_in_force(balance) and (balance.approval or is_used_up(balance)))


def spent(balance: Balance, *, calls: int = 0, tokens: int = 0, unknown: int = 0) -> Balance:
    return replace(
        balance, calls=balance.calls + calls, tokens=balance.tokens + tokens, unknown=balance.unknown + unknown
    )


def approved(balance: Balance, more: Allowance) -> Balance:
    """If as much again would leave no room, it counts from the spend. So one approval always lets the run go on."""
    most, budget = allowed(balance), balance.budget
    tokens, calls = most.tokens + more.tokens, most.calls + more.calls
    if tokens <= balance.tokens or balance.unknown > balance.excused:
        tokens = balance.tokens + more.tokens
    if calls <= balance.calls:
        calls = balance.calls + more.calls
    granted = Allowance(
        tokens - budget.tokens if more.tokens and budget.tokens else balance.granted.tokens,
        calls - budget.calls if more.calls and budget.calls else balance.granted.calls,
    )
    return replace(balance, granted=granted, excused=balance.unknown, approval="")


def declared(balance: Balance, budget: Allowance, on_record: Balance) -> Balance:
    """`on_record` is what the run's own records add up to, for a time in which it had no budget."""
    return replace(
        balance,
        budget=budget,
        calls=max(balance.calls, on_record.calls),
        tokens=max(balance.tokens, on_record.tokens),
        unknown=max(balance.unknown, on_record.unknown),
    )


def tokens_of(usage: Usage | None) -> int | None:
    """Format 1 holds an unknown count as 0."""
    return usage.input + usage.output if usage and usage.input else None


def recount(records: Iterable[Record], of_child: Callable[[str], Balance]) -> Balance:
    """What the model steps in these records spent. A try that was killed before it left a record is missed."""
    spends: dict[str, Balance] = {}
    latest: dict[str, CallRecord] = {}
    returned: set[str] = set()
    scope_of: dict[str, str] = {}
    children: dict[str, str] = {}
    for record in records:
        if not isinstance(record, CallRecord):
            continue
        call = record.id
        scope_of[call] = record.scope
        if isinstance(record, Started) and record.child:
            children[record.child] = call
        # A result that its caller was cancelled too soon to see is recorded again, with no new try.
        if record.kind == "model" and (call not in returned or isinstance(record, Started)):
            spends[call] = _after(spends.get(call, NOTHING), record, latest.get(call))
            latest[call] = record
            (returned.add if isinstance(record, Returned) else returned.discard)(call)
    below = [(call, of_child(child)) for child, call in children.items()]
    holders: set[str] = set()
    for call in (*spends, *(call for call, spend in below if spend.calls)):
        while (call := scope_of.get(call, "")) and call not in holders:
            holders.add(call)
    total = NOTHING
    for call, spend in (*spends.items(), *below):
        if call not in holders:
            total = spent(total, calls=spend.calls, tokens=spend.tokens, unknown=spend.unknown)
    return total


def _after(spend: Balance, record: CallRecord, before: CallRecord | None) -> Balance:
    if not isinstance(record, Outcome):
        only_parks = isinstance(record, Started) and record.approval and before is None
        return spend if only_parks else spent(spend, calls=1)
    if isinstance(record, Failed) and (record.unstarted or _is_denial(record)):
        return spend
    tokens = tokens_of(record.usage)
    is_a_reply = not isinstance(record, Failed) or record.how == "closed"
    is_counted = isinstance(before, Started)
    return spent(spend, calls=not is_counted, tokens=tokens or 0, unknown=is_a_reply and tokens is None)


def _is_denial(record: Failed) -> bool:
    return str(codec.plain(record.error)).startswith("ApprovalDenied")
