"""A tool whose calls are boundaries.

The boundary goes around `_run`. There the arguments have been validated, so malformed ones reach no gate and claim no
key; the code is in the thread or task that runs the function, which needs the lane; and no retry layer is inside.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from hashlib import sha256
from inspect import Parameter, Signature
from typing import TYPE_CHECKING, Any, TypeVar, get_type_hints

from langchain_core.messages import ToolMessage
from langchain_core.messages.tool import ToolOutputMixin
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolCallId
from langgraph.types import Command
from pydantic_core import to_jsonable_python

from durable import UsageError, describe
from durable.tools import (
    ToolResult,
    allow_schema,
    first_value,
    has_fresh_defaults,
    signature,
    stop_on_refusal,
    warn_outside_run,
)
from durable_langchain._context import (
    INSIDE,
    Options,
    explaining_drift,
    holding,
    namespace,
    options_for,
    ruling_name,
)
from durable_langchain._copies import mixed, recast
from durable_langchain._state_writes import StateWrites, result_in
from durable_langchain._unsupported import note_plain_graph

T = TypeVar("T", bound=BaseTool)
_Tool = BaseTool if TYPE_CHECKING else object


def recorded(tool: T, options: Options) -> T:
    if isinstance(tool, RecordedTool):
        raise UsageError(f"The tool {tool.name!r} is durable already. Give all its decorators in one place.")
    require_reachable(tool, options)
    return mixed(tool, RecordedTool, _original=tool, _options=options)


def require_reachable(tool: BaseTool, options: Options) -> None:
    cls = type(vars(tool).get("_original", tool))
    for method in ("invoke", "ainvoke", "run", "arun") if options.toolbox.protects(tool.name) else ():
        if not getattr(cls, method).__module__.startswith("langchain_core."):
            raise UsageError(
                f"The tool {tool.name!r} has its own {method}(), which could go around a gate or a key. "
                "Call it from a decorated function, and make that the tool."
            )


def is_recording(tool: BaseTool) -> bool:
    return "_is_recording" in vars(tool)


def is_handoff(tool: BaseTool) -> bool:
    """Whether it is that of `langgraph-supervisor` or `langgraph-swarm`, which only builds a `Command`."""
    return _package_of(tool) in ("langgraph_supervisor", "langgraph_swarm")


def starts_a_sub_agent(tool: BaseTool | None) -> bool:
    return tool is not None and tool.name == "task" and _package_of(tool) == "deepagents"


def _package_of(tool: BaseTool) -> str:
    return (getattr(getattr(tool, "func", None), "__module__", None) or "").partition(".")[0]


def position(config: RunnableConfig | None) -> str:
    """Where the call stands among those that LangGraph runs together. Ids cannot tell, since models reuse them."""
    path: Any = ((config or {}).get("metadata") or {}).get("langgraph_path") or ()
    return str(path[1]) if len(path) > 1 else ""


def lane_of(call_id: str | None, config: RunnableConfig | None, arguments: dict[str, Any]) -> str:
    asked = to_jsonable_python(arguments, bytes_mode="hex", fallback=lambda value: type(value).__name__)
    sets = [name for name, value in arguments.items() if isinstance(value, set | frozenset)]
    asked |= {name: sorted(asked[name], key=repr) for name in sets}
    return sha256(json.dumps([call_id, position(config), asked], sort_keys=True).encode()).hexdigest()[:12]


def told(output: Any, result: ToolResult, name: str, call_id: str | None) -> Any:
    """What the model is given for a call. A caller that passed no call id gets the plain value, or the denial."""
    if result.denial:
        if call_id is None:
            raise result.denial
        return ToolMessage(result.note, name=name, tool_call_id=call_id, status="error")
    for message in _tool_messages(output) if result.amendments else ():
        if isinstance(message.content, str):
            message.content = f"{message.content}\n\n{result.note}"
        else:
            message.content = [*message.content, {"type": "text", "text": result.note}]
    return output


def _tool_messages(output: object) -> Iterator[ToolMessage]:
    if isinstance(output, ToolMessage):
        yield output
    elif isinstance(output, Command):
        yield from _tool_messages(output.update.get("messages") if isinstance(output.update, dict) else output.update)
    elif isinstance(output, list):
        for part in output:
            yield from _tool_messages(part)


class RecordedTool(_Tool):  # type: ignore[misc, valid-type]
    __slots__ = ()

    def run(self, tool_input: Any, *args: Any, **kwargs: Any) -> Any:
        call = self._recorded_call(tool_input, kwargs)
        return call.finish(call.tool.run(tool_input, *args, **call.keywords))

    async def arun(self, tool_input: Any, *args: Any, **kwargs: Any) -> Any:
        call = self._recorded_call(tool_input, kwargs)
        return call.finish(await call.tool.arun(tool_input, *args, **call.keywords))

    def _recorded_call(self, given: Any, keywords: dict[str, Any]) -> ToolCall:
        name = self.name if self._options.named else ruling_name(self.name, keywords.get("tool_call_id"))
        return ToolCall(self, name, options_for(name, self._options), given, keywords)


class ToolCall:
    """One call, with a copy of the tool whose `_run` and `_arun` go through the toolbox to the original's."""

    def __init__(self, tool: BaseTool, name: str, options: Options, given: Any, keywords: dict[str, Any]) -> None:
        warn_outside_run("durable_langchain")
        note_plain_graph()
        self.original = original = vars(tool).get("_original", tool)
        self.name, self.options, self.given = name, options, given
        self.state_writes = StateWrites(keywords.get("config"))
        self.id, self.config = keywords.get("tool_call_id"), self.state_writes.config
        self.keywords = keywords | {"config": self.config}
        self.result = ToolResult()

        @_like(original._run)
        def run(*args: Any, **kwargs: Any) -> Any:
            arguments, send, where = self._prepare(original._run, "func", args, kwargs)

            def kept(given: dict[str, Any]) -> Any:
                with holding(INSIDE, (name, namespace())), self.state_writes.kept_by(where["function"]):
                    return self._kept(send(given), where["function"])

            with explaining_drift(name):
                self.result = options.toolbox.call(name, arguments, kept, **where)
            return send(arguments) if self._is_made_afresh else self._response()

        @_like(original._arun)
        async def arun(*args: Any, **kwargs: Any) -> Any:
            arguments, send, where = self._prepare(original._arun, "coroutine", args, kwargs)

            async def kept(given: dict[str, Any]) -> Any:
                with holding(INSIDE, (name, namespace())), self.state_writes.kept_by(where["function"]):
                    return self._kept(await send(given), where["function"])

            with explaining_drift(name):
                self.result = await options.toolbox.acall(name, arguments, kept, **where)
            return await send(arguments) if self._is_made_afresh else self._response()

        # Without an async form, LangChain calls `_run` in a thread, and the lane has to be opened there.
        has_async = getattr(original, "coroutine", type(original)._arun is not BaseTool._arun)
        methods = {"_run": run, "_arun": arun} if has_async else {"_run": run}
        self.tool = recast(
            tool, type(original), _is_recording=True, _injected_args_keys=original._injected_args_keys, **methods
        )

    def finish(self, output: Any) -> Any:
        return told(output, self.result, self.name, self.id)

    @property
    def _is_made_afresh(self) -> bool:
        """A handoff carries the history. A recorded copy would have other ids than a replay's, and so double it."""
        return is_handoff(self.original) and not (self.result.denial or self.result.amendments)

    def _prepare(
        self, method: Callable[..., Any], field: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[dict[str, Any], Callable[[dict[str, Any]], Any], dict[str, Any]]:
        """The model's arguments by name; what calls the tool with those and the injected ones; the call's place."""
        positional = dict(zip(self.original.args, args, strict=False)) if args else {}
        named = {
            name: value
            for name, value in _without_injected(self.original, kwargs).items()
            if not (value is self.config and (value is not None or name == "config"))
        }

        def send(given: dict[str, Any]) -> Any:
            return method(*(given[name] for name in positional), **kwargs | {name: given[name] for name in named})

        function = getattr(self.original, field, None) or method
        with stop_on_refusal():
            _require_call_id_ignored(self.original, function)
        arguments = self._with_first_defaults(positional | named)
        delegates = is_handoff(self.original) or starts_a_sub_agent(self.original)
        lane = lane_of(self.id, self.config, arguments)
        where = {"lane": lane, "function": function, "schema": self.original.args_schema}
        return arguments, send, where | {"delegates": delegates, "is_failure": _is_failure}

    def _with_first_defaults(self, arguments: dict[str, Any]) -> dict[str, Any]:
        schema = self.original.args_schema
        if not (isinstance(schema, type) and has_fresh_defaults(schema)):
            return arguments
        allow_schema(schema)
        given = _without_injected(self.original, self.given) if isinstance(self.given, dict) else {"": self.given}
        return arguments | first_value(f"arguments of {self.name}", lane_of(self.id, self.config, given), arguments)

    def _kept(self, response: Any, function: object) -> Any:
        """A tool may return any object, of which the model gets only text. So that is what is recorded."""
        response = self.state_writes.restored(response)  # A decorated tool's own record may hold writes.
        if self.id is not None and self._has_artifact and isinstance(response, tuple) and response:
            response = _as_content(response[0]), *response[1:]
        elif self.id is not None:
            response = _as_content(response)
        # An effect's key gives its result to other runs, which have another state.
        is_for_this_run = not (describe(function) or self.options.toolbox.protects(self.name))
        return self.state_writes.kept_with(response, may_refer=is_for_this_run or is_handoff(self.original))

    def _response(self) -> Any:
        """A denial, like a result that an operator has settled, comes without the artifact that may be expected."""
        response = self.finish(None) if self.result.denial else self.state_writes.restored(self.result.value)
        return (response, None) if self._has_artifact and not isinstance(response, tuple) else response

    @property
    def _has_artifact(self) -> bool:
        return bool(self.original.response_format == "content_and_artifact")


def _is_failure(recorded: object) -> object:
    response = result_in(recorded)
    content = response[0] if isinstance(response, tuple) and response else response
    if isinstance(content, dict):
        return content.get("error")
    return any(message.status == "error" for message in _tool_messages(content))


def _without_injected(tool: BaseTool, arguments: dict[str, Any]) -> dict[str, Any]:
    """The schema that the model is shown settles most names, and far more quickly than LangChain's own filter."""
    shown = getattr(tool.tool_call_schema, "model_fields", {})
    if all(name in shown or name in ("run_manager", "config") for name in arguments):
        return {name: value for name, value in arguments.items() if name != "run_manager"}
    return tool._filter_injected_args(arguments)


def _like(method: Callable[..., Any]) -> Callable[[Any], Any]:
    """LangChain reads a signature at every call, to see what to inject. This gives it those parameters ready made."""

    def decorate(function: Any) -> Any:
        function.__signature__, function.__annotations__ = _injected(getattr(method, "__func__", method))
        return function

    return decorate


@lru_cache(256)
def _injected(function: Callable[..., Any]) -> tuple[Signature, dict[str, Any]]:
    configs = {}
    with suppress(Exception):  # LangChain too injects no config if an annotation cannot be resolved.
        configs = {name: hint for name, hint in get_type_hints(function).items() if hint is RunnableConfig}
    names = [name for name in signature(function).parameters if name == "run_manager" or name in configs]
    return Signature([Parameter(name, Parameter.KEYWORD_ONLY) for name in names]), configs


def _as_content(content: Any) -> Any:
    parts = content if isinstance(content, list) else [content]
    if all(isinstance(part, ToolOutputMixin) for part in parts):
        return content
    try:
        return json.loads(json.dumps(content))
    except (TypeError, ValueError):
        return str(content)


def _require_call_id_ignored(tool: BaseTool, function: object) -> None:
    """A model that asks again uses a new id, which would make a second effect of it, or undo a denial."""
    found = describe(function)
    if not (found and (found.effect or found.gate)):
        return
    for name, field in getattr(tool.args_schema, "model_fields", {}).items():
        is_id = any(mark is InjectedToolCallId or isinstance(mark, InjectedToolCallId) for mark in field.metadata)
        if is_id and name not in found.ignored:
            raise UsageError(f"The tool {tool.name!r} takes the call's id. Add ignore={name!r} to its decorator.")
