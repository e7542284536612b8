"""The admission that keeps a run within its budget, and within those of the runs above it.

A try is counted before its body runs, and its tokens before its outcome is recorded. So a kill loses no call, a replay
adds none, and a result on record has been paid for. A model step that holds another hands its call on to that one.

The balance names an approval before that is parked, so a crash in between cannot leave one that no step will read.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator
from functools import partial

from durable._engine import context, seams
from durable._engine.attempt import Attempt
from durable._engine.calls import Call, Frame
from durable._engine.live import Result, Unrecorded
from durable._engine.seams import Go, Park, Refuse
from durable._format.records import Balance, Status
from durable._journal import budgets, runs
from durable._journal.budgets import Ledger
from durable._model import budgets as table
from durable._model.calls import unpacked
from durable._ops import budget_approval
from durable._scheduler.drivers import Driver


class _Meter:
    """What an attempt keeps of its budgets."""

    def __init__(self) -> None:
        self.ledgers: dict[str, Ledger] = {}
        self.tries: dict[Call, _Try] = {}
        """Those that have yet to report for the last time."""
        self.holders: set[str] = set()
        """The model steps that have made another inside them."""


class MustWait(Exception):
    """A try has found no room. It is to give back its slot, `wait_for_room`, and begin again."""


def covers(call: Call) -> bool:
    return call.kind == "model" and bool(call.attempt.budgets)


async def counted(call: Call, run: Callable[[], Awaitable[Result]]) -> Result:
    """Make one try of a model step, once every budget over it has room."""
    meter = call.attempt.state(_Meter)
    call.usage = None
    if call.id in meter.holders or (call.past and await call.ask(_holds_a_model_step, call.attempt, call.id)):
        return await run()
    await _end_abandoned_streams(call.io, call.attempt, every=False)
    this, earlier_body, has_replied = _Try(call), call.inner, False
    try:
        await seams.admit(call, [this.admit], None)
        meter.tries[call], call.on_usage = this, this.report_so_far
        result = await run()
        has_replied = True
        return result
    except Unrecorded:  # Its reader has left the stream, and the model wrote a reply all the same.
        has_replied = True
        raise
    except GeneratorExit:  # The collector is closing an abandoned task, which may not await.
        this.counted_in = []
        raise
    finally:
        call.on_usage = None
        if this.counted_in and call.inner is earlier_body:
            await call.ask(this.take_back)
        elif this.counted_in:
            await call.ask(this.end, has_replied)
        meter.tries.pop(call, None)


def require_room(call: Call) -> None:
    """Asked before a limit counts a start that the budget would then refuse. It goes by the balances as last read."""
    if not covers(call) or all(table.has_room(each.balance) for each in _ledgers(call.attempt)):
        return
    may_be_nested = call.past or call.id in call.attempt.state(_Meter).holders or any(_model_steps_around(call))
    if _may_wait(call) and not may_be_nested:
        raise MustWait


def _may_wait(call: Call) -> bool:
    return not call.frame.is_inside_an_effect


async def wait_for_room(call: Call) -> None:
    def first_full() -> Ledger | None:
        return next((each for each in _ledgers(call.attempt) if not table.has_room(each.refresh().balance)), None)

    async def admit(call: Call, terms: None) -> Go[None] | Park | Refuse:
        while full := await call.ask(first_full):
            if answer := await budget_approval.ask(call, full):
                return answer
        return Go(terms)

    await seams.admit(call, [admit], None)


class _Try:
    def __init__(self, call: Call) -> None:
        self.call = call
        self.counted_in: list[Ledger] = []
        """Emptied when it has nothing more to report. Any thread may take one out."""
        self._reported = 0

    async def admit(self, call: Call, terms: None) -> Go[None] | Park | Refuse:
        ledgers, around = _ledgers(call.attempt), list(_model_steps_around(call))
        for outer in around:
            outer.attempt.state(_Meter).holders.add(outer.id)
        handed_on = [each for outer in around if (each := outer.attempt.state(_Meter).tries.get(outer))]
        overshoots: list[Ledger] = []
        while full := await call.ask(self._count, ledgers, handed_on, overshoots):
            answer = await (budget_approval.ask if _may_wait(call) else budget_approval.look)(call, full)
            if answer is budget_approval.OVERSHOOT:
                overshoots.append(full)
            elif isinstance(answer, Park):
                raise MustWait
            elif answer:
                return answer
        return Go(terms)

    def _count(self, ledgers: list[Ledger], handed_on: list[_Try], overshoots: list[Ledger]) -> Ledger | None:
        """Count one call in every budget, or else in none. Then this gives the one that has no room."""

        def one_more(ledger: Ledger, now: Balance) -> Balance | None:
            return table.spent(now, calls=1) if ledger in overshoots or table.has_room(now) else None

        for outer in handed_on:
            self.counted_in += outer.let_go()
        for ledger in ledgers:
            if ledger in self.counted_in:
                continue
            if not ledger.change(partial(one_more, ledger)):
                self.take_back()
                return ledger
            self.counted_in.append(ledger)
        return None

    def let_go(self) -> list[Ledger]:
        with self.call.attempt.scheduler.lock:
            ledgers, self.counted_in = self.counted_in, []
        return ledgers

    def take_back(self) -> None:
        for ledger in self.let_go():
            ledger.change(partial(table.spent, calls=-1))

    async def report_so_far(self) -> None:
        """For a stream, whose process may be killed before its end."""
        if self.counted_in and (table.tokens_of(self.call.usage) or 0) > self._reported:
            await self.call.ask(self._report, self.counted_in, False)

    def end(self, has_replied: bool) -> None:
        self._report(self.let_go(), has_replied)

    def _report(self, ledgers: list[Ledger], has_replied: bool) -> None:
        tokens = table.tokens_of(self.call.usage)
        more, is_unknown = max((tokens or 0) - self._reported, 0), has_replied and tokens is None
        self._reported += more
        for ledger in ledgers if more or is_unknown else ():
            ledger.change(partial(table.spent, tokens=more, unknown=is_unknown))


async def ending(io: Driver, attempt: Attempt, status: Status) -> None:
    await _end_abandoned_streams(io, attempt, every=True)
    if status in ("succeeded", "cancelled") and attempt.run_id in attempt.budgets:
        attempt.writer.require_lease()
        await attempt.writer.ask(io, _withdraw_question, _ledgers(attempt)[-1], attempt, f"The run has {status}.")


def _withdraw_question(ledger: Ledger, attempt: Attempt, reason: str) -> None:
    if approval_id := ledger.refresh().balance.approval:
        runs.withdraw_approvals(attempt.backend, [approval_id], reason)


async def _end_abandoned_streams(io: Driver, attempt: Attempt, *, every: bool) -> None:
    """A stream that was dropped is closed only when the collector finds it, and the next step must not get ahead."""
    for call, each in list(attempt.state(_Meter).tries.items()):
        if each.counted_in and call.chunks and (every or call not in attempt.scheduler.room.live):
            await attempt.writer.ask(io, each.end, True)


def _ledgers(attempt: Attempt) -> list[Ledger]:
    """The outermost first, since its denial settles the rest. A child uses its parent's, if that is at hand."""
    ledgers = attempt.state(_Meter).ledgers
    if len(ledgers) < len(attempt.budgets):
        parent = _parent(attempt)
        shared = {each.run_id: each for each in _ledgers(parent.attempt)} if parent else {}
        for run_id in attempt.budgets:
            ledgers.setdefault(run_id, shared.get(run_id) or Ledger(attempt.backend, run_id))
    return [ledgers[run_id] for run_id in attempt.budgets]


def _parent(attempt: Attempt) -> Frame | None:
    return context.entered_from(attempt) if attempt.plan.is_child else None


def _model_steps_around(call: Call) -> Iterator[Call]:
    frame: Frame | None = call.frame
    while frame:
        yield from (outer for outer in frame.calls() if outer.kind == "model")
        frame = _parent(frame.attempt)


def _holds_a_model_step(attempt: Attempt, scope: str) -> bool:
    """Whether one is on record inside it, or in a child that it has called."""
    with attempt.scheduler.lock:
        inner = list(map(unpacked, attempt.history.scopes.get(scope, {}).values()))
    for past in inner:
        child = past.started.child if past.started else ""
        if past.latest.kind == "model" or _holds_a_model_step(attempt, past.id):
            return True
        if child and budgets.recount(attempt.backend, child).calls:
            return True
    return False
