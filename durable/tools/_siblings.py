"""Holding a tool call's error until the other calls of its turn are through.

At the first error a framework cancels them. That would cut a tool off with its outcome unknown, and would leave a gated
call that had yet to start without an approval.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Hashable, Iterator

from durable._scheduler.stops import is_stop

_TO_START = 2.0
"""Seconds. A call may never start: other middleware can answer it, and a limit on concurrency can keep it waiting."""
_TO_FINISH = 30.0
_PAUSE = 0.005


class Siblings:
    """The tool calls that one reply asked for, which a framework runs at the same time.

    Args:
        size: How many there are.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._running: dict[Hashable, bool] = {}

    def member(self, place: Hashable) -> Member:
        """A `with` or `async with` block for one call. An error leaves it only once the others have finished.

        Args:
            place: Tells the call from its siblings, and is the same for each try of it.
        """
        return Member(self, place)

    def _pauses(self, error: BaseException | None) -> Iterator[float]:
        """What to sleep before raising `error`. Only a stop waits for calls to start."""
        if error is None or not (isinstance(error, Exception) or is_stop(error)):
            return  # An interruption or a cancellation is not held up.
        began, to_start = time.monotonic(), _TO_START if is_stop(error) else 0
        while (waited := time.monotonic() - began) < _TO_FINISH:
            if not (any(list(self._running.values())) or (len(self._running) < self._size and waited < to_start)):
                return
            yield _PAUSE


class Member:
    def __init__(self, siblings: Siblings, place: Hashable) -> None:
        self._siblings = siblings
        self._place = place

    def __enter__(self) -> None:
        self._siblings._running[self._place] = True

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        for pause in self._leave(error):
            time.sleep(pause)

    async def __aenter__(self) -> None:
        self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        for pause in self._leave(error):
            await asyncio.sleep(pause)

    def _leave(self, error: BaseException | None) -> Iterator[float]:
        self._siblings._running[self._place] = False
        return self._siblings._pauses(error)
