"""What an agent makes of its last reply: the output's validators, and its function.

A validator may look something up, and a schema may fill in a fresh id. So a replay is given the first verdict.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from pydantic_ai import ModelRetry, RunContext
from pydantic_ai.output import OutputContext

from durable import durable_step, scope
from durable.tools import allow_schema, first_value, stop_on_refusal
from durable_pydantic_ai._calls import lane_of
from durable_pydantic_ai._conversation import Conversation


@durable_step(name="output", ignore="process")
async def _validated(process: Callable[[], Awaitable[Any]]) -> Any:
    return await process()


async def processed(
    conversation: Conversation,
    ctx: RunContext[Any],
    about: OutputContext,
    output: Any,
    handler: Callable[[Any], Awaitable[Any]],
) -> Any:
    lane = lane_of(ctx, about.tool_call.tool_call_id if about.tool_call else "text")
    arguments = output if isinstance(output, dict) else {"output": output}
    for schema in (about.output_type, type(output), *map(type, arguments.values())):
        allow_schema(schema)
    if not about.has_function:
        with stop_on_refusal(), scope(f"output {lane}"):
            return await _validated(partial(handler, output))

    # An output function may act, as a tool does.
    name = about.function_name or "output"
    with conversation.acting():
        given = first_value(f"arguments of {name}", lane, arguments)
        asked = given if isinstance(output, dict) else given["output"]
        result = await conversation.options.for_outputs.acall(name, given, lambda _: handler(asked), lane=lane)
    if result.denial:
        raise ModelRetry(result.note)
    return result.value
