"""One run of an agent, as a lane of the kit's run.

The lane is named after the agent and its prompt, so agents that run at once cannot swap replies. Pydantic AI makes each
model call and tool call from a task of its own, so each of those opens a lane inside this one.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from copy import copy
from typing import Any, Literal

from pydantic_ai import RunContext, UnexpectedModelBehavior
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import ModelMessage, ModelRequest, UserPromptPart

from durable import Limit, current, iteration, scope
from durable.tools import Opening, Reply, Rules, Toolbox, stop_on_refusal
from durable_pydantic_ai._models import ModelSteps
from durable_pydantic_ai._values import said

OnDrift = Literal["raise", "replay"] | None
OUTER: ContextVar[Conversation | None] = ContextVar("durable_pydantic_ai_outer", default=None)
"""That of the agent whose tool, hook or validator is running this code."""


class Options:
    """What a `DurableCapability` was given, made ready once for all of its runs."""

    def __init__(self, tools: Rules | None, effects: bool | None, on_drift: OnDrift, limit: Limit | None) -> None:
        self.toolbox = Toolbox(tools, effects=effects)
        # An output function often hands over to another agent, and so must be able to wait. An effect cannot.
        self.for_outputs = Toolbox(effects=False if effects is False else None)
        self.models = ModelSteps(on_drift, limit)
        self.opening = Opening(on_drift)

    def for_a_plain_agent(self, effects: bool | None) -> Options:
        """The rules are left out, since they name tools that it need not have. It is bound by them all the same."""
        made = copy(self)
        made.toolbox = Toolbox(effects=effects)
        return made


class Opened(AbstractCapability[Any]):
    """Takes the name of a conversation's lane from the agent's caller to the task that runs the agent."""

    lane = ""

    def __init__(self, opening: Opening, agent: str, prompt: Any) -> None:
        self._opening = opening
        self._asked = agent, _as_input(prompt)

    def open(self) -> None:
        with stop_on_refusal():
            self.lane = self._opening.name(*self._asked)

    async def aopen(self) -> None:
        with stop_on_refusal():
            self.lane = await self._opening.aname(*self._asked)


def _as_input(prompt: Any) -> list[ModelMessage]:
    return [ModelRequest([UserPromptPart(prompt)])]


class Conversation:
    def __init__(self, options: Options, agent: str, ctx: RunContext[Any]) -> None:
        self.options = options
        outer = OUTER.get()
        with stop_on_refusal():
            self.toolbox: Toolbox = options.toolbox.under(outer.toolbox) if outer else options.toolbox
        self.last_reply: Reply | None = None
        """Unless a tool has acted on it."""
        self.notes: dict[str, str] = {}
        """What the model must be told after a call's result, by the call's id."""
        self._agent = agent
        self._input = _as_input(ctx.prompt) if ctx.prompt else list(ctx.messages[-1:])
        self._turns = 0
        self._said: dict[int, tuple[ModelMessage, str]] = {}
        self._lane = ExitStack()
        self._name = ""

    def note_capabilities(self, ctx: RunContext[Any]) -> None:
        self._name = next((each.lane for each in ctx.capabilities.values() if isinstance(each, Opened)), "")

    async def open(self) -> None:
        if current() is None:
            return
        with stop_on_refusal():
            lane = self._name or await self.options.opening.aname(self._agent, self._input)
        self._lane.enter_context(Opening.scope(lane, self._agent))

    def close(self, error: BaseException | None) -> None:
        self._lane.__exit__(type(error) if error else None, error, error.__traceback__ if error else None)

    @contextmanager
    def turn(self) -> Iterator[None]:
        """The lane of one turn: the request, and any others that a fallback, a retry or a summary makes for it."""
        self._turns += 1
        iteration(self._turns)
        with scope(f"turn {self._turns}"):
            yield

    @contextmanager
    def asking(self, messages: list[ModelMessage]) -> Iterator[list[str]]:
        """Around one request. It gives what identifies that, and digests only the messages that are new."""
        self.last_reply = None
        self._said = {id(each): self._said.get(id(each)) or (each, said(each)) for each in messages}
        with stop_on_refusal():
            yield [self._said[id(each)][1] for each in messages]

    def note_reply(self, step_id: str) -> None:
        self.last_reply = Reply(step_id)

    def note_failure(self, error: BaseException) -> None:
        if self.last_reply and isinstance(error, UnexpectedModelBehavior):
            self.last_reply.reject(error)  # Otherwise every later attempt would fail on the same reply.

    @contextmanager
    def acting(self) -> Iterator[None]:
        """Around a tool or an output function."""
        self.last_reply = None
        with stop_on_refusal():
            yield

    @contextmanager
    def in_charge(self) -> Iterator[None]:
        """An agent that is run in this block is bound by this agent's rules too."""
        token = OUTER.set(self)
        try:
            yield
        finally:
            OUTER.reset(token)
