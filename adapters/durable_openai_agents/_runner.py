"""Where a conversation starts. Only the runner is shown the session and the `RunConfig`, which can replace any model.

So the adapter takes the place of the SDK's default runner. It passes each call on to the one that it replaced,
untouched unless the agent is durable or works for one that is.
"""

from __future__ import annotations

import asyncio
import contextvars
import copy
from contextlib import ExitStack
from typing import Any

from agents import Agent, ModelProvider, RunConfig, RunContextWrapper, RunResult, RunResultStreaming
from agents.run import AgentRunner, get_default_agent_runner, set_default_agent_runner
from agents.tool_context import ToolContext

import durable
from durable.tools import ignore_type, is_stop, stop_on_refusal, warn_outside_run
from durable_openai_agents import _agents, _guardrails, _models, _refusals
from durable_openai_agents._conversation import Conversation, outer
from durable_openai_agents._sessions import RecordedSession

_closing: set[asyncio.Future[None]] = set()
"""A loop holds its tasks only weakly."""


def install() -> None:
    if not isinstance(runner := get_default_agent_runner(), _Runner):
        durable.register("agents")
        durable.register("openai")
        ignore_type(RunContextWrapper, name="agents.RunContextWrapper")
        ignore_type(ToolContext, name="agents.ToolContext")
        set_default_agent_runner(_Runner(runner))


class _Runner(AgentRunner):
    def __init__(self, replaced: AgentRunner) -> None:
        self._replaced = replaced

    async def run(self, starting_agent: Agent[Any], input: Any, **given: Any) -> RunResult:
        if not _is_covered(starting_agent):
            return await self._replaced.run(starting_agent, input, **given)
        start = _Start(starting_agent, input, given)
        try:
            with start.conversation.held(await start.conversation.opening(input, is_async=True)):
                return await self._replaced.run(start.agent, input, **start.arguments)
        finally:
            if start.own_provider:
                await start.own_provider.aclose()

    def run_sync(self, starting_agent: Agent[Any], input: Any, **given: Any) -> RunResult:
        if not _is_covered(starting_agent):
            return self._replaced.run_sync(starting_agent, input, **given)
        return super().run_sync(starting_agent, input, **given)  # It awaits `run`.

    def run_streamed(self, starting_agent: Agent[Any], input: Any, **given: Any) -> RunResultStreaming:
        """The conversation goes on in a task, so it is held in that task's context and not in the caller's."""
        if not _is_covered(starting_agent):
            return self._replaced.run_streamed(starting_agent, input, **given)
        start = _Start(starting_agent, input, given)
        lane = start.conversation.opening(input, is_async=False)

        def begin() -> tuple[RunResultStreaming, ExitStack]:
            with ExitStack() as stack:
                stack.enter_context(start.conversation.held(lane))
                return self._replaced.run_streamed(start.agent, input, **start.arguments), stack.pop_all()

        def end(task: asyncio.Task[Any]) -> None:
            if start.own_provider:
                _closing.add(closing := asyncio.ensure_future(start.own_provider.aclose()))
                closing.add_done_callback(_closing.discard)
            _leave(held, asyncio.CancelledError() if task.cancelled() else task.exception())

        context = contextvars.copy_context()
        result, held = context.run(begin)
        assert result.run_loop_task
        result.run_loop_task.add_done_callback(end, context=context)
        return result


class _Start:
    """What the SDK is given in place of the user's agent and arguments."""

    def __init__(self, agent: Agent[Any], input: object, given: dict[str, Any]) -> None:
        warn_outside_run("durable_openai_agents")
        asked, above = given.get("run_config"), outer()
        config = copy.copy(asked) if isinstance(asked, RunConfig) else RunConfig(**(asked or {}))
        options = above.options if above else _agents.options_of(agent)
        assert options
        self.conversation = Conversation(options, agent.name)
        with stop_on_refusal():
            _refusals.require_recordable_start(input, config, given)
            self.agent = _agents.take_turn(agent, self.conversation)

        has_provider = isinstance(asked, RunConfig) or "model_provider" in (asked or {})
        self.own_provider: ModelProvider | None = None if has_provider else config.model_provider
        """The SDK closes only a provider that it has made itself."""
        config.model = _models.recorded(config.model)
        config.model_provider = _models.RecordedProvider(config.model_provider)
        config.input_guardrails = _guardrails.recorded(config.input_guardrails or [], "run's input")
        config.output_guardrails = _guardrails.recorded(config.output_guardrails or [], "run's output")
        self.arguments: dict[str, Any] = given | {"run_config": config}
        if given.get("session") is not None and durable.current():
            self.arguments["session"] = RecordedSession(given["session"], self.conversation)


def _is_covered(agent: object) -> bool:
    return isinstance(agent, Agent) and bool(_agents.options_of(agent) or outer())


def _leave(held: ExitStack, error: BaseException | None) -> None:
    try:
        held.__exit__(type(error) if error else None, error, None)
    except BaseException as raised:
        if not is_stop(raised):  # A stop has been noted, and the run's boundary raises it.
            raise
