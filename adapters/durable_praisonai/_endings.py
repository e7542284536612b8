"""Getting an error out through PraisonAI, which turns any `Exception` into a status, a retry or text for the model.

A model's outage must end the run. So while PraisonAI's code is its caller it travels as an `Ending`, which is no
`Exception`. Wherever the caller is the user's code, or a step, it is itself again. The kit's refusals become stops.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar

import durable
from durable.tools import stop_on_refusal
from durable_praisonai._model_errors import is_outage

_FRAMEWORK: ContextVar[tuple[str, str | None] | None] = ContextVar("durable_praisonai_framework", default=None)
"""The run and the step in which PraisonAI's code has control."""


class Ending(BaseException):
    def __init__(self, error: Exception) -> None:
        super().__init__(error)
        self.error = error


def place() -> tuple[str, str | None] | None:
    return (where.run_id, where.step_id) if (where := durable.current()) else None


def in_framework() -> bool:
    return (here := _FRAMEWORK.get()) is not None and here == place()


@contextmanager
def framework() -> Iterator[None]:
    """Around a call into PraisonAI."""
    is_nested, token = in_framework(), _FRAMEWORK.set(place())
    try:
        with stop_on_refusal() if is_nested else nullcontext():
            yield
    except Ending as ending:
        if is_nested:
            raise
        raise ending.error from ending.error.__cause__
    except Exception as error:
        if is_nested and is_outage(error):
            raise Ending(error) from None
        raise
    finally:
        _FRAMEWORK.reset(token)


@contextmanager
def users_code() -> Iterator[None]:
    """Around a tool or a function step, which may catch the error of an agent that it calls."""
    with framework():
        token = _FRAMEWORK.set(None)
        try:
            yield
        finally:
            _FRAMEWORK.reset(token)
