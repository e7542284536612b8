import inspect
import subprocess
import sys
import typing
from pathlib import Path

import pytest
import sqlalchemy as sa
from durable_sqlalchemy import transaction
from sqlalchemy.ext.asyncio import async_sessionmaker
from sqlalchemy.orm import sessionmaker

from durable import ApprovalPending, KeyConflict, NoActiveRun, UsageError, side_effect
from tests.support.modes import both_modes

on_sqlite = pytest.mark.parametrize("dialect", ["sqlite"])
GATE, TRANSACTION = '@approval_gate(summary="{amount} to {order}")', '@transaction(Session, key="credit:{order}")'


@both_modes
def test_a_key_is_written_once_across_runs_and_is_refused_for_other_arguments(bank, journal):
    credit = bank.credit()
    assert [bank.run(journal, run, credit, "A-7", amount=250) for run in ("1", "1", "2")] == [250] * 3
    with pytest.raises(KeyConflict, match="other arguments"):
        bank.run(journal, "3", credit, "A-7", 251)
    with pytest.raises(NoActiveRun):
        bank.mode.finish(credit("A-8", 1))
    assert (bank.rows, bank.ran) == ([("A-7", 250)], ["A-7"])


@both_modes
@on_sqlite
@pytest.mark.parametrize("stack", [(GATE, TRANSACTION), (TRANSACTION, GATE)], ids=["gate above", "gate below"])
def test_a_gate_stacks_on_either_side_and_nobody_sees_the_session(bank, journal, stack):
    credit = bank.define(f"""
        {stack[0]}
        {stack[1]}
        async def credit(session: "Unknown", order: str, amount: int = 5) -> int:
            session.add(Credit(order=order, amount=amount))
            return amount
    """)
    assert str(inspect.signature(credit)) == "(order: str, amount: int = 5) -> int"
    assert typing.get_type_hints(credit) == {"order": str, "amount": int, "return": int}
    with pytest.raises(ApprovalPending):
        bank.run(journal, "1", credit, "A-7", 250)
    [approval] = journal.approvals()
    assert (approval.arguments, approval.summary, bank.rows) == ({"order": "A-7", "amount": 250}, "250 to A-7", [])

    journal.approve(approval.id, set={"amount": 100})
    assert bank.run(journal, "1", credit, "A-7", 250) == 100
    assert bank.rows == [("A-7", 100)]
    assert journal.effect("credit:A-7").arguments == {"order": "A-7", "amount": 100}


@both_modes
@on_sqlite
def test_methods_get_the_session_after_self_and_are_told_apart_by_their_object(bank, journal):
    Ledger = bank.define("""
        class Ledger:
            def __init__(self, name):
                self.__durable_id__ = self.name = name

            @transaction(Session, key="one:{order}")
            async def one(self, session, order):
                session.add(Credit(order=self.name + order, amount=1))

            @classmethod
            @transaction(Session, key="two:{order}")
            async def two(cls, session, order):
                session.add(Credit(order=cls.__name__ + order, amount=2))

            @transaction(Session, key="three:{order}")
            @staticmethod
            async def three(session, order):
                session.add(Credit(order=order, amount=3))

            async def four(self, session, order):
                session.add(Credit(order=self.name + order, amount=4))
    """)
    four = transaction(bank.sessions(), key="four:{order}")
    for run, method in enumerate([Ledger("eu").one, Ledger.two, Ledger.three, four(Ledger("eu").four)]):
        bank.run(journal, str(run), method, "7")
    for run, method in enumerate([Ledger("us").one, four(Ledger("us").four)]):
        with pytest.raises(KeyConflict):
            bank.run(journal, f"us{run}", method, "7")
    assert bank.rows == [("eu7", 1), ("Ledger7", 2), ("7", 3), ("eu7", 4)]


@both_modes
@on_sqlite
def test_name_and_ignore_are_those_of_an_effect_and_with_no_key_each_call_counts(bank, journal):
    twice = bank.define("""
        @transaction(Session, name="post", ignore="client")
        async def credit(session, order, client):
            session.add(Credit(order=order, amount=1))

        async def twice():
            await credit("A", object())
            await credit("A", object())
    """)
    bank.run(journal, "1", twice)
    bank.run(journal, "1", twice)
    assert bank.rows == [("A", 1)] * 2
    assert [(effect.name, effect.arguments) for effect in journal.effects()] == [("post", {"order": "A"})] * 2


def plain(session, order): ...
async def asynchronous(session, order): ...
def keywords(*, session): ...
def generator(session):
    yield


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: transaction(plain), "takes a sessionmaker"),
        (lambda: transaction(sa.create_engine("sqlite://")), "not a Engine"),
        (lambda: transaction(sessionmaker())(asynchronous), "plain `def`"),
        (lambda: transaction(async_sessionmaker())(plain), "`async def`"),
        (lambda: transaction(sessionmaker(), undo=asynchronous), "plain `def`"),
        (lambda: transaction(sessionmaker(), undo=side_effect(plain)), "plain function"),
        (lambda: transaction(sessionmaker(), undo=lambda: None), "first parameter"),
        (lambda: transaction(sessionmaker())(keywords), "first parameter"),
        (lambda: transaction(sessionmaker())(generator), "generator"),
        (lambda: transaction(sessionmaker(), key="{session}")(plain), "not a parameter"),
        (lambda: transaction(sessionmaker(), key=None)(plain), "Give a template"),
    ],
)
def test_what_cannot_work_is_refused_when_it_is_declared(declare, message):
    with pytest.raises(UsageError, match=message):
        declare()


TYPED = """
from typing import assert_type
from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker
from sqlalchemy.orm import Session, sessionmaker
from durable import approval_gate
from durable_sqlalchemy import transaction

sessions: sessionmaker[Session]
async_sessions: async_sessionmaker[AsyncSession]

@approval_gate
@transaction(sessions, key="{order}")
def credit(session: Session, order: str) -> int: return 1

class Ledger:
    @transaction(async_sessions)
    async def post(self, session: AsyncSession, order: str) -> str: return ""

async def use() -> None:
    assert_type(credit(order="A"), int)
    assert_type(await Ledger().post("A"), str)
    credit(7)  # type: ignore[arg-type]
    credit(Session(), "A")  # type: ignore[arg-type, call-arg]

@transaction(sessions)  # type: ignore[arg-type]
def wrong(session: AsyncSession) -> None: ...
"""


@pytest.mark.long
def test_a_type_checker_sees_the_function_without_its_session(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "typed.py").write_text(TYPED)
    command = [sys.executable, "-m", "mypy", tmp_path / "typed.py"]
    checked = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout
