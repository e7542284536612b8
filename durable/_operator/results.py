"""Waiting for a run to end."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator

from durable._format.durations import Duration, seconds
from durable._journal import runs
from durable._journal.backend import Backend

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.002, 0.5


def has_ended(backend: Backend, run_id: str) -> bool:
    return runs.existing(backend, run_id).status in runs.FINISHED


def pauses(timeout: Duration | None) -> Iterator[float]:
    """The pauses between looks. Each is a tenth of the wait so far, so a quick run is not kept waiting for."""
    began, longest = time.monotonic(), math.inf if timeout is None else seconds(timeout, "timeout")
    while (waited := time.monotonic() - began) < longest:
        yield min(max(waited / 10, _SHORTEST_PAUSE), _LONGEST_PAUSE, longest - waited)
