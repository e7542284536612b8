"""Every place where the adapter reaches into PraisonAI, which has no public hook for them.

The wrappers are process-wide, and pass through whatever no durable agent, team or flow covers.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial, update_wrapper
from importlib import import_module
from types import FunctionType
from typing import Any

import wrapt
from praisonaiagents import Agent, AgentFlow, AgentTeam, Task
from praisonaiagents.agent.handoff import Handoff
from praisonaiagents.guardrails.llm_guardrail import LLMGuardrail
from praisonaiagents.llm.llm import LLM
from praisonaiagents.llm.openai_client import OpenAIClient
from praisonaiagents.memory.memory import Memory
from praisonaiagents.planning.planner import PlanningAgent
from praisonaiagents.process.process import Process

import durable
from durable_praisonai import _agent, _groups, _handoffs, _history, _memory, _models, _tools
from durable_praisonai._aides import consulting
from durable_praisonai._groups import around

_AGENTS, _HANDOFF = import_module("praisonaiagents.agents.agents"), import_module("praisonaiagents.agent.handoff")
_WRAPPED: list[tuple[Any, str, Any]] = [
    (Agent, "chat achat start run _start_stream _start_with_planning", _agent.adopt_stranger),
    (AgentTeam, "start astart start_for_each astart_for_each", around(_groups.running)),
    (AgentTeam, "start astart start_for_each astart_for_each", around(_groups.running_unwrapped, covered=False)),
    (AgentTeam, "run_all_tasks arun_all_tasks arun_task execute_task aexecute_task", around(_groups.running)),
    (AgentTeam, "run_task", around(_groups.running_in_a_lane)),
    (AgentTeam, "_start_impl _astart_impl", around(_groups.starting_afresh)),
    (AgentTeam, "_gather_with_isolation", _groups.gather_tasks),
    (AgentTeam, "spawn_sub_agent aspawn_sub_agent", _groups.refuse_spawning),
    (AgentFlow, "astart", around(_groups.running)),
    (AgentFlow, "run", around(_groups.running_in_a_lane)),
    (AgentFlow, "run", around(_groups.running_unwrapped, covered=False)),
    (AgentFlow, "_normalize_single_step", _groups.as_task),
    (AgentFlow, "_execute_parallel", around(_groups.parallel)),
    (AgentFlow, "_execute_loop", around(_groups.loop)),
    (AgentFlow, "_execute_single_step_internal", around(_groups.step_of_a_flow)),
    (AgentFlow, "_llm_summarize_for_parallel", consulting("Summarizer", is_essential=False)),
    (_HANDOFF, "_get_handoff_seed_lock", _handoffs.lock_per_history),
    (Handoff, "_apply_seed", _handoffs.put_off_seeding),
    (Handoff, "_execute_callback", _handoffs.record_callback),
    (Process, "_get_manager_instructions_with_fallback", consulting("Manager")),
    (Process, "_get_manager_instructions_with_fallback_async", consulting("Manager")),
    (LLM, "get_response get_response_async", consulting("Manager", is_the_model=True)),
    (LLMGuardrail, "__call__ _llm_validate", consulting("Guardrail")),
    (PlanningAgent, "create_plan create_plan_sync", consulting("Planner")),
    (Memory, "calculate_quality_metrics", consulting("Memory", is_essential=False)),
    (Memory, "finalize_task_output store_quality", _memory.write_once),
    (Task, "store_in_memory", _memory.write_once),
    (_AGENTS, "_prepare_task_prompt", _memory.record_prompt),
]
_CALLED: list[tuple[Any, str]] = [
    (Agent, "chat_history _iter_active_named_tools _get_tool_display_name _is_plugin_tool_active"),
    (Agent, "_normalize_mcp_result"),
    (Handoff, "_restore_seed"),
    (_HANDOFF, "parallel_handoffs"),
]


def missing() -> list[str]:
    overridden = [
        (Agent, name)
        for mixin in (_agent.RecordedChats, _tools.RecordedTools)
        for name, value in vars(mixin).items()
        if callable(value) and not name.startswith("__")
    ]
    rows = [*((owner, names) for owner, names, _ in _WRAPPED), *_CALLED]
    listed = [(owner, name) for owner, names in rows for name in names.split()]
    absent = [f"{owner.__name__}.{name}" for owner, name in (*overridden, *listed) if name not in dir(owner)]
    for name in _models.CLIENTS:
        absent += [] if isinstance(getattr(OpenAIClient, name, None), property) else [f"OpenAIClient.{name}"]
    return list(dict.fromkeys(absent))


def missing_for(agent: Any) -> list[str]:
    """What shows only on an agent. LiteLLM takes seconds to import, so only an agent that uses it is checked for it."""
    absent = [f"Agent.{name}" for name in ("tools", "_tool_timeout", _history.STATE) if not hasattr(agent, name)]
    if getattr(agent, "_using_custom_llm", False):
        absent += [f"litellm.{name}" for name in _models.LITELLM if not hasattr(import_module("litellm"), name)]
    return absent


@cache
def install() -> None:
    durable.register("praisonaiagents")
    _models.install()
    for owner, names, wrapper in _WRAPPED:
        for name in names.split():
            wrapt.wrap_function_wrapper(owner, name, wrapper)
    _wrap_in_place(_HANDOFF.parallel_handoffs, _handoffs.in_parallel)


def _wrap_in_place(function: Any, wrapper: Callable[..., Any]) -> None:
    """For an async function that programs have already imported by name. `wrapper` is given the original first."""
    original = FunctionType(function.__code__, function.__globals__, argdefs=function.__defaults__)
    update_wrapper(original, function)

    async def forward(*args: Any, _wrapper: Callable[..., Any], **options: Any) -> Any:
        return await _wrapper(*args, **options)

    function.__code__, function.__defaults__ = forward.__code__, None
    function.__kwdefaults__ = {"_wrapper": partial(wrapper, original)}
    function.__wrapped__ = original
