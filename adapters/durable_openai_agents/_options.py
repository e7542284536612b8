"""What `durable_agent` was given, and how the options of two agents combine when one works for the other."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from durable import Limit, UsageError, approval_gate, durable_step
from durable.tools import Rules, Toolbox

OnDrift = Literal["raise", "replay"]


@dataclass(frozen=True)
class Options:
    rules: dict[str, list[Any]]
    effects: bool | None
    on_drift: OnDrift
    limit: Limit | None
    _gated: dict[str, Toolbox] = field(default_factory=dict, compare=False)

    @classmethod
    def given(cls, tools: Rules | None, effects: bool | None, on_drift: OnDrift, limit: Limit | None) -> Options:
        if on_drift not in ("raise", "replay"):
            raise UsageError(f'on_drift= is "raise" or "replay", and not {on_drift!r:.80}.')
        durable_step(limit=limit)  # It refuses what is no limit.
        return cls(Toolbox(tools, effects=effects).rules, effects, on_drift, limit)

    @cached_property
    def toolbox(self) -> Toolbox:
        return Toolbox(self.rules, effects=self.effects)

    def toolbox_with_gate(self, name: str) -> Toolbox:
        """For a tool that the SDK would have paused for."""
        if name not in self._gated:
            try:
                self._gated[name] = Toolbox({name: [approval_gate(), *self.rules.get(name, ())]}, effects=self.effects)
            except UsageError as error:
                raise UsageError(
                    f"The tool {name!r} has both needs_approval and an approval_gate. Keep one of them."
                ) from error
        return self._gated[name]

    def under(self, outer: Options | None) -> Options:
        """An agent keeps its own options, but a rule that was given by name covers every route to its tool."""
        if outer is None or outer is self:
            return self
        joined = self.toolbox.under(outer.toolbox)
        on_drift = outer.on_drift if self.on_drift == "raise" else self.on_drift
        return Options(joined.rules, joined.effects, on_drift, self.limit or outer.limit)
