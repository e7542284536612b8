"""Real processes, really killed or frozen. Each case ends with the row written once, and with nobody asked."""

import signal
import sqlite3
from contextlib import ExitStack, closing

import pytest
from durable_sqlalchemy import receipts

from tests.support.modes import Mode
from tests.support.world import World, until

APP = """
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import Session, sessionmaker
from durable_sqlalchemy import transaction

engine = {engine}("{url}")
sessions = {maker}(engine)
INSERT = sa.text('INSERT INTO credits ("order", amount) VALUES (:order, :amount)')

def reach(point):
    point = ("undo " if (current().effect_key or "").startswith("undo:") else "") + point
    did(point)
    if os.environ.get("DIE") == point:
        die_once()
    if os.environ.get("FREEZE") == point and not os.path.exists("froze"):
        open("froze", "w").close()
        os.kill(os.getpid(), signal.SIGSTOP)
    if os.environ.get("PAUSE") == point:
        wait_for_file("go")

sa.event.listen(Session, "after_transaction_create", lambda _, made: made.parent or reach("before the receipt"))
sa.event.listen(Session, "before_commit", lambda _: reach("before the commit"))
sa.event.listen(Session, "after_commit", lambda _: reach("after the commit"))
"""
FLOWS = """
async def take_back(session, order, amount):
    await session.execute(INSERT, dict(order=order, amount=-amount))

@transaction(sessions, key="credit:{order}", undo=take_back)
async def credit(session, order, amount):
    await session.execute(INSERT, dict(order=order, amount=amount))
    reach("in the body")
    return (order, amount)

@workflow(id="{run}", journal=journal)
async def flow(run="1", fails=False):
    try:
        async with compensating():
            result = await credit("A", 5)
            if fails:
                raise LookupError
        return repr(result)
    except LookupError:
        return "undone"
    finally:
        await engine.dispose()
"""
RESULT, ONCE = "('A', 5)", [("A", 5)]
WAITING = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock' AND "


def cases(*points):
    """Every point on each database in each mode. By default, the points share those four out."""
    places = [("sqlite", False), ("postgresql", True), ("sqlite", True), ("postgresql", False)]
    return pytest.mark.parametrize(
        ("point", "dialect", "mode"),
        [
            pytest.param(
                point,
                dialect,
                Mode(is_async),
                id=f"{point}-{dialect}-{'async' if is_async else 'sync'}",
                marks=() if place % len(points) == number else pytest.mark.long,
            )
            for number, point in enumerate(points)
            for place, (dialect, is_async) in enumerate(places)
        ],
    )


@pytest.fixture
def url(request, tmp_path):
    """A frozen process keeps its locks on files, so only a journal on a server sees its lease lapse."""
    if "frozen" in request.node.name:
        return request.getfixturevalue("mongod").journal_url()
    return f"sqlite:///{tmp_path}/journal.db"


@pytest.fixture
def app(bank, url, tmp_path):
    receipts.create(bank.outside)
    engine, maker = bank.mode.pick(("sa.create_engine", "sessionmaker"), ("create_async_engine", "async_sessionmaker"))
    flows = FLOWS if bank.mode.is_async else FLOWS.replace("async ", "").replace("await ", "")
    with World(url, tmp_path) as world:
        world.write(APP.format(engine=engine, maker=maker, url=bank.url_in_mode), flows)
        yield world


@cases("before the receipt", "in the body", "before the commit", "after the commit")
def test_a_sender_that_is_killed(bank, app, point):
    assert app.call("flow()", DIE=point).killed
    assert bank.rows == (ONCE if point == "after the commit" else [])
    assert app.call("flow()").value == RESULT
    assert bank.rows == ONCE
    assert app.did.count("in the body") == (2 if point in ("in the body", "before the commit") else 1)


@cases("during the commit")
def test_a_sender_that_is_killed_while_the_database_has_its_commit(bank, app, point):
    with ExitStack() as holding_up:
        if bank.dialect == "postgresql":
            bank.sql("""
                CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql
                    AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
                CREATE CONSTRAINT TRIGGER hold AFTER INSERT ON credits INITIALLY DEFERRED
                    FOR EACH ROW EXECUTE FUNCTION hold()
            """)
            holding_up.enter_context(bank.outside.connect()).exec_driver_sql("SELECT pg_advisory_xact_lock(1)")
        else:
            reader = holding_up.enter_context(closing(sqlite3.connect(bank.url.database)))
            reader.execute("BEGIN").execute("SELECT * FROM credits").fetchall()
        first = app.start("flow()")
        until(lambda: is_committing(bank, app))
        first.kill()
        assert app.finish(first).killed
        if bank.dialect == "postgresql":  # The server goes on with the commit, which lands while the next run asks.
            second = app.start("flow()")
            until(lambda: bank.sql(WAITING + "query LIKE 'INSERT INTO durable_receipts%%'"))
    ending = app.finish(second) if bank.dialect == "postgresql" else app.call("flow()")
    assert (ending.value, bank.rows) == (RESULT, ONCE)
    assert app.did.count("in the body") == (1 if bank.dialect == "postgresql" else 2)


def is_committing(bank, app):
    if bank.dialect == "postgresql":
        return bank.sql(WAITING + "query LIKE 'COMMIT%%'")
    if "before the commit" not in app.did:
        return False
    # A commit that waits for readers turns new ones away. Those of this process would share the lock that it holds.
    probe = app.python("-S", "-c", "import sqlite3; sqlite3.connect('bank.db', 0).execute('SELECT * FROM credits')")
    return "locked" in probe.communicate()[1]


@cases("undo before the commit", "undo after the commit")
def test_an_undo_that_is_killed(bank, app, point):
    assert app.call("flow(fails=True)", DIE=point).killed
    assert app.call("flow(fails=True)").value == "undone"
    assert bank.rows == [*ONCE, ("A", -5)]


@cases("before the receipt", "before the commit")
def test_a_frozen_sender_that_wakes_after_its_lease_has_lapsed(bank, app, point):
    frozen = app.start("flow('1')", FREEZE=point, LEASE=1)
    until(lambda: (app.folder / "froze").exists() and app.journal.effect("credit:A").state == "unknown")
    second = app.start("flow('2')")
    if point == "before the receipt":
        until(lambda: bank.rows)
    else:
        until(lambda: app.did.count("before the receipt") == 2)
        assert second.poll() is None
    frozen.send_signal(signal.SIGCONT)
    woken, asked = app.finish(frozen), app.finish(second)
    assert woken.value == RESULT or (woken.error, app.call("flow('1')").value) == ("RunBusy", RESULT)
    assert asked.value == RESULT or (asked.error, app.call("flow('2')").value) == ("Waiting", RESULT)
    assert (bank.rows, app.did.count("in the body")) == (ONCE, 1)


@cases("in the body")
def test_two_processes_that_race_with_no_journal_in_common(bank, app, point):
    first = app.start("flow()", PAUSE=point)
    until(lambda: point in app.did)
    second = app.start("flow()", DURABLE_URL=f"sqlite:///{app.folder}/other.db")
    until(lambda: app.did.count("before the receipt") == 2)
    app.touch("go")
    assert [app.finish(first).value, app.finish(second).value] == [RESULT] * 2
    assert (bank.rows, app.did.count("in the body")) == (ONCE, 1)
