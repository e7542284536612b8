"""The retry policy of a step or an effect."""

from __future__ import annotations

from collections.abc import Iterable

from durable._errors import UsageError
from durable._format.durations import Duration, seconds

Errors = type[BaseException] | Iterable[type[BaseException]]


class Retry:
    """Try a call again, with exponential backoff and jitter. Each try is recorded, so a crash refills nothing.

    Args:
        on: The exceptions that are worth another try.
        attempts: How many tries there are in all, the first included.
        initial: The wait after the first failure. It doubles each time.
        maximum: The longest wait, jitter included.
        jitter: The most that is added to a wait at random. It defaults to `initial`.
    """

    def __init__(
        self,
        on: Errors,
        attempts: int = 3,
        *,
        initial: Duration = 0.1,
        maximum: Duration = 30,
        jitter: Duration | None = None,
    ) -> None:
        import tenacity

        self.on = error_classes(on, "Retry(on=)")
        if not self.on or type(attempts) is not int or attempts < 1:
            raise UsageError("Retry needs at least one exception class in on=, and a whole number of attempts from 1.")
        self.attempts = attempts
        first = seconds(initial, "initial wait")
        spread = first if jitter is None else seconds(jitter, "jitter")
        self._longest = seconds(maximum, "maximum wait")
        self._policy = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(self.on),
            stop=tenacity.stop_after_attempt(attempts),
            wait=tenacity.wait_exponential(multiplier=first) + tenacity.wait_random(0, spread),
        )

    def _wait_after(self, tries: int, error: BaseException) -> float | None:
        """The count comes from the journal, so tenacity is asked about one failure and does not run the loop."""
        import tenacity

        state = tenacity.RetryCallState(self._policy, None, (), {})
        state.attempt_number = tries
        state.set_exception((type(error), error, error.__traceback__))
        if not self._policy.retry(state) or self._policy.stop(state):
            return None
        return min(self._policy.wait(state), self._longest)


def error_classes(errors: Errors, where: str) -> tuple[type[BaseException], ...]:
    found = tuple(errors) if isinstance(errors, Iterable) else (errors,)
    if not all(isinstance(each, type) and issubclass(each, Exception) for each in found):
        raise UsageError(f"{where} takes an exception class or several, but it was given {errors!r:.80}.")
    return found
