"""The commands that import the user's code."""

from __future__ import annotations

import signal
import sys
import threading
from contextlib import AbstractContextManager, redirect_stdout
from typing import Annotated, TextIO

import typer

from durable import Report, ScheduleInfo, UsageError
from durable._cli import apps, exits, terminal, text
from durable._cli.exits import Code
from durable._cli.options import RunId, Shared
from durable._format.durations import seconds
from durable._format.trees import describe
from durable._platform import STOP_SIGNALS
from durable._worker.dispatcher import DRAIN, INTERVAL

Apps = Annotated[
    list[str],
    typer.Option("--app", metavar="MODULE", help="A module or .py file that defines workflows. It may be repeated."),
]
AcceptDrift = Annotated[
    bool, typer.Option("--accept-drift", help="Replay steps whose arguments have changed, such as a prompt.")
]
_HEADS = ["RUN", "OUTCOME", "DETAIL"]
_TROUBLE = {"failed": Code.FAILED, "set aside": Code.FAILED, "error": Code.FAILED, "diverged": Code.DIVERGED}


def resume(shared: Shared, run: RunId, app: Apps, accept_drift: AcceptDrift = False) -> Code:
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
        str | None,
        typer.Option(metavar="DURATION", help=f"With --watch, the pause between looks. The default is {INTERVAL}s."),
    ] = None,
    drain: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help=f"With --watch, the time for calls in flight. The default is {DRAIN}."),
    ] = None,
    accept_drift: AcceptDrift = False,
) -> Code:
    """Resume every run that can move.

    That is each run that was interrupted, or that waits for something which has since happened. With --watch, the
    first SIGTERM or Ctrl-C drains: each run finishes its calls in flight and is left ready. A second stops at once.
    With --watch, --json prints an object a line.

    \b
    Examples:
      durable recover --app agent.py
      durable recover --app shop.agent --watch --concurrency 16 --interval 5s
    """
    if watch:
        pause = seconds(INTERVAL if interval is None else interval, "interval")
        _watch(shared, app, concurrency, pause, seconds(DRAIN if drain is None else drain, "drain"), accept_drift)
        return Code.DONE
    if interval is not None:
        raise UsageError("--interval is the pause between the looks of --watch. Add --watch, or drop it.")
    if drain is not None:
        raise UsageError("--drain is the time that --watch takes to stop. Add --watch, or drop it.")
    with _user_output(shared):
        reports = apps.load(shared, app).recover(concurrency=concurrency, accept_drift=accept_drift)
    shared.listing(reports, "run can move", _HEADS, _rows)
    return _worst(reports, Code.DONE)


def check(
    shared: Shared,
    app: Apps,
    strict: Annotated[bool, typer.Option("--strict", help="Also fail if a run could not be checked.")] = False,
    accept_drift: AcceptDrift = False,
) -> Code:
    """List the open runs that would diverge with this code.

    It runs no step and writes nothing. It exits with 6 if a run would diverge, so it can gate a deploy. With
    --accept-drift, a changed prompt passes, and a changed gate behind it does not.

    \b
    Example:
      durable check --app agent.py
    """
    with _user_output(shared):
        reports = apps.load(shared, app).check(accept_drift=accept_drift)
    shared.listing(reports, "open run would diverge", _HEADS, _rows)
    return _worst(reports, Code.DIVERGED if strict else Code.DONE)


def schedules(shared: Shared, app: Apps) -> None:
    """List the scheduled workflows, each with its next tick.

    A schedule is in your code and not in the journal, so this imports the code. It starts nothing.

    \b
    Example:
      durable schedules --app agent.py
    """

    def rows(each: ScheduleInfo) -> list[terminal.Row]:
        return [[each.workflow, each.cron, each.zone, str(each.next_tick), text.word(each.next_run_id)]]

    with _user_output(shared):
        found = apps.load(shared, app).schedules()
    shared.listing(found, "schedules", ["WORKFLOW", "CRON", "ZONE", "NEXT", "RUN"], rows)


def _watch(shared: Shared, app: list[str], concurrency: int, interval: float, drain: float, accept_drift: bool) -> None:
    stop, output = threading.Event(), sys.stdout

    def report(done: Report) -> None:
        if shared.json:
            terminal.data(done, indent=None, file=output)
        else:
            terminal.say(f"{text.word(done.id)}  {done.outcome}  {done.detail}".rstrip())

    def begin_draining() -> None:
        stop.set()
        terminal.note("Finishing the calls in flight. Send the signal again to stop at once.")

    def on_signal(*_: object) -> None:
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        # The signal may have come while this thread held the event's lock.
        threading.Thread(target=begin_draining).start()

    with _user_output(shared):
        journal = apps.load(shared, app)
        for number in STOP_SIGNALS:
            signal.signal(number, on_signal)
        terminal.note(f"Watching {shared.where}.")
        journal.watch(
            stop, concurrency=concurrency, drain=drain, accept_drift=accept_drift, interval=interval, report=report
        )


def _user_output(shared: Shared) -> AbstractContextManager[TextIO]:
    """What the user's code prints must not land inside the JSON."""
    return redirect_stdout(sys.stderr if shared.json else sys.stdout)


def _rows(report: Report) -> list[terminal.Row]:
    return [[text.word(report.id), report.outcome, report.detail]]


def _worst(reports: list[Report], otherwise: Code) -> Code:
    return max((_TROUBLE.get(report.outcome, otherwise) for report in reports), default=Code.DONE)
