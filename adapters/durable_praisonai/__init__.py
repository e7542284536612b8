"""One line makes a PraisonAI agent, team or flow durable: `team = durable_agent(AgentTeam(...))`."""

from __future__ import annotations

from importlib.metadata import version
from importlib.util import find_spec
from typing import Any, Literal, TypeVar

from durable import Limit, UsageError
from durable.tools import Rules, missing_extra

if find_spec("praisonaiagents") is None:
    raise ModuleNotFoundError(missing_extra("durable_praisonai", "praisonai"), name="praisonaiagents")


def _unsupported(problem: str) -> str:
    return (
        f"PraisonAI {version('praisonaiagents')} {problem}, so its agents would run unprotected. The adapter works "
        'with praisonaiagents from 1.7.17, below 1.8: pip install "praisonaiagents>=1.7.17,<1.8"'
    )


try:
    from praisonaiagents import Agent, AgentFlow, AgentTeam

    from durable_praisonai import _agent, _conversation, _cover, _hooks, _members, _models
except ImportError as error:
    raise ImportError(_unsupported(f"cannot be imported as the adapter expects ({error})")) from error

if _missing := _hooks.missing():
    raise ImportError(_unsupported(f"lacks {', '.join(_missing)}"))

__all__ = ["durable_agent"]

A = TypeVar("A")


def durable_agent(
    agent: A,
    *,
    tools: Rules | None = None,
    effects: bool | None = None,
    raise_errors: bool | None = None,
    on_drift: Literal["raise", "replay"] = "raise",
    limit: Limit | None = None,
) -> A:
    """Record its model and tool calls in whichever run calls it, and return the same object.

    That covers every agent that works for it: a team's members, the targets of handoffs, and the managers, judges and
    planners that PraisonAI builds. An agent that was given options of its own keeps them.

    Args:
        agent: A `praisonaiagents.Agent`, `AgentTeam` or `AgentFlow`.
        tools: The kit's decorators by tool name, for tools that you cannot decorate, such as an MCP server's.
        effects: `True` makes each undecorated tool an effect. `False` says that each is safe to repeat after a crash.
        raise_errors: A model's error ends the run, so that it can be tried again. With `False`, PraisonAI may swallow
            the error and answer `None`, and every resume then does the same.
        on_drift: With `"replay"`, a resumed run gets its recorded replies even if the prompts have changed.
        limit: For each model call.
    """
    whole: Any = agent
    if not isinstance(whole, Agent | AgentTeam | AgentFlow):
        raise UsageError(f"durable_agent takes a praisonaiagents.Agent, AgentTeam or AgentFlow, not {whole!r:.80}.")
    if _cover.own(whole):
        raise UsageError(
            f"This {type(whole).__name__} is already durable. Call durable_agent once, with all of its options."
        )
    _conversation.opening_step(False, on_drift)
    options = _cover.Options(tools, effects, raise_errors, on_drift, of_agent=isinstance(whole, Agent))
    if not isinstance(limit, Limit | None):
        raise UsageError(f"limit= is {limit!r:.80}. Pass Limit('name', concurrency=8).")
    _models.model_step(False, False, on_drift, limit)  # A key that cannot be read is refused here.
    options.limit = limit
    _require_recordable(whole, options)
    _hooks.install()
    if isinstance(whole, Agent):
        _agent.adopt(whole, options)
    else:
        whole._durable_options = options
    return agent


def _require_recordable(whole: object, options: _cover.Options) -> None:
    cover = _cover.Cover((options,))
    for part in _members.parts(whole):
        if isinstance(part, Agent) and (missing := _hooks.missing_for(part)):
            raise UsageError(_unsupported(f"lacks {', '.join(missing)}"))
        with _cover.under(cover):
            _members.require_recordable(part, _cover.of(part) or cover)
    options.toolbox(options.effects).require_tools(dict(_members.functions(whole)))
