"""Which failures a body went past, and which ended it. Only those that ended it are tried again.

Each body keeps a *trail*: the failures that it was given, and the calls that it made after one or inside a handler.
When an exception leaves the body, the trail says what the next attempt must not replay. A failure that led to an effect
is never reopened on a guess, since the path that it opens could repeat that effect in another form.
"""

from __future__ import annotations

import math
from asyncio import CancelledError
from collections.abc import Collection, Iterator
from typing import NamedTuple

from durable._format.records import Failed, Ref, Voided
from durable._model.calls import EFFECT_KINDS
from durable._model.history import History
from durable._replay.lanes import Lane


class Made(NamedTuple):
    """A call that the body made."""

    ref: Ref
    lane: Lane
    kind: str
    ordered: bool
    handling: BaseException | None
    while_cancelled: bool
    """The task of the whole run had a cancellation standing."""


class Given(NamedTuple):
    """A failure that the body was given."""

    ref: Ref
    lane: Lane
    in_a_branch: bool
    error: BaseException
    record: Failed
    position: int
    since: float
    """When it was given or, for a cut, when the cancellation came. An effect holds one back until it has finished."""
    cut_after: int | None


Trail = list[Made | Given]


def unwound(trail: Trail, body: Lane, error: BaseException, history: History, now: float) -> Voided:
    """What the next attempt must not replay, now that `error` has left this body."""
    if not trail:
        return Voided(at=now)
    # If the replay was cut short, the records that it did not reach show which failures the body once went past.
    went_past = max((past.made_after for past in body.unasked() if not past.reopened), default=-1)
    unwinding = _Unwinding(list(trail), went_past, history)
    ending, cleaning_up = unwinding.causes(error)
    ending |= unwinding.cut_by(ending)
    ending |= unwinding.at_the_end(error, ending, cleaning_up | unwinding.consequences(ending))
    superseded = [unwinding.made[place] for place in sorted(cleaning_up | unwinding.consequences(ending))]

    # A loop that collects its errors goes on with other work. If that had effects, forgetting it could repeat them.
    keep = any(unwinding.had_effect(call) for call in superseded if call.handling is None)
    voided = Voided(
        at=now,
        supersedes=[call.ref for call in superseded if not (keep and call.handling is None)],
        loosens=[call.ref for call in superseded if keep and call.handling is None],
        in_order=history.has_branches,
    )
    for place in sorted(ending):
        failure = unwinding.given[place]
        voided.reopens += [failure.ref, *failure.record.reopens]
        voided.supersedes += failure.record.supersedes
        voided.loosens += failure.record.loosens
    return voided


class _Unwinding:
    """Calls and failures are known here by their places in the trail."""

    def __init__(self, trail: Trail, went_past: int, history: History) -> None:
        self._trail = trail
        self._went_past = went_past
        self._history = history
        self.made = {place: each for place, each in enumerate(trail) if isinstance(each, Made)}
        self.given = {place: each for place, each in enumerate(trail) if isinstance(each, Given)}

    def causes(self, error: BaseException) -> tuple[set[int], set[int]]:
        """The failures that led to `error`, and the calls that were made while it, or a stated cause, was handled."""
        places = {id(failure.error): place for place, failure in self.given.items()}
        ending, stated = set(), set()
        for link, is_stated in _chain(error, places):
            place = places.get(id(link))
            if place is not None and self.given[place].position <= self._went_past:
                continue
            if is_stated:
                stated.add(id(link))
            if place is None or (isinstance(link, Exception) and not isinstance(error, Exception)):
                continue
            # A mere __context__ may have been handled in full.
            if is_stated or not any(self.had_effect(self.made[each]) for each in self.consequences({place})):
                ending.add(place)
        return ending, {place for place, call in self.made.items() if id(call.handling) in stated}

    def cut_by(self, failures: set[int]) -> set[int]:
        """The calls that were cut as these failures spread, as by a task group, whatever other branches did next."""
        spreading = {self.given[place].position: self.given[place].since for place in failures}
        found = set()
        for place, each in self.given.items():
            if each.cut_after in spreading and each.since >= spreading[each.cut_after]:
                spreading[each.position] = each.since
                found.add(place)
        return found

    def at_the_end(self, error: BaseException, causes: set[int], superseded: set[int]) -> set[int]:
        """Cut calls, closed streams and siblings' failures. These are in no chain, so only a later call passes one."""
        found = set()
        began = min((self._began(self.given[place]) for place in causes), default=-math.inf)
        for place, each in reversed(list(enumerate(self._trail))):
            if isinstance(each, Made):
                is_unwinding = isinstance(each.handling, CancelledError | GeneratorExit)
                is_unwinding |= each.while_cancelled and isinstance(error, CancelledError)
                if not (place in superseded or is_unwinding):
                    break
            elif each.position <= self._went_past:
                break
            elif each.record.how == "cancelled" and each.record.kind == "effect" and each.since < began:
                continue  # Something earlier cut it, and will again.
            elif each.record.how != "raised" or (each.in_a_branch and isinstance(error, Exception)):
                found.add(place)
        return found

    @staticmethod
    def _began(cause: Given) -> float:
        """When it could first have cut other calls. A timeout has cut them before it is raised."""
        return cause.since if cause.record.how == "raised" and cause.record.kind != "timeout" else -math.inf

    def consequences(self, failures: Collection[int]) -> set[int]:
        """The calls made because of these failures. A sibling branch's calls are not, and stay on record."""
        errors: set[int] = set()
        lanes: set[Lane] = set()
        found = set()
        for place, each in enumerate(self._trail):
            if isinstance(each, Made):
                if id(each.handling) in errors or (each.ordered and each.lane in lanes):
                    found.add(place)
            elif place in failures:
                errors.add(id(each.error))
                lanes.update(each.lane.outward())
        return found

    def had_effect(self, call: Made) -> bool:
        nested = self._history.within(call.ref[1])
        return call.kind in EFFECT_KINDS or any(past.latest.kind in EFFECT_KINDS for past in nested)


def _chain(error: BaseException, recorded: Collection[int]) -> Iterator[tuple[BaseException, bool]]:
    """The error and what led to it, each with whether it is a stated cause."""
    pending: list[tuple[BaseException | None, bool]] = [(error, True)]
    seen = set()
    while pending:
        link, is_stated = pending.pop()
        if link is None or id(link) in seen:
            continue
        seen.add(id(link))
        yield link, is_stated
        if id(link) not in recorded:  # A call that fails inside an `except` is not caused by what was being handled.
            pending.append((link.__context__, False))
        pending.append((link.__cause__, is_stated))
        if isinstance(link, BaseExceptionGroup):
            pending += [(member, is_stated) for member in link.exceptions]
