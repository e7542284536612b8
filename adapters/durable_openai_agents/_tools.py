"""Each tool call goes to the `Toolbox`, beneath the SDK's handler that turns an exception into text for the model.

A tool that was made from a function is made again from a stand-in for it. There the arguments have been validated, and
the code is in the thread or task that needs the lane. Any other tool is called with its handler taken off, and the
handler is applied outside the boundary.
"""

from __future__ import annotations

import copy
import inspect
import json
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property, lru_cache, partial, wraps
from typing import Any, NamedTuple

from agents import FunctionTool, ModelBehaviorError, Tool, ToolOriginType, default_tool_error_function, function_tool
from agents.function_schema import function_schema
from agents.tool import (
    get_function_tool_origin,
    maybe_invoke_function_tool_failure_error_function,
    resolve_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext

from durable import describe
from durable.tools import Toolbox, allow_schema, first_value, has_fresh_defaults
from durable_openai_agents import _guardrails, _mcp, _refusals
from durable_openai_agents._conversation import active
from durable_openai_agents._models import is_outage
from durable_openai_agents._options import Options

Arguments = dict[str, Any]


class _Asked(NamedTuple):
    toolbox: Toolbox
    lane: str
    text: str
    """The arguments as the model wrote them."""
    errors: list[Exception]
    """What the call has raised, before the SDK's handler made text of it."""


_ASKED: ContextVar[_Asked] = ContextVar("durable_openai_agents_call")


def recorded(tool: Tool, options: Options) -> Tool:
    if isinstance(tool, FunctionTool) and isinstance(invoker := tool.on_invoke_tool, _Invoker):
        if invoker.options is options:
            return tool
        tool = invoker.tool
    _refusals.require_recordable_tool(tool, options)
    if not isinstance(tool, FunctionTool):
        return tool
    made = copy.copy(tool)
    made.on_invoke_tool = invoker = _Invoker(tool, options)
    made.needs_approval = False
    made.tool_input_guardrails = _guardrails.recorded(tool.tool_input_guardrails or [], "tool input")
    made.tool_output_guardrails = _guardrails.recorded(tool.tool_output_guardrails or [], "tool output")
    found = describe(function_of(tool))
    if invoker.toolbox.protects(tool.name) or (found and (found.effect or found.gate)):
        made.timeout_seconds = None  # Told of a timeout, the model would ask again for an effect that still lands.
    return made


def function_of(tool: FunctionTool) -> Any:
    if isinstance(tool.on_invoke_tool, _Invoker):
        tool = tool.on_invoke_tool.tool
    return getattr(tool, "__wrapped__", tool.on_invoke_tool)


class _Invoker:
    def __init__(self, tool: FunctionTool, options: Options) -> None:
        self.tool = tool
        self.options = options
        self.toolbox = options.toolbox_with_gate(tool.name) if tool.needs_approval else options.toolbox
        origin = get_function_tool_origin(tool)
        self._origin = origin.type if origin else None

    async def __call__(self, context: ToolContext[Any], text: str) -> Any:
        if (conversation := active()) is None:
            return await self._invoke(context, text, context.tool_call_id)
        lane = f"{conversation.turn} {context.tool_call_id}"
        conversation.reply = None
        async with conversation.siblings.member(lane):
            with conversation.naming_the_speaker(lane):
                return await self._invoke(context, text, lane)

    async def _invoke(self, context: ToolContext[Any], text: str, lane: str) -> Any:
        if not hasattr(self.tool, "__wrapped__"):
            return await self._with_the_handler_outside(context, text, lane)
        token = _ASKED.set(asked := _Asked(self.toolbox, lane, text, []))
        try:
            output = await self._remade.on_invoke_tool(context, text)
        finally:
            _ASKED.reset(token)
        for error in filter(self._ends_the_run, asked.errors):
            raise error
        return output

    def _ends_the_run(self, error: Exception) -> bool:
        """Given to the model as text, the outage of an agent inside the tool would be sealed into the run's result."""
        return (
            is_outage(error) and resolve_function_tool_failure_error_function(self.tool) is default_tool_error_function
        )

    @cached_property
    def _remade(self) -> FunctionTool:
        return _with_a_stand_in(self.tool)

    async def _with_the_handler_outside(self, context: ToolContext[Any], text: str, lane: str) -> Any:
        tool, delegates = self.tool, self._origin is ToolOriginType.AGENT_AS_TOOL
        raising = set_function_tool_failure_error_function(copy.copy(tool), None)

        async def run(given: Arguments) -> Any:
            invoke = partial(raising.on_invoke_tool, context, text if given == asked else json.dumps(given))
            return await (_mcp.raising_failures(invoke) if self._origin is ToolOriginType.MCP else invoke())

        try:
            asked = self._arguments(text)
            how: Arguments = {"function": tool.on_invoke_tool, "delegates": delegates, "is_failure": _is_failure}
            how["schema"] = tool.params_json_schema
            return (await self.toolbox.acall(tool.name, asked, run, lane=lane, **how)).for_model
        except Exception as error:
            is_built_by_hand = not type(tool.on_invoke_tool).__module__.startswith("agents.")  # So it has no handler.
            if is_built_by_hand or self._ends_the_run(error):
                raise
            message = await maybe_invoke_function_tool_failure_error_function(
                function_tool=tool, context=context, error=error
            )
            if message is None:
                raise
            return message

    def _arguments(self, text: str) -> Arguments:
        """A malformed call must reach no gate and claim no key. Where there is neither, the tool is the judge of it."""
        try:
            parsed = json.loads(text or "{}")
        except ValueError:
            parsed = None
        required = set(self.tool.params_json_schema.get("required", ()))
        if self.toolbox.protects(self.tool.name) and not (isinstance(parsed, dict) and required <= parsed.keys()):
            raise ModelBehaviorError(f"Invalid JSON input for tool {self.tool.name}")
        return parsed if isinstance(parsed, dict) else {"text": text}


def _with_a_stand_in(tool: FunctionTool) -> FunctionTool:
    function, made = function_of(tool), copy.copy(tool)
    routine: Any = function if inspect.isroutine(function) or inspect.isclass(function) else function.__call__
    made.on_invoke_tool = _invoker_of(routine, id(function), tool.name, tool.strict_json_schema)
    return copy.copy(made)  # A copy binds the invoker to itself, and so to the handler that the user chose.


@lru_cache(256)
def _invoker_of(function: Any, identity: int, name: str, is_strict: bool) -> Callable[..., Awaitable[Any]]:
    """`identity` is for the cache, since a decorated function is equal to the plain one."""
    stand_in = _stand_in(name, function)
    return function_tool(stand_in, name_override=name, use_docstring_info=False, strict_mode=is_strict).on_invoke_tool


def _stand_in(name: str, function: Any) -> Callable[..., Any]:
    schema = function_schema(function, name_override=name, use_docstring_info=False, strict_json_schema=False)
    allow_schema(schema.return_annotation)
    allow_schema(schema.params_pydantic_model)

    def prepared(args: tuple[Any, ...], kwargs: Arguments) -> tuple[Toolbox, Arguments]:
        asked, arguments = _ASKED.get(), schema.signature.bind(*args, **kwargs).arguments
        context = {each: arguments.pop(each) for each in list(arguments)[: schema.takes_context]}
        if has_fresh_defaults(schema.params_pydantic_model):
            arguments = first_value(f"arguments of {name}", [asked.lane, asked.text], arguments)

        def run(given: Arguments) -> Any:
            bound = inspect.BoundArguments(schema.signature, context | given)
            return function(*bound.args, **bound.kwargs)

        call = {"name": name, "arguments": arguments, "run": run}
        return asked.toolbox, call | {"lane": asked.lane, "function": function, "is_failure": _is_failure}

    @wraps(function)
    def called(*args: Any, **kwargs: Any) -> Any:
        toolbox, call = prepared(args, kwargs)
        with _noting_errors():
            return toolbox.call(**call).for_model

    @wraps(function)
    async def awaited(*args: Any, **kwargs: Any) -> Any:
        toolbox, call = prepared(args, kwargs)
        with _noting_errors():
            return (await toolbox.acall(**call)).for_model

    return awaited if inspect.iscoroutinefunction(function) else called


@contextmanager
def _noting_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        _ASKED.get().errors.append(error)
        raise


def _is_failure(value: object) -> bool:
    return isinstance(value, dict) and bool(value.get("error"))
