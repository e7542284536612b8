import asyncio
import shutil
from decimal import Decimal

import pytest
import sqlalchemy as sa
from durable_sqlalchemy import receipts

from durable import EffectUndone, Journal, KeyConflict, NotRecordable, UsageError, Waiting
from durable.testing import crash_test
from tests.adapters.sqlalchemy_adapter.models import Slip
from tests.support.modes import Mode, both_modes

on_sqlite = pytest.mark.parametrize("dialect", ["sqlite"])
BOOKING = """
    async def take_back(session, order, result):
        ran.append("undo")
        session.add(Credit(order=order, amount=-result))
        await session.flush()
        if failures:
            raise failures.pop()

    @transaction(Session, key="credit:{order}", undo=take_back)
    async def credit(session, order, amount):
        session.add(Credit(order=order, amount=amount))
        return amount

    async def book():
        async with compensating():
            await credit("A", 5)
            raise LookupError("sold out")
"""


def sync_engine(engine):
    return getattr(engine, "sync_engine", engine)


@both_modes
def test_an_error_rolls_back_and_releases_the_key_and_a_retry_gets_a_new_transaction(bank, journal):
    credit = bank.credit("1 / (len(ran) > 3)", "retry=Retry(ZeroDivisionError, 2)")
    with pytest.raises(ZeroDivisionError):
        bank.run(journal, "1", credit, "A", 1)
    assert (bank.rows, journal.effect("credit:A").state) == ([], "released")
    assert bank.run(journal, "2", credit, "A", 2) == 2
    assert (bank.rows, len(bank.ran)) == ([("A", 2)], 4)


@both_modes
def test_a_commit_that_the_database_refuses_raises_its_error_and_leaves_nothing(bank, journal):
    engine = bank.engine()
    if bank.dialect == "sqlite":
        sa.event.listen(sync_engine(engine), "connect", lambda db, _: db.cursor().execute("PRAGMA foreign_keys = ON"))
    credit = bank.credit(
        "session.add(Note(id=amount, credit=99 if amount == 1 else None))", Session=bank.sessions(engine)
    )
    with pytest.raises(sa.exc.IntegrityError):
        bank.run(journal, "1", credit, "A", 1)
    assert journal.effect("credit:A").state == "released"
    assert bank.run(journal, "2", credit, "A", 2) == 2
    assert bank.rows == [("A", 2)]


@both_modes
@pytest.mark.parametrize("lands", [True, False])
def test_a_commit_whose_answer_is_lost_is_looked_up_once_the_database_is_back(bank, journal, lands):
    engine, down = bank.engine(), []
    dialect = sync_engine(engine).dialect

    def lose_the_answer(connection):
        if bank.ran != ["A"]:
            return connection.commit()
        del dialect.do_commit
        (connection.commit if lands else connection.rollback)()
        down.append(True)
        raise ConnectionResetError

    @sa.event.listens_for(sync_engine(engine), "begin")
    def refuse(connection):
        if down:
            raise ConnectionRefusedError("the server is down")

    dialect.do_commit = lose_the_answer
    credit = bank.credit(Session=bank.sessions(engine))
    with pytest.raises(Waiting, match="the server is down") as waiting:
        bank.run(journal, "1", credit, "A", 1)
    assert waiting.value.until
    down.clear()
    assert bank.run(journal, "1", credit, "A", 1) == 1
    assert (bank.rows, len(bank.ran)) == ([("A", 1)], 1 if lands else 2)


@both_modes
@on_sqlite
def test_an_error_after_the_commit_does_not_hide_that_it_happened(bank, journal):
    fail = "event.listen(getattr(session, 'sync_session', session), 'after_commit', lambda _: 1 / 0)"
    assert bank.run(journal, "1", bank.credit(fail, event=sa.event), "A", 1) == 1
    assert (bank.rows, journal.effect("credit:A").state) == ([("A", 1)], "done")


@pytest.mark.parametrize("mode", [Mode(True)], ids=["async"])
def test_a_transaction_that_is_cut_is_rolled_back_and_can_be_sent_again(bank, journal):
    twice = bank.define(
        """
        async def twice():
            try:
                async with timeout(0.3):
                    await credit("A", 1)
            except TimeoutError:
                slow.clear()
                return await credit("A", 1)
        """,
        slow=(slow := [True]),
        credit=bank.credit("await asyncio.sleep(60 * len(slow))", asyncio=asyncio, slow=slow),
    )
    assert bank.run(journal, "1", twice) == 1
    assert bank.rows == [("A", 1)]


@pytest.mark.parametrize("mode", [Mode(True)], ids=["async"])
@on_sqlite
def test_a_block_that_cuts_a_transaction_of_its_child_is_undone_with_no_person(bank, journal):
    book = bank.define(
        """
        async def take_back(session):
            session.add(Credit(order="A", amount=-5))

        @transaction(Session, key="deposit", undo=take_back)
        async def deposit(session):
            session.add(Credit(order="A", amount=5))

        @workflow(id="child", journal=journal)
        async def child():
            await credit("B", 1)

        async def book():
            async with compensating():
                await deposit()
                async with timeout(1):
                    await child()
        """,
        journal=journal,
        credit=bank.credit("await asyncio.sleep(60)", "name='slow credit'", asyncio=asyncio),
    )
    with pytest.raises(TimeoutError):
        bank.run(journal, "1", book)
    assert (bank.rows, journal.effects(unknown=True)) == ([("A", 5), ("A", -5)], [])


