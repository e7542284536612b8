"""Choosing the boundary for a tool call, and running it there."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from durable import (
    Amendment,
    ApprovalDenied,
    Description,
    UsageError,
    current,
    describe,
    durable_step,
    scope,
    side_effect,
)
from durable._declare.schemas import Tool
from durable._declare.signatures import signature
from durable._engine import context
from durable._ops import tool
from durable.tools._results import ReturnedError, ToolResult
from durable.tools._stops import stop_on_refusal

Arguments = dict[str, Any]
Decorator = Callable[[Any], Any]
Rules = Mapping[str, Decorator | Sequence[Decorator]]
"""The kit's decorators by tool name, such as `{"refund": [approval_gate(), side_effect(key="refund:{order}")]}`."""

_RUN: ContextVar[Callable[[Arguments], Any]] = ContextVar("durable_tool")
"""The tool behind a stand-in. It is no parameter, so that a person and a callback see the tool's arguments alone."""


@dataclass(frozen=True)
class _Defaults:
    """Those of a tool. Frameworks fill them in, and one that is new must not make a recorded call look like another."""

    text: str = "{}"
    values: Arguments = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, function: Any) -> _Defaults:
        try:
            parameters = signature(function).parameters.values()
        except (TypeError, ValueError):
            return cls()
        values = {each.name: each.default for each in parameters if each.default is not each.empty}
        return cls(repr(values), values)


class Toolbox:
    """Runs each tool call as one boundary, in an ordered lane of its own.

    A tool that carries the kit's decorators is its own boundary. Any other is recorded, and if it is killed in mid-call
    the run stops with `OutcomeUnknown`.

    Args:
        tools: Decorators by tool name, for tools whose source cannot be decorated. Their templates and callables
            name the tool's arguments.
        effects: `True` makes each undecorated tool an effect with no key, unless `tools` makes it a step or gives it a
            key. `False` says that undecorated tools are safe to repeat.
    """

    def __init__(self, tools: Rules | None = None, *, effects: bool | None = None) -> None:
        if not isinstance(effects, bool | None):
            raise UsageError(f"effects= is True, False or left out, and not {effects!r:.80}.")
        if not isinstance(tools, Mapping | None):
            raise UsageError(
                f"tools= maps names to decorators, as in {{'refund': approval_gate()}}, not {tools!r:.80}."
            )
        self.rules: dict[str, list[Any]] = {
            name: list(rule) if isinstance(rule, list | tuple) else [rule] for name, rule in (tools or {}).items()
        }
        self.effects = effects
        self._boundary = lru_cache(1024)(self._make_boundary)
        for name, rules in self.rules.items():
            if not rules:
                raise _not_a_rule(name, rules)
            self._boundary(name, False, False, False, _Defaults(), None)

    def under(self, outer: Toolbox) -> Toolbox:
        """For an agent that works for another. A rule that was given by name covers every route to its tool."""
        for name, rule in self.rules.items():
            if outer.rules.get(name, rule) != rule:
                raise UsageError(
                    f"Two agents that work together each have a rule for the tool {name!r}. Give it to the first "
                    "agent alone, which covers the other."
                )
        effects = (outer.effects or None) if self.effects is None else self.effects
        return Toolbox(outer.rules | self.rules, effects=effects)

    def protects(self, name: str) -> bool:
        """Whether this tool was given a rule by name, or `effects=True`."""
        return bool(self.effects) or name in self.rules

    def require_tools(self, functions: Mapping[str, object]) -> None:
        """Refuse options that would not protect these tools as they seem to, such as a rule under a misspelt name.

        Args:
            functions: The function behind each of the agent's tools, by name, or `None` where that is not known.
        """
        for name in self.rules:
            if name not in functions:
                raise UsageError(
                    f"tools= names {name!r}, but the agent's tools are: {', '.join(sorted(functions))}. If it belongs "
                    "to an agent that one of those runs, give the rule to that agent."
                )
        for name, function in functions.items():
            self._require_effect(name, describe(function))

    def call(
        self,
        name: str,
        arguments: Arguments,
        run: Callable[[Arguments], Any],
        *,
        lane: str,
        function: object = None,
        schema: object = None,
        delegates: bool = False,
        is_failure: Callable[[Any], object] | None = None,
    ) -> ToolResult:
        """Run one call, or replay it. Outside a run it is a plain call, unless it is a gate or an effect.

        Args:
            name: The tool's name.
            arguments: What the model asked for, without whatever the framework injects.
            run: Runs the tool, in this thread or task, with the arguments that it is given: a person may amend them.
            lane: Tells the call from this tool's others that may run at the same time. A replay must give the same.
            function: The function behind the tool, which shows whether it is decorated.
            schema: The pydantic model or JSON Schema of the tool's arguments, if it has one. A gate that is given by
                name checks an amendment against this, or else against the annotations of `function`.
            delegates: It is the framework's own handoff or sub-agent tool, so it is always re-entered.
            is_failure: Whether a value that the tool returns reports a failure. The call is then recorded as failed,
                so that another try repeats no keyless effect inside it. The value is given back all the same.
        """
        calling = self._calling(name, run, lane, function, schema, delegates, is_failure, is_async=False)
        with calling as (boundary, result):
            result.value = boundary(**arguments) if boundary else run(arguments)
        return result

    async def acall(
        self,
        name: str,
        arguments: Arguments,
        run: Callable[[Arguments], Awaitable[Any]],
        *,
        lane: str,
        function: object = None,
        schema: object = None,
        delegates: bool = False,
        is_failure: Callable[[Any], object] | None = None,
    ) -> ToolResult:
        """As `call`, for an async `run`. Both make the same records."""
        calling = self._calling(name, run, lane, function, schema, delegates, is_failure, is_async=True)
        with calling as (boundary, result):
            result.value = await (boundary(**arguments) if boundary else run(arguments))
        return result

    @contextmanager
    def _calling(
        self,
        name: str,
        run: Callable[[Arguments], Any],
        lane: str,
        function: object,
        schema: object,
        delegates: bool,
        is_failure: Callable[[Any], object] | None,
        *,
        is_async: bool,
    ) -> Iterator[tuple[Callable[..., Any] | None, ToolResult]]:
        found, result, token = describe(function), ToolResult(), _RUN.set(run)
        try:
            with stop_on_refusal():
                self._require_effect(name, found)
                declared = Tool.of(function, schema) if name in self.rules else None
                defaults = _Defaults.of(function)
                boundary = self._boundary(name, found is not None, delegates, is_async, defaults, declared)
                gates = [each for each in (found, describe(boundary)) if each and each.gate]
                may_repeat = delegates or self.effects is False
                with scope(f"{name} {lane}"), _under_a_gate(bool(gates) and not may_repeat), _failing_by(is_failure):
                    yield boundary, result
                    result.amendments = _amendments()
        except ApprovalDenied as denial:
            result.denial, result.partial = denial, all(denial.name != gate.name for gate in gates)
        except ReturnedError as failure:
            result.value, result.failure = failure.args[0], failure
        finally:
            _RUN.reset(token)
        if isinstance(inner := result.value, ToolResult):
            result.value, result.amendments = inner.value, result.amendments + inner.amendments

    def _require_effect(self, name: str, found: Description | None) -> None:
        if self.effects and found and found.gate and not found.effect and name not in self.rules:
            raise UsageError(
                f"effects=True cannot reach under the gate on the tool {name!r}, which could then repeat after a "
                f"crash. Add @side_effect to it. If it is safe to repeat, pass tools={{{name!r}: durable_step()}}."
            )

    def _make_boundary(
        self, name: str, decorated: bool, delegates: bool, is_async: bool, defaults: _Defaults, declared: Tool | None
    ) -> Callable[..., Any] | None:
        rules = self.rules.get(name, [])
        if decorated and not rules:
            return None  # A step around a gate could not start once a sibling had suspended, so it would not park.
        made: Callable[..., Any] = _stand_in(name, is_async, defaults.values, declared)
        for rule in reversed(rules):
            inner = made
            if not callable(rule) or describe(rule) or (made := rule(inner)) is inner or not describe(made):
                raise _not_a_rule(name, rule)
        found = describe(made)
        if delegates and found and found.effect:
            raise UsageError(
                f"The tool {name!r} hands work to another agent, so it cannot be an effect. Give side_effect to the "
                "tools of that agent."
            )
        if self.effects and not (decorated or delegates) and (found is None or (found.gate and not found.effect)):
            return side_effect(made)
        if found:
            return made
        is_repeatable = delegates or self.effects is False
        return durable_step(kind="tool")(made) if is_repeatable else tool.once(made)


