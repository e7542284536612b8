"""One real transaction on one connection, which the body can neither end nor leave."""

from __future__ import annotations

import re
from typing import Any, NoReturn

from sqlalchemy import Connection, Engine, Table, event
from sqlalchemy.exc import UnboundExecutionError
from sqlalchemy.orm import Session

from durable import UsageError

_ENDS_A_TRANSACTION = re.compile(
    r"(?:\s|;|--.*|/\*(?s:.*?)\*/)*+(?:COMMIT|END|ABORT|PREPARE\s+TRANSACTION|ROLLBACK(?!\s+(?:\w+\s+)?TO\b))\b", re.I
)
_CAN_COMMIT = "durable_can_commit"
_COMMITTED = "tried to end its own transaction. It commits when it returns; to get generated ids, call session.flush()."
_ROLLED_BACK = (
    "went on after its transaction was rolled back or closed. To give up, raise an exception. To carry on after an "
    "error, put the statement that may fail in `with session.begin_nested():`."
)
_STRAYED = (
    "used a second database, which cannot commit together with the first. Use a transaction for each. The receipt goes "
    "to the session's bind=, or to the engine that its binds= give for durable_sqlalchemy.receipts."
)


def begin(session: Session, receipts: Table) -> Connection:
    """Begin a transaction in the database that holds the receipts."""
    engine = _engine(session, receipts)
    if engine.dialect.name not in ("postgresql", "sqlite"):
        raise UsageError(f"@transaction works on PostgreSQL and SQLite, and not on {engine.dialect.name}.")
    if session.twophase:
        raise UsageError("@transaction cannot use twophase=True, since a crash would leave its receipt locked.")
    session.begin()
    connection = session.connection(bind_arguments={"bind": engine})
    if engine.dialect.name == "sqlite":
        _begin_on_sqlite(connection)
    elif engine.dialect.detect_autocommit_setting(connection.connection.dbapi_connection):  # type: ignore[arg-type]
        raise _in_autocommit()
    return connection


def roll_back(session: Session, connection: Connection) -> None:
    roll_back_in_the_driver(connection)
    session.rollback()


def roll_back_in_the_driver(connection: Connection) -> None:
    """After a commit that failed or was refused, SQLAlchemy can return the connection to its pool uncommitted."""
    if not (connection.closed or connection.invalidated):
        try:
            connection.connection.rollback()
        except Exception as error:
            connection.invalidate(error)


def _engine(session: Session, receipts: Table) -> Engine:
    try:
        bind = session.get_bind(clause=receipts.insert())
    except UnboundExecutionError:
        raise UsageError(
            "@transaction cannot tell which database its receipt belongs in. Give the sessionmaker a bind=, or add "
            "durable_sqlalchemy.receipts to its binds=."
        ) from None
    if not isinstance(bind, Engine):
        raise UsageError(
            "@transaction needs a sessionmaker that is bound to an engine. On a connection that others hold too, its "
            "commit may not be a real one."
        )
    return bind


def _begin_on_sqlite(connection: Connection) -> None:
    """The driver begins late or never, depending on its settings, unless the application has seen to that itself."""
    driver: Any = connection.connection.driver_connection
    if _CAN_COMMIT not in connection.info and not driver.in_transaction:
        # With `autocommit=True`, the driver's commit() and rollback() do nothing, and aiosqlite hides that setting.
        connection.exec_driver_sql("BEGIN")
        connection.connection.rollback()
        if driver.in_transaction:
            connection.exec_driver_sql("ROLLBACK")
            raise _in_autocommit()
        connection.info[_CAN_COMMIT] = True
    if not driver.in_transaction:
        connection.exec_driver_sql("BEGIN IMMEDIATE")


def _in_autocommit() -> UsageError:
    return UsageError(
        "@transaction was given an engine in autocommit mode, which would commit each statement by itself. Bind its "
        "sessionmaker to an engine that has transactions."
    )


class Guard:
    """Over a session that the body has. The first refusal stands, so catching it changes nothing.

    Its listeners are on the session and the connection, which are both used for this one transaction.
    """

    def __init__(self, name: str, session: Session, connection: Connection) -> None:
        self._name = name
        self._session = session
        self._connection = connection
        self._transaction = connection.get_transaction()
        self._refusal: UsageError | None = None
        self._may_commit = False
        self._watch(connection)
        event.listen(session, "after_begin", self._on_begin)

    def require_whole(self) -> None:
        if self._refusal or not (self._transaction and self._transaction.is_active):
            self.refuse()

    def commit(self) -> None:
        self._may_commit = True
        self._session.commit()

    def refuse(self, problem: str = _ROLLED_BACK) -> NoReturn:
        self._refusal = self._refusal or UsageError(f"The transaction {self._name} {problem}")
        raise self._refusal

    def _watch(self, connection: Connection) -> None:
        event.listen(connection, "commit", self._on_commit)
        event.listen(connection, "before_cursor_execute", self._on_statement)

    def _on_begin(self, session: Session, transaction: object, connection: Connection) -> None:
        if connection is not self._connection:
            self._watch(connection)  # The session keeps it, and would not ask again.
            self.require_whole()
            self.refuse(_STRAYED)

    def _on_commit(self, connection: Connection) -> None:
        if self._refusal or not self._may_commit:
            roll_back_in_the_driver(connection)
            self.refuse(_COMMITTED)

    def _on_statement(self, connection: Connection, cursor: object, statement: str, *_: object) -> None:
        self.require_whole()
        if _ENDS_A_TRANSACTION.match(statement):
            self.refuse(_COMMITTED)
