"""Listing who did what."""

from __future__ import annotations

import csv
import sys
import unicodedata
from collections.abc import Iterable
from dataclasses import fields
from itertools import islice
from typing import Annotated

import typer

from durable import AuditEntry, UsageError
from durable._cli import text
from durable._cli.options import Limit, Shared
from durable._cli.terminal import Row

_STARTS_A_FORMULA = ("=", "+", "-", "@")


def audit(
    shared: Shared,
    since: Annotated[
        str | None, typer.Option(metavar="WHEN", help="From this on: 2026-03-01, '2026-03-01 14:30', yesterday or 7d.")
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="WHEN", help="Before this. A day counts whole.")] = None,
    by: Annotated[str | None, typer.Option(metavar="NAME", help="Only this person's.")] = None,
    run: Annotated[str | None, typer.Option("--run", metavar="RUN", help="Only this run's.")] = None,
    after: Annotated[str | None, typer.Option(metavar="ID", help="The last entry of the page before.")] = None,
    limit: Limit = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, for a spreadsheet.")] = False,
) -> None:
    """List what people have done, the newest first.

    Times are in UTC, unless they name a zone.

    \b
    Examples:
      durable audit --since 7d --by maria
      durable audit --since 2026-03-01 --until 2026-03-31 --csv > march.csv
    """
    if as_csv and shared.json:
        raise UsageError("Give --json or --csv, and not both.")
    found = islice(shared.journal._audit(since, until, by, run, after), limit)
    if as_csv:
        _print_csv(found)
    else:
        what = "matching audit entries" if since or until or by or run or after else "audit entries"
        shared.listing(list(found), what, ["ID", "AT", "BY", "ACTION", "RUN", "WHAT"], _rows)


def _rows(entry: AuditEntry) -> list[Row]:
    who = entry.by + (f" ({', '.join(entry.roles)})" if entry.roles else "")
    run = text.word(entry.run_id) if entry.run_id else ""
    why = [["", "", "", "", "", f"reason: {text.value(entry.reason)}"]] if entry.reason else []
    return [[entry.id, text.moment(entry.at), who, entry.action, run, entry.summary], *why]


def _print_csv(found: Iterable[AuditEntry]) -> None:
    columns = [field.name for field in fields(AuditEntry)]
    print(",".join(columns))
    # Every cell is quoted, so that a spreadsheet which splits at semicolons finds no new cell inside one.
    writer = csv.writer(sys.stdout, quoting=csv.QUOTE_ALL, lineterminator="\n")
    for entry in found:
        cells = vars(entry) | {"at": entry.at.isoformat(), "roles": ", ".join(entry.roles)}
        writer.writerow(_as_text(cells[column] or "") for column in columns)


def _as_text(cell: str) -> str:
    """A cell that a spreadsheet will not compute, and that a terminal can only display."""
    is_formula = unicodedata.normalize("NFKC", cell).lstrip().startswith(_STARTS_A_FORMULA)
    return "'" * is_formula + "\n".join(map(text.visible, cell.replace("\r\n", "\n").split("\n")))
