"""The floors: the bare write under each store, a bare decorator, and a bare import."""

from __future__ import annotations

import os
import sqlite3
import subprocess
import sys
from collections.abc import Callable

from benchmarks.watch import memory, watch

LINE = b"x" * 160
"""The size of a tiny step's record."""
BATCH = 1000


class Raw:
    def write(self, stream: str, seq: int, line: bytes) -> None:
        raise NotImplementedError

    def steps(self, name: str, size: int) -> None:
        with watch:
            for seq in range(size):
                watch.lap()
                self.write(name, seq, LINE)

    def value(self, name: str, size: int) -> None:
        line = os.urandom(size)
        with watch:
            self.write(name, 0, line)


class Sqlite(Raw):
    def __init__(self, place: str, synchronous: str = "NORMAL", layout: str = "") -> None:
        self._cursor = sqlite3.connect(f"{place}/raw.db", isolation_level=None, timeout=60).cursor()
        self._cursor.executescript(
            f"PRAGMA journal_mode = WAL; PRAGMA synchronous = {synchronous};"
            f"CREATE TABLE IF NOT EXISTS lines (stream TEXT, seq INT, line BLOB, PRIMARY KEY (stream, seq)) {layout}"
        )

    def write(self, stream: str, seq: int, line: bytes) -> None:
        self._cursor.execute("INSERT INTO lines VALUES (?, ?, ?)", (stream, seq, line))


class File(Raw):
    def __init__(self, place: str, flushed: bool = False) -> None:
        self._file = os.open(f"{place}/raw", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        self._flushed = flushed

    def write(self, stream: str, seq: int, line: bytes) -> None:
        os.write(self._file, line)
        if self._flushed:
            os.fdatasync(self._file)


class Mongo(Raw):
    def __init__(self, place: str, w: int | str = 1, journal: bool = False) -> None:
        from pymongo import MongoClient

        self._lines = MongoClient(place, w=w, journal=journal).get_default_database().lines
        self._lines.create_index(["stream", "seq"], unique=True)

    def write(self, stream: str, seq: int, line: bytes) -> None:
        self._lines.insert_one({"stream": stream, "seq": seq, "line": line})


def call_often(function: Callable[[int], int], size: int) -> None:
    """A call is too short to time alone, so each sample is the mean of a batch."""
    with watch:
        for start in range(0, size, BATCH):
            watch.lap()
            for number in range(start, min(size, start + BATCH)):
                function(number)
    watch.calls.extend([batch / BATCH for batch in watch.samples()])


class Wrapt:
    def __init__(self, place: str) -> None:
        import wrapt

        through = wrapt.decorator(lambda wrapped, instance, args, kwargs: wrapped(*args, **kwargs))
        self._function = through(lambda number: number)

    def outside(self, name: str, size: int) -> None:
        call_often(self._function, size)


class Import:
    def __init__(self, place: str, modules: str) -> None:
        self._program = (
            f"import time; began = time.perf_counter(); import {modules}\n"
            "print(time.perf_counter() - began, open('/proc/self/status').read())"
        )

    def imports(self, name: str, size: int) -> None:
        seconds, status = subprocess.check_output([sys.executable, "-c", self._program], text=True).split(maxsplit=1)
        watch.seconds = float(seconds)
        watch.facts["peak"] = memory(status)[1]
