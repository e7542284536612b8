"""Reading the SQLite file that PraisonAI's own `RunJournal` writes."""

from __future__ import annotations

import json
import sqlite3
from collections import defaultdict
from contextlib import closing
from pathlib import Path

from durable._errors import StoreError
from durable._events import by_hand
from durable._events.shapes import JournalEvent
from durable._format.records import Record
from durable._journal import names


def is_one(path: Path) -> bool:
    try:
        with closing(_connect(path)) as connection:
            connection.execute("SELECT runs.checkpoint_id, journal.payload FROM runs, journal LIMIT 0")
    except sqlite3.Error:
        return False
    return True


def read(path: Path) -> dict[str, list[Record]]:
    """The records that each of its runs becomes. They depend on the file alone, so a second import can compare."""
    try:
        with closing(_connect(path)) as connection:
            connection.execute("BEGIN")  # Both tables as of one moment, though PraisonAI may be writing.
            rows = connection.execute("SELECT * FROM runs ORDER BY created_at").fetchall()
            events: defaultdict[str, list[Record]] = defaultdict(list)
            for row in connection.execute("SELECT * FROM journal ORDER BY rowid"):
                payload = json.loads(row["payload"] or "{}")
                event = JournalEvent(row["run_id"], row["seq"], row["kind"], payload, row["created_at"])
                events[event.run_id].append(by_hand.noted(event, event.created_at))
        found = {row["run_id"]: _run(row, events.pop(row["run_id"], [])) for row in rows} | events
    except (sqlite3.Error, json.JSONDecodeError, IndexError) as error:
        raise StoreError(f"{path} cannot be read as a PraisonAI journal ({error}). Nothing was imported.") from error
    return {names.checked(run_id, "run id"): records for run_id, records in found.items()}


def _run(row: sqlite3.Row, events: list[Record]) -> list[Record]:
    created, updated = row["created_at"], row["updated_at"]
    opened = by_hand.opened(row["run_id"], created, row["agent"], row["task"], json.loads(row["metadata"] or "{}"))
    records = [opened, by_hand.began(created, 1), *events, by_hand.checkpointed(updated, row["checkpoint_id"])]
    if row["outcome"] is not None or row["status"] != "running":
        records.append(by_hand.ended(updated, 1, row["status"] if row["outcome"] is None else row["outcome"]))
        if row["status"] == "running":
            records.append(by_hand.began(updated, 2))
    return records


def _connect(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True, isolation_level=None)
    connection.row_factory = sqlite3.Row
    return connection
