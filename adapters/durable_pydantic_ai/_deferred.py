"""Pydantic AI's own approvals, as the kit's gates.

Left alone, a deferred call ends the agent with an ordinary result, and the run would be recorded as a success.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from functools import lru_cache
from typing import Any

from pydantic_ai import DeferredToolRequests, DeferredToolResults, RunContext, ToolApproved, ToolDenied
from pydantic_ai.messages import ToolCallPart

from durable import UsageError, approval_gate, durable_step, scope
from durable.tools import Siblings, Toolbox
from durable_pydantic_ai._calls import lane_of
from durable_pydantic_ai._conversation import Conversation

Handlers = Callable[[], Awaitable[DeferredToolResults | None]]


@durable_step(name="deferred calls", ignore="handlers")
async def _handled(handlers: Handlers) -> DeferredToolResults | None:
    return await handlers()


async def answer(
    conversation: Conversation, ctx: RunContext[Any], requests: DeferredToolRequests, handlers: Handlers
) -> DeferredToolResults:
    """The agent's own handlers go first. A person decides each approval that they leave."""
    with conversation.acting():
        first = [*requests.approvals, *requests.calls][0]
        with scope(f"deferred {lane_of(ctx, first.tool_call_id)}"):
            results = await _handled(handlers) or DeferredToolResults()
        left = requests.remaining(results) or DeferredToolRequests()
        if left.calls:
            raise UsageError(
                f"The call of {left.calls[0].tool_name!r} was deferred, which would end the run with no answer. Have "
                "the tool return durable.wait_for_signal(name), and send its result with journal.signal."
            )
        siblings = Siblings(len(left.approvals))
        decisions = await asyncio.gather(*(_decision(conversation, ctx, call, siblings) for call in left.approvals))
    results.approvals.update(zip((call.tool_call_id for call in left.approvals), decisions, strict=True))
    return results


async def _decision(
    conversation: Conversation, ctx: RunContext[Any], call: ToolCallPart, siblings: Siblings
) -> ToolApproved | ToolDenied:
    name, lane = call.tool_name, f"approval {lane_of(ctx, call.tool_call_id)}"
    async with siblings.member(lane):
        result = await _gate(name).acall(name, call.args_as_dict(), _as_approved, lane=lane)
    if result.denial:
        return ToolDenied(result.note)
    conversation.notes[call.tool_call_id] = result.note
    return ToolApproved(override_args=result.value if result.amendments else None)


@lru_cache(1024)
def _gate(name: str) -> Toolbox:
    return Toolbox({name: approval_gate()}, effects=False)


async def _as_approved(arguments: dict[str, Any]) -> dict[str, Any]:
    return arguments
