"""What every part of the `Journal` shares."""

from __future__ import annotations

import getpass
import os
from contextlib import suppress
from typing import TypedDict

from durable._errors import UsageError
from durable._journal import names
from durable._journal.backend import Backend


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


def signed(by: str | None, reason: str) -> Signature:
    """Who decided and why. With no name given, it is the user of this process."""
    if not (by and by.strip()):
        by = f"uid {os.getuid()}"
        with suppress(KeyError, OSError):  # A container may run under a uid that has no name.
            by = getpass.getuser()
    return {"by": names.storable(by.strip()), "reason": names.storable(reason or "")}
