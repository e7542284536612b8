"""What an agent, a team or a flow is made of, and whether all of it can be recorded."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from praisonaiagents import Agent, AgentFlow, AgentTeam, Task
from praisonaiagents.workflows.workflows import Discussion, If, Loop, Parallel, Repeat, Route

from durable import UsageError
from durable_praisonai import _handoffs, _tools
from durable_praisonai._asked import function_of
from durable_praisonai._cover import Cover
from durable_praisonai._tool_forms import names

_PARTS = {
    AgentTeam: ("agents", "tasks"),
    AgentFlow: ("steps",),
    Task: ("agent",),
    Route: ("routes", "default"),
    Parallel: ("steps",),
    Loop: ("step", "steps"),
    Repeat: ("step",),
    If: ("then_steps", "else_steps"),
    Discussion: ("agents",),
}
_ELSEWHERE = {
    "backend": "backend=",
    "_cli_backend": "cli_backend=",
    "_runtime_config": "runtime=",
    "tools_run_on": "tools_run_on=",
}
_WITHOUT_CHATS = ("AudioAgent", "VideoAgent", "ImageAgent", "OCRAgent", "DeepResearchAgent")
"""A flow knows these by the names of their classes, and calls other methods on them."""


def parts(whole: object) -> list[Any]:
    """`whole` and everything in it, each once, through handoffs too."""
    found: dict[int, Any] = {}
    pending = [whole]
    while pending:
        part = pending.pop()
        if isinstance(part, list | tuple | dict):
            pending += part.values() if isinstance(part, dict) else part
        elif part is not None and id(part) not in found:
            found[id(part)] = part
            pending += _inside(part)
    return list(found.values())


def _inside(part: Any) -> list[Any]:
    if isinstance(part, Agent):
        return list(map(_handoffs.target, part.tools)) if isinstance(part.tools, list | tuple) else []
    return [getattr(part, name) for kind, held in _PARTS.items() if isinstance(part, kind) for name in held]


def functions(whole: object) -> Iterator[tuple[str, object]]:
    """The name and the function of each tool in it, with those of agents that PraisonAI has yet to build."""
    for part in parts(whole):
        if isinstance(part, Agent):
            yield from _tools.functions(part).items()
        elif isinstance(part, Task | AgentTeam | AgentFlow):
            config = getattr(part, "agent_config", None) or getattr(part, "default_agent_config", None) or {}
            for tools in (getattr(part, "tools", None), getattr(part, "planning_tools", None), config.get("tools")):
                for tool in tools if isinstance(tools, list | tuple) else ():
                    yield from (
                        (name, function_of(tool)) for name in ([tool] if type(tool) is str else names(tool)[:1])
                    )


def require_recordable(part: Any, cover: Cover) -> None:
    if problem := _problem(part, cover):
        raise UsageError(problem)


def _problem(part: Any, cover: Cover) -> str | None:
    kind = type(part).__name__
    if kind in _WITHOUT_CHATS or (hasattr(part, "chat") and not isinstance(part, Agent)):
        return f"The calls of this {kind} cannot be recorded. Call it from a function that has @durable_step."
    if isinstance(part, Agent | AgentTeam | AgentFlow):
        for attribute, option in _ELSEWHERE.items():
            if getattr(part, attribute, None) is not None:
                return f"An {kind} with {option} does its work where the adapter cannot see it. Remove {option}."
    if isinstance(part, Agent):
        return _problem_of_agent(part, cover)
    if isinstance(part, AgentFlow) and part._step_cache is not None:
        return "A flow's cache= would skip steps that a replay has to go through. Remove it: the journal is the cache."
    if isinstance(part, Parallel) and part.timeout:
        return "A replay could not tell which branches met parallel(timeout=). Give the models and tools timeouts."
    if isinstance(part, Task) and part.human_input:
        return "With human_input=True a person would be asked again on each resume. Use a tool with @approval_gate."
    return None


def _problem_of_agent(agent: Any, cover: Cover) -> str | None:
    if getattr(getattr(agent, "execution", None), "durable", False):
        return "PraisonAI's own durable mode would rewrite what is replayed. Remove its durable=True."
    for name in _tools.functions(agent) if len(cover.layers) > 1 else ():
        cover.require_one_rule(name)
    timed = getattr(agent, "_using_custom_llm", False) and getattr(agent.llm_instance, "tool_timeout_ms", None)
    if timed and _tools.has_guarded(agent, cover):
        return (
            "With tool_timeout_ms, the model could be told that an effect timed out while it still lands, and ask for "
            "it again. Use ToolConfig(timeout=...), or a timeout inside the tool."
        )
    return None
