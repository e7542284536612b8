"""The capability, and the hooks that it has in one run of an agent."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from copy import copy
from dataclasses import replace
from typing import Any, NoReturn

from pydantic_ai import AgentRunResult, DeferredToolRequests, DeferredToolResults, RunContext
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, CompactionRequest
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import Model, ModelRequestContext
from pydantic_ai.output import OutputContext
from pydantic_ai.toolsets import AbstractToolset

from durable import Limit, UsageError, current
from durable.tools import Rules, stop_on_refusal, warn_outside_run
from durable_pydantic_ai import _deferred, _outputs, _toolsets
from durable_pydantic_ai._conversation import OUTER, Conversation, OnDrift, Options
from durable_pydantic_ai._models import RecordedModel


class _Outermost(AbstractCapability[Any]):
    """Another capability may answer for the model, or add tools, without calling what is inside it."""

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost")

    @classmethod
    def get_serialization_name(cls) -> None:
        return None


class DurableCapability(_Outermost):
    """Records each model call and tool call of an agent: `Agent(..., capabilities=[DurableCapability()])`.

    Args:
        tools: Decorators by tool name, for tools whose source cannot be decorated, such as
            `{"refund": [approval_gate(), side_effect(key="refund:{order}")]}`.
        effects: `True` makes each undecorated tool an effect. `False` lets one that was killed in mid-call run again.
        on_drift: With `"replay"`, a resumed run gets the recorded replies even if the prompt has changed.
        limit: For each model call.
    """

    def __init__(
        self,
        *,
        tools: Rules | None = None,
        effects: bool | None = None,
        on_drift: OnDrift = None,
        limit: Limit | None = None,
    ) -> None:
        self._options = Options(tools, effects, on_drift, limit)
        self._agent = "agent"

    def for_agent(self, agent: AbstractAgent[Any, Any]) -> AbstractCapability[Any]:
        """An agent with no name takes one later from its caller's variables, which another process may not."""
        bound = copy(self)
        bound._agent = agent.name or "agent"
        return bound

    async def for_run(self, ctx: RunContext[Any]) -> AbstractCapability[Any]:
        warn_outside_run("durable_pydantic_ai")
        return _InARun(Conversation(self._options, self._agent, ctx))


def inherited() -> DurableCapability | None:
    """For an agent with none of its own, if a durable agent is running this code."""
    if (outer := OUTER.get()) is None:
        return None
    made = DurableCapability.__new__(DurableCapability)
    made._options, made._agent = outer.options.for_a_plain_agent(outer.toolbox.effects), "agent"
    return made


class _InARun(_Outermost):
    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._is_asking_the_others = False

    async def wrap_run(
        self, ctx: RunContext[Any], *, handler: Callable[[], Awaitable[AgentRunResult[Any]]]
    ) -> AgentRunResult[Any]:
        with self._conversation.in_charge():
            return await handler()

    async def before_run(self, ctx: RunContext[Any]) -> None:
        if sum(isinstance(each, _InARun) for each in ctx.capabilities.values()) > 1:
            with stop_on_refusal():
                raise UsageError("This agent has been given DurableCapability twice. Keep one.")

    async def on_run_error(self, ctx: RunContext[Any], *, error: BaseException) -> NoReturn:
        self._conversation.note_failure(error)
        raise error

    async def wrap_model_request(
        self,
        ctx: RunContext[Any],
        *,
        request_context: ModelRequestContext,
        handler: Callable[[ModelRequestContext], Awaitable[ModelResponse]],
    ) -> ModelResponse:
        with self._conversation.turn():
            return await handler(request_context)

    def get_wrapper_model(self, model: Model) -> Model | None:
        if isinstance(model, RecordedModel):  # It was borrowed from the agent that this one works for.
            model = model.wrapped
        return RecordedModel(model, self._conversation.options.models, self._conversation) if current() else None

    async def compact_history(self, ctx: RunContext[Any], request: CompactionRequest) -> None:
        """The capabilities that do compact come next, and would be given the model without its wrappers."""
        asked = request.conversation_request
        request.conversation_request = replace(asked, model=self.get_wrapper_model(asked.model) or asked.model)

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return _toolsets.recorded(toolset, self._conversation)

    async def wrap_output_process(
        self,
        ctx: RunContext[Any],
        *,
        output_context: OutputContext,
        output: Any,
        handler: Callable[[Any], Awaitable[Any]],
    ) -> Any:
        if ctx.partial_output or current() is None:
            return await handler(output)
        return await _outputs.processed(self._conversation, ctx, output_context, output, handler)

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults | None:
        root = ctx.root_capability
        if self._is_asking_the_others or root is None or current() is None:
            return None

        async def the_others() -> DeferredToolResults | None:
            self._is_asking_the_others = True
            try:
                return await root.handle_deferred_tool_calls(ctx, requests=requests)
            finally:
                self._is_asking_the_others = False

        return await _deferred.answer(self._conversation, ctx, requests, the_others)
