"""The three commands that import the user's code."""

from __future__ import annotations

import signal
import sys
import threading
from contextlib import AbstractContextManager, redirect_stdout
from typing import Annotated, TextIO

import typer

from durable import Report, UsageError
from durable._cli import apps, exits, terminal, text
from durable._cli.exits import Code
from durable._cli.options import RunId, Shared
from durable._format.durations import seconds
from durable._format.trees import describe

Apps = Annotated[
    list[str],
    typer.Option("--app", metavar="MODULE", help="A module or .py file that defines workflows. It may be repeated."),
]
_HEADS = ["RUN", "OUTCOME", "DETAIL"]
_TROUBLE = {"failed": Code.FAILED, "set aside": Code.FAILED, "error": Code.FAILED, "diverged": Code.DIVERGED}
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def resume(
    shared: Shared,
    run: RunId,
    app: Apps,
    accept_drift: Annotated[
        bool, typer.Option("--accept-drift", help="Replay steps whose arguments have changed, such as a prompt.")
    ] = False,
) -> Code:
    """Call a run's workflow again, with its stored input.

    It exits with 0 if the run succeeds, 5 if it suspends again, and 1 if it fails.

    \b
    Examples:
      durable resume ticket:42 --app agent.py
      durable resume ticket:42 --app shop.agent --accept-drift
    """
    code = Code.DONE
    with _user_output(shared):
        journal = apps.load(shared, app)
        before = journal.info(run)
        try:
            journal.resume(run, accept_drift=accept_drift)
        except SystemExit as error:
            terminal.error(f"Run {run!r} is interrupted: its code raised {describe(error)}", error)
            code = Code.FAILED
        except Exception as error:
            # The journal says whose error this is, since a workflow can fail with any of the kit's own.
            after = journal.info(run)
            if after.status == "failed" and after != before and not after.blocked:
                terminal.error(f"Run {run!r} failed with {describe(error)}", error)
                code = Code.FAILED
            else:
                code = exits.report(error)
    info = journal.info(run)
    result = journal.show(run, limit=0).result if code is Code.DONE else None
    returned = "" if result is None else f" It returned: {text.value(result)}"
    status = info.status if info.status in ("succeeded", "failed") else f"is {info.status}"
    lines = [f"Run {text.word(run)} {status}.{returned}"] if code in (Code.DONE, Code.SUSPENDED) else []
    shared.result(vars(info) | {"result": result}, *lines)
    return code


def recover(
    shared: Shared,
    app: Apps,
    watch: Annotated[bool, typer.Option("--watch", help="Keep going until SIGTERM or Ctrl-C.")] = False,
    concurrency: Annotated[int, typer.Option(metavar="N", min=1, max=1000, help="How many runs go at once.")] = 4,
    interval: Annotated[
        str | None, typer.Option(metavar="DURATION", help="With --watch, the pause between looks. The default is 1s.")
    ] = None,
) -> Code:
    """Resume every run that can move.

    That is each run that was interrupted, or that waits for something which has since happened. With --watch, the
    first SIGTERM or Ctrl-C lets the runs in hand finish and a second stops at once, and --json prints an object a line.

    \b
    Examples:
      durable recover --app agent.py
      durable recover --app shop.agent --watch --concurrency 16 --interval 5s
    """
    if watch:
        _watch(shared, app, concurrency, seconds("1s" if interval is None else interval, "interval"))
        return Code.DONE
    if interval is not None:
        raise UsageError("--interval is the pause between the looks of --watch. Add --watch, or drop it.")
    with _user_output(shared):
        reports = apps.load(shared, app).recover(concurrency=concurrency)
    shared.listing(reports, "run can move", _HEADS, _rows)
    return _worst(reports, Code.DONE)


def check(
    shared: Shared,
    app: Apps,
    strict: Annotated[bool, typer.Option("--strict", help="Also fail if a run could not be checked.")] = False,
) -> Code:
    """List the open runs that would diverge with this code.

    It runs no step and writes nothing. It exits with 6 if a run would diverge, so it can gate a deploy.

    \b
    Example:
      durable check --app agent.py
    """
    with _user_output(shared):
        reports = apps.load(shared, app).check()
    shared.listing(reports, "open run would diverge", _HEADS, _rows)
    return _worst(reports, Code.DIVERGED if strict else Code.DONE)


def _watch(shared: Shared, app: list[str], concurrency: int, interval: float) -> None:
    stop, output = threading.Event(), sys.stdout

    def report(done: Report) -> None:
        if shared.json:
            terminal.data(done, indent=None, file=output)
        else:
            terminal.say(f"{text.word(done.id)}  {done.outcome}  {done.detail}".rstrip())

    def drain() -> None:
        stop.set()
        terminal.note("Finishing the runs in hand. Send the signal again to stop at once.")

    def on_signal(*_: object) -> None:
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        threading.Thread(target=drain).start()  # The signal may have come while this thread held the event's lock.

    with _user_output(shared):
        journal = apps.load(shared, app)
        for number in _STOP_SIGNALS:
            signal.signal(number, on_signal)
        terminal.note(f"Watching {shared.where}.")
        journal.watch(stop, concurrency=concurrency, interval=interval, report=report)


def _user_output(shared: Shared) -> AbstractContextManager[TextIO]:
    """What the user's code prints must not land inside the JSON."""
    return redirect_stdout(sys.stderr if shared.json else sys.stdout)


def _rows(report: Report) -> list[terminal.Row]:
    return [[text.word(report.id), report.outcome, report.detail]]


def _worst(reports: list[Report], otherwise: Code) -> Code:
    return max((_TROUBLE.get(report.outcome, otherwise) for report in reports), default=Code.DONE)
