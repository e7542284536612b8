"""One line makes a PraisonAI agent durable: `agent = durable_agent(Agent(...))`."""

from __future__ import annotations

from importlib.util import find_spec
from typing import Literal, TypeVar

from durable.tools import Rules

if find_spec("praisonaiagents") is None:
    raise ModuleNotFoundError(
        "durable_praisonai needs PraisonAI. Install it with: pip install 'durable-kit[praisonai]'",
        name="praisonaiagents",
    )

from durable_praisonai import _agent

__all__ = ["durable_agent"]

A = TypeVar("A")


def durable_agent(
    agent: A,
    *,
    tools: Rules | None = None,
    effects: bool | None = None,
    raise_errors: bool = False,
    on_drift: Literal["raise", "replay"] = "raise",
) -> A:
    """Record this agent's model and tool calls in whichever run calls it, and return the same agent.

    Args:
        agent: A `praisonaiagents.Agent`. Other agents are untouched.
        tools: The kit's decorators by tool name, for tools that you cannot decorate, such as an MCP server's.
        effects: `True` makes each undecorated tool an effect. `False` lets one that was killed in mid-call run again.
        raise_errors: Raise the model's error where PraisonAI would give up and answer `None`. Only a run that ends
            with that error asks the model again when it is run again.
        on_drift: With `"replay"`, a resumed run gets its recorded replies even if the prompts have changed.
    """
    _agent.make_durable(agent, tools, effects, raise_errors, on_drift)
    return agent
