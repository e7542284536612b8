"""Marking an agent as durable, and the copy of it that a conversation runs.

The mark is a subclass, so that `clone` keeps it. The user's tools, model and handoffs are never changed, since other
agents may share them. Each conversation runs copies, whose parts are recorded.
"""

from __future__ import annotations

import copy
from typing import Any, ClassVar

from agents import Agent, Handoff, RunContextWrapper, Tool, handoff

from durable import UsageError
from durable.tools import stop_on_refusal
from durable_openai_agents import _guardrails, _mcp, _models, _outputs, _reach, _tools
from durable_openai_agents._conversation import Conversation, active
from durable_openai_agents._options import Options


class _Durable(Agent[Any]):
    durable_options: ClassVar[Options]
    plain_class: ClassVar[type]

    async def get_prompt(self, run_context: RunContextWrapper[Any]) -> Any:
        """The SDK calls this before each request. It is shown the user's own agent only if nothing is recording."""
        if not (isinstance(self, _Copy) and active()):
            with stop_on_refusal():
                raise UsageError(
                    f"The durable agent {self.name!r} was reached by a route that is not recorded. Call durable_agent "
                    "on the agent that you give to Runner, and after any call of set_default_agent_runner."
                )
        return await super().get_prompt(run_context)


class _Copy(_Durable):
    origin: Agent[Any] | None = None
    """The user's agent. A clone has none."""

    def __eq__(self, other: object) -> bool:
        return _origin(self) is _origin(other)

    async def get_all_tools(self, run_context: RunContextWrapper[Any]) -> list[Tool]:
        """Each turn starts here, so a part that a hook has added is recorded too."""
        if (conversation := active()) is None:
            return await super().get_all_tools(run_context)
        with stop_on_refusal():
            while conversation.unchecked:
                await _reach.require_named_tools(*conversation.unchecked.pop(), run_context)
            _record_parts(self, conversation.options)
        tools = await super().get_all_tools(run_context)
        with stop_on_refusal():
            return [_tools.recorded(tool, conversation.options) for tool in tools]

    async def get_system_prompt(self, run_context: RunContextWrapper[Any]) -> str | None:
        if not (callable(self.instructions) and (conversation := active())):
            return await super().get_system_prompt(run_context)
        with conversation.scope("instructions"):  # So that they can use `durable.now()`.
            return await super().get_system_prompt(run_context)


def options_of(agent: object) -> Options | None:
    return agent.durable_options if isinstance(agent, _Durable) else None


def mark(agent: Agent[Any], options: Options, kind: type = _Durable) -> None:
    plain = agent.plain_class if isinstance(agent, _Durable) else type(agent)
    attributes = {"durable_options": options, "plain_class": plain, "__module__": plain.__module__}
    agent.__class__ = type(plain.__name__, (kind, plain), attributes)


def take_turn(agent: Agent[Any], conversation: Conversation) -> Agent[Any]:
    """Give the conversation to this agent. Returns the copy to run, which is the same each time that it comes back."""
    own, origin = options_of(agent), _origin(agent)
    if own:
        conversation.options = own.under(conversation.options)
    conversation.speaker = agent.name
    _reach.require_recordable(agent, conversation.options)
    if (made := conversation.copies.get(id(origin))) is None:
        made = conversation.copies[id(origin)] = copy.copy(agent)
        vars(made)["origin"] = origin
        if own and not isinstance(agent, _Copy):
            conversation.unchecked.append((agent, own))
    if options_of(made) is not conversation.options or not isinstance(made, _Copy):
        mark(made, conversation.options, _Copy)
    _record_parts(made, conversation.options)
    return made


def _origin(agent: Any) -> Any:
    return agent.origin if isinstance(agent, _Copy) and agent.origin else agent


def _record_parts(agent: Agent[Any], options: Options) -> None:
    """A part that is recorded already stays as it is."""
    agent.tools = [_tools.recorded(tool, options) for tool in agent.tools]
    agent.model = _models.recorded(agent.model)
    agent.output_type = _outputs.recorded(agent.output_type)
    agent.handoffs = [_recorded_handoff(each) for each in agent.handoffs]
    agent.input_guardrails = _guardrails.recorded(agent.input_guardrails, "input")
    agent.output_guardrails = _guardrails.recorded(agent.output_guardrails, "output")
    for server in agent.mcp_servers:
        _mcp.watch(server)


def _recorded_handoff(target: Agent[Any] | Handoff[Any, Any]) -> Handoff[Any, Any]:
    if isinstance(target, Handoff) and isinstance(target.on_invoke_handoff, _Transfer):
        return target
    made = copy.copy(target) if isinstance(target, Handoff) else handoff(target)
    made.on_invoke_handoff = _Transfer(made.tool_name, made.on_invoke_handoff)
    return made


class _Transfer:
    """A handoff gives an agent, which no record can hold. So it runs on each replay, in a lane of its own."""

    def __init__(self, name: str, invoke: Any) -> None:
        self._name = name
        self._invoke = invoke

    async def __call__(self, context: RunContextWrapper[Any], arguments: str) -> Any:
        if (conversation := active()) is None:
            return await self._invoke(context, arguments)
        with stop_on_refusal(), conversation.scope(self._name):
            target = await self._invoke(context, arguments)
            conversation.reply = None
            return take_turn(target, conversation)
