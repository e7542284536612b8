"""A limit as its user writes it, and as one function has it."""

from __future__ import annotations

from dataclasses import dataclass

from durable._declare.parameters import Parameters, Values
from durable._declare.templates import Template, Text
from durable._errors import UsageError
from durable._format.durations import Duration, seconds
from durable._format.records import Bounds
from durable._journal import names

_MOST_AT_ONCE = 10_000
_MOST_STARTS = 100_000_000
_SHORTEST_WINDOW = 0.01


@dataclass(frozen=True, init=False)
class Limit:
    """Caps the calls or the runs that share a key, across every process and host of the journal's namespace.

    Args:
        key: What is limited: a format template over the parameters and `run_id`, or a callable.
        concurrency: How many may be under way at once.
        rate: `(n, duration)` allows at most n starts in any window of that length.
    """

    key: Template
    concurrency: int | None
    rate: tuple[int, float] | None
    """With its duration in seconds."""

    def __init__(
        self, key: Template, *, concurrency: int | None = None, rate: tuple[int, Duration] | None = None
    ) -> None:
        if not (callable(key) or (isinstance(key, str) and key.strip())):
            raise UsageError(f"The key of a Limit is {key!r:.80}. Give a name such as 'openai', or a template.")
        what = f"the limit {getattr(key, '__name__', key)!r:.80}"
        if concurrency is None and rate is None:
            raise UsageError(f"Nothing is limited by {what}. Give it concurrency=, rate= or both.")
        if concurrency is not None:
            _require_count(concurrency, f"concurrency= of {what}", _MOST_AT_ONCE)
        vars(self).update(key=key, concurrency=concurrency, rate=None if rate is None else _read_rate(rate, what))


def _require_count(count: object, what: str, most: int) -> None:
    if type(count) is not int or not 1 <= count <= most:
        raise UsageError(f"{what} is {count!r:.80}. It must be a whole number from 1 to {most:,}.")


def _read_rate(rate: tuple[int, Duration], what: str) -> tuple[int, float]:
    given: object = rate
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise UsageError(f"rate= of {what} is {rate!r:.80}. Give a number and a duration, as in rate=(500, '1m').")
    _require_count(rate[0], f"The number in rate= of {what}", _MOST_STARTS)
    window = seconds(rate[1], f"duration in rate= of {what},")
    if window < _SHORTEST_WINDOW:
        raise UsageError(f"The duration in rate= of {what} is {rate[1]!r:.80}. It must be 10ms or more.")
    return rate[0], window


class Limited:
    """A limit on one function."""

    def __init__(self, limit: Limit, parameters: Parameters) -> None:
        given: object = limit
        if not isinstance(given, Limit):
            raise UsageError(f"limit= of {parameters.name} is {limit!r:.80}. Pass Limit('name', concurrency=8).")
        starts, window = limit.rate or (0, 0.0)
        self.bounds = Bounds(slots=limit.concurrency or 0, starts=starts, window=window)
        self._text = Text(limit.key, parameters, "the key in limit=")
        self._what = f"key in limit= of {parameters.name}"
        self.needs = self._text.needs
        is_fixed = isinstance(limit.key, str) and "{" not in limit.key
        self.fixed_key = self.key({}, "") if is_fixed else ""

    def key(self, values: Values, run_id: str) -> str:
        return names.checked(self._text(values, run_id=run_id), self._what, names.KEY_LIMIT)
