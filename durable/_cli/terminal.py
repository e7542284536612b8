"""All that the command prints. Each piece goes through `visible`, and none is read as markup, cut or wrapped."""

from __future__ import annotations

import dataclasses
import json
import logging
import sys
import traceback
import warnings
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, TextIO

from durable._cli.text import visible
from durable._format.credentials import masked
from durable._format.trees import describe

_log = logging.getLogger("durable")
_WIDEST_PADDING = 48
_COLOURS = {
    **dict.fromkeys(("succeeded", "done"), "green"),
    **dict.fromkeys(("running", "in flight"), "cyan"),
    **dict.fromkeys(("suspended", "waiting", "interrupted", "needs caller", "unknown workflow", "torn"), "yellow"),
    **dict.fromkeys(("failed", "unknown", "diverged", "set aside", "error", "damaged"), "red"),
}
_COLOURED_COLUMNS = ("STATUS", "STATE", "OUTCOME")
Row = Sequence[str] | str
"""The cells of a row, or a line that runs across the columns."""


def say(*lines: str, file: TextIO | None = None) -> None:
    print("".join(f"{visible(line)}\n" for line in lines), end="", file=file, flush=True)


def note(*lines: str) -> None:
    """For the person and not for a pipe."""
    say(*lines, file=sys.stderr)


def error(message: str, cause: BaseException | None = None) -> None:
    note(*_traceback(cause), f"error: {masked(message)}")


def data(found: object, *, indent: int | None = 2, file: TextIO | None = None) -> None:
    """JSON in ASCII, so that it is exact for a program and harmless to a terminal."""
    print(json.dumps(found, indent=indent, default=_plain), file=file, flush=True)


def table(heads: Sequence[str], rows: Iterable[Row]) -> None:
    """A cell too wide for its column pushes the rest of its row along, since it may be an id that must be copied."""
    from rich.cells import cell_len
    from rich.console import Console
    from rich.segment import Segment, Segments
    from rich.style import Style

    lines = [[visible(cell) for cell in ([row] if isinstance(row, str) else row)] for row in (heads, *rows)]
    columns = zip(*(line for line in lines if len(line) == len(heads)), strict=True)
    widths = [max(size for size in map(cell_len, column) if size <= _WIDEST_PADDING) for column in columns]
    segments = []
    for number, line in enumerate(lines):
        while line and not line[-1]:
            line.pop()
        for place, cell in enumerate(line):
            colour = _COLOURS.get(cell, "") if heads[place] in _COLOURED_COLUMNS else ""
            segments.append(Segment(cell, Style.parse(colour if number else "bold")))
            if place < len(line) - 1:
                segments.append(Segment(" " * (max(widths[place] - cell_len(cell), 0) + 2)))
        segments.append(Segment.line())
    Console().print(Segments(segments), crop=False)


def take_over_logging(*, verbose: bool) -> None:
    """Log lines and warnings quote errors, and errors quote models."""
    handler = _Handler(logging.INFO if verbose else logging.WARNING)
    _log.handlers, _log.propagate = [handler], False
    _log.setLevel(handler.level)
    logging.lastResort = handler
    warnings.showwarning = lambda message, *_, **__: note(f"warning: {message}")


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            cause = record.exc_info[1] if record.exc_info else None
            why = f" ({describe(cause)})" if cause else ""
            lines = _traceback(cause)
            if record.exc_text and not cause:  # The traceback showed a credential, so only its masked text is left.
                shown = record.exc_text.split("\n")
                lines, why = (shown, "") if self.level == logging.INFO else ([], f" ({shown[-1]})")
            note(*lines, f"{record.levelname.lower()}: {masked(record.getMessage())}{why}")
        except Exception:
            self.handleError(record)


def _traceback(cause: BaseException | None) -> list[str]:
    wanted = cause and _log.level == logging.INFO
    return masked("".join(traceback.format_exception(cause))).rstrip().split("\n") if wanted else []


def _plain(found: Any) -> object:
    if isinstance(found, datetime):
        return found.isoformat()
    return {field.name: getattr(found, field.name) for field in dataclasses.fields(found)}