def _under_a_gate(is_needed: bool) -> AbstractContextManager[None]:
    frame = context.running() if is_needed else None
    return tool.once_if_unasked(frame) if frame else nullcontext()


def _failing_by(is_failure: Callable[[Any], object] | None) -> AbstractContextManager[None]:
    if is_failure is None or (frame := context.running()) is None:
        return nullcontext()

    def require_success(value: object) -> None:
        if is_failure(value.value if isinstance(value, ToolResult) else value):
            raise ReturnedError(_with_own_amendments(value, frame.amendments))

    return tool.failing_by_value(frame, require_success)


def _with_own_amendments(value: object, amendments: tuple[Amendment, ...]) -> object:
    inner = value if isinstance(value, ToolResult) else ToolResult(value)
    return ToolResult(inner.value, amendments=amendments + inner.amendments) if amendments else value


def _not_a_rule(name: str, rule: object) -> UsageError:
    return UsageError(
        f"The tool {name!r} was given {rule!r:.80}. Give it approval_gate(...), side_effect(...) or "
        "durable_step(...), or a list of them."
    )


def _stand_in(name: str, is_async: bool, defaults: Arguments, declared: Tool | None) -> Any:
    def called(**arguments: Any) -> Any:
        return _with_amendments(_RUN.get()(arguments))

    async def awaited(**arguments: Any) -> Any:
        return _with_amendments(await _RUN.get()(arguments))

    function = awaited if is_async else called
    function.__name__ = function.__qualname__ = name
    function.__kwdefaults__ = defaults
    vars(function)["__durable_tool__"] = declared
    return function


def _with_amendments(value: object) -> object:
    """A replayed step does not reach the gates inside it, so their amendments are recorded with its result."""
    amendments = _amendments()
    return ToolResult(value, amendments=amendments) if amendments else value


def _amendments() -> tuple[Amendment, ...]:
    return where.amendments if (where := current()) else ()
