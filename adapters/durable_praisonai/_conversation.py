"""One call of an agent, such as `chat`, or of a manager, a judge or a planner: its lane in the run, and its turns."""

from __future__ import annotations

from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator, Iterator
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from threading import Lock
from typing import Any

from praisonaiagents.errors import ToolExecutionError

import durable
from durable.tools import agent_scope
from durable_praisonai import _endings, _handoffs, _history
from durable_praisonai._cover import Cover
from durable_praisonai._digests import short
from durable_praisonai._model_errors import is_outage, is_over_budget

_ACTIVE: ContextVar[Conversation | None] = ContextVar("durable_praisonai_conversation", default=None)
Opening = tuple[str, list[Any] | None]
"""The lane's name, and the agent's history unless that is as this run left it."""


class Conversation:
    """It is held by an `agent` or by an `aide`, which has a name and no history."""

    def __init__(self, cover: Cover, *, agent: Any = None, aide: str = "") -> None:
        is_unnamed = agent and agent.name in (None, "Agent")
        self.name: str = f"agent {short([agent.role, agent.instructions])}" if is_unnamed else aide or agent.name
        self.shown_as: str = agent.role if is_unnamed and agent.role not in (None, "Assistant") else self.name
        self.cover = cover
        self.agent = agent
        self.on_drift = cover.on_drift
        self.turns = 0
        self.failures: list[tuple[str, Exception]] = []
        """What the tools of the latest turn raised, by name."""
        self.unanswered: list[Exception] = []
        """What the model calls since the last reply have raised."""
        self.ending: _endings.Ending | None = None
        """What a tool has raised to end the run. PraisonAI may drop it when it gathers parallel tools."""
        self.stream: Generator[Any, None, None] | AsyncGenerator[Any, None] | None = None
        """The latest reply, if it was streamed."""
        self.replays_handoffs = False
        self.over = False
        self.place = _endings.place()
        self._seed = _handoffs.take_seed(agent) if agent else nullcontext
        self._delegated: dict[str, _history.Branch] = {}
        self._calls: Counter[str] = Counter()
        self._results_sent: list[object] = []
        self._lock = Lock()

    @contextmanager
    def held(self, prompt: object) -> Iterator[None]:
        with _endings.framework():
            self._require_no_fresh_start()
            with self._opened(opening_step(False, self.on_drift)(self, prompt)):
                yield

    @asynccontextmanager
    async def aheld(self, prompt: object) -> AsyncIterator[None]:
        with _endings.framework(), self._opened(await opening_step(True, self.on_drift)(self, prompt)):
            try:
                yield
            finally:
                await self.aclose_stream()

    def opening(self, prompt: object) -> Opening:
        return f"{self.name} {short(prompt)}", _history.to_record(self.agent, self.place) if self.agent else None

    @contextmanager
    def _opened(self, opening: Opening) -> Iterator[None]:
        (lane, history), outer = opening, active()
        with self._remembering(history) if self.agent else nullcontext(), self._with_causes():
            with agent_scope(lane, self.shown_as), within(self):
                # A run that recorded its handoffs as steps must go on so, since its call ids depend on that.
                self.replays_handoffs = self._has_handoffs() and durable.patched("handoffs as scopes")
                try:
                    yield
                finally:
                    self.over = True
                    self._join_delegated()
                    self.close_stream()
            self.require_answer()
        if outer and self.agent and outer.agent is self.agent:
            outer.unanswered.clear()  # A stream that fails falls back on `chat`.

    def _require_no_fresh_start(self) -> None:
        """A stream that fails falls back on `chat`, which starts over. The model would ask again for tools that ran."""
        failed = active()
        if not (failed and self.agent and failed.agent is self.agent and failed.unanswered):
            return
        if is_over_budget(error := failed.unanswered[-1]) or (failed._calls and is_outage(error)):
            raise error

    def _has_handoffs(self) -> bool:
        tools = self.agent and self.agent.tools
        return isinstance(tools, list | tuple) and any(map(_handoffs.delegates, tools))

    @contextmanager
    def _remembering(self, history: list[Any] | None) -> Iterator[None]:
        agent = self.agent
        _history.restore(agent, history)
        before = list(agent.chat_history)
        try:
            with _handoffs.seeded(self._seed):
                yield
        except BaseException as error:
            if not isinstance(error, Exception | GeneratorExit):
                agent.chat_history = before  # PraisonAI takes back a half-finished exchange only after an Exception.
            raise
        finally:
            _history.note_left(agent)

    @contextmanager
    def _with_causes(self) -> Iterator[None]:
        try:
            yield
        except ToolExecutionError as error:
            own = [failure for name, failure in self.failures if name == error.tool_name]
            _caused_by(error, own or [failure for _, failure in self.failures])
            raise
        except (Exception, _endings.Ending) as raised:
            last = raised.error if isinstance(raised, _endings.Ending) else raised
            _caused_by(last, [failure for failure in self.unanswered if failure is not last])
            raise

    def require_answer(self) -> None:
        """Raise the error on which PraisonAI has given up."""
        if self.ending:
            raise self.ending
        if self.unanswered and is_over_budget(self.unanswered[-1]):
            raise self.unanswered[-1]
        if not self.unanswered or self.cover.raise_errors is False:
            return
        # A run that has already gone on with `None` must do so again, or it could never reach what it waits for.
        where, error = durable.current(), self.unanswered[-1]
        if self.cover.raise_errors or is_outage(error) or not (where and where.replaying):
            raise error

    def next_turn(self, results: list[object]) -> None:
        """`results` has the call id of each tool result in the request."""
        # PraisonAI may retry a failed request from the first prompt. The model would ask again for tools that ran.
        starts_over = self._calls and self._results_sent and self._results_sent[-1] not in results
        error = self.unanswered[-1] if self.unanswered else None
        if error and (is_over_budget(error) or (starts_over and is_outage(error))):
            self.ending = _endings.Ending(error)
        self._results_sent = results
        if self.ending:
            raise self.ending
        self._join_delegated()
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

    def delegating(self, lane: str) -> AbstractContextManager[None]:
        """Handoffs that run at once may have the same target, so each is a branch until the turn is over."""
        if not getattr(self.agent, "parallel_tool_calls", False):
            return nullcontext()
        return self._delegated.setdefault(lane, _history.Branch()).entered()

    def _join_delegated(self) -> None:
        delegated, self._delegated = self._delegated, {}
        _history.Branch.join([branch for _, branch in sorted(delegated.items())])

    def close_stream(self) -> None:
        """PraisonAI drops a stream that it fails to parse, and nothing can be recorded while one is open."""
        if isinstance(self.stream, Generator):
            self.stream.close()

    async def aclose_stream(self) -> None:
        if isinstance(self.stream, AsyncGenerator):
            await self.stream.aclose()


