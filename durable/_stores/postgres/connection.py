"""One connection, on which a request never waits for ever and a commit that was not confirmed is never a success.

It speaks to libpq through `psycopg.pq`, since a cursor has no timeout. Nor would `statement_timeout` do: it covers
neither a frozen server nor a commit's wait for the standby.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import psycopg
from psycopg import errors, pq
from psycopg.adapt import PyFormat, Transformer

from durable._platform import is_ready

Rows = list[tuple[Any, ...]]
_CANCELLING = 2.0


class Silent(Exception):
    """The server said nothing for the whole timeout."""


class Unconfirmed(Exception):
    """The commit's wait for the standby was cancelled. Its rows can be read, and a failover may lose them."""


class Connection:
    def __init__(self, parameters: dict[str, Any]) -> None:
        self._connection = psycopg.connect(autocommit=True, **parameters)
        self._libpq = self._connection.pgconn
        self._adapter = Transformer(self._connection)
        # The server only warns of a cancelled wait, in words that depend on its locale. So go by who warned.
        warners = self._warners = set[str | None]()
        self._connection.add_notice_handler(lambda notice: warners.add(notice.source_function))

    @property
    def is_broken(self) -> bool:
        return self._connection.broken

    def run(self, statement: str, values: Sequence[object], timeout: float) -> Rows:
        """One round trip. Without values, it may hold several statements, and gives the rows of the last.

        After any exception, close the connection.
        """
        try:
            self._send(statement.encode(), values, timeout)
            results = self._receive(timeout)
        except psycopg.Error:
            raise
        except BaseException:  # Silence, or whatever a signal's handler raises, such as Ctrl-C or a task's time limit.
            # A backend that waits does not notice that its client has gone. It would keep its locks, and commit late.
            with suppress(psycopg.Error, Silent):
                self._connection.cancel_safe(timeout=_CANCELLING)
                self._receive(_CANCELLING)
            raise
        for result in results:
            if result.status == pq.ExecStatus.FATAL_ERROR:
                error = errors.error_from_result(result)
                raise error if error.sqlstate else psycopg.OperationalError(str(error))  # libpq's own have no code.
        if "SyncRepWaitForLSN" in self._warners:
            raise Unconfirmed
        self._adapter.set_pgresult(results[-1])
        rows = self._adapter.load_rows(0, results[-1].ntuples, tuple)
        self._adapter.set_pgresult(None)  # An idle connection must not keep a large value in memory.
        return rows

    def close(self) -> None:
        self._connection.close()

    def _send(self, statement: bytes, values: Sequence[object], timeout: float) -> None:
        if values:
            dumped = self._adapter.dump_sequence(values, [PyFormat.AUTO] * len(values))
            types, formats = self._adapter.types, self._adapter.formats
            self._libpq.send_query_params(statement, dumped, types, formats, pq.Format.BINARY)
        else:
            self._libpq.send_query(statement)
        while self._libpq.flush():
            self._wait(timeout, writing=True)

    def _receive(self, timeout: float) -> list[pq.abc.PGresult]:
        """Up to the server's word that it is ready again. The rows come before that, and before the commit."""
        results: list[pq.abc.PGresult] = []
        while True:
            while self._libpq.is_busy():
                self._wait(timeout, writing=False)
            if (result := self._libpq.get_result()) is None:
                return results
            results.append(result)

    def _wait(self, timeout: float, *, writing: bool) -> None:
        if not is_ready(self._libpq.socket, writing, timeout):
            raise Silent
        self._libpq.consume_input()
