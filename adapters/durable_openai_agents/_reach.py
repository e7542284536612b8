"""Checks on every agent that a conversation can reach, so that a refusal comes before the first tool has run.

The SDK has no public way to ask where a handoff or an agent's tool leads. What is read here only brings a refusal
forward, or spares one: an agent that is not found is still covered, and checked, when it takes its turn.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from agents import Agent, FunctionTool, RunContextWrapper

from durable_openai_agents import _refusals, _tools
from durable_openai_agents._options import Options


def require_recordable(agent: Agent[Any], options: Options) -> None:
    for each in _reachable(agent):
        _refusals.require_recordable_agent(
            each, getattr(each, "durable_options", options) if each is not agent else options
        )


async def require_named_tools(agent: Agent[Any], options: Options, context: RunContextWrapper[Any]) -> None:
    agents = list(_reachable(agent))
    tools = [tool for each in agents for tool in each.tools]
    functions = {tool.name: _tools.function_of(tool) for tool in tools if isinstance(tool, FunctionTool)}
    for each in agents:
        if each.mcp_servers and not options.rules.keys() <= functions.keys():
            functions = dict.fromkeys(tool.name for tool in await each.get_mcp_tools(context)) | functions
    options.toolbox.require_tools(functions)


def _reachable(first: Agent[Any]) -> Iterator[Agent[Any]]:
    pending: list[object] = [first]
    seen: set[int] = set()
    while pending:
        agent = pending.pop()
        if isinstance(agent, Agent) and id(agent) not in seen:
            seen.add(id(agent))
            yield agent
            pending += [getattr(tool, "_agent_instance", None) for tool in agent.tools]
            pending += [target() if (target := getattr(each, "_agent_ref", None)) else each for each in agent.handoffs]
