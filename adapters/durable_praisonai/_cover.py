"""Whose options hold for a call.

A durable agent, team or flow *covers* whatever runs while it does: its members, the agents that they hand off to, and
those that PraisonAI builds on the way. The cover travels in the context, so an agent that two teams share gets the
options of the one that is running it, and none when it is used alone.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any

from durable import Limit, UsageError, describe
from durable.tools import Rules, Toolbox

_COVER: ContextVar[Cover | None] = ContextVar("durable_praisonai_cover", default=None)


class Options:
    """What one call of `durable_agent` was given."""

    limit: Limit | None = None

    def __init__(
        self, rules: Rules | None, effects: bool | None, raise_errors: bool | None, on_drift: str, *, of_agent: bool
    ) -> None:
        self.toolbox = cache(lambda effects: Toolbox(rules, effects=effects))
        self.toolbox(effects)
        self.rules: dict[str, list[Any]] = {
            name: list(rule) if isinstance(rule, list | tuple) else [rule] for name, rule in (rules or {}).items()
        }
        self.effects = effects
        self.raise_errors = raise_errors
        self.on_drift = on_drift
        self.of_agent = of_agent

    def __deepcopy__(self, memo: object) -> Options:
        return self


@dataclass(frozen=True)
class Cover:
    layers: tuple[Options, ...]
    """The nearest first. It decides whatever it has been told."""

    @property
    def effects(self) -> bool | None:
        return next((layer.effects for layer in self.layers if layer.effects is not None), None)

    @property
    def raise_errors(self) -> bool | None:
        return next((layer.raise_errors for layer in self.layers if layer.raise_errors is not None), None)

    @property
    def on_drift(self) -> str:
        return "replay" if any(layer.on_drift == "replay" for layer in self.layers) else "raise"

    @property
    def limit(self) -> Limit | None:
        return next((layer.limit for layer in self.layers if layer.limit), None)

    def names(self, tool: str) -> bool:
        return any(tool in layer.rules for layer in self.layers)

    def toolbox(self, tool: str) -> Toolbox:
        nearest = next((layer for layer in self.layers if tool in layer.rules), self.layers[0])
        return nearest.toolbox(self.effects)

    def require_one_rule(self, tool: str) -> None:
        """The nearest rule is the one that runs, so it may not hide a gate or a key that was given further out."""
        naming = [layer for layer in self.layers if tool in layer.rules]
        for outer in naming[1:]:
            if not _stands_for(naming[0], outer, tool):
                raise UsageError(
                    f"The tool {tool!r} has one rule in its agent's tools= and another in that of the team, flow or "
                    "agent that runs it. Name it in one place, with all of its decorators."
                )


def _stands_for(nearest: Options, outer: Options, tool: str) -> bool:
    """Two agents may each have a rule for their own copy of a tool. A team has no copy, so its rule is for this one."""
    if not outer.of_agent:
        return nearest.rules[tool] == outer.rules[tool]
    return _protections(outer, tool) <= _protections(nearest, tool)


def _protections(options: Options, tool: str) -> set[str]:
    def made(**arguments: object) -> None: ...

    found = [describe(rule(made)) for rule in options.rules[tool]]
    return {kind for kind in ("gate", "effect") for each in found if getattr(each, kind)}


def own(owner: object) -> Options | None:
    return getattr(owner, "_durable_options", None)


def of(owner: object) -> Cover | None:
    """The cover that an agent, a team or a flow would run under here."""
    around, options = _COVER.get(), own(owner)
    if options is None:
        return around
    return Cover((options, *(layer for layer in (around.layers if around else ()) if layer is not options)))


@contextmanager
def under(cover: Cover | None) -> Iterator[None]:
    token = _COVER.set(cover)
    try:
        yield
    finally:
        _COVER.reset(token)


FORGIVING = Options(None, None, False, "raise", of_agent=True)
"""A layer under which PraisonAI may swallow a model's error."""
