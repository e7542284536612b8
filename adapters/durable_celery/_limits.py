"""Keeping Celery's time limits away from runs.

An app's limits are chosen for its short tasks. A hard one would kill an effect in mid-flight, and a soft one raises an
`Exception`, which a run would record as its step's failure.
"""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from billiard.pool import SIG_SOFT_TIMEOUT, soft_timeout_sighandler  # type: ignore[import-untyped]

NONE = {"time_limit": 0, "soft_time_limit": 0}
"""With `None`, a task would take the app's limits, and its messages would carry them."""
# The worker keeps each task's timer until it is due, even after the task has ended. So this cannot be for ever.
_LONGEST = 24 * 3600
_GRACE = 60


class Interrupted(SystemExit):
    """Stops an attempt as Ctrl-C would. Nothing records it as a failure, so the run can be resumed."""


def outlast(worker: Any, task: Any) -> None:
    """A pool gives its own limits to any task that has none, and only a longer limit overrides them."""
    if worker.time_limit or worker.soft_time_limit:
        task.time_limit = task.time_limit or (task.soft_time_limit or _LONGEST) + _GRACE
        task.soft_time_limit = task.soft_time_limit or min(_LONGEST, task.time_limit)


@contextmanager
def soft_limit_interrupts() -> Iterator[None]:
    """Only a prefork process gets soft limits, as a signal to its main thread."""
    is_main = threading.current_thread() is threading.main_thread()
    if not (is_main and SIG_SOFT_TIMEOUT and signal.getsignal(SIG_SOFT_TIMEOUT) is soft_timeout_sighandler):
        yield
        return
    signal.signal(SIG_SOFT_TIMEOUT, _interrupt)
    try:
        yield
    finally:
        signal.signal(SIG_SOFT_TIMEOUT, soft_timeout_sighandler)


def _interrupt(*_: object) -> None:
    raise Interrupted("Celery's soft time limit stopped this attempt.")
