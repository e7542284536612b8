"""What the periodic task knows of the queue. Which runs are worth an attempt is for `Journal.sweep` to say.

Nobody knows which runs have a message in the broker. But the periodic task's own message, the tick, has waited in the
same queue, so what was sent before it has been delivered, and its wait is the length of the backlog. These rules need
no more than that, and so no state that workers would have to share.
"""

from __future__ import annotations

import math

from durable import RunInfo


def takes_its_turn(sent: float, now: float, every: float) -> bool:
    """Whether a tick should look at the journal.

    What a tick sends goes behind all the ticks that were sent while it waited, and each of those would send it again.
    So a tick that waited for n intervals acts only if it is one in n, rounded up to a power of two.
    """
    waited = max((now - sent) / every, 1.0)
    return int(sent // every) % (1 << math.ceil(math.log2(waited))) == 0


def may_have_a_message(run: RunInfo, sent: float, now: float) -> bool:
    """Whether the run has changed since the tick was sent, so that its own message may be behind the tick."""
    return sent < run.updated_at.timestamp() <= now
