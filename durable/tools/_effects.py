"""For building a kind of effect on `side_effect`, whose provider keeps a record of its own."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from durable._declare.answers import Claim
from durable._declare.boundary import Boundary
from durable._declare.proxy import Proxy
from durable._decorators import _boundary
from durable._engine import context
from durable._engine.calls import PRECONDITIONS, Call
from durable._errors import UsageError
from durable._format import codec
from durable._ops import unknown


def current_claim() -> Claim:
    """The claim of the effect whose body this is. If its outcome is lost, `reconcile` is given an equal one."""
    call = context.required("current_claim").body.call
    if call is None or call.claim is None:
        raise UsageError("current_claim was called outside the body of an effect.")
    return unknown.as_shown(call, call.key, call.claim)


@contextmanager
def no_recorded_calls(why: str) -> Iterator[None]:
    """Refuse each recorded call in the block, and in its tasks and threads. The block fails even if it catches that."""
    refusals: list[UsageError] = []

    def refuse(call: Call) -> None:
        refusals.append(UsageError(f"{call} was not called: {why}"))
        raise refusals[-1]

    token = PRECONDITIONS.set((*PRECONDITIONS.get(), refuse))
    try:
        yield
    finally:
        PRECONDITIONS.reset(token)
    if refusals:
        raise refusals[0]


def beneath(function: Callable[..., Any], wrap: Callable[[Any], Any]) -> Any:
    """`wrap(function)`, but under any of the kit's call decorators that are outermost on it, such as a gate."""
    target: Any = function
    if type(target) is Proxy and isinstance(boundary := target._self_made_from, Boundary):
        return _boundary(boundary.options, wrap(target.__wrapped__))
    return wrap(function)


def encode(value: object, what: str = "value") -> bytes:
    """A value as the journal stores it. If it has no stored form, `NotRecordable` gives the path from `what`."""
    return bytes(codec.encode(value, what))


def decode(data: bytes, what: str = "value") -> Any:
    """The value that `encode` was given."""
    return codec.decode(data, what)
