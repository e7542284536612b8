"""A model call's error, made safe to store, and such that PraisonAI takes the same branch when it is replayed."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from praisonaiagents.llm.error_classifier import is_replay_unsafe_chain

from durable import ApprovalDenied

_SHORTEST_KEY = 8
"""Local servers take a placeholder such as "x", which is no secret and would match ordinary words."""


class ReadTimeout(Exception):
    """Stands in for causes, which are not stored. PraisonAI reads this name as "the request may have arrived"."""


def is_over_budget(error: BaseException) -> bool:
    return isinstance(error, ApprovalDenied) and error.over_budget


def is_outage(error: BaseException | None) -> bool:
    """Whether this is, or was caused by, a model's error that was recorded as one that ends its run."""
    if error is None:
        return False
    if is_over_budget(error):
        return True
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    return bool(vars(error).get("_durable_ends_run")) or any(map(is_outage, (error.__cause__, *members)))


@contextmanager
def prepared(api_key: object, ends_run: bool) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        vars(error)["_durable_ends_run"] = ends_run
        vars(error)["_durable_may_have_arrived"] = is_replay_unsafe_chain(error)
        if isinstance(api_key, str) and len(api_key) >= _SHORTEST_KEY:
            _masked(error, api_key, set())  # Some gateways quote the key that they reject.
        raise


@contextmanager
def restored(unanswered: list[Exception]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if vars(error).get("_durable_may_have_arrived") and not is_replay_unsafe_chain(error):
            error.__cause__ = ReadTimeout()
        unanswered.append(error)
        raise
    unanswered.clear()


def _masked(value: Any, key: str, seen: set[int]) -> Any:
    if type(value) is str:
        return value.replace(key, "***")
    if type(value) is bytes:
        return value.replace(key.encode(), b"***")
    if type(value) in (list, tuple):
        return type(value)(_masked(item, key, seen) for item in value)
    if type(value) is dict:
        return {name: _masked(item, key, seen) for name, item in value.items()}
    if id(value) not in seen and (isinstance(value, BaseException) or type(value).__name__ == "Response"):
        seen.add(id(value))
        vars(value).update(_masked(vars(value), key, seen))
        if isinstance(value, BaseException):
            value.args = _masked(value.args, key, seen)
    return value
