"""Saying which agent is behind a call, and keeping one conversation's calls from another's."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Literal

from durable import current, durable_step
from durable._ops.scope import Scope
from durable.tools._replays import require_nothing_skipped

_OPENING = "conversation"


def agent_scope(name: str, agent: str) -> AbstractContextManager[None]:
    """As `durable.scope(name)`, with the same call ids. `durable show` names `agent` beside each call inside it."""
    return Scope(name, agent=agent)


class Opening:
    """The step that names a conversation's scope, so that agents which run at once need no scopes of the user's.

    Args:
        on_drift: With `"replay"`, a conversation whose input has changed is given the name that is on record.
    """

    def __init__(self, on_drift: Literal["raise", "replay"] | None = None) -> None:
        step = durable_step(name=_OPENING, on_drift=on_drift)
        self._called, self._awaited = step(_called), step(_awaited)

    def name(self, agent: str, input: object) -> str:
        """Call it in the task or thread that called the agent, and give the result to `agent_scope`."""
        return self._called(agent, input)

    async def aname(self, agent: str, input: object) -> str:
        """As `name`. Both make the same record."""
        return await self._awaited(agent, input)


def _called(agent: str, input: object) -> str:
    where = current()
    return f"{agent} {where and where.step_id}"


async def _awaited(agent: str, input: object) -> str:
    require_nothing_skipped(_OPENING)  # A sync step has not waited for the other branches to ask for theirs.
    return _called(agent, input)
