"""The `durable` command: a thin layer over the methods of `Journal`."""

from __future__ import annotations

import io
import sys

import typer

from durable._cli import approvals, audit, effects, exits, following, recovery, runs, terminal, transcript, upkeep
from durable._cli.exits import Code
from durable._cli.options import shared_options, with_shared_options
from durable._platform import set_up_output

_HELP = """Look at the runs in a journal, decide for them, and move them on.

\b
Examples:
  durable runs --status suspended
  durable show ticket:42
  durable approve 3f9c2a71d04be856 --reason "The parcel was lost"
  durable resume ticket:42 --app agent.py
"""
_COMMANDS = {
    "runs": runs.runs,
    "show": runs.show,
    "transcript": transcript.transcript,
    "follow": following.follow,
    "stats": runs.stats,
    "retry": runs.retry,
    "cancel": runs.cancel,
    "signal": runs.signal,
    "fork": runs.fork,
    "approvals": approvals.approvals,
    "approve": approvals.approve,
    "deny": approvals.deny,
    "extend": approvals.extend,
    "grants": approvals.grants,
    "revoke": approvals.revoke,
    "audit": audit.audit,
    "effects": effects.effects,
    "settle": effects.settle,
    "resume": recovery.resume,
    "recover": recovery.recover,
    "check": recovery.check,
    "schedules": recovery.schedules,
    "init": upkeep.init,
    "export": upkeep.export,
    "prune": upkeep.prune,
    "verify": upkeep.verify,
    "migrate": upkeep.migrate,
    "ui": upkeep.ui,
}


def _application() -> typer.Typer:
    # Plain help keeps each example on one line that can be copied.
    application = typer.Typer(
        add_completion=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    application.callback(help=_HELP, epilog=exits.HELP, invoke_without_command=True)(shared_options)
    for name, command in _COMMANDS.items():
        application.command(name)(with_shared_options(command))  # type: ignore[arg-type]
    return application


def main() -> None:
    """Run the command in `sys.argv`, and exit with its code."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            set_up_output(stream)
            stream.reconfigure(errors="backslashreplace")
    try:
        command = typer.main.get_command(_application())
        # On Windows, typer would expand the `*`, `~` and `$NAME` in an id or a payload.
        code = command.main(prog_name="durable", standalone_mode=False, windows_expand_args=False)
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        terminal.error(f"{error.format_message()} See: {context.command_path if context else 'durable'} --help")
        code = Code.BAD_INPUT
    except Exception as error:
        code = exits.report(error)
    sys.exit(int(code or Code.DONE))
