"""The outside world: a file of everything that was billed or sent. It knows nothing of the journal.

It accepts a duplicate, as a careless provider would, so an effect that ran twice shows twice.
"""

import json
import os
import secrets
import signal
from pathlib import Path
from typing import Any


def _path() -> Path:
    return Path(os.environ.get("SUPPORT_LEDGER", "ledger.jsonl"))


def add(kind: str, **details: object) -> str:
    """Returns the entry's id. If SUPPORT_KILL_AFTER names this kind, the caller is killed before it hears back."""
    entry_id = f"{kind[:2]}_{secrets.token_hex(4)}"
    with _path().open("a") as file:
        file.write(json.dumps({"kind": kind, "id": entry_id, **details}) + "\n")
    if os.environ.get("SUPPORT_KILL_AFTER") == kind:
        os.kill(os.getpid(), signal.SIGKILL)
    return entry_id


def entries(kind: str | None = None) -> list[dict[str, Any]]:
    lines = _path().read_text().splitlines() if _path().exists() else []
    return [entry for entry in map(json.loads, lines) if kind in (None, entry["kind"])]
