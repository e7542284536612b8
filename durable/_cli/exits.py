"""The exit codes, and the one that each error gets."""

from __future__ import annotations

from enum import IntEnum

import durable
from durable._cli import terminal
from durable._format.trees import describe
from durable._stores import NeedsAdministrator


class Code(IntEnum):
    DONE = 0
    FAILED = 1
    BAD_INPUT = 2
    NOT_FOUND = 3
    REFUSED = 4
    SUSPENDED = 5
    DIVERGED = 6
    STORE = 7


HELP = """\b
Exit codes:
  0  done
  1  a run failed
  2  bad input
  3  no such run, approval, grant, key or workflow
  4  refused: already decided, not allowed, busy, cancelled, or not confirmed
  5  the resumed run suspended again
  6  a run diverged, or would
  7  the journal is missing, unreachable or damaged
"""

_CODES: dict[type[Exception], Code] = {
    durable.Suspended: Code.SUSPENDED,
    durable.Diverged: Code.DIVERGED,
    durable.NotFound: Code.NOT_FOUND,
    durable.RunPruned: Code.NOT_FOUND,
    durable.AlreadyDecided: Code.REFUSED,
    durable.RunBusy: Code.REFUSED,
    durable.RunCancelled: Code.REFUSED,
    durable.StoreError: Code.STORE,
    durable.JournalCorrupt: Code.STORE,
    durable.UsageError: Code.BAD_INPUT,
    durable.NotRecordable: Code.BAD_INPUT,
    durable.NotAllowed: Code.REFUSED,
}


def report(error: Exception) -> Code:
    """Say what went wrong in one line, and give its exit code."""
    code = next((code for kind, code in _CODES.items() if isinstance(error, kind)), Code.FAILED)
    if code is Code.SUSPENDED:
        terminal.note(str(error))
    elif isinstance(error, NeedsAdministrator):
        cause, *script = str(error).split("\n")
        terminal.error(cause, error)
        terminal.note(*script)
    else:
        terminal.error(str(error) if isinstance(error, durable.DurableError) else describe(error), error)
    return code
