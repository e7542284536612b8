"""A hint for a notebook, where a function is edited and defined again while its old results stay on record.

The journal holds no code, so only a process that has seen both definitions can tell. This only ever warns, and changes
nothing that a run does. Until a function is redefined, it is on no seam and reads nothing.
"""

from __future__ import annotations

import sys
import time
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from types import CodeType, FunctionType

from durable._declare.layers import layers
from durable._engine import seams
from durable._engine.plan import Plan
from durable._errors import DurableError
from durable._format.records import CallRecord, Opened, Output, Record, Returned, Started
from durable._journal import names
from durable._journal.backend import Backend


@dataclass
class _Definitions:
    """Each code that a function has had in this process, with the time from which it had it."""

    name: str
    codes: list[tuple[float, CodeType]]

    def has_changed_since(self, when: float) -> bool:
        then = next((code for since, code in reversed(self.codes) if since <= when), self.codes[0][1])
        return _meaning(then) != _meaning(self.codes[-1][1])


_defined: dict[tuple[str, str], _Definitions] = {}
"""By module and by the name in the `def`."""
_redefined: dict[str, _Definitions] = {}
"""By the name on record."""


def note(name: str, function: object) -> None:
    """`function` has just been decorated, and its records will be called `name`."""
    body = layers(function)[-1]
    if type(body) is not FunctionType or "<" in body.__code__.co_qualname:
        return  # Two lambdas, or two local functions, may share a name and have nothing to do with each other.
    if body.__module__ != "__main__" and not hasattr(sys, "ps1"):
        return  # Only at a prompt is a module reloaded by hand.
    code, place = body.__code__, (body.__module__, body.__code__.co_qualname)
    known = _defined.get(place)
    if known is None or known.name != name:
        _defined[place] = _Definitions(name, [(time.time(), code)])
    elif code is not known.codes[-1][1] and _meaning(code) != _meaning(known.codes[-1][1]):
        known.codes.append((time.time(), code))
        if not _redefined:
            seams.wrappers.append(_Hints())
        _redefined[name] = known


def _meaning(code: CodeType) -> object:
    """All but where it stands, since a cell gets a new file name each time that it is run."""
    constants = [_meaning(each) if isinstance(each, CodeType) else repr(each) for each in code.co_consts]
    return code.co_code, constants, code.co_names, code.co_varnames


class _Hints(seams.Wrapper):
    def attempt(self, plan: Plan) -> tuple[Plan, Callable[[seams.Ending], None]]:
        def ended(ending: seams.Ending) -> None:
            # A parent that is replayed does not enter its children, so it looks at them itself.
            if ending.attempt and not (plan.is_child or plan.checking or plan.recovering):
                with suppress(DurableError):
                    _look_at(plan.backend, plan.run_id)

        return plan, ended


def _look_at(backend: Backend, run_id: str) -> None:
    records = backend.stream(names.RUN + run_id).records()
    calls = [record for record in records if isinstance(record, CallRecord)]
    keys = {call.id: call.key for call in calls if isinstance(call, Started) and call.key}
    latest = {call.id: call for call in calls}
    results = [call for call in latest.values() if isinstance(call, Returned) and call.name in _redefined]

    for call in results:
        if call.id in keys and (outcome := backend.key(keys[call.id]).outcome) and _is_old(call.name, outcome):
            _warn(call.name, run_id, f"Its key {keys[call.id]!r} is done, so the new code runs only for another key.")
            break
    if old := next((call for call in results if call.id not in keys and _is_old(call.name, call)), None):
        is_alone = Counter(call.name for call in latest.values())[old.name] == 1
        _warn(old.name, run_id, _how_to_fork(backend, run_id, old.name if is_alone else old.id))
    elif records and isinstance(opened := records[0], Opened):
        output = next((record for record in records if isinstance(record, Output)), None)
        if output and _is_old(opened.workflow, output):
            advice = _how_to_fork(backend, run_id, calls[0].id) if calls else "Give the run another id."
            _warn(opened.workflow, run_id, advice)

    for child in dict.fromkeys(call.child for call in calls if isinstance(call, Started) and call.child):
        _look_at(backend, child)


def _is_old(name: str, record: Record) -> bool:
    return name in _redefined and _redefined[name].has_changed_since(record.at)


def _how_to_fork(backend: Backend, run_id: str, at: str) -> str:
    ids = (f"{run_id}.{number}" for number in count(2))
    new_id = next(each for each in ids if not backend.store.length(names.RUN + each))
    return (
        f"To start over, call journal.fork({run_id!r}, at={at!r}, new_id={new_id!r}) and resume the fork. "
        "Every key stays done there, and an effect that gets a new key runs."
    )


def _warn(name: str, run_id: str, advice: str) -> None:
    """With no registry, so that it is shown each time that the cell is run."""
    code = _redefined[name].codes[-1][1]
    message = f"{name} was redefined, but run {run_id!r} keeps the result of its old code. {advice}"
    warnings.warn_explicit(message, RuntimeWarning, code.co_filename, code.co_firstlineno, module="durable")
