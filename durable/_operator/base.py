"""What every part of the `Journal` shares."""

from __future__ import annotations

from typing import TypedDict

from durable._errors import UsageError
from durable._journal import names
from durable._journal.backend import Backend
from durable._model.approvals import folded
from durable._platform import user_name


class Operator:
    _backend: Backend

    def _now(self) -> float:
        return self._backend.clock.time()


def page_size(limit: int | None) -> int | None:
    if limit is not None and (type(limit) is not int or not 0 <= limit <= 10**9):
        raise UsageError(f"The limit must be a whole number from 0 to a billion, or None, but it is {limit!r:.80}.")
    return limit


class Signature(TypedDict):
    by: str
    reason: str


def is_named(by: str | None) -> bool:
    if not isinstance(by, str | None):
        raise UsageError(f"by= is {by!r:.80}. Give the person's name as text.")
    return bool(by and folded(by))


def signed(by: str | None, reason: str) -> Signature:
    """Who decided and why. With no name given, it is the user of this process."""
    if by is None or not is_named(by):
        by = user_name()
    return {"by": names.storable(by.strip()), "reason": names.storable(reason or "")}
