"""Following a run as it goes."""

from __future__ import annotations

from collections.abc import Generator

from durable._format.durations import Duration
from durable._journal.views import Update
from durable._operator.base import Operator


class Following(Operator):
    def follow(
        self, run_id: str, *, after: str | None = None, timeout: Duration | None = None
    ) -> Generator[Update, None, None]:
        """Yield what a run and its children have done, and then what they do, until the run has ended.

        Args:
            run_id: The run, which any process may be driving.
            after: The `cursor` of the last update that you have. Nothing after it is lost, and nothing is repeated.
            timeout: Stop after this long with nothing new. With 0, only the past is given.
        """
        from durable._journal.follower import Follower

        return Follower(self._backend, run_id, after, timeout).updates()
