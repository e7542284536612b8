"""Which runs the periodic task sends again.

Nobody knows which runs have a message in the broker. But the periodic task's own message, the tick, has waited in the
same queue, so what was sent before it has been delivered, and its wait is the length of the backlog. These rules need
no more than that, and so no state that workers would have to share.
"""

from __future__ import annotations

import math
from collections.abc import Container, Mapping
from datetime import datetime

from durable import RunInfo

_REST = 300.0
"""Seconds until a run that could not move is tried again: other workers may have other code by then."""


def takes_its_turn(sent: float, now: float, every: float) -> bool:
    """Whether a tick should look at the journal.

    What a tick sends goes behind all the ticks that were sent while it waited, and each of those would send it again.
    So a tick that waited for n intervals acts only if it is one in n, rounded up to a power of two.
    """
    waited = max((now - sent) / every, 1.0)
    return int(sent // every) % (1 << math.ceil(math.log2(waited))) == 0


def to_send(
    ready: list[RunInfo],
    *,
    workflows: Container[str | None],
    stuck: Mapping[str, tuple[datetime, float]],
    loaded: float,
    sent: float,
    now: float,
) -> list[str]:
    """The ids of the `ready` runs that may have no message, and that a worker could move.

    Args:
        ready: The runs that can move.
        workflows: The names that are registered.
        stuck: Runs that this process could not call, each with its `updated_at` then, and when that was.
        loaded: When this process imported its code.
        sent: When the tick was sent.
        now: The time, since `ready` was read.
    """

    def wanted(run: RunInfo) -> bool:
        updated = run.updated_at.timestamp()
        as_of, tried = stuck.get(run.id, (None, 0.0))
        if run.workflow not in workflows or (as_of == run.updated_at and now - tried < _REST):
            return False
        if run.blocked:
            return updated < max(loaded, now - _REST)
        return not sent < updated <= now  # Its own message may be behind the tick.

    due = {run.id: run for run in ready if wanted(run)}
    return [run.id for run in due.values() if run.parent not in due]  # A parent calls its child itself.
