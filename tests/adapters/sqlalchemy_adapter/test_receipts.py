import asyncio
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from durable_sqlalchemy import _sending, receipts

from durable import Journal, NotDone, UsageError
from durable.tools import Claim, InDoubt
from tests.adapters.sqlalchemy_adapter.models import Base
from tests.support.modes import Mode, both_modes
from tests.support.world import until

on_postgres = pytest.mark.parametrize("dialect", ["postgresql"])
only_sync = pytest.mark.parametrize("mode", [Mode(False)], ids=["sync"])
WAITING = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"


def race(bank, credit, orders):
    """Each sender has a journal of its own, so only the database stands between them."""

    def send(order):
        with Journal("memory://") as journal, journal.run("1"):
            return credit(order, 1)

    async def send_async(order):
        with Journal("memory://") as journal:
            async with journal.run("1"):
                return await credit(order, 1)

    async def together():
        return await asyncio.gather(*map(send_async, orders))

    if bank.mode.is_async:
        return bank.runner.run(together())
    with ThreadPoolExecutor(len(orders)) as pool:
        return list(pool.map(send, orders))


@both_modes
def test_racing_first_users_create_the_table_and_write_each_key_once(bank):
    patient = {"timeout": 60} if bank.dialect == "sqlite" else {}  # The default is five seconds, for all six flushes.
    credit = bank.credit(Session=bank.sessions(bank.engine(connect_args=patient)))
    for _ in range(3):
        assert race(bank, credit, "AAABBB") == [1] * 6
        assert sorted(bank.rows) == [("A", 1), ("B", 1)]
        bank.sql("DELETE FROM credits")
        receipts.drop(bank.outside)


@both_modes
@on_postgres
@pytest.mark.parametrize("level", ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"])
@pytest.mark.parametrize("first", ["commits", "rolls back"])
def test_a_second_sender_waits_for_the_first_at_any_isolation_level(bank, level, first):
    receipts.create(bank.outside)

    def hold():
        if len(bank.ran) == 1:
            until(lambda: bank.sql(WAITING))
            if first == "rolls back":
                raise LookupError

    sessions = bank.sessions(bank.engine(isolation_level=level))
    line = bank.mode.pick("hold()", "await asyncio.to_thread(hold)")
    credit = bank.credit(line, "retry=Retry(LookupError)", Session=sessions, hold=hold, asyncio=asyncio)
    assert race(bank, credit, "AA") == [1, 1]
    assert (bank.rows, len(bank.ran)) == ([("A", 1)], 1 if first == "commits" else 2)


@only_sync
@on_postgres
def test_receipts_make_no_serializable_transactions_conflict(bank):
    receipts.create(bank.outside)
    engine, together = bank.engine(isolation_level="SERIALIZABLE"), threading.Barrier(4, timeout=60)
    sa.event.listen(engine, "commit", lambda _: together.wait())
    assert race(bank, bank.credit("meet()", Session=bank.sessions(engine), meet=together.wait), "ABCD") == [1] * 4


@only_sync
def test_a_voided_claim_can_never_commit_however_many_follow_it(bank):
    sessions = bank.sessions()
    same = {"namespace": "n", "key": "k", "undo_key": "undo:k", "name": "f", "digest": "d", "run_id": "r"}
    *voided, last = [Claim(id=uuid.uuid4().hex, **same) for _ in range(4)]
    for claim in voided:
        assert _sending.find_out(sessions(), claim) == NotDone(final=True)
    for claim in voided:
        with pytest.raises(InDoubt):
            _sending.send(sessions(), claim, lambda: pytest.fail("It ran."))
    assert _sending.send(sessions(), last, lambda: 7) == 7
    assert _sending.find_out(sessions(), voided[0]).result == 7


@both_modes
@on_postgres
def test_a_role_that_cannot_create_the_table_is_given_sql_that_works(bank, journal):
    role = f"clerk_{uuid.uuid4().hex}"
    bank.sql(f"CREATE ROLE {role} LOGIN PASSWORD 'hunter2'; GRANT ALL ON credits, credits_id_seq TO {role}")
    credit = bank.credit(Session=bank.sessions(bank.engine(bank.url_in_mode.set(username=role, password="hunter2"))))
    with pytest.raises(UsageError, match="permission denied") as refused:
        bank.run(journal, "1", credit, "A", 1)
    assert "hunter2" not in str(refused.value)
    bank.sql(str(refused.value).partition("owner run: ")[2].replace("your_role", role))
    assert bank.run(journal, "1", credit, "A", 1) == 1
    assert bank.rows == [("A", 1)]


@both_modes
@on_postgres
@pytest.mark.parametrize(("setting", "inside"), [("off", "on"), ("remote_apply", "remote_apply")])
def test_the_commit_is_flushed_even_where_that_is_turned_off(bank, journal, setting, inside):
    bank.sql(f"ALTER DATABASE {bank.url.database} SET synchronous_commit = {setting}")
    credit = bank.credit("return await session.scalar(text('SHOW synchronous_commit'))")
    assert bank.run(journal, "1", credit, "A", 1) == inside


@only_sync
def test_alembic_can_create_the_table_and_then_sees_nothing_to_change(bank, journal):
    pytest.importorskip("alembic")
    from alembic.autogenerate import compare_metadata, produce_migrations
    from alembic.migration import MigrationContext
    from alembic.operations import Operations

    target = [Base.metadata, receipts.metadata]
    with bank.outside.begin() as connection:
        context = MigrationContext.configure(connection)
        [create] = produce_migrations(context, target).upgrade_ops.ops
        Operations(context).invoke(create)
    assert bank.run(journal, "1", bank.credit(), "A", 1) == 1
    with bank.outside.begin() as connection:
        assert compare_metadata(MigrationContext.configure(connection), target) == []
