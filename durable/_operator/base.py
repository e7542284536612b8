"""What every part of the `Journal` shares."""

from __future__ import annotations

import getpass
import os
from contextlib import suppress
from typing import TypedDict

from durable._journal import names
from durable._journal.backend import Backend


class Operator:
    _backend: Backend

    def _now(self) -> float:
        return self._backend.clock.time()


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
