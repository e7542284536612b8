"""A model's outage must fail the run, so that it can be tried again.

By default `ModelRetryMiddleware` answers with the error's text once its retries are used up. That would be recorded as
the run's result for good.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from langchain.agents.structured_output import StructuredOutputError

from durable import ApprovalDenied, current

_ENDS_RUN = "_durable_ends_run"
"""It is recorded with the error. A run that went on past an error without it must do so on its replay too."""


@contextmanager
def marking_outages() -> Iterator[None]:
    """Around a model's call, inside its step."""
    try:
        yield
    except Exception as error:
        if current() and not isinstance(error, StructuredOutputError):
            vars(error)[_ENDS_RUN] = True
        raise


def handle_failure(original: Callable[..., Any], middleware: Any, error: Exception, *args: Any) -> Any:
    """Stands in for that method of `ModelRetryMiddleware`. A function for `on_failure=` is the user's own handler."""
    ends_run = vars(error).get(_ENDS_RUN) or (isinstance(error, ApprovalDenied) and error.over_budget)
    if ends_run and not callable(middleware.on_failure):
        raise error
    return original(middleware, error, *args)
