"""Whether what people have approved is enough for the call as today's code would ask for it.

Deciders know only the policy that is on record, which was worked out for other arguments or by older code. So until an
approval is spent, the gate works the policy out again, for the arguments that were asked for and for those that would
run. If people gave less than that, they are asked again, about the arguments that would run.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from msgspec import Raw

from durable._declare.parameters import Values
from durable._engine.calls import Call
from durable._engine.context import outside_the_run
from durable._format import codec
from durable._format.credentials import masked
from durable._format.records import NULL, Policy
from durable._journal.approvals import Request
from durable._model import approvals as table
from durable._ops import effect
from durable._ops.terms import Terms


@dataclass(frozen=True)
class Again:
    """People must be asked again."""

    notice: str = ""
    amended: Terms | None = None
    """What they are to be asked about, if not the arguments that the code gave."""


def today(call: Call, asked: Terms, amended: Terms | None = None) -> Policy:
    gate, root = asked.invocation.boundary.gate, call.attempt.opened.root
    if gate is None:
        return table.ANYONE
    with outside_the_run(call):
        policy = gate.deciders.policy(asked.invocation.values, root)
        return table.both(policy, gate.deciders.policy(amended.invocation.values, root)) if amended else policy


def schemas(terms: Terms, policy: Policy) -> dict[str, Any]:
    types, values = terms.invocation.boundary.types, terms.invocation.values
    amendable = (name for name in codec.stored_fields(terms.asked) if table.may_amend(policy, name))
    return {name: accepted.schema for name in amendable if (accepted := types.accepted(name, values[name]))}


async def tighten(call: Call, terms: Terms, request: Request) -> None:
    """Have a pending approval ask for what the code now does, so that people need not approve twice.

    An amendment that is only proposed does not count. It may yet be replaced, and its policy would outlast it.
    """
    assert request.parked
    found = _as_amended(call, terms, request.parked.carried, NULL)
    policy = today(call, terms, found if isinstance(found, Terms) and found.amended else None)
    while record := table.tightening(request.state, policy, call.attempt.now()):
        await call.ask(request.append, record)


def judge(call: Call, terms: Terms, request: Request) -> Terms | Again:
    """The terms on which an approved call runs, with its amendment."""
    assert request.parked and request.decided
    own, started = request.decided.amended, call.started
    typed, given = (
        (request.parked.carried, own)
        if request.decided.converts
        else (request.parked.carried if own == NULL else own, NULL)
    )
    if request.spent and started and started.approval == request.id and started.amended != NULL:
        typed, given = started.amended, NULL  # Building a type twice may give two values, and so two keys.
    if request.spent:
        return _amend(call, terms, _decoded(call, typed), _decoded(call, given))
    found = _as_amended(call, terms, typed, given)
    if isinstance(found, Again):
        return found
    amended = found if found.amended else None
    if table.satisfies(request.state, today(call, terms, amended)):
        return _if_it_has_a_key(call, amended) if amended else found
    who = ", ".join(each.by for each in request.state.consents)
    if amended:
        return Again(f"It was approved before, with an amendment that needs more than the approval of {who}.", amended)
    return Again(f"It was approved before, but now needs more than the approval of {who}.")


def _as_amended(call: Call, terms: Terms, typed: Raw, given: Raw) -> Terms | Again:
    changes = _decoded(call, typed), _decoded(call, given)
    if not any(changes):
        return terms
    if why := table.why_fixed(today(call, terms), changes[0] | changes[1]):
        return Again(f"It was approved before, with an amendment that is no longer allowed: {why}")
    try:
        amended = _amend(call, terms, *changes)
        today(call, amended)
    except Exception as error:
        return _refused_by_the_code(error)
    return amended


def _if_it_has_a_key(call: Call, amended: Terms) -> Terms | Again:
    try:
        effect.derived_key(call, amended)
    except Exception as error:
        return _refused_by_the_code(error)
    return amended


def _refused_by_the_code(error: Exception) -> Again:
    """The fault is the amendment's, and failing the run would leave no way to mend it."""
    why = masked(" ".join(str(error).split()))
    return Again(f"It was approved before, with an amendment that the code refuses: {why:.300}")


def _amend(call: Call, terms: Terms, typed: Values, given: Values) -> Terms:
    """The `typed` changes are used as they are. Those that are as a person has `given` them get the annotated types."""
    changes, types = dict(typed), terms.invocation.boundary.types
    for name, value in given.items():
        accepted = types.accepted(name, terms.invocation.values.get(name))
        with outside_the_run(call):
            changes[name] = accepted.converted(value) if accepted else value
    return terms.amend(call, changes, codec.encode(changes, "amendment")) if changes else terms


def _decoded(call: Call, changes: Raw) -> Values:
    return {} if changes == NULL else dict(call.decode(changes, "amendment"))
