"""A live call that has more to it than a body: a gate, a key, retries, a limit or a budget.

The gate comes first, so that nothing is committed or held for a call that a person may deny. Then each try takes its
slot, is counted against the budget, and only then claims its key. No slot is held in a backoff or a wait for budget.
"""

from __future__ import annotations

import sys
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from durable._declare.invocation import Invocation
from durable._engine import outcomes, seams
from durable._engine.calls import Call
from durable._engine.live import Result
from durable._errors import DurableError
from durable._journal.keys import Key
from durable._ops import body, budget, budget_approval, effect, gate, limit, retries
from durable._ops.terms import Terms


class Tries:
    def __init__(self, call: Call, invocation: Invocation, terms: Terms | None, *, is_gated: bool) -> None:
        """A call has `terms` if it is gated or is an effect."""
        self._call = call
        self._boundary = invocation.boundary
        self._invocation = invocation
        self._terms = terms
        self._is_gated = is_gated
        self._key: Key | None = None
        self._used = call.past.tries if call.past else 0

    async def run(self) -> Result:
        call, retry = self._call, self._boundary.retry
        if retry:  # Before the gate, so that a grant which is revoked during the wait does not cover the next try.
            await retries.finish_waiting(call, retry)
        if self._terms:
            await self._pass_gate_and_find_key(self._terms)
        if retry:
            return await retries.run(call, retry, self._try, self._is_safe_to_repeat)
        return await self._try(self._used + 1)

    async def _pass_gate_and_find_key(self, terms: Terms) -> None:
        if self._is_gated:
            self._terms = terms = await seams.admit(self._call, [gate.admit], terms)
            self._invocation = terms.invocation
        if self._boundary.effect:
            effect.require_not_late(self._call, terms)
            self._key = terms.finished_key or await effect.find_key(self._call, terms)

    async def _try(self, number: int) -> Result:
        """Going round again, after a wait for the budget or at the gate, is still the same try."""
        call = self._call
        while True:
            terms, key = self._terms, self._key
            if terms and key and await effect.has_outcome(call, effect.asker(call, terms), key):
                return await effect.deliver(call, terms, key)
            self._require_a_try_left(number)
            with suppress(budget.MustWait):
                if result := await self._within_limits(number):
                    return result
                assert terms  # Its standing grant ended while it waited, so it goes back to its gate.
                await self._pass_gate_and_find_key(replace(terms, grant=""))
                continue
            await budget.wait_for_room(call)

    def _require_a_try_left(self, number: int) -> None:
        call, retry = self._call, self._boundary.retry
        if retry and number > retry.attempts:
            last = outcomes.recorded_error(call, call.past.last_try) if call.past and call.past.last_try else None
            raise DurableError(
                f"{call} was killed in the last of its {self._used} tries. Run it again for a fresh budget."
            ) from last

    async def _within_limits(self, number: int) -> Result | None:
        """Gives nothing if the call's standing grant ended while it waited."""
        call, terms, has_budget = self._call, self._terms, budget.covers(self._call)
        slot = limit.Slot(call, self._invocation) if self._boundary.limit else None
        try:
            if slot:
                await slot.take(partial(budget.require_room, call))
            if (slot or has_budget) and terms and await gate.has_lost_its_grant(call, terms):
                return None
            run = partial(self._run_body, number)
            return await (budget.counted(call, run) if has_budget else run())
        finally:
            if slot:
                await slot.give_back()

    async def _run_body(self, number: int) -> Result:
        call, terms = self._call, self._terms
        fields: dict[str, Any] = terms.start_fields() if terms else {}
        if self._boundary.retry:
            fields = fields | {"tries": number}
        if terms and self._key:
            return await effect.run_once(call, terms, self._key, fields)
        if self._boundary.announces or call.past:
            await call.start(**fields)
        if terms and number == self._used + 1:  # After the first try, the body itself may have changed them.
            terms.require_unchanged(call)
        return await body.run_step(call, self._invocation)

    def _is_safe_to_repeat(self) -> bool:
        if budget_approval.is_denial(sys.exception()):
            return False
        return not self._call.chunks and (self._key is None or self._key.state == "released")
