import sqlite3

import pytest
import sqlalchemy as sa
from durable_sqlalchemy import receipts

from durable import OutcomeUnknown, UsageError
from tests.adapters.sqlalchemy_adapter.models import Credit, Note
from tests.support.modes import Mode, both_modes

on_sqlite = pytest.mark.parametrize("dialect", ["sqlite"])
only_sync = pytest.mark.parametrize("mode", [Mode(False)], ids=["sync"])
ENDINGS = {
    "await session.commit()": "end its own",
    "await (await session.connection()).commit()": "end its own",
    "await session.execute(text('/* now */ commit;'))": "end its own",
    "await session.execute(text('ROLLBACK'))": "end its own",
    "await session.begin_nested(); await session.commit()": "end its own",
    "await session.rollback()": "rolled back or closed",
    "await (await session.connection()).rollback()": "rolled back or closed",
    "await session.close()": "rolled back or closed",
}
CARRIES_ON = """
    @transaction(Session, key="credit")
    async def credit(session):
        await session.execute(insert(Credit).values(order="before", amount=1))
        for _ in range(2):
            try:
                {line}
            except Exception:
                pass
            try:
                await session.execute(insert(Credit).values(order="after", amount=1))
            except Exception:
                pass
"""


@both_modes
def test_a_body_that_ends_its_transaction_writes_nothing_even_if_it_carries_on(bank, journal):
    sessions = bank.sessions()
    for run, (line, message) in enumerate(ENDINGS.items()):
        with pytest.raises(UsageError, match=message):
            bank.run(journal, f"stops {run}", bank.credit(line, Session=sessions), "A", 1)
        with pytest.raises(UsageError, match=message):
            bank.run(journal, str(run), bank.define(CARRIES_ON.format(line=line), Session=sessions, insert=sa.insert))
        assert {effect.state for effect in journal.effects()} == {"released"}
    bank.run(journal, "sound", bank.credit(Session=sessions), "A", 2)  # On the same pool, which must hold no leftovers.
    assert bank.rows == [("A", 2)]


@both_modes
def test_savepoints_work_and_are_rolled_back_with_the_rest(bank, journal):
    credit = bank.define(
        """
        @transaction(Session, key="credit")
        async def credit(session, divisor):
            async with session.begin_nested():
                session.add(Credit(id=1, order="kept", amount=1))
            try:
                async with session.begin_nested():
                    await session.execute(text("INSERT INTO credits VALUES (1, 'twice', 1)"))
            except IntegrityError:
                await session.begin_nested()
                session.add(Credit(id=2, order="left open", amount=1))
            return 1 / divisor
        """,
        IntegrityError=sa.exc.IntegrityError,
    )
    with pytest.raises(ZeroDivisionError):
        bank.run(journal, "1", credit, 0)
    assert bank.rows == []
    bank.run(journal, "2", credit, 1)
    assert bank.rows == [("kept", 1), ("left open", 1)]


@only_sync
def test_a_commit_through_the_driver_is_never_repeated_or_taken_for_the_whole(bank, journal):
    with pytest.raises(UsageError, match="rolled back"):
        bank.run(journal, "0", bank.credit("session.connection().connection.rollback()"), "A", 1)
    credit = bank.credit("session.connection().connection.commit(); 1 / 0")
    with pytest.raises(ZeroDivisionError):
        bank.run(journal, "1", credit, "A", 1)
    with pytest.raises(OutcomeUnknown, match="behind its session's back"):
        bank.run(journal, "2", credit, "A", 1)
    assert bank.rows == [("A", 1)]


@both_modes
@on_sqlite
@pytest.mark.parametrize("setting", ["autocommit", "no isolation level", "its own BEGIN"])
def test_sqlite_is_atomic_however_its_driver_begins(bank, journal, setting):
    options = (
        {"isolation_level": "AUTOCOMMIT"} if setting == "autocommit" else {"connect_args": {"isolation_level": None}}
    )
    engine = bank.engine(**options)
    if setting == "its own BEGIN":
        sa.event.listen(getattr(engine, "sync_engine", engine), "begin", lambda on: on.exec_driver_sql("BEGIN"))
    credit = bank.credit("1 / amount", Session=bank.sessions(engine))
    with pytest.raises(ZeroDivisionError):
        bank.run(journal, "1", credit, "A", 0)
    bank.run(journal, "2", credit, "A", 1)
    assert bank.rows == [("A", 1)]


class NeverCommits(sqlite3.Connection):
    """What `autocommit=True` makes of a connection, on a Python that lacks that option."""

    commit = rollback = lambda self: None


@both_modes
def test_an_engine_that_cannot_commit_as_one_is_refused(bank, journal):
    never = {"autocommit": True} if hasattr(sqlite3.Connection, "autocommit") else {"factory": NeverCommits}
    engine = bank.engine(**{"connect_args": never} if bank.dialect == "sqlite" else {"isolation_level": "AUTOCOMMIT"})
    with pytest.raises(UsageError, match="autocommit"):
        bank.run(journal, "1", bank.credit(Session=bank.sessions(engine)), "A", 1)
    with pytest.raises(UsageError, match="twophase"):
        bank.run(journal, "2", bank.credit(Session=bank.sessions(twophase=True)), "A", 1)
    assert bank.ran == []


@only_sync
@on_sqlite
def test_a_session_on_a_shared_connection_is_refused(bank, journal):
    with bank.engine().begin() as connection, pytest.raises(UsageError, match="bound to an engine"):
        bank.run(journal, "1", bank.credit(Session=bank.sessions(connection)), "A", 1)


@both_modes
@on_sqlite
def test_of_several_binds_the_body_may_use_only_the_one_with_the_receipt(bank, journal, tmp_path):
    here, there = bank.engine(), bank.engine(bank.url_in_mode.set(database=str(tmp_path / "other.db")))

    def send(order, then="pass", bind=None, binds=None):
        sessions = bank.sessions(binds=binds)
        sessions.configure(bind=bind)
        return bank.run(journal, order, bank.credit(then, Session=sessions), order, 1)

    send("one engine", binds={Credit: here, Note: here})
    send("the other is unused", bind=here, binds={Note: there})
    send("receipts are mapped", bind=there, binds={Credit: here, receipts: here})
    with pytest.raises(UsageError, match="second database"):
        send("both", "session.add(Note(id=1))", bind=here, binds={Note: there})
    with pytest.raises(UsageError, match="cannot tell which database"):
        send("no default", binds={Credit: here, Note: there})
    assert [order for order, _ in bank.rows] == ["one engine", "the other is unused", "receipts are mapped"]
