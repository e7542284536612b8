"""One call of the SDK's `Runner`, from its input to its final output: its lane in the run, and its turns.

The SDK starts a task for nearly everything. So each model call, tool, guardrail and session call opens a scope of its
own inside the conversation's, where a changed request diverges at once.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from typing import Any

from agents import Agent, Handoff, ModelBehaviorError

from durable import current
from durable.tools import Opening, Reply, Siblings, agent_scope
from durable_openai_agents._options import Options

_ACTIVE: ContextVar[Conversation | None] = ContextVar("durable_openai_agents_conversation", default=None)
_opening = cache(Opening)


class Conversation:
    def __init__(self, options: Options, speaker: str) -> None:
        self.options = options
        """Those of the agent that has the turn."""
        self.speaker = self._first_speaker = speaker
        self.turn = 0
        """How many replies there have been. A request that failed is none."""
        self.siblings = Siblings(0)
        self.reply: Reply | None = None
        """The latest, until something acts on it."""
        self.copies: dict[int, Agent[Any]] = {}
        """By the identity of the user's agent."""
        self.unchecked: list[tuple[Agent[Any], Options]] = []
        """The agents whose rules have yet to be matched with tools."""
        self.is_over = False
        self._input: list[Any] = []

    def opening(self, input: object, *, is_async: bool) -> Any:
        """A step that gives the lane its name, so that conversations which run at once need no scopes."""
        opening = _opening(self.options.on_drift)
        return (opening.aname if is_async else opening.name)(self.speaker, input)

    @contextmanager
    def held(self, lane: str) -> Iterator[None]:
        token = _ACTIVE.set(self)
        try:
            with Opening.scope(lane, self.speaker):
                yield
        except ModelBehaviorError as error:
            if self.reply:
                self.reply.reject(error)
            raise
        finally:
            self.is_over = True
            _ACTIVE.reset(token)

    def scope(self, name: str) -> AbstractContextManager[None]:
        return agent_scope(name, self.speaker)

    def naming_the_speaker(self, name: str) -> AbstractContextManager[None]:
        """For a call that opens a scope itself. After a handoff, the conversation's scope names the wrong agent."""
        return nullcontext() if self.speaker == self._first_speaker else self.scope(name)

    def as_grown(self, input: Any) -> Any:
        """An equal input, made of the last one's items where it can be.

        The SDK builds each item anew for every request. The kit would then search them all for changes, on each turn.
        """
        if isinstance(input, list):
            known = len(self._input)
            input = self._input = self._input + input[known:] if input[:known] == self._input else list(input)
        return input

    def note_reply(self, step_id: str | None, output: Sequence[Any], handoffs: Sequence[Handoff[Any, Any]]) -> None:
        """Call it in the scope of that step."""
        transfers = {each.tool_name for each in handoffs}
        self.turn += 1
        self.reply = Reply(step_id) if step_id and current() else None
        self.siblings = Siblings(sum(item.type == "function_call" and item.name not in transfers for item in output))


def active() -> Conversation | None:
    conversation = _ACTIVE.get()
    return None if conversation is None or conversation.is_over else conversation


def outer() -> Conversation | None:
    """That for which this code works. A tool's task may outlast it, and is still bound by its rules."""
    return _ACTIVE.get()


def step_id() -> str | None:
    where = current()
    return where.step_id if where else None
