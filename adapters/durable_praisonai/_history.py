"""An agent's `chat_history`, which is part of each prompt, outlives a run and dies with its process.

A conversation records the history that it starts from, unless a replay is sure to rebuild it. Branches that run at
once each get a copy, so that no prompt depends on which branch was quicker.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import dataclass
from threading import Lock
from typing import Any

from praisonaiagents.agent.async_safety import AsyncSafeState

from durable_praisonai._digests import short
from durable_praisonai._endings import place

STATE = "_Agent__chat_history_state"
_BRANCH: ContextVar[Branch | None] = ContextVar("durable_praisonai_branch", default=None)


class RecordedHistory:
    """Overrides where an `Agent` keeps its history."""

    @property
    def _Agent__chat_history_state(self) -> Any:
        return _state(self, _BRANCH.get())

    @_Agent__chat_history_state.setter
    def _Agent__chat_history_state(self, state: Any) -> None:
        vars(self)[STATE] = state


@dataclass
class _Copy:
    agent: Any
    state: Any
    start: list[Any]


class Branch:
    """One of several that run at once, with its copy of each history that it has read."""

    def __init__(self) -> None:
        self._outer = _BRANCH.get()
        self._copies: dict[int, _Copy] = {}
        self._lock = Lock()

    def copy_for(self, agent: Any) -> _Copy:
        with self._lock:
            if id(agent) not in self._copies:
                original = _state(agent, self._outer)
                state = AsyncSafeState(list(original.value))
                state.durable_left = _left(original)
                self._copies[id(agent)] = _Copy(agent, state, list(original.value))
            return self._copies[id(agent)]

    def start_from(self, agent: Any, history: list[Any]) -> None:
        """A replay has learnt what the history was at the fork, so that is no part of what the branch adds."""
        copy = self.copy_for(agent)
        if copy.state.value == copy.start:
            copy.start, copy.state.value = list(history), list(history)
            if self._outer:
                self._outer.start_from(agent, history)

    @contextmanager
    def entered(self) -> Iterator[None]:
        token = _BRANCH.set(self)
        try:
            yield
        finally:
            _BRANCH.reset(token)

    @staticmethod
    def join(branches: list[Branch]) -> None:
        """Give each agent what the branches added to its history, in their order and not in that of time."""
        joined: dict[int, tuple[Any, list[Any]]] = {}
        for copy in (copy for branch in branches for copy in branch._copies.values()):
            if (now := copy.state.value) != copy.start:
                _, history = joined.setdefault(id(copy.agent), (copy.agent, list(copy.start)))
                history += [message for message in now if not any(message is old for old in copy.start)]
        for agent, history in joined.values():
            agent.chat_history = history
            note_left(agent)


def _state(agent: Any, branch: Branch | None) -> Any:
    return branch.copy_for(agent).state if branch else vars(agent)[STATE]


def held_by(agent: Any) -> Any:
    """The object in which PraisonAI keeps the history that this branch sees."""
    return getattr(agent, STATE)


def is_a_copy(agent: object) -> bool:
    return isinstance(agent, RecordedHistory) and _BRANCH.get() is not None


def _left(state: Any) -> object:
    return getattr(state, "durable_left", None)


def note_left(agent: Any) -> None:
    held_by(agent).durable_left = (place(), short(agent.chat_history))


def to_record(agent: Any, where: object) -> list[Any] | None:
    """`None` if it is as this run left it. A replay skips a finished step, so what was left in one does not count."""
    history = agent.chat_history
    return None if _left(held_by(agent)) == (where, short(history)) else deepcopy(list(history))


def restore(agent: Any, recorded: list[Any] | None) -> None:
    if recorded is None or recorded == agent.chat_history:
        return
    if branch := _BRANCH.get():
        branch.start_from(agent, recorded)
    agent.chat_history = recorded
