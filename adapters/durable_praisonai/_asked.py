"""Tool calls, recorded where the tool itself runs: beneath PraisonAI's retries, hooks and error handling."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass
from typing import Any

import wrapt
from praisonaiagents.tools.base import BaseTool
from praisonaiagents.utils.async_bridge import run_coroutine_from_any_context

import durable
from durable.tools import ToolResult
from durable_praisonai import _conversation, _cover, _endings, _handoffs
from durable_praisonai._cover import Cover
from durable_praisonai._digests import short
from durable_praisonai._tool_forms import cannot_take, defaults, name_of, names

Arguments = dict[str, Any]
_ASKED: ContextVar[Asked | None] = ContextVar("durable_praisonai_tool", default=None)


class ReturnedError(durable.tools.ReturnedError):
    """The name under which journals of format 1 hold it."""


def _is_failure(value: object) -> object:
    """PraisonAI may retry a tool that returns `{"error": ...}`."""
    return isinstance(value, dict) and value.get("error")


@dataclass
class _Try:
    lane: str
    is_final: bool
    """Another try would get the same result, since the tool is an effect or leads to some."""
    result: ToolResult | None

    @property
    def for_model(self) -> Any:
        assert self.result
        return copy(self.result.for_model) if isinstance(self.result.value, dict) else self.result.for_model


class Asked:
    """One tool call of the model's, across all the tries that PraisonAI gives it."""

    def __init__(self, agent: Any, name: str, cover: Cover) -> None:
        self.agent = agent
        self.cover = cover
        self.conversation = _conversation.active()
        self.name = name
        self.offered: Any = ()
        """Tools that were passed for this one chat."""
        self._result: ToolResult | None = None

    def call(self, name: str, function: object, run: Callable[[Arguments], Any], arguments: Arguments) -> Any:
        with self._trying(name, function, arguments) as one:
            one.result = one.result or self._call(name, function, run, arguments, one.lane)
        return one.for_model

    def _call(
        self, name: str, function: object, run: Callable[[Arguments], Any], arguments: Arguments, lane: str
    ) -> ToolResult:
        delegates = _handoffs.delegates(function)
        if delegates and self.conversation and self.conversation.replays_handoffs and not self.cover.names(name):
            with self.conversation.delegating(lane):
                return ToolResult(_handoffs.delegate(name, lane, run, arguments))
        if delegates:
            run = _endings.framework()(run)
        return self.cover.toolbox(name).call(
            name, arguments, run, lane=lane, function=function, delegates=delegates, is_failure=_is_failure
        )

    async def acall(self, name: str, function: object, run: Callable[[Arguments], Any], arguments: Arguments) -> Any:
        with self._trying(name, function, arguments) as one:
            one.result = one.result or await self.cover.toolbox(name).acall(
                name, arguments, run, lane=one.lane, function=function, is_failure=_is_failure
            )
        return one.for_model

    def stand_ins(self, tools: Any) -> Any:
        """`tools`, with the one that was asked for replaced."""
        if not isinstance(tools, list | tuple):
            return tools
        agent = self.agent
        return [
            self.stand_in(tool) if self.name in names(tool) and agent._is_plugin_tool_active(tool) else tool
            for tool in tools
        ]

    def stand_in(self, tool: Any, name: str = "") -> Any:
        """A tool answers to each of its names, and rules know it by the one that the model is shown."""
        return tool if isinstance(tool, StandIn) else StandIn(tool, self, name or name_of(self.agent, tool))

    @contextmanager
    def _trying(self, name: str, function: object, arguments: Arguments) -> Iterator[_Try]:
        conversation, token = self.conversation, _ASKED.set(None)
        lane = conversation.lane(name, arguments) if conversation else short(arguments)
        one = _Try(lane, _handoffs.delegates(function) or is_guarded(self.cover, name, function), self._result)
        try:
            # A model that the tool calls is the tool's business. An agent that it calls is covered.
            with _conversation.within(None), _cover.under(self.cover), _endings.users_code():
                yield one
        except _endings.Ending as ending:
            if conversation:
                conversation.ending = ending
            raise
        except Exception as error:
            if conversation:
                conversation.failures.append((self.name, error))
            raise
        finally:
            _ASKED.reset(token)
        if conversation and one.result and one.result.failure:
            conversation.failures.append((self.name, one.result.failure))
        if one.is_final:
            self._result = one.result  # PraisonAI also retries a tool that returns {"error": "timeout"} or the like.


class StandIn(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """Looks like the tool to PraisonAI, which calls a function, an object's `run`, or a class for such an object."""

    def __init__(self, tool: Any, asked: Asked, name: str) -> None:
        super().__init__(tool)
        self._self_asked, self._self_name = asked, name

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.__wrapped__, name)
        return self._recorded(found) if name in ("run", "_run") and not inspect.isclass(self) else found

    def __call__(self, /, **arguments: Any) -> Any:
        tool = self.__wrapped__
        if inspect.isclass(tool) and (hasattr(tool, "run") or hasattr(tool, "_run")):
            return self._self_asked.stand_in(tool(**arguments), self._self_name)
        return self._recorded(tool)(**arguments)

    def _recorded(self, target: Callable[..., Any]) -> Any:
        asked, name, function = self._self_asked, self._self_name, function_of(self.__wrapped__)

        def run(arguments: Arguments) -> Any:
            value = target(**arguments)
            return run_coroutine_from_any_context(value, timeout=None) if inspect.iscoroutine(value) else value

        def wrapper(wrapped: Any, instance: object, args: tuple[Any, ...], arguments: Arguments) -> Any:
            if cannot_take(function, arguments) and not getattr(self.__wrapped__, "injected_params", None):
                return target(**arguments)  # Python refuses the call, so there is nothing to approve or to commit.
            if asked.cover.toolbox(name).protects(name):
                arguments = defaults(function, getattr(self.__wrapped__, "injected_params", ())) | arguments
            if inspect.iscoroutinefunction(target):
                return asked.acall(name, function, lambda arguments: target(**arguments), arguments)
            return asked.call(name, function, run, arguments)

        return wrapt.FunctionWrapper(target, wrapper)


def is_guarded(cover: Cover, name: str, function: object) -> bool:
    found = durable.describe(function)
    return cover.toolbox(name).protects(name) or bool(found and (found.effect or found.gate))


def asked_of(agent: object) -> Asked | None:
    asked = _ASKED.get()
    return asked if asked and asked.agent is agent else None


@contextmanager
def asking(agent: object, name: str, *, again: bool = False) -> Iterator[Asked | None]:
    if (cover := _cover.of(agent)) is None:
        yield None
        return
    asked = asked_of(agent) if again else None
    asked = asked or Asked(agent, name, cover)
    asked.name = name
    token = _ASKED.set(asked)
    try:
        yield asked
    finally:
        _ASKED.reset(token)


def function_of(tool: Any) -> Any:
    """What the kit's decorators would be on."""
    tool = tool.__wrapped__ if isinstance(tool, StandIn) else tool
    if isinstance(tool, BaseTool):
        return getattr(tool, "_func", tool.run)
    return tool if inspect.isroutine(tool) else getattr(tool, "_run", None) or getattr(tool, "run", tool)
