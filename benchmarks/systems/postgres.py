"""On PostgreSQL: the bare insert, and the kit with its round trips and connections counted."""

from __future__ import annotations

from typing import Any

import psycopg

from benchmarks.systems import kit
from benchmarks.systems.raw import Raw
from benchmarks.watch import watch
from durable._stores.postgres.connection import Connection


class Insert(Raw):
    """As psycopg comes, so the statement is prepared after its fifth use."""

    def __init__(self, place: str, synchronous: str) -> None:
        self._connection = psycopg.connect(place, autocommit=True)
        self._connection.execute("SELECT set_config('synchronous_commit', %s, false)", [synchronous])
        self._connection.execute("CREATE TABLE lines (stream text, seq int, line bytea, PRIMARY KEY (stream, seq))")

    def write(self, stream: str, seq: int, line: bytes) -> None:
        self._connection.execute("INSERT INTO lines VALUES (%s, %s, %s)", (stream, seq, line))


class Counted(kit.Counted):
    def listen(self) -> None:
        run = Connection.run

        def counted(*arguments: Any) -> Any:
            self._commands.append(None)
            return run(*arguments)

        Connection.run = counted

    def runs(self, name: str, size: int) -> None:
        """The pool keeps every connection that it has opened, so the count at the end is the peak."""
        super().runs(name, size)
        with psycopg.connect(self.url) as connection:
            [(watch.facts["connections"],)] = connection.execute(
                "SELECT count(*) FROM pg_stat_activity"
                " WHERE datname = current_database() AND application_name = 'durable'"
            )
