"""The audit as CSV, the same from the command line and the console."""

from __future__ import annotations

import csv
import io
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import fields

from durable._operator import unseen
from durable._operator.audit import AuditEntry

_STARTS_A_FORMULA = ("=", "+", "-", "@")


def rows(found: Iterable[AuditEntry]) -> Iterator[str]:
    """The heading, and then each entry as it is read. Each ends with a line break."""
    columns = [field.name for field in fields(AuditEntry)]
    yield ",".join(columns) + "\n"
    for entry in found:
        cells, row = vars(entry) | {"at": entry.at.isoformat(), "roles": ", ".join(entry.roles)}, io.StringIO()
        # Every cell is quoted, so that a spreadsheet which splits at semicolons finds no new cell inside one.
        writer = csv.writer(row, quoting=csv.QUOTE_ALL, lineterminator="\n")
        writer.writerow(_as_text(cells[column] or "") for column in columns)
        yield row.getvalue()


def _as_text(cell: str) -> str:
    """A cell that a spreadsheet will not compute, and that a terminal can only display."""
    is_formula = unicodedata.normalize("NFKC", cell).lstrip().startswith(_STARTS_A_FORMULA)
    return "'" * is_formula + "\n".join(map(unseen.escaped, cell.replace("\r\n", "\n").split("\n")))
