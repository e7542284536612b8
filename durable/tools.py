"""For adapters: the rules for running an agent framework's tool calls, built on the public API alone."""

from __future__ import annotations

import json
import warnings
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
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
from durable._declare.signatures import signature

__all__ = ["Rules", "ToolResult", "Toolbox", "warn_outside_run"]

Arguments = dict[str, Any]
Decorator = Callable[[Any], Any]
Rules = Mapping[str, Decorator | Sequence[Decorator]]
"""The kit's decorators by tool name, such as `{"refund": [approval_gate(), side_effect(key="refund:{order}")]}`."""

_RUN: ContextVar[Callable[[Arguments], Any]] = ContextVar("durable_tool")
"""The tool behind a stand-in. It is no parameter, so that a person and a callback see the tool's arguments alone."""
_warned: set[str] = set()


@dataclass
class ToolResult:
    """How a tool call ended, unless it raised."""

    value: Any = None
    denial: ApprovalDenied | None = None
    """If there is one, `note` is all that the model is given."""
    amendments: tuple[Amendment, ...] = ()
    partial: bool = False
    """The denial was of a call inside the tool, so the tool had begun."""

    @property
    def note(self) -> str:
        """What the model must be told, after the value. It is empty if the call ran as it was asked for."""
        # A later model call is identified by this text, so rewording it would make waiting runs diverge.
        if self.denial:
            what = f"This call stopped partway. Its step {self.denial.name}" if self.partial else "This call"
            return f"{what} was denied and did not run" + (f": {self.denial.reason}" if self.denial.reason else ".")
        return "\n".join(
            f"A person amended this call before approving it. {each.name} ran with these arguments in place of the "
            f"requested ones: {json.dumps(each.changes, default=_shown, ensure_ascii=False, sort_keys=True)}"
            for each in self.amendments
        )

    @property
    def for_model(self) -> Any:
        """The value as it is or, if there is a note, text that holds both."""
        if self.denial or not self.amendments:
            return self.note or self.value
        return f"{self.value}\n\n{self.note}"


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

    A tool that carries the kit's decorators is its own boundary. Any other is a step, which may repeat after a crash.

    Args:
        tools: Decorators by tool name, for tools whose source cannot be decorated. Their templates and callables
            name the tool's arguments.
        effects: Make each undecorated tool an effect with no key, unless `tools` makes it a step or gives it a key.
    """

    def __init__(self, tools: Rules | None = None, *, effects: bool = False) -> None:
        if not isinstance(tools, Mapping | None):
            raise UsageError(
                f"tools= maps names to decorators, as in {{'refund': approval_gate()}}, not {tools!r:.80}."
            )
        self._rules = {
            name: list(rule) if isinstance(rule, list | tuple) else [rule] for name, rule in (tools or {}).items()
        }
        self._effects = effects
        self._boundary = lru_cache(1024)(self._make_boundary)
        for name, rules in self._rules.items():
            if not rules:
                raise _not_a_rule(name, rules)
            self._boundary(name, False, False, _Defaults())

    def protects(self, name: str) -> bool:
        """Whether more was asked for this tool than a plain step."""
        return self._effects or name in self._rules

    def require_tools(self, functions: Mapping[str, object]) -> None:
        """Refuse options that would not protect these tools as they seem to, such as a rule under a misspelt name.

        Args:
            functions: The function behind each of the agent's tools, by name, or `None` where that is not known.
        """
        for name in self._rules:
            if name not in functions:
                raise UsageError(f"tools= names {name!r}, but the agent's tools are: {', '.join(sorted(functions))}.")
        for name, function in functions.items():
            self._require_effect(name, describe(function))

    def call(
        self, name: str, arguments: Arguments, run: Callable[[Arguments], Any], *, lane: str, function: object = None
    ) -> ToolResult:
        """Run one call, or replay it. Outside a run it is a plain call, unless it is a gate or an effect.

        Args:
            name: The tool's name.
            arguments: What the model asked for, without whatever the framework injects.
            run: Runs the tool, in this thread or task, with the arguments that it is given: a person may amend them.
            lane: Tells the call from this tool's others that may run at the same time. A replay must give the same.
            function: The function behind the tool, which shows whether it is decorated.
        """
        with self._calling(name, run, lane, function, is_async=False) as (boundary, result):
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
    ) -> ToolResult:
        """As `call`, for an async `run`. Both make the same records."""
        with self._calling(name, run, lane, function, is_async=True) as (boundary, result):
            result.value = await (boundary(**arguments) if boundary else run(arguments))
        return result

    @contextmanager
    def _calling(
        self, name: str, run: Callable[[Arguments], Any], lane: str, function: object, *, is_async: bool
    ) -> Iterator[tuple[Callable[..., Any] | None, ToolResult]]:
        found = describe(function)
        self._require_effect(name, found)
        boundary = self._boundary(name, found is not None, is_async, _Defaults.of(function))
        result, token = ToolResult(), _RUN.set(run)
        try:
            with scope(f"{name} {lane}"):
                yield boundary, result
                result.amendments = _amendments()
        except ApprovalDenied as denial:
            own = {gate.name for gate in (found, describe(boundary)) if gate and gate.gate}
            result.denial, result.partial = denial, denial.name not in own
        finally:
            _RUN.reset(token)
        if isinstance(inner := result.value, ToolResult):
            result.value, result.amendments = inner.value, result.amendments + inner.amendments

    def _require_effect(self, name: str, found: Description | None) -> None:
        if self._effects and found and found.gate and not found.effect and name not in self._rules:
            raise UsageError(
                f"effects=True cannot reach under the gate on the tool {name!r}, which could then repeat after a "
                f"crash. Add @side_effect to it. If it is safe to repeat, pass tools={{{name!r}: durable_step()}}."
            )

    def _make_boundary(
        self, name: str, decorated: bool, is_async: bool, defaults: _Defaults
    ) -> Callable[..., Any] | None:
        rules = self._rules.get(name, [])
        if decorated and not rules:
            return None  # A step around a gate could not start once a sibling had suspended, so it would not park.
        made = _stand_in(name, is_async, defaults.values)
        for rule in reversed(rules):
            inner, made = made, rule(made) if callable(rule) and not describe(rule) else None
            if made is inner or not describe(made):
                raise _not_a_rule(name, rule)
        found = describe(made)
        if self._effects and not decorated and (found is None or (found.gate and not found.effect)):
            made = side_effect(made)
        boundary: Callable[..., Any] = made if describe(made) else durable_step(kind="tool")(made)
        return boundary


def warn_outside_run(adapter: str) -> None:
    """If there is no run, warn that `adapter` records nothing, once in a process."""
    if adapter not in _warned and current() is None:
        _warned.add(adapter)
        warnings.warn(
            f"{adapter} was used outside a run, so nothing is recorded. Call the agent inside a @workflow or "
            "`with journal.run(...)`.",
            RuntimeWarning,
            stacklevel=3,
        )


def _not_a_rule(name: str, rule: object) -> UsageError:
    return UsageError(
        f"The tool {name!r} was given {rule!r:.80}. Give it approval_gate(...), side_effect(...) or "
        "durable_step(...), or a list of them."
    )


def _stand_in(name: str, is_async: bool, defaults: Arguments) -> Any:
    def called(**arguments: Any) -> Any:
        return _with_amendments(_RUN.get()(arguments))

    async def awaited(**arguments: Any) -> Any:
        return _with_amendments(await _RUN.get()(arguments))

    function = awaited if is_async else called
    function.__name__ = function.__qualname__ = name
    function.__kwdefaults__ = defaults
    return function


def _with_amendments(value: object) -> object:
    """A replayed step does not reach the gates inside it, so their amendments are recorded with its result."""
    amendments = _amendments()
    return ToolResult(value, amendments=amendments) if amendments else value


def _amendments() -> tuple[Amendment, ...]:
    return where.amendments if (where := current()) else ()


def _shown(value: object) -> object:
    """A set prints in another order in each process."""
    return sorted(value, key=repr) if isinstance(value, set | frozenset) else str(value)
