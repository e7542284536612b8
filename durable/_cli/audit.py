"""Listing who did what."""

from __future__ import annotations

import sys
from itertools import islice
from typing import Annotated

import typer

from durable import AuditEntry, UsageError
from durable._cli import text
from durable._cli.options import Limit, Shared
from durable._cli.terminal import Row
from durable._operator import audit_csv


def audit(
    shared: Shared,
    since: Annotated[
        str | None, typer.Option(metavar="WHEN", help="From this on: 2026-03-01, '2026-03-01 14:30', yesterday or 7d.")
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="WHEN", help="Before this. A day counts whole.")] = None,
    by: Annotated[str | None, typer.Option(metavar="NAME", help="Only this person's.")] = None,
    run: Annotated[str | None, typer.Option("--run", metavar="RUN", help="Only this run's.")] = None,
    actions: Annotated[
        list[str] | None,
        typer.Option("--action", metavar="ACTION", help="Only this, such as deny. It may be repeated."),
    ] = None,
    after: Annotated[str | None, typer.Option(metavar="ID", help="The last entry of the page before.")] = None,
    limit: Limit = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, for a spreadsheet.")] = False,
) -> None:
    """List what people have done, the newest first.

    Times are in UTC, unless they name a zone.

    \b
    Examples:
      durable audit --since 7d --by maria
      durable audit --action approve --action amend --action deny
      durable audit --since 2026-03-01 --until 2026-03-31 --csv > march.csv
    """
    if as_csv and shared.json:
        raise UsageError("Give --json or --csv, and not both.")
    found = islice(shared.journal._audit(since, until, by, run, actions or (), after), limit)
    if as_csv:
        sys.stdout.writelines(audit_csv.rows(found))
    else:
        what = "matching audit entries" if since or until or by or run or actions or after else "audit entries"
        shared.listing(list(found), what, ["ID", "AT", "BY", "ACTION", "RUN", "WHAT"], _rows)


def _rows(entry: AuditEntry) -> list[Row]:
    who = entry.by + (f" ({', '.join(entry.roles)})" if entry.roles else "")
    run = text.word(entry.run_id) if entry.run_id else ""
    why = [["", "", "", "", "", f"reason: {text.value(entry.reason)}"]] if entry.reason else []
    return [[entry.id, text.moment(entry.at), who, entry.action, run, entry.summary], *why]
