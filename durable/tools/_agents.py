"""Saying which agent is behind a call, and keeping one conversation's calls from another's."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Literal

from durable import UsageError, current, durable_step
from durable._engine import context, seams
from durable._engine.calls import Call, Frame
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
        """Call it in the task or thread that called the agent, and give the result to `scope`."""
        return self._called(agent, input)

    async def aname(self, agent: str, input: object) -> str:
        """As `name`. Both make the same record."""
        return await self._awaited(agent, input)

    @staticmethod
    @contextmanager
    def scope(name: str, agent: str) -> Iterator[None]:
        """The conversation's `agent_scope`. Of several that are alike and open at once, only the first has effects."""
        outer = context.running()
        with agent_scope(name, agent):
            inner = context.running()
            is_a_repeat = "." in name.rpartition(" ")[2]  # Its step's id has the number of an occurrence.
            with _effects_only_if_alone(outer, inner, name) if outer and inner and is_a_repeat else nullcontext():
                yield


def _effects_only_if_alone(outer: Frame, inner: Frame, name: str) -> AbstractContextManager[None]:
    """A replay may swap conversations that are alike, and one would then make its effect again in the other's lane."""
    first = name.rpartition(".")[0]

    def has_company() -> bool:
        return any(other != name and other.startswith(first) for other in list(outer.open_scopes))

    async def admit(call: Call, terms: None) -> seams.Go[None] | seams.Refuse:
        if call.kind == "effect" and inner in call.frame.outward() and (had_company or has_company()):
            problem = (
                f"The effect {call.name} did not run. Two agents with the same name and input are running at once, so "
                "a replay could swap them. Call each inside `with durable.scope(name):`, with a name of its own."
            )
            return seams.Refuse(UsageError(problem))
        return seams.Go(terms)

    had_company = has_company()
    return seams.installed(outer.attempt.admissions, admit)


def _called(agent: str, input: object) -> str:
    where = current()
    return f"{agent} {where and where.step_id}"


async def _awaited(agent: str, input: object) -> str:
    require_nothing_skipped(_OPENING)  # A sync step has not waited for the other branches to ask for theirs.
    return _called(agent, input)
