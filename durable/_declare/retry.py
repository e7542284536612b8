"""The retry policy of a step or an effect."""

from __future__ import annotations

import inspect
import math
from collections.abc import Awaitable, Callable, Iterable
from datetime import datetime
from typing import TYPE_CHECKING, Any

from durable._declare.misuse import NoDecorator
from durable._errors import UsageError
from durable._format.durations import Duration, seconds

if TYPE_CHECKING:
    from tenacity import AsyncRetrying, RetryCallState

Errors = type[BaseException] | Iterable[type[BaseException]]
_MOST_DOUBLINGS = 100


class Retry(NoDecorator):
    """Try a call again, with exponential backoff and jitter. Each try is recorded, so a crash refills nothing.

    A wait is the longer of the backoff and what the error's `Retry-After` header asks, cut to `maximum`.

    Args:
        on: The exceptions that are worth another try.
        attempts: How many tries there are in all, the first included.
        initial: The wait after the first failure. It doubles each time.
        maximum: The longest wait, jitter and `Retry-After` included.
        jitter: The most that is added to a wait at random. It defaults to `initial`.
        after: Given the error, says how long to wait or until when. If it gives `None`, the header is read.
        suspend_after: A wait longer than this suspends the run with `Waiting`, except inside an effect's body.
    """

    _instead = "Write @durable_step(retry=Retry(...))."

    def __init__(
        self,
        on: Errors,
        attempts: int = 3,
        *,
        initial: Duration = 0.1,
        maximum: Duration = 30,
        jitter: Duration | None = None,
        after: Callable[[Any], Duration | datetime | None] | None = None,
        suspend_after: Duration | None = None,
    ) -> None:
        self.on = error_classes(on, "Retry(on=)")
        if not self.on or type(attempts) is not int or attempts < 1:
            raise UsageError("Retry needs at least one exception class in on=, and a whole number of attempts from 1.")
        if after is not None and (not callable(after) or inspect.iscoroutinefunction(after)):
            raise UsageError(f"Retry(after=) takes a plain function of the error, but it was given {after!r:.80}.")
        self.attempts = attempts
        self._first = seconds(initial, "initial wait")
        self._jitter = self._first if jitter is None else seconds(jitter, "jitter")
        self._longest = seconds(maximum, "maximum wait")
        self._after = after
        self._longest_in_place = math.inf if suspend_after is None else seconds(suspend_after, "suspend_after")

    def _loop(
        self,
        used: int,
        asked: Callable[[BaseException], float],
        before_sleep: Callable[[RetryCallState], Awaitable[None]],
        sleep: Callable[[float], Awaitable[None]],
    ) -> AsyncRetrying:
        """The tries that are left after `used`. It awaits only what it is given, so it serves sync code too."""
        import tenacity

        first = self._first * 2.0 ** min(used, _MOST_DOUBLINGS)
        backoff = tenacity.wait_exponential(multiplier=first) + tenacity.wait_random(0, self._jitter)
        as_asked = tenacity.wait_exception(asked)
        return tenacity.AsyncRetrying(
            stop=tenacity.stop_after_attempt(self.attempts - used),
            wait=lambda state: min(max(backoff(state), as_asked(state)), self._longest),
            before_sleep=before_sleep,
            sleep=sleep,
        )


def error_classes(errors: Errors, where: str) -> tuple[type[BaseException], ...]:
    found = tuple(errors) if isinstance(errors, Iterable) else (errors,)
    if not all(isinstance(each, type) and issubclass(each, Exception) for each in found):
        raise UsageError(f"{where} takes an exception class or several, but it was given {errors!r:.80}.")
    return found
