"""How a tool call ended, and what the model is told of it."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from durable import Amendment, ApprovalDenied, UsageError, describe
from durable._declare.proxy import Proxy
from durable._engine import context
from durable._ops import tool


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
            note = f"{what} was denied and did not run" + (f": {self.denial.reason}" if self.denial.reason else ".")
            return (
                note if self.denial.final else f"{note}\nThe denial is not final. Once that is dealt with, ask again."
            )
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


def recording_as(function: object, convert: Callable[[Any], Any]) -> AbstractContextManager[None]:
    """Around a call of a tool. If it carries the kit's decorators, it records and returns `convert(result)`.

    That keeps what else the tool did, such as writing to a framework's state, in the same record as its result.
    """
    frame, found = context.running(), describe(function)
    if frame is None or found is None:
        return nullcontext()
    is_outermost = type(getattr(function, "__func__", function)) is Proxy

    def converted(result: object) -> object:
        record = convert(result)
        if record is not result and not is_outermost:
            raise UsageError(
                f"The tool {found.name!r} wrote to its agent's state directly, which a replay could not repeat. "
                "Put the kit's decorators above its other decorators, or have it return the change."
            )
        return record

    return tool.converting_results(frame, converted)


def _shown(value: object) -> object:
    """A set prints in another order in each process."""
    return sorted(value, key=repr) if isinstance(value, set | frozenset) else str(value)


ToolResult.__module__ = ReturnedError.__module__ = "durable.tools"  # Records name a class by its module.
