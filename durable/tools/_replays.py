"""Keeping a replay true where a framework, and not the user, decides which task makes a call and when."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from durable._engine import context
from durable._errors import Diverged
from durable._model.calls import unpacked
from durable._replay import divergence
from durable._scheduler.callers import caller

T = TypeVar("T")


def join_lane() -> None:
    """Put the calling task in the lane of the task that awaits it.

    A framework may run each link of a chain in a new task, and await it at once. That is no branch. A task that is
    awaited together with others, as by `gather`, stays outside the lane.
    """
    frame, who = context.running(), caller()
    if frame is None or isinstance(who, int):
        return
    awaited: object = frame.owner
    while awaited is not None and awaited is not who:
        awaited = getattr(awaited, "_fut_waiter", None)
    if awaited is who and who is not frame.owner:
        frame.main_task = who


def in_the_lane(function: Callable[[], T]) -> T:
    """Call `function` as the owner of the lane, in a thread that the real owner does nothing but await."""
    frame = context.running()
    if frame is None:
        return function()
    owner, frame.owner = frame.owner, caller()
    try:
        return function()
    finally:
        frame.owner = owner


def require_nothing_skipped(name: str | None = None) -> None:
    """In a step's body: diverge if the replay has left a branch's record unasked beside this step.

    After a stall a step goes ahead, though it may stand in for such a record. That suits a step on its own. It does not
    suit one that starts a whole conversation over.

    Args:
        name: Count only the records with this name.
    """
    frame = context.running()
    call = frame and frame.body.call
    if not call:
        return
    lane = call.frame.lane
    for past in map(unpacked, list(lane.pending.values())):
        if not past.is_in_lane and lane.is_required(past) and name in (None, past.name):
            raise call.diverge(divergence.skipped(call.name, past))


@contextmanager
def advice_on_divergence(advice: str) -> Iterator[None]:
    """If a call in this block diverges, end the message of `Diverged` with this sentence."""
    try:
        yield
    except BaseException:
        frame = context.running()
        fault = frame and frame.attempt.stops.fault
        if isinstance(fault, Diverged) and advice not in str(fault):
            fault.args = (f"{fault}\n{advice}",)
        raise
