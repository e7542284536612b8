"""One tool call, handed to the kit's `Toolbox`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic_ai import ModelRetry, RunContext, Tool, ToolDenied, ToolReturn
from pydantic_ai.messages import ModelResponse, ToolCallPart
from pydantic_ai.toolsets import AbstractToolset, FunctionToolset, ToolsetTool
from pydantic_ai.toolsets.function import FunctionToolsetTool

from durable import current, describe, scope
from durable.tools import ToolResult, allow_schema, first_value, in_the_lane, recording_as, signature
from durable_pydantic_ai._additions import Additions
from durable_pydantic_ai._conversation import Conversation

Arguments = dict[str, Any]
Run = Callable[..., Awaitable[Any]]
"""Runs the tool with the arguments that it is given."""
Call = Callable[[Run], Awaitable[ToolResult]]
"""Does that at the tool's boundary."""


def tool_calls_in(ctx: RunContext[Any]) -> list[ToolCallPart]:
    """Those of the reply that is being answered."""
    return next((each.tool_calls for each in reversed(ctx.messages) if isinstance(each, ModelResponse)), [])


def lane_of(ctx: RunContext[Any], call_id: str | None) -> str:
    """A call is known by its place, since Pydantic AI makes up a new id for one that a model has used before."""
    places = (place for place, call in enumerate(tool_calls_in(ctx)) if call.tool_call_id == call_id)
    return f"{ctx.run_step}.{next(places, call_id)}"


async def record(
    conversation: Conversation,
    names: list[str],
    toolset: AbstractToolset[Any],
    own_name: str,
    arguments: Arguments,
    ctx: RunContext[Any],
    tool: ToolsetTool[Any],
) -> Any:
    """Run or replay `toolset.call_tool`, and give what the model is to be told. A rule may use any of `names`."""
    toolbox = conversation.toolbox
    name = next((each for each in names if each in toolbox.rules), names[0])
    lane, definition = lane_of(ctx, ctx.tool_call_id), tool.tool_def
    declared = _declared(toolset, tool)
    function = declared.function if declared else None
    if declared and isinstance(tool, FunctionToolsetTool):
        tool = _in_its_lane(tool, declared)
        for schema in (*_annotations(declared), *map(type, arguments.values())):
            allow_schema(schema)

    with conversation.acting():
        if declared and _may_fill_in_afresh(definition.parameters_json_schema):
            arguments = first_value(f"arguments of {name}", lane, arguments)
        run = partial(toolset.call_tool, own_name, ctx=ctx, tool=tool)
        # The framework's own tools, such as the one that loads a capability, work by changing the agent's run.
        if name not in toolbox.rules and (definition.durable is False or definition.tool_kind):
            with scope(f"{name} {lane}"):
                return await run(arguments)

        how: Arguments = {"function": function, "schema": None if declared else definition.parameters_json_schema}
        call: Call = partial(toolbox.acall, name, arguments, lane=lane, is_failure=_is_failure, **how)
        if describe(function) and (definition.timeout or getattr(toolset, "timeout", None)):
            call = partial(_timed_out_as_before, name, lane, call)
        if declared and declared.takes_ctx and current():
            result = await _with_additions(Additions(name, lane, ctx), function, call, run)
        else:
            result = await call(run)
    if result.denial:
        return ToolDenied(result.note)
    return _with_notes(result.value, [conversation.notes.pop(ctx.tool_call_id or "", ""), result.note])


def _declared(toolset: AbstractToolset[Any], tool: ToolsetTool[Any]) -> Tool[Any] | None:
    """The tool as it was declared, if a plain function is behind it."""
    if not (isinstance(toolset, FunctionToolset) and isinstance(tool, FunctionToolsetTool)):
        return None
    declared = toolset.tools.get(tool.original_name or "")
    return declared if declared and tool.call_func == declared.function_schema.call else None


def _annotations(declared: Tool[Any]) -> list[object]:
    found = signature(declared.function)
    return [found.return_annotation, *(each.annotation for each in found.parameters.values())]


def _in_its_lane(tool: FunctionToolsetTool[Any], declared: Tool[Any]) -> FunctionToolsetTool[Any]:
    """A sync function is run in a thread, which the call's own task only awaits."""
    schema = declared.function_schema
    if schema.is_async:
        return tool

    def function(*args: Any, **kwargs: Any) -> Any:
        return in_the_lane(partial(schema.function, *args, **kwargs))

    return replace(tool, call_func=replace(schema, function=function).call)


def _may_fill_in_afresh(schema: object) -> bool:
    """A field with a `default_factory` shows in a JSON schema as one that is not required, and has no default."""
    if isinstance(schema, list):
        return any(map(_may_fill_in_afresh, schema))
    if not isinstance(schema, dict):
        return False
    fields, required = schema.get("properties"), schema.get("required", ())
    for name, field in fields.items() if isinstance(fields, dict) else ():
        if isinstance(field, dict) and "default" not in field and name not in required:
            return True
    return any(map(_may_fill_in_afresh, schema.values()))


async def _with_additions(additions: Additions, function: object, call: Call, run: Run) -> ToolResult:
    async def adding(given: Arguments) -> Any:
        try:
            with recording_as(function, additions.record):
                return additions.record(await run(given, ctx=additions.ctx))
        except Exception:
            additions.record()
            raise

    try:
        result = await call(adding)
    except Exception:
        additions.apply()
        raise
    additions.apply()
    return result


async def _timed_out_as_before(name: str, lane: str, call: Call, run: Run) -> ToolResult:
    """A decorated function may finish after its timeout, and on a replay its result would then come in time."""
    try:
        result = await call(run)
    except ModelRetry as retry:
        first_value(f"timeout of {name}", lane, retry.message)
        raise
    if message := first_value(f"timeout of {name}", lane, ""):
        raise ModelRetry(message)
    return result


def _is_failure(value: object) -> object:
    content = value.return_value if isinstance(value, ToolReturn) else value
    return isinstance(content, dict) and content.get("error")


def _with_notes(value: object, notes: list[str]) -> object:
    note = "\n".join(filter(None, notes))
    if not note:
        return value
    if isinstance(value, ToolReturn):
        return replace(value, return_value=_with_notes(value.return_value, notes))
    if isinstance(value, str):
        return f"{value}\n\n{note}"
    return [*value, note] if isinstance(value, list) else [value, note]
