"""How a tool call ended, and what the model is told of it."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

from durable import Amendment, ApprovalDenied


class ReturnedError(Exception):
    """How a failure is recorded when the tool returned it and did not raise. Its one argument is that value."""


@dataclass
class ToolResult:
    """How a tool call ended, unless it raised."""

    value: Any = None
    denial: ApprovalDenied | None = None
    """If there is one, `note` is all that the model is given."""
    amendments: tuple[Amendment, ...] = ()
    partial: bool = False
    """The denial was of a call inside the tool, so the tool had begun."""
    failure: ReturnedError | None = None
    """`value` reports a failure. If that ends the run, raise from this, so that the next attempt tries it again."""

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


def _shown(value: object) -> object:
    """A set prints in another order in each process."""
    return sorted(value, key=repr) if isinstance(value, set | frozenset) else str(value)


ToolResult.__module__ = ReturnedError.__module__ = "durable.tools"  # Records name a class by its module.
