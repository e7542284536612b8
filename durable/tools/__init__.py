"""For adapters: the rules for running an agent framework's tool calls, and for building kinds of effect."""

from __future__ import annotations

import warnings

from durable import current
from durable._declare.answers import Claim
from durable._declare.signatures import signature
from durable._extras import missing_extra
from durable._ops.unknown import InDoubt
from durable._scheduler.stops import is_stop
from durable.tools._agents import Opening, agent_scope
from durable.tools._changes import StateWatch
from durable.tools._effects import beneath, current_claim, decode, encode, no_recorded_calls
from durable.tools._growing import GrowingList
from durable.tools._parsing import Reply, first_value
from durable.tools._previews import previewer
from durable.tools._replays import advice_on_divergence, in_the_lane, join_lane, require_nothing_skipped
from durable.tools._results import ReturnedError, ToolResult, recording_as
from durable.tools._schemas import allow_schema, has_fresh_defaults, ignore_type
from durable.tools._siblings import Siblings
from durable.tools._stops import stop_on_refusal
from durable.tools._toolbox import Rules, Toolbox
from durable.tools._usage import report_usage

__all__ = [
    "Claim",
    "GrowingList",
    "InDoubt",
    "Opening",
    "Reply",
    "ReturnedError",
    "Rules",
    "Siblings",
    "StateWatch",
    "ToolResult",
    "Toolbox",
    "advice_on_divergence",
    "agent_scope",
    "allow_schema",
    "beneath",
    "current_claim",
    "decode",
    "encode",
    "first_value",
    "has_fresh_defaults",
    "ignore_type",
    "in_the_lane",
    "is_stop",
    "join_lane",
    "missing_extra",
    "no_recorded_calls",
    "previewer",
    "recording_as",
    "report_usage",
    "require_nothing_skipped",
    "signature",
    "stop_on_refusal",
    "warn_outside_run",
]

_warned: set[str] = set()


def warn_outside_run(adapter: str) -> None:
    """If there is no run, warn that `adapter` records nothing, once in a process."""
    if adapter not in _warned and current() is None:
        _warned.add(adapter)
        warnings.warn(
            f"{adapter} was used outside a run, so nothing is recorded. Call the agent inside a @workflow or "
            "`with journal.run(...)`.",
            RuntimeWarning,
            stacklevel=3,
        )
