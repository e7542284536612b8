"""Commands for the journal as a whole, and for getting runs out of it."""

from __future__ import annotations

import sys
import time
from contextlib import redirect_stdout
from importlib import import_module
from typing import Annotated

import typer

import durable
from durable import Damage, Migration, UsageError
from durable._cli import apps, terminal, text
from durable._cli.exits import Code
from durable._cli.options import By, Reason, RunId, Shared
from durable._format.durations import seconds
from durable._operator.base import signed
from durable._operator.initialising import Initialised, initialise

_NAMED_IN_QUESTION = 10
_PROGRESS_EVERY = 1.0


def init(
    shared: Shared,
    repair: Annotated[
        bool, typer.Option("--repair", help="Mend a damaged import receipt. This vouches that any import had finished.")
    ] = False,
    by: By = None,
    reason: Reason = "",
) -> None:
    """Create the journal, or upgrade it to this release's format.

    Every namespace is upgraded, unless --namespace names one. An older release cannot open it afterwards, so stop
    those processes first. Repeating this is safe, and builds the indexes again.

    \b
    Examples:
      durable init --url postgresql://localhost/agents
      durable init --repair --namespace default --reason "The import finished in May"
    """

    def rows(done: Initialised) -> list[terminal.Row]:
        return [[text.word(done.url), text.word(done.namespace), str(done.format), done.result]]

    done = initialise(shared.url, shared.namespace, repair=signed(by, reason) if repair else None)
    shared.listing(done, "namespaces", ["JOURNAL", "NAMESPACE", "FORMAT", "RESULT"], rows)


def export(shared: Shared, run: RunId) -> None:
    """Print every record of a run, as JSON.

    Its children, approvals, signals and keys are included.

    \b
    Example:
      durable export ticket:42 > ticket-42.json
    """
    terminal.data(shared.journal.export(run))


def prune(
    shared: Shared,
    older_than: Annotated[str, typer.Option(metavar="DURATION", help="How long ago a run must have finished.")],
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would go.")] = False,
    by: By = None,
) -> Code:
    """Delete finished runs that are old.

    Keys and standing grants stay. A pruned id can never be used again.

    \b
    Examples:
      durable prune --older-than 30d
      durable prune --older-than "12 weeks" --yes
    """
    age, journal, began = seconds(older_than, "age"), shared.journal, time.time()
    ids = journal.prune(age, dry_run=dry_run or not yes, by=by)
    if ids and not (dry_run or yes):
        if not _confirmed(ids, shared.where):
            terminal.note("Nothing was pruned. To prune without being asked, pass --yes.")
            return Code.REFUSED
        # Runs that grew old while the question stood were not part of it.
        ids = journal.prune(age + max(time.time() - began, 0), by=by)
    total = f"{'Would prune' if dry_run else 'Pruned'} {text.count(len(ids), 'run')}."
    shared.result([{"id": run_id} for run_id in ids], *(map(text.word, ids) if dry_run else ()), total)
    return Code.DONE


def verify(
    shared: Shared,
    stream: Annotated[str | None, typer.Argument(metavar="STREAM", help="With --accept, only this stream.")] = None,
    accept: Annotated[bool, typer.Option("--accept", help="Record that the damaged lines are lost for good.")] = False,
    by: By = None,
    reason: Reason = "",
) -> Code:
    """List the damage in the journal, or accept a loss.

    It exits with 7 while any damage blocks a run or a key. A torn write blocks nothing.

    \b
    Examples:
      durable verify
      durable verify --accept run/ticket:42 --reason "No backup has the line"
    """

    def rows(damage: Damage) -> list[terminal.Row]:
        state = "torn" if damage.torn else "accepted" if damage.accepted else "damaged"
        return [[text.word(damage.stream), str(damage.line), f"{damage.size:,}", state]]

    if stream is not None and not accept:
        raise UsageError("A stream is named only to accept its loss. Add --accept, or drop the name.")
    found = shared.journal.accept_loss(stream, by=by, reason=reason) if accept else shared.journal.verify()
    shared.listing(found, "loss to accept" if accept else "damage", ["STREAM", "LINE", "BYTES", "STATE"], rows)
    if all(damage.torn or damage.accepted for damage in found):
        return Code.DONE
    terminal.note("Restore the damaged lines from a backup, or accept their loss: durable verify --accept [STREAM]")
    return Code.STORE


def migrate(
    shared: Shared,
    source: Annotated[str, typer.Argument(metavar="SOURCE_URL", help="The journal to copy. It is only read.")],
    target: Annotated[str, typer.Argument(metavar="TARGET_URL", help="The new journal. It is created.")],
) -> None:
    """Copy a journal to another store.

    Every namespace is copied, unless --namespace names one. Stop whatever uses the source first. If this is
    interrupted, the target serves no run until it is repeated.

    \b
    Example:
      durable migrate sqlite:///.durable/journal.db postgresql://localhost/agents
    """
    due = 0.0

    def progress(so_far: Migration) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + _PROGRESS_EVERY
            terminal.note(f"Copying {text.word(so_far.namespace)}: {text.count(so_far.lines, 'line')} so far")

    def rows(done: Migration) -> list[terminal.Row]:
        return [[text.word(done.namespace), f"{done.streams:,}", f"{done.lines:,}", done.skipped or "copied"]]

    if shared.url is not None:
        terminal.note("warning: migrate uses SOURCE_URL and TARGET_URL, and not --url.")
    copied = durable.migrate(source, target, namespace=shared.namespace, progress=progress)
    shared.listing(copied, "namespaces", ["NAMESPACE", "STREAMS", "LINES", "RESULT"], rows)


def ui(
    shared: Shared,
    port: Annotated[int | None, typer.Option(metavar="N", min=0, max=65535, help="The port on 127.0.0.1.")] = None,
    app: Annotated[
        list[str] | None,
        typer.Option(
            "--app", metavar="MODULE", help="A module or .py file whose schedules to show. It may be repeated."
        ),
    ] = None,
) -> None:
    """Serve the web console on this machine.

    \b
    Example:
      durable ui --port 8080
    """
    import_module("durable.web").serve(apps.load(shared, app) if app else shared.journal, port=port)


def _confirmed(ids: list[str], where: str) -> bool:
    others = len(ids) - _NAMED_IN_QUESTION
    terminal.note(*map(text.word, ids[:_NAMED_IN_QUESTION]), *[f"and {others:,} more"] * (others > 0))
    question = text.visible(f"Delete {text.count(len(ids), 'finished run')} from {where}, for good?")
    try:
        with redirect_stdout(sys.stderr):
            return typer.confirm(question, err=True)
    except typer.Abort:
        terminal.note("")
        return False
