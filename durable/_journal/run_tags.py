"""The tag of a run, which says under which statuses it is listed and whether a search for work must read it."""

from __future__ import annotations

from durable._format.records import Ended, Status

DUE = "due"
"""It may be able to move, or what it waits for is not in the index yet."""
BLOCKED = "blocked"
SET_ASIDE = "aside"
UNKNOWN = "unknown"
"""It waits for a person to settle a key."""
CUT = "cut"
REPORTED = "reported"
"""It has failed, and the `on_failure` hooks have been told."""
BY_HAND = "hand"

# A run leaves `DUE` for a later tag, so a listing that goes in this order does not miss it.
OF_STATUS: dict[Status, tuple[str, ...]] = {
    "running": ("running", BY_HAND),
    "interrupted": ("running", DUE, "interrupted", BLOCKED, SET_ASIDE, CUT),
    "suspended": (DUE, "suspended", BLOCKED, UNKNOWN),
    "succeeded": (DUE, "succeeded"),
    "failed": (DUE, "failed", BLOCKED, REPORTED),
    "cancelled": (DUE, "cancelled"),
}


def of(*statuses: Status) -> tuple[str, ...]:
    """The tags that a run with one of these statuses may have."""
    return tuple(dict.fromkeys(tag for status in statuses for tag in OF_STATUS[status]))


def at_end(ended: Ended) -> str:
    """The tag that commits with the end of an attempt. A signal finds its run with no entry in the index."""
    needs_the_index = any(wait.on != "signal" or wait.until is not None for wait in ended.waits)
    return DUE if needs_the_index and not ended.diverged else at_rest(ended, ended.status)


def at_rest(ended: Ended, status: Status, *, notified: bool = False) -> str:
    """The tag once the index has all that could wake the run."""
    if status in ("succeeded", "cancelled"):
        return status
    if ended.set_aside:
        return SET_ASIDE
    if ended.diverged:
        return BLOCKED
    if status == "failed":
        return REPORTED if notified else status
    if status == "interrupted":
        return CUT if ended.cut else status
    return UNKNOWN if ended.unknown_keys() else status
