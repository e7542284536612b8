"""A run as its submitter sees it."""

from __future__ import annotations

from datetime import timedelta
from typing import Any

from durable import Journal


class Handle:
    """A run's status and result. Both are read from the journal, so Celery needs no result backend.

    `Fleet.submit` returns one, and `Handle(journal, run_id)` gives the same in any other process.
    """

    def __init__(self, journal: Journal, run_id: str) -> None:
        self._journal = journal
        self._id = run_id

    @property
    def id(self) -> str:
        """The id of the run."""
        return self._id

    @property
    def status(self) -> str:
        """As in `RunInfo`. A run that no worker has started yet is `suspended`."""
        return self._journal.info(self._id).status

    def result(self, timeout: str | float | timedelta | None = None) -> Any:
        """Wait until the run has ended, and return what its workflow returned, or raise what it raised.

        Args:
            timeout: The longest wait, such as `30` or `"5m"`. With `None` there is no limit.

        Raises:
            Suspended: The time is up, and the run has not ended. It carries on.
            RunCancelled: The run was cancelled.
            StoreError: The journal is down. The run is unharmed, so ask again.
        """
        return self._journal.result(self._id, timeout=timeout)

    def __repr__(self) -> str:
        return f"<Handle of run {self._id!r}>"
