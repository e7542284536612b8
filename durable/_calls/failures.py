"""Which failures a run went past, and which ended it. Only those that ended it are tried again."""

from __future__ import annotations

from asyncio import CancelledError
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from durable._format.records import Failed, Ref, Voided
from durable._journal.history import EFFECT_KINDS

if TYPE_CHECKING:
    from durable._calls.frames import Frame


class Mark(NamedTuple):
    """In the trail of a body: a failure that it was given, or a call that it made after one or in a handler."""

    id: str
    frame: Frame
    kind: str
    ordered: bool
    handling: BaseException | None = None
    error: BaseException | None = None
    record: Failed | None = None

    @property
    def ref(self) -> Ref:
        return self.frame.id, self.id


def unwound(body: Frame, error: BaseException) -> Voided:
    """What the next attempt must not replay, now that `error` has left this body."""
    trail = list(body.trail)
    failures = {id(mark.error): place for place, mark in enumerate(trail) if mark.record}
    ending = set()
    superseded: set[int] = set()
    for link, certain in _chain(error, set(failures), set()):
        place = failures.get(id(link))
        if certain:  # Clean-up after an exception that no call raised would stand in the way of the corrected code too.
            superseded.update(each for each, mark in enumerate(trail) if mark.handling is link)
        if place is None or (isinstance(link, Exception) and not isinstance(error, Exception)):
            continue
        later = set(_consequences(trail, place))
        # A mere __context__ may have been handled in full. If an effect has followed, another branch could repeat it.
        if certain or not any(_had_effect(trail[each]) for each in later):
            ending.add(place)
            superseded |= later
    # A cancelled call, a closed stream or a sibling's failure is in nobody's chain. It was gone past only if a call
    # came after it.
    for place, mark in reversed(list(enumerate(trail))):
        if mark.record and (mark.record.how != "raised" or (isinstance(error, Exception) and _in_a_branch(mark, body))):
            ending.add(place)
            superseded.update(_consequences(trail, place))
        elif not (mark.record or place in superseded or isinstance(mark.handling, CancelledError | GeneratorExit)):
            break
    # A loop that collects its errors goes on with other work. If that had effects, forgetting it could repeat them.
    carried_on = {place for place in superseded if trail[place].handling is None}
    kept = carried_on if any(_had_effect(trail[place]) for place in carried_on) else set()
    voided = Voided(
        at=body.attempt.now(),
        supersedes=[trail[place].ref for place in sorted(superseded - kept)],
        loosens=[trail[place].ref for place in sorted(kept)],
    )
    for place in sorted(ending):
        mark = trail[place]
        assert mark.record
        voided.reopens += [mark.ref, *mark.record.reopens]
        voided.supersedes += mark.record.supersedes
        voided.loosens += mark.record.loosens
    return voided


def _chain(error: BaseException, recorded: set[int], seen: set[int]) -> Iterator[tuple[BaseException, bool]]:
    """The error and what led to it, each with whether it is a stated cause."""
    pending: list[tuple[BaseException | None, bool]] = [(error, True)]
    while pending:
        link, certain = pending.pop()
        if link is None or id(link) in seen:
            continue
        seen.add(id(link))
        yield link, certain
        if id(link) not in recorded:  # A call that fails inside an `except` is not caused by what was being handled.
            pending.append((link.__context__, False))
        pending.append((link.__cause__, certain))
        if isinstance(link, BaseExceptionGroup):
            pending += [(member, certain) for member in link.exceptions]


def _consequences(trail: list[Mark], place: int) -> Iterator[int]:
    """The calls made because of the failure at `place`. A sibling branch's calls are not, and stay on record."""
    failure = trail[place]
    unwinding = list(failure.frame.outward())
    for later, mark in enumerate(trail[place + 1 :], place + 1):
        if mark.record is None and (mark.handling is failure.error or (mark.ordered and mark.frame in unwinding)):
            yield later


def _in_a_branch(mark: Mark, body: Frame) -> bool:
    scopes = (frame.call for frame in mark.frame.outward() if frame.outer_body is body)
    return not mark.ordered or any(call and not call.ordered for call in scopes)


def _had_effect(mark: Mark) -> bool:
    nested = mark.frame.attempt.history.within(mark.id)
    return mark.kind in EFFECT_KINDS or any(past.first.kind in EFFECT_KINDS for past in nested)
