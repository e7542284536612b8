"""The stopwatch of a process. It is global because most systems run a step far from the code that started it."""

from __future__ import annotations

import re
from array import array
from itertools import pairwise
from pathlib import Path
from time import perf_counter


class Watch:
    """`with watch:` times a round, and the time from one `lap` to the next is one call."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.seconds = 0.0
        self.laps = array("d")
        self.calls = array("d")
        """The times of calls that overlap, which laps cannot give."""
        self.facts: dict[str, float] = {}

    def __enter__(self) -> None:
        self.began = perf_counter()

    def __exit__(self, *error: object) -> None:
        self.seconds = perf_counter() - self.began

    def lap(self) -> None:
        self.laps.append(perf_counter())

    def samples(self) -> array[float]:
        return self.calls or array("d", (end - start for start, end in pairwise(self.laps)))


watch = Watch()


def memory(status: str | None = None) -> tuple[int, int]:
    """The resident bytes of this process, or of the one with this status: now, and at their peak."""
    fields = dict(re.findall(r"(Vm\w+):\s+(\d+)", status or Path("/proc/self/status").read_text()))
    return 1024 * int(fields["VmRSS"]), 1024 * int(fields["VmHWM"])


def forget_peak() -> None:
    Path("/proc/self/clear_refs").write_text("5")