def _caused_by(error: Exception, failures: list[Exception]) -> None:
    """Only a failure in the final error's chain is tried again, and PraisonAI keeps no more of one than its text."""
    if failures:
        causes = [*failures, error.__cause__] if error.__cause__ and error.__cause__ not in failures else failures
        error.__cause__ = causes[0] if len(causes) == 1 else BaseExceptionGroup("Each try failed", causes)


def active() -> Conversation | None:
    """The conversation that a call belongs to. One made inside a step, by a hook say, is recorded with that step."""
    conversation = _ACTIVE.get()
    return conversation if conversation and not conversation.over and conversation.place == _endings.place() else None


@contextmanager
def within(conversation: Conversation | None) -> Iterator[None]:
    token = _ACTIVE.set(conversation)
    try:
        yield
    finally:
        _ACTIVE.reset(token)


@cache
def opening_step(is_async: bool, on_drift: Any) -> Callable[..., Any]:
    def called(conversation: Conversation, agent: str, prompt: object) -> Opening:
        return conversation.opening(prompt)

    async def awaited(conversation: Conversation, agent: str, prompt: object) -> Opening:
        return conversation.opening(prompt)

    body: Callable[..., Any] = awaited if is_async else called
    step = durable.durable_step(name="chat", ignore="conversation", on_drift=on_drift)(body)
    return lambda conversation, prompt: step(conversation, conversation.name, prompt)
