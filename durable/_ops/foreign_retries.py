"""Keeping a tenacity policy from retrying what no retry can change.

tenacity catches `BaseException`, so a policy such as `retry_if_not_exception_type` sees a run's stop, and calls again
only to be stopped again. Nothing that the call raises can leave that loop. So the one method through which tenacity
takes note of an exception is wrapped, when the program imports tenacity. Other exceptions are not affected.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import wrapt

from durable._errors import ApprovalDenied, DurableError, Suspended
from durable._scheduler.stops import is_stop


def install() -> None:
    wrapt.register_post_import_hook(_wrap, "tenacity")


def _wrap(tenacity: Any) -> None:
    def set_exception(wrapped: Callable[..., Any], state: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        _, error, _ = args[0] if args else kwargs["exc_info"]
        if is_stop(error):
            raise error
        policy = state.retry_object
        is_final = isinstance(error, Suspended | ApprovalDenied)
        if is_final and policy.stop is tenacity.stop_never and not _asks_for_our_errors(policy.retry, tenacity):
            raise error
        return wrapped(*args, **kwargs)

    wrapt.wrap_function_wrapper(tenacity, "RetryCallState.set_exception", set_exception)


def _asks_for_our_errors(condition: Any, tenacity: Any) -> bool:
    """A policy that names `Waiting`, say, is polling on purpose."""
    if isinstance(condition, tenacity.retry_if_exception_type):
        kinds = condition.exception_types
        return any(issubclass(kind, DurableError) for kind in (kinds if isinstance(kinds, tuple) else [kinds]))
    return any(_asks_for_our_errors(part, tenacity) for part in getattr(condition, "retries", ()))
