"""What the child processes of one crash test did, kept in a file that outlives them."""

from __future__ import annotations

import os
import pickle
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from msgspec import Raw

from durable._declare.answers import Done, NotDone
from durable._format import codec


@dataclass
class Ending:
    """How one call of the flow ended."""

    error: str = ""
    """The traceback, if it raised."""
    expected: bool = False
    suspended: bool = False
    value: bytes | None = None
    """What it returned or raised, pickled."""
    stored: bytes | None = None
    """What it returned, as the journal would hold it."""
    imported: list[str] = field(default_factory=list)


class Ledger:
    """Only this test's own children write it, in a private folder, so it may hold pickles."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._read = 0
        self.points: list[str] = []
        self.killed_at: str | None = None
        self.skipped = 0.0
        self.ending: Ending | None = None
        self.outputs: dict[str, list[bytes]] = {}
        self._bodies: dict[tuple[str, str], tuple[str, Any]] = {}

    def write(self, *event: object) -> None:
        descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            os.write(descriptor, pickle.dumps(event))
        finally:
            os.close(descriptor)

    def catch_up(self) -> None:
        self.ending = None
        with open(self._path, "a+b") as file, suppress(EOFError, pickle.UnpicklingError):  # A kill can cut the last.
            file.seek(self._read)
            self._read = os.path.getsize(self._path)
            while True:
                self._apply(*pickle.load(file))

    def _apply(self, *event: Any) -> None:
        match event:
            case "point", label:
                self.points.append(label)
            case "killed", label, skipped:
                self.killed_at, self.skipped = label, skipped
            case "ended", ending, skipped:
                self.ending, self.skipped = ending, skipped
            case "output", stream, value:
                self.outputs.setdefault(stream, []).append(value)
            case "body", key, state, value:
                self._bodies[key] = state, value

    def seen(self, namespace: str, key: str) -> Done[Any] | NotDone | None:
        state, value = self._bodies.get((namespace, key), ("not applied", None))
        if state == "returned":
            return Done(codec.decode(Raw(value), "result"))
        return NotDone(final=True) if state == "not applied" else None
