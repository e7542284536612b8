"""Whether a call with no outcome on record may run. This is what keeps effects from repeating in concurrent code.

A replay that has not ended may yet show that the call belongs to the loser of a race, or stands in for a recorded call
whose arguments have changed. So the call waits for the replay's end. If the replay stalls, or the call cannot wait, the
records alone decide: a timer never makes an effect safe.
"""

from __future__ import annotations

import enum
from typing import NamedTuple

from durable._model.calls import Past
from durable._replay.unasked import Unasked


class Risk(enum.Enum):
    """What running a call by mistake would cost."""

    NONE = enum.auto()
    """Nothing: the time, a random value, or an undo that is already decided. It does not wait."""
    STEP = enum.auto()
    """A plain or model step, which is safe to repeat."""
    NAMED = enum.auto()
    """Anything else that says what it does: a keyed effect, a gate, a tool, a child, a wait."""
    UNNAMED = enum.auto()
    """An effect with no key, in a branch. Only its place in the run tells it from one on record."""


class Claim(NamedTuple):
    """A call at the barrier."""

    risk: Risk
    unasked: Unasked
    """The records that count after a stall: the run's, or those of an independent scope."""
    on_record: bool = False
    """This very call was made before, and has no outcome."""


def in_the_way(claim: Claim, is_retrying: bool) -> Past | None:
    """After a stall, the effect, gate or child on record that must be asked for again before this call can run."""
    if claim.risk is Risk.STEP:
        return None
    if is_retrying and (claim.risk is Risk.NAMED or claim.on_record):
        # What was recorded after the failure may be queued behind the call that is being tried again.
        return claim.unasked.first_guarded_in_a_retry()
    return claim.unasked.first_guarded()
