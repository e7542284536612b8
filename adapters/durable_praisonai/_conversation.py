"""One call of an agent, such as `chat`: its lane in the run, its turns and the history that it starts from."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from collections.abc import AsyncGenerator, Generator, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from threading import Lock
from typing import Any

from praisonaiagents.errors import ToolExecutionError

import durable

_ACTIVE: ContextVar[Conversation | None] = ContextVar("durable_praisonai_conversation", default=None)
Opening = tuple[str, list[Any] | None]
"""The lane's name, and the agent's history unless that is as this run left it."""


class Conversation:
    def __init__(self, agent: Any, where: durable.Current) -> None:
        self.agent = agent
        named = agent.name not in (None, "Agent")
        self.name: str = agent.name if named else f"agent {short([agent.role, agent.instructions])}"
        self.on_drift = agent._durable_on_drift
        self.turns = 0
        self.failures: list[tuple[str, Exception]] = []
        """What the tools of the latest turn raised, by name."""
        self.unanswered: list[Exception] = []
        """What the model calls since the last reply have raised."""
        self.stream: Generator[Any, None, None] | AsyncGenerator[Any, None] | None = None
        """The latest reply, if it was streamed."""
        self.over = False
        self._where = where
        self._calls: Counter[str] = Counter()
        self._lock = Lock()

    def opening(self, prompt: object) -> Opening:
        """An agent's history outlives a run and dies with its process, so a replay must be told what it was."""
        agent = self.agent
        history = agent.chat_history
        as_left = agent._durable_left == (self._where.run_id, short(history))
        return f"{self.name} {short(prompt)}", None if as_left else deepcopy(list(history))

    @contextmanager
    def held(self, opening: Opening) -> Iterator[None]:
        agent, (lane, history) = self.agent, opening
        if history is not None and history != agent.chat_history:
            agent.chat_history = history
        before = list(agent.chat_history)
        try:
            with durable.scope(lane), within(self):
                try:
                    yield
                finally:
                    self.over = True
                    self.close_stream()
            if self.unanswered and agent._durable_raise_errors:
                raise _caused_by(self.unanswered[-1], self.unanswered[:-1])
        except ToolExecutionError as error:
            own = [failure for name, failure in self.failures if name == error.tool_name]
            _caused_by(error, own or [failure for _, failure in self.failures])
            raise
        except BaseException as error:
            if not isinstance(error, Exception | GeneratorExit):
                agent.chat_history = before  # PraisonAI takes back a half-finished exchange only after an Exception.
            raise
        finally:
            agent._durable_left = (self._where.run_id, short(agent.chat_history))

    def next_turn(self) -> None:
        self.close_stream()
        durable.iteration(self.turns)
        self.turns += 1
        self.failures.clear()

    def lane(self, name: str, arguments: object) -> str:
        """Not the model's call id, which may be reused, or missing and then made up anew in each process."""
        lane = f"{self.turns}.{short([name, arguments])}"
        with self._lock:
            self._calls[lane] += 1
            return f"{lane}.{self._calls[lane]}"

    def close_stream(self) -> None:
        """PraisonAI drops a stream that it fails to parse, and nothing can be recorded while one is open."""
        if isinstance(self.stream, Generator):
            self.stream.close()

    async def aclose_stream(self) -> None:
        if isinstance(self.stream, AsyncGenerator):
            await self.stream.aclose()


def _caused_by(error: Exception, failures: list[Exception]) -> Exception:
    """Only a failure in the final error's chain is tried again, and PraisonAI keeps no more of one than its text."""
    if failures:
        causes = [*failures, error.__cause__] if error.__cause__ else failures
        error.__cause__ = causes[0] if len(causes) == 1 else BaseExceptionGroup("Each try failed", causes)
    return error


def active() -> Conversation | None:
    """The conversation that a call belongs to. One made inside a step, by a hook say, is recorded with that step."""
    conversation = _ACTIVE.get()
    if conversation is None or conversation.over or (here := durable.current()) is None:
        return None
    return conversation if here.step_id == conversation._where.step_id else None


@contextmanager
def within(conversation: Conversation | None) -> Iterator[None]:
    token = _ACTIVE.set(conversation)
    try:
        yield
    finally:
        _ACTIVE.reset(token)


def short(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=_as_data).encode()).hexdigest()[:16]


def _as_data(value: Any) -> object:
    return value.model_dump(exclude_none=True) if hasattr(value, "model_dump") else type(value).__qualname__
