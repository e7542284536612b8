"""Getting an error out through PraisonAI, which turns any `Exception` into a status, a retry or text for the model.

A model's outage and the kit's own refusals must end the run. So while PraisonAI's code is their caller they travel as
an `Ending`, which it does not catch. Wherever the caller is the user's code, or a step, they are themselves again.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import durable
from durable_praisonai._model_errors import is_outage

_FRAMEWORK: ContextVar[tuple[str, str | None] | None] = ContextVar("durable_praisonai_framework", default=None)
"""The run and the step in which PraisonAI's code has control."""


class Ending(BaseException):
    def __init__(self, error: Exception) -> None:
        super().__init__(error)
        self.error = error


def ends_the_run(error: BaseException) -> bool:
    return is_outage(error) or isinstance(error, durable.UsageError | durable.NotRecordable)


def place() -> tuple[str, str | None] | None:
    return (where.run_id, where.step_id) if (where := durable.current()) else None


def in_framework() -> bool:
    return (here := _FRAMEWORK.get()) is not None and here == place()


@contextmanager
def framework() -> Iterator[None]:
    """Around a call into PraisonAI."""
    is_nested, token = in_framework(), _FRAMEWORK.set(place())
    try:
        yield
    except Ending as ending:
        if is_nested:
            raise
        raise ending.error from ending.error.__cause__
    except Exception as error:
        if is_nested and ends_the_run(error):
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
