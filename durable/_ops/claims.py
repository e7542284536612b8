"""Whose a key is. Its result goes only to the function that claimed it, for the same object and the same arguments."""

from __future__ import annotations

from durable._declare import captured, namesakes
from durable._engine.calls import Call
from durable._errors import KeyConflict
from durable._format.records import Claimed
from durable._journal.keys import Key
from durable._ops.terms import Terms


async def conflict(call: Call, terms: Terms, claim: Claimed) -> KeyConflict | None:
    """Why the claim is not one of this call, if it is not."""
    boundary = terms.invocation.boundary
    used = f"{call} uses the key {call.key!r}, which run {claim.run!r} used"
    if claim.name != call.name:
        return KeyConflict(
            f"{used} for {claim.name}. Give each function keys of its own or, if it was renamed, pass "
            f"name={claim.name!r}."
        )
    if not terms.is_recorded_as(claim.digest, claim.values):
        return KeyConflict(
            f"{used} with other arguments. If this is another action, put what tells them apart in the key. To "
            "compare: durable effects"
        )
    if (claim.run, claim.call) == (call.attempt.run_id, call.id):
        return None
    if name := terms.hidden_difference(claim.values):
        return KeyConflict(
            f"{used} with another value in a private or derived attribute of {name!r}. If this is another action, put "
            "what tells them apart in the key. If not, pass the effect only the values that it acts on."
        )
    if name := captured.differing(claim.captured, boundary.parameters.captured):
        return KeyConflict(
            f"{used} through a closure or a partial with another value for {name!r}. If this is another action, put "
            f"that value in the key. {captured.remedy(name)}"
        )
    is_from_elsewhere = claim.module and boundary.home and claim.module != boundary.home
    if is_from_elsewhere and await call.ask(namesakes.has_namesake_in, claim.module, boundary.function):
        return KeyConflict(
            f"{used} for the {claim.name} in {claim.module}. Give each function keys of its own or, if they are one "
            f"action, pass name={claim.name!r}."
        )
    return None


async def require_identity(call: Call, terms: Terms, key: Key) -> None:
    """An object with no id may meet a key that is on record. It may not claim one that another object could meet."""
    boundary, values = terms.invocation.boundary, terms.invocation.values
    template = boundary.effect.key if boundary.effect else None
    if template is None or (call.started and call.started.key):
        return
    refusal = boundary.parameters.missing_identity(values, "an effect", template.needs)
    if refusal and (await call.ask(key.refresh)).state in ("free", "released"):
        raise refusal
