"""Two objects with no id, or two closures, that make the same call from branches with no scope.

Such calls get their ids in the order in which they arrive, so a replay could give each the other's result. The second
is refused. By then the first may be on record, and nothing says whose it is, so that record is disowned: once the code
tells the two apart, neither takes it.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from durable._declare.captured import differing
from durable._declare.invocation import Invocation
from durable._engine.calls import Call
from durable._errors import UsageError
from durable._format import identity
from durable._format.records import Disowned
from durable._scheduler.callers import weakly

_BRANCH: ContextVar[tuple[object] | None] = ContextVar("durable_branch", default=None)


class _Caller(NamedTuple):
    branch: object
    receiver: Callable[[], object]
    captured: dict[str, str]


@dataclass
class _SameCalls:
    """Calls that get their ids from one count. They could swap once they have two owners and two branches."""

    first: _Caller
    ids: list[str] = field(default_factory=list)
    has_two_owners: bool = False
    has_two_branches: bool = False

    def with_one_from(self, caller: _Caller) -> _SameCalls:
        first = self.first
        is_another = first.receiver() is not caller.receiver() or bool(differing(first.captured, caller.captured))
        return replace(
            self,
            has_two_owners=self.has_two_owners or is_another,
            has_two_branches=self.has_two_branches or first.branch is not caller.branch,
        )


class _Seen(dict[str, _SameCalls]):
    """By the first of their ids, the calls that do not say whose they are."""


def require_told_apart(call: Call, invocation: Invocation) -> None:
    """For a call from outside its lane."""
    parameters, attempt, lane = invocation.boundary.parameters, call.attempt, call.frame.lane
    receiver = parameters.object_called(invocation.values)
    if (receiver is None and not parameters.captured) or call.forms is None:
        return
    if call.id in attempt.history.disowned:
        raise attempt.halt(_refusal(call, receiver))
    # An object with an id counts too, since a replay may offer it the record of one that had none.
    anonymous = call.form if receiver is None else call.forms.anonymous(call.form)
    first_id = identity.call_id(lane.id, call.name, anonymous)
    caller = _Caller(_branch(call), _weakly_if_possible(receiver), parameters.captured)
    with attempt.scheduler.lock:
        seen = attempt.state(_Seen)
        same = seen.get(first_id, _SameCalls(caller)).with_one_from(caller)
        # Calls that are all on record were accepted when they were made, and their run must be able to finish.
        if same.has_two_owners and same.has_two_branches and call.past is None:
            for disowned in same.ids if attempt.lease else ():
                attempt.post(Disowned(at=attempt.now(), id=disowned, scope=lane.id))
            raise attempt.halt(_refusal(call, receiver))
        if call.form == anonymous:
            same.ids.append(call.id)
            seen[first_id] = same


def _branch(call: Call) -> object:
    """A pool runs many jobs on one thread, in any order, and each in a context of its own."""
    branch = _BRANCH.get()
    if branch is None or branch[0] != weakly(call.who):
        branch = (weakly(call.who),)
        _BRANCH.set(branch)
    return branch


def _weakly_if_possible(receiver: object) -> Callable[[], object]:
    try:
        return weakref.ref(receiver)
    except TypeError:
        return lambda: receiver


def _refusal(call: Call, receiver: object) -> UsageError:
    who, remedy = "closures or partials", "Pass what tells them apart as an argument"
    if receiver is not None:
        who = f"{type(receiver).__qualname__} objects"
        remedy = 'Give each a __durable_id__, or pass ignore="self" if they are all alike'
    return UsageError(
        f"Two {who} make the same call to {call} from parallel branches, so a replay could give each the other's "
        f"result. {remedy}. Or open `with durable.scope(name):` in each branch. Then run it again."
    )
