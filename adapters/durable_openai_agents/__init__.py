"""Makes an agent of the OpenAI Agents SDK durable: `agent = durable_agent(Agent(...))`."""

from __future__ import annotations

from typing import Any, Literal, TypeVar

from durable import Limit, UsageError
from durable.tools import Rules, missing_extra

try:
    from agents import Agent
except ImportError as error:
    raise ImportError(missing_extra("durable_openai_agents", "openai-agents")) from error

import durable_openai_agents._private  # noqa: F401
from durable_openai_agents import _agents, _reach, _runner
from durable_openai_agents._options import Options

__all__ = ["durable_agent"]

A = TypeVar("A", bound=Agent[Any])


def durable_agent(
    agent: A,
    *,
    tools: Rules | None = None,
    effects: bool | None = None,
    on_drift: Literal["raise", "replay"] = "raise",
    limit: Limit | None = None,
) -> A:
    """Record its model calls, tools, guardrails and session in whichever run calls it, and return the same object.

    Run it with the SDK's own `Runner`. That covers the agents that it hands off to, and those that its tools and
    guardrails run.

    Args:
        agent: An `agents.Agent`.
        tools: The kit's decorators by tool name, for tools that you cannot decorate, such as an MCP server's.
        effects: `True` makes each undecorated tool an effect. `False` says that each is safe to repeat after a crash.
        on_drift: With `"replay"`, a resumed run gets its recorded replies even if the prompts have changed.
        limit: For each model call.
    """
    if not isinstance(agent, Agent):
        raise UsageError(f"durable_agent takes an agents.Agent, not {agent!r:.80}.")
    options, earlier = Options.given(tools, effects, on_drift, limit), _agents.options_of(agent)
    if earlier not in (None, options):
        raise UsageError(
            f"The agent {agent.name!r} is already durable, with other options. Call durable_agent once, where the "
            "agent is made."
        )
    _reach.require_recordable(agent, options)
    _runner.install()
    _agents.mark(agent, options)
    return agent
