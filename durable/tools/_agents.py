"""Saying which agent is behind a call."""

from __future__ import annotations

from contextlib import AbstractContextManager

from durable._ops.scope import Scope


def agent_scope(name: str, agent: str) -> AbstractContextManager[None]:
    """As `durable.scope(name)`, with the same call ids. `durable show` names `agent` beside each call inside it."""
    return Scope(name, agent=agent)
