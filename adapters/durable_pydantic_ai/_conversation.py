"""One run of an agent, as a lane of the kit's run.

The lane is named after the agent and its prompt, so agents that run at once cannot swap replies. Pydantic AI makes each
model call and tool call from a task of its own, so each of those opens a lane inside this one.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, Literal

from pydantic_ai import RunContext, UnexpectedModelBehavior
from pydantic_ai.messages import ModelMessage, ModelRequest, UserPromptPart

from durable import UsageError, current, durable_step, iteration, scope
from durable.tools import (
    Reply,
    Rules,
    Toolbox,
    agent_scope,
    require_nothing_skipped,
    stop_on_refusal,
)
from durable_pydantic_ai._models import ModelSteps
from durable_pydantic_ai._values import said

OnDrift = Literal["raise", "replay"] | None
_AROUND: ContextVar[tuple[Options, ...]] = ContextVar("durable_pydantic_ai_around", default=())
"""The options of the agents whose tools are running this code, the nearest first."""


class Options:
    """What a `DurableCapability` was given, made ready once for all of its runs."""

    def __init__(self, tools: Rules | None, effects: bool | None, on_drift: OnDrift) -> None:
        self.toolbox = Toolbox(tools, effects=effects)
        self.named = frozenset(tools or ())
        self.effects = effects
        # An output function often hands over to another agent, and so must be able to wait. An effect cannot.
        self.for_outputs = Toolbox(effects=False if effects is False else None)
        self.models = ModelSteps(on_drift)
        self.name_lane = durable_step(name="agent", on_drift=on_drift)(_name_lane)


async def _name_lane(agent: str, prompt: str) -> str:
    """It is a step so that, under `on_drift="replay"`, a changed prompt still finds its lane."""
    require_nothing_skipped("agent")
    return f"{agent} {prompt[:12]}"


class Conversation:
    def __init__(self, options: Options, agent: str, ctx: RunContext[Any]) -> None:
        self.options = options
        self.around = _AROUND.get()
        self.last_reply: Reply | None = None
        """Unless a tool has acted on it."""
        self.notes: dict[str, str] = {}
        """What the model must be told after a call's result, by the call's id."""
        self._agent = agent
        self._opening: list[ModelMessage]
        self._opening = [ModelRequest([UserPromptPart(ctx.prompt)])] if ctx.prompt else ctx.messages[-1:]
        self._turns = 0
        self._said: dict[int, tuple[ModelMessage, str]] = {}
        self._lane = ExitStack()

    async def open(self) -> None:
        if current() is None:
            return
        with stop_on_refusal():
            lane = await self.options.name_lane(self._agent, said(self._opening[-1]) if self._opening else "")
            try:
                self._lane.enter_context(agent_scope(lane, self._agent))
            except UsageError as error:
                raise UsageError(
                    "Two agents with the same name and prompt are running at once, so a replay could swap their "
                    "replies. Give each a name=, or call each inside `with durable.scope(name):`."
                ) from error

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
        """Around a tool or an output function. An agent that it runs is bound by this agent's rules too."""
        self.last_reply = None
        token = _AROUND.set((self.options, *self.around))
        try:
            with stop_on_refusal():
                yield
        finally:
            _AROUND.reset(token)

    def rule_for(self, names: list[str]) -> tuple[Options, str]:
        """Whose options govern a tool, and under which of its names. The first is its name if none has a rule."""
        every = (self.options, *self.around)
        for options in every:
            for name in names:
                if name in options.named:
                    return options, name
        if self.options.effects is None:
            return next((options for options in self.around if options.effects), self.options), names[0]
        return self.options, names[0]