@both_modes
@on_sqlite
def test_a_result_that_is_of_the_session_or_cannot_be_stored_is_refused_before_the_commit(bank, journal):
    results = ["row", "[{'a': row}]", "Note(id=1)", "Slip(1, (Note(id=1),))", "session", "iter([])"]
    for run, result in enumerate([*results, "(await session.execute(text('SELECT 1'))).one()"]):
        with pytest.raises(NotRecordable, match="rolled back"):
            bank.run(journal, str(run), bank.credit(f"return {result}"), "A", 1)
        assert (bank.rows, journal.effect("credit:A").state) == ([], "released")


@both_modes
@on_sqlite
def test_a_recorded_call_in_the_body_is_refused_even_if_that_is_caught(bank, journal):
    names = bank.define("""
        @durable_step
        async def step(): ran.append("step")
        @side_effect(key="mail")
        async def effect(): ran.append("effect")
        @workflow(id="child")
        async def child(): ran.append("child")
        async def caught():
            try:
                await effect()
            except Exception:
                pass
        names = dict(step=step, effect=effect, child=child, caught=caught)
    """)
    for run, call in enumerate([*(f"await {name}()" for name in names), "now()", "await credit('B', 1)"]):
        with pytest.raises(UsageError, match=r"inside (a @transaction|the effect credit)"):
            bank.run(journal, str(run), bank.credit(call, **names), "A", 1)
    assert (bank.rows, set(bank.ran)) == ([], {"A"})


@both_modes
def test_with_the_journal_lost_the_receipt_gives_the_same_result_and_refuses_another_use(bank, journal, tmp_path):
    credit = bank.credit("return Slip(Decimal('1.50'), {(1, 'é\\0'): {b'x'}})")
    live = bank.run(journal, "1", credit, "A", 1)
    with Journal(f"sqlite:///{tmp_path}/new.db") as new:
        with pytest.raises(KeyConflict, match="run '1' used with other arguments"):
            bank.run(new, "2", credit, "A", 2)
        with pytest.raises(KeyConflict, match="used for credit"):
            bank.run(new, "3", bank.credit(options="name='debit'"), "A", 1)
        found = bank.run(new, "4", credit, "A", 1)
    assert repr(found) == repr(live) == repr(Slip(Decimal("1.50"), {(1, "é\0"): {b"x"}}))
    assert (bank.rows, bank.ran) == ([("A", 1)], ["A"])

    with Journal(f"sqlite:///{tmp_path}/new.db", namespace="other") as other:
        bank.run(other, "1", credit, "A", 2)
    assert bank.rows == [("A", 1), ("A", 2)]


@both_modes
def test_an_undo_is_written_once_and_its_receipt_outlives_the_journal(bank, journal, new_journal):
    book = bank.define(BOOKING, failures=[])
    for _ in range(2):
        with pytest.raises(LookupError):
            bank.run(journal, "1", book)
    with pytest.raises(EffectUndone):
        bank.run(new_journal, "1", book)
    assert bank.rows == [("A", 5), ("A", -5)]


@both_modes
@on_sqlite
@pytest.mark.parametrize(("run", "rows"), [("1", [("A", 5), ("A", -5)]), ("2", [("A", 5)])])
def test_with_the_journal_lost_only_the_run_that_wrote_a_receipt_undoes_it(bank, journal, new_journal, run, rows):
    bank.run(journal, "1", bank.credit(), "A", 5)
    with pytest.raises(LookupError):
        bank.run(new_journal, run, bank.define(BOOKING, failures=[]))
    assert (bank.rows, new_journal.effect("credit:A").state) == (rows, "undone" if run == "1" else "done")


@both_modes
@on_sqlite
def test_an_undo_that_fails_is_rolled_back_and_tried_again_later_with_no_person(bank, journal):
    book = bank.define(BOOKING, failures=[OSError("not now")])
    with pytest.raises(Waiting, match="tried again"):
        bank.run(journal, "1", book)
    assert (bank.rows, bank.ran) == ([("A", 5)], ["undo"])
    with pytest.raises(LookupError):
        bank.run(journal, "1", book)
    assert bank.rows == [("A", 5), ("A", -5)]


@both_modes
@on_sqlite
@pytest.mark.parametrize("moment", ["credit", "undo"])
def test_a_journal_restored_from_the_middle_of_a_transaction_repeats_nothing(bank, tmp_path, moment):
    engine, live, backup = bank.engine(), tmp_path / "live", tmp_path / "backup"

    @sa.event.listens_for(sync_engine(engine), "before_cursor_execute")
    def back_up(connection, cursor, statement, *_):
        if "INTO credits" in statement and bool(bank.ran) == (moment == "undo") and not backup.exists():
            shutil.copytree(live, backup)

    book = bank.define(BOOKING, failures=[], Session=bank.sessions(engine))
    for folder, error in [(live, LookupError), (backup, EffectUndone if moment == "credit" else LookupError)]:
        with Journal(f"file://{folder}") as journal, pytest.raises(error):
            bank.run(journal, "1", book)
    assert (bank.rows, bank.ran) == ([("A", 5), ("A", -5)], ["undo"])


@pytest.mark.long
@pytest.mark.parametrize("mode", [Mode(False)], ids=["sync"])
def test_crash_test_decides_every_point_of_a_transaction_and_its_undo(bank, journal):
    receipts.create(bank.outside)
    book = bank.define(BOOKING, failures=[], Session=bank.sessions(bank.engine(poolclass=sa.NullPool)))
    report = crash_test(
        lambda: bank.run(journal, "1", book),
        reset=lambda: [bank.sql(f"DELETE FROM {table}") for table in ("credits", receipts.name)],
        check=lambda: bank.rows == [("A", 5), ("A", -5)],
        raises=LookupError,
    )
    assert report.killed > 10
    assert report.undecided == ()
