"""The middleware for `create_agent`."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse, ToolCallRequest
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.messages.tool import ToolOutputMixin
from langchain_core.tools import BaseTool
from langgraph.config import get_config

from durable import Limit, UsageError, iteration, scope
from durable.tools import Rules, allow_schema, stop_on_refusal, warn_outside_run
from durable_langchain._context import (
    ASKED,
    INSIDE,
    LIMIT,
    OPTIONS,
    Asked,
    OnDrift,
    Options,
    holding,
    namespace,
    options_for,
    own_node,
    suggesting_durable_graph,
)
from durable_langchain._hooks import install
from durable_langchain._models import RecordedModel, Steps
from durable_langchain._siblings import among_siblings
from durable_langchain._tools import RecordedTool, lane_of, recorded, starts_a_sub_agent, told
from durable_langchain._unsupported import note_plain_graph


class DurableMiddleware(AgentMiddleware[Any, Any, Any]):
    """Records each model call and tool call of an agent. Put it last among the agent's middleware.

    Args:
        tools: Decorators by tool name, for tools whose source cannot be decorated, such as
            `{"refund": [approval_gate(), side_effect(key="refund:{order}")]}`.
        effects: `True` makes each undecorated tool an effect. `False` lets one that was killed in mid-call run again.
        on_drift: With `"replay"`, a resumed run gets the recorded replies even if the prompt has changed.
        limit: For each model call, unless the model has one of its own.
    """

    def __init__(
        self,
        *,
        tools: Rules | None = None,
        effects: bool | None = None,
        on_drift: OnDrift = None,
        limit: Limit | None = None,
    ) -> None:
        install()
        self._options = Options(tools, effects)
        self._named = self._options.named
        self._offered: set[str] = set()
        self._steps = Steps("model", on_drift, limit)
        self._limit = limit

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> Any:
        with self._asking(request, self._steps.limited().ask, handler) as ask:
            return ask()

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> Any:
        with self._asking(request, self._steps.limited().aask, handler) as ask:
            return await ask()

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        with among_siblings(request), self._handling(request):
            if ready := self._recording(request):
                return handler(ready)
            with self._unseen(request, handler) as (toolbox, name, arguments, run, lane):
                return _answer(request, toolbox.call(name, arguments, run, lane=lane))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        async with among_siblings(request):
            with self._handling(request):
                if ready := self._recording(request):
                    return await handler(ready)
                with self._unseen(request, handler) as (toolbox, name, arguments, run, lane):
                    return _answer(request, await toolbox.acall(name, arguments, run, lane=lane))

    @contextmanager
    def _asking(
        self, request: ModelRequest[Any], step: Callable[..., Any], handler: Callable[[Any], Any]
    ) -> Iterator[Callable[[], Any]]:
        warn_outside_run("durable_langchain")
        if self._named:
            self._offered.update(tool.name for tool in request.tools if isinstance(tool, BaseTool))
        allow_schema(getattr(request.response_format, "schema", request.response_format))
        iteration(sum(type(message) is AIMessage for message in request.state.get("messages", ())))

        def send() -> Any:
            return handler(request)

        if own_node():  # The model's own call is recorded there, and the node's record holds what is made of it.
            with holding(LIMIT, self._limit):
                yield send
            return
        note_plain_graph()
        with suggesting_durable_graph(), _model_lane(), holding(LIMIT, self._limit):
            if isinstance(request.model, RecordedModel):
                yield send
            else:
                yield lambda: step([request.system_message, *request.messages], None, send)

    @contextmanager
    def _handling(self, request: ToolCallRequest) -> Iterator[None]:
        """Later middleware may swap the tool, and a tool may call others. `_routes` meets those calls."""
        call = request.tool_call
        asked = Asked(call["name"], call["id"], namespace(), starts_a_sub_agent(request.tool))
        with stop_on_refusal(), holding(OPTIONS, (self._options, *OPTIONS.get())), holding(ASKED, asked):
            yield

    def _recording(self, request: ToolCallRequest) -> ToolCallRequest | None:
        """The request with a tool that records its call, if the tool is known."""
        if self._named:
            names = self._offered.union(tool.name for tool in request.runtime.tools)
            self._options.toolbox.require_tools(dict.fromkeys(names))
        tool = request.tool
        if tool is None:
            return None
        if isinstance(tool, RecordedTool) and tool.name not in self._named:
            return request
        return request.override(tool=recorded(tool, self._options))

    @contextmanager
    def _unseen(self, request: ToolCallRequest, handler: Callable[[Any], Any]) -> Iterator[tuple[Any, ...]]:
        """The model made the tool up, or later middleware supplies it, and then it must not run unprotected."""
        asked = request.tool_call
        name, options = asked["name"], options_for(asked["name"], self._options)
        lane = lane_of(asked["id"], request.runtime.config, asked["args"])

        def amended(arguments: dict[str, Any]) -> Any:
            return handler(request.override(tool_call=asked | {"args": arguments}))

        if name in options.named:
            with holding(INSIDE, (name, namespace())):
                yield options.toolbox, name, asked["args"], amended, lane
        else:  # A made-up name may be any text, so no record is named after it.
            with holding(INSIDE, ("", namespace())):
                arguments = {"name": name, "args": asked["args"]}
                yield options.toolbox, "unlisted tool", arguments, lambda _: handler(request), lane


def _answer(request: ToolCallRequest, result: Any) -> Any:
    value, name, call_id = result.value, request.tool_call["name"], request.tool_call["id"]
    parts = value if isinstance(value, list) and value else [value]
    if not all(isinstance(part, ToolOutputMixin) for part in parts):  # An operator has settled the call.
        value = ToolMessage(value if isinstance(value, str) else json.dumps(value), name=name, tool_call_id=call_id)
    return told(value, result, name, call_id)


def _model_lane() -> ExitStack:
    """LangGraph calls the model from any thread or task. Lanes of one name, one after another, give it an order."""
    agent = get_config().get("metadata", {}).get("lc_agent_name")
    lane = ExitStack()
    try:
        lane.enter_context(scope(f"{agent} turn" if agent else "turn"))
    except UsageError as error:
        raise UsageError(
            "Two agents are running at once in one run, so a replay could swap their replies. Call each inside "
            "`with durable.scope(name):`, with a name of its own."
        ) from error
    return lane
