"""A bounded pool that runs one statement at a time, each as a transaction of its own.

Nothing is left on a connection between statements, so a pooler may send each to another backend, and a frozen process
holds no lock. Every statement is safe to repeat, and every wait has an end.

psycopg-pool would not do. It connects in threads of its own, which a forked child lacks, and a caller that it cannot
serve learns only that time ran out, and not that the password was wrong.
"""

from __future__ import annotations

import math
import threading
import time
import weakref
from collections.abc import Sequence
from queue import Empty, SimpleQueue

import psycopg
from psycopg import errors

from durable._errors import StoreError
from durable._platform import at_fork
from durable._stores.leases import now
from durable._stores.postgres.address import Address
from durable._stores.postgres.connection import Connection, Rows, Silent, Unconfirmed

_CONTENDED = (errors.SerializationFailure, errors.DeadlockDetected, errors.LockNotAvailable)
_pools: weakref.WeakSet[Pool] = weakref.WeakSet()
_inherited: list[object] = []


class Rejected(StoreError):
    """The server answered with an error, so the statement changed nothing."""

    sqlstate = detail = ""


class Pool:
    _is_used: bool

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
            except Silent:
                self._down_since = -math.inf
                self.close()
                problem = f"it said nothing for {timeout:g} seconds"
                raise self._failure("does not answer", problem, "Check the server and its standby") from None
            except Unconfirmed:
                problem = "its wait for the standby was cancelled"
                raise self._failure("did not confirm a write", problem, "Check the standby") from None
            except _CONTENDED as error:
                if now() > began + timeout:
                    raise self._rejected(error) from None
            except psycopg.Error as error:
                if not _is_disconnection(error):
                    raise self._rejected(error) from None
                self._down_since = down_since = self._down_since or now()
                if now() > min(down_since, began) + timeout:
                    raise self._failure("cannot be reached", str(error), "Check the server and the URL") from None
            else:
                self._down_since = None
                return rows, asked
            time.sleep(pause)
            pause = min(pause * 2 + 0.005, 0.5)

    def reserve_from(self, other: Pool) -> None:
        """Take over an idle connection if this pool never had one. Later, the server may have none left to give."""
        with self._lock:
            if not self._is_used and (connection := other._idle_connection()):
                self._idle.append(connection)
                self._is_used = True

    def close(self) -> None:
        """The next statement connects again."""
        while connection := self._idle_connection():
            connection.close()

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._is_used = False
        self._idle: list[Connection] = []
        self._turns: SimpleQueue[None] = SimpleQueue()
        for _ in range(self._size):
            self._turns.put(None)

    def _run_once(self, statement: str, values: Sequence[object], timeout: float) -> Rows:
        turns = self._turns
        turn: list[None] = []
        connection = None
        try:
            turn += map(turns.get, [True], [timeout])  # All in C, so that no interrupt falls between taking and noting.
            connection = self._idle_connection() or Connection(self._address.parameters)
            rows = connection.run(statement, values, timeout)
        except BaseException:
            if connection:
                if connection.is_broken:  # The idle ones have most likely broken too.
                    self.close()
                connection.close()
            raise
        else:
            self._idle.append(connection)
            return rows
        finally:
            if turn:
                turns.put(None)

    def _idle_connection(self) -> Connection | None:
        with self._lock:
            self._is_used = True
            return self._idle.pop() if self._idle else None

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
    """The two classes of code are those of a connection, and of a server that is stopping."""
    return isinstance(error, psycopg.OperationalError) and (error.sqlstate or "08").startswith(("08", "57P"))


def _forget_connections() -> None:
    """A child shares its parent's sockets, so it neither uses nor closes the connections that it inherits."""
    for pool in _pools:
        _inherited.append(pool._idle)
        pool._reset()


at_fork(after_in_child=_forget_connections)
