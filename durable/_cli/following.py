"""Following a run from a terminal or a pipe."""

from __future__ import annotations

from typing import Annotated

import typer

from durable._cli import terminal, text
from durable._cli.options import RunId, Shared


def follow(
    shared: Shared,
    run: RunId,
    after: Annotated[str | None, typer.Option(metavar="CURSOR", help="Carry on after this update.")] = None,
    timeout: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Stop after this long with nothing new.")
    ] = None,
) -> None:
    """Print a run's chunks and statuses as they come.

    It starts with the past, includes the run's children, and stops when the run has ended. JSON is one object on each
    line, with its cursor.

    \b
    Examples:
      durable follow chat:7
      durable follow chat:7 --timeout 30s --json
    """
    for update in shared.journal.follow(run, after=after, timeout=timeout):
        if shared.json:
            terminal.data(update, indent=None)
        elif update.kind == "status":
            terminal.say(f"run {text.word(update.source)} is {update.value}")
        elif update.kind == "call":
            terminal.say(f"{update.name}: {update.value}")
        elif update.kind == "value":
            terminal.say(f"{update.name} gave {text.value(update.value)}")
        elif update.source:
            terminal.say(f"{update.name} starts again, so drop what it gave")
        else:
            terminal.say("The journal has lost lines since that update, so this starts over.")
