"""A bounded pool that runs one statement at a time, each as a transaction of its own.

Nothing is left on a connection between statements, so a pooler may send each to another backend, and a frozen process
holds no lock. Every statement is safe to repeat, and every wait has an end.
"""

from __future__ import annotations

import math
import os
import time
import weakref
from collections.abc import Generator, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

import psycopg
from psycopg import errors

from durable._errors import StoreError
from durable._stores.leases import now
from durable._stores.postgres.address import Address

T = TypeVar("T")
Rows = list[tuple[Any, ...]]

_CONTENDED = (errors.SerializationFailure, errors.DeadlockDetected, errors.LockNotAvailable)
_pools: weakref.WeakSet[Pool] = weakref.WeakSet()
_inherited: list[object] = []


class Rejected(StoreError):
    """The server answered with an error, so the statement changed nothing."""

    sqlstate = detail = ""


class _Connection(psycopg.Connection[tuple[Any, ...]]):
    timeout = math.inf
    is_unconfirmed = False

    def wait(self, gen: Generator[Any, Any, T], *args: Any, **kwargs: Any) -> T:
        """`statement_timeout` would not do: it covers neither a frozen server nor a commit's wait for the standby."""
        return super().wait(_until_silent(gen, self.timeout), *args, **kwargs)


class Pool:
    def __init__(self, address: Address, size: int) -> None:
        self._address = address
        self._size = size
        self._reset()
        self._down_since: float | None = -math.inf  # A server that has never answered is not waited for.
        _pools.add(self)

    def run(self, statement: str, values: Sequence[object] = (), timeout: float | None = None) -> Rows:
        return self.run_timed(statement, values, timeout)[0]

    def run_timed(self, statement: str, values: Sequence[object], timeout: float | None = None) -> tuple[Rows, float]:
        """The rows, and a time before the server began to make them. It is sent again while trouble may pass.

        An outage is waited for once, and not by each call that meets it.
        """
        timeout = timeout or self._address.timeout
        began, pause = now(), 0.0
        while True:
            asked = now()
            try:
                rows = self._run_once(statement, values, timeout)
            except Empty:
                problem = f"all {self._size} connections stayed busy for {timeout:g} seconds"
                raise self._failure("is overloaded", problem, "Check the server, or raise pool_size") from None
            except TimeoutError:
                self._down_since = -math.inf
                self.close()
                problem = f"it said nothing for {timeout:g} seconds"
                raise self._failure("does not answer", problem, "Check the server and its standby") from None
            except _CONTENDED as error:
                if now() > began + timeout:
                    raise self._rejected(error) from None
            except psycopg.Error as error:
                if not _is_disconnection(error):
                    raise self._rejected(error) from None
                if self._down_since is None:
                    self._down_since = now()
                    self.close()  # The idle connections have most likely broken too.
                elif now() > min(self._down_since, began) + timeout:
                    raise self._failure("cannot be reached", str(error), "Check the server and the URL") from None
            else:
                self._down_since = None
                return rows, asked
            time.sleep(pause)
            pause = min(pause * 2 + 0.005, 0.5)

    def open(self) -> None:
        """Take a connection now, while the server has one to give."""
        if not self._has_connected:
            self.run("SELECT 1")

    def close(self) -> None:
        """The next statement connects again."""
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _reset(self) -> None:
        self._has_connected = False
        self._idle: list[_Connection] = []
        self._turns: SimpleQueue[None] = SimpleQueue()
        for _ in range(self._size):
            self._turns.put(None)

    def _run_once(self, statement: str, values: Sequence[object], timeout: float) -> Rows:
        turns, turn = self._turns, list[None]()
        try:
            turn += map(turns.get, [True], [timeout])  # All in C, so that no interrupt falls between taking and noting.
            return self._execute(self._connection(), statement, values, timeout)
        finally:
            if turn:
                turns.put(None)

    def _connection(self) -> _Connection:
        with suppress(IndexError):
            return self._idle.pop()
        parameters: dict[str, Any] = self._address.parameters
        connection = _Connection.connect(autocommit=True, prepare_threshold=None, **parameters)
        owner = weakref.proxy(connection)

        def note(notice: errors.Diagnostic) -> None:
            # When its wait for the standby is cancelled, a commit only warns. The text depends on the locale.
            owner.is_unconfirmed |= notice.source_function == "SyncRepWaitForLSN"

        connection.add_notice_handler(note)
        self._has_connected = True
        return connection

    def _execute(self, connection: _Connection, statement: str, values: Sequence[object], timeout: float) -> Rows:
        try:
            connection.timeout = timeout
            # Only text results allow several statements in one request, and those have no values.
            cursor = psycopg.RawCursor(connection).execute(statement, values or None, binary=bool(values))
            rows = cursor.fetchall() if cursor.pgresult and cursor.pgresult.nfields else []
            if connection.is_unconfirmed:
                problem = "its wait for the standby was cancelled"
                raise self._failure("did not confirm a write", problem, "Check the standby")
        except BaseException as error:
            if isinstance(error, TimeoutError):  # A backend that waits does not notice that its client has gone.
                with suppress(psycopg.Error):
                    connection.cancel_safe(timeout=min(timeout, 2.0))
            connection.close()
            raise
        self._idle.append(connection)
        return rows

    def _rejected(self, error: psycopg.Error) -> Rejected:
        advice = "Check the server and the role's rights"
        if isinstance(error, errors.ReadOnlySqlTransaction):
            self.close()  # The name may lead to a new primary by now.
            advice = "Point the URL at a server that takes writes"
        rejected = Rejected(*self._failure("failed", error.diag.message_primary or str(error), advice).args)
        rejected.sqlstate, rejected.detail = error.sqlstate or "", error.diag.message_detail or ""
        return rejected

    def _failure(self, what: str, problem: str, advice: str) -> StoreError:
        """The driver's error is never chained to this one, since it holds the connection's password."""
        problem = self._address.masked(" ".join(problem.split())).rstrip(".")
        return StoreError(f"The journal at {self._address.location} {what}: {problem}. {advice}, then retry.")


def _is_disconnection(error: psycopg.Error) -> bool:
    """libpq's own errors have no code. The two classes are those of a connection, and of a server that is stopping."""
    return isinstance(error, psycopg.OperationalError) and (error.sqlstate or "08").startswith(("08", "57P"))


def _until_silent(exchange: Generator[Any, Any, T], timeout: float) -> Generator[Any, Any, T]:
    """psycopg resumes an exchange whenever its socket is ready, and ten times a second while it is not."""
    try:
        wanted, heard = next(exchange), now()
        while True:
            if ready := (yield wanted):
                heard = now()
            elif now() > heard + timeout:
                raise TimeoutError
            wanted = exchange.send(ready)
    except StopIteration as end:
        result: T = end.value
        return result


def _forget_connections() -> None:
    """A child shares its parent's sockets, so it neither uses nor closes the connections that it inherits."""
    for pool in _pools:
        _inherited.append(pool._idle)
        pool._reset()


os.register_at_fork(after_in_child=_forget_connections)
