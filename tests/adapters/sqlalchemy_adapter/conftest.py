import asyncio
import inspect

import pytest

import durable
from durable import Journal

sa = pytest.importorskip("sqlalchemy")

import durable_sqlalchemy  # noqa: E402
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine  # noqa: E402
from sqlalchemy.orm import sessionmaker  # noqa: E402

from tests.adapters.sqlalchemy_adapter import models  # noqa: E402

ASYNC_DRIVERS = {"sqlite": "aiosqlite", "postgresql": "asyncpg"}


class Bank:
    """The user's database, with its table of credits, as sync or async code sees it."""

    def __init__(self, url, mode, runner):
        self.url, self.mode, self.runner = sa.make_url(url), mode, runner
        self.dialect = self.url.get_backend_name()
        self.outside = sa.create_engine(self.url, poolclass=sa.NullPool)
        self.ran, self._engines = [], []
        models.Base.metadata.create_all(self.outside)

    @property
    def url_in_mode(self):
        driver = ASYNC_DRIVERS[self.dialect]
        if not self.mode.is_async:
            return self.url
        pytest.importorskip(driver)
        return self.url.set(drivername=f"{self.dialect}+{driver}")

    def engine(self, url=None, **options):
        self._engines.append(self.mode.pick(sa.create_engine, create_async_engine)(url or self.url_in_mode, **options))
        return self._engines[-1]

    def sessions(self, engine=None, **options):
        return self.mode.pick(sessionmaker, async_sessionmaker)(engine or self.engine(), **options)

    def define(self, source, **names):
        known = vars(durable) | vars(models) | {"transaction": durable_sqlalchemy.transaction, "text": sa.text}
        known = {name: value for name, value in known.items() if not name.startswith("__")}
        return self.mode.function(source, **known | {"ran": self.ran, "Session": self.sessions()} | names)

    def credit(self, then="pass", options="", **names):
        """The usual transaction, with one more line at its end."""
        source = f"""
            @transaction(Session, key="credit:{{order}}", {options})
            async def credit(session, order: str, amount: int):
                ran.append(order)
                row = Credit(order=order, amount=amount)
                session.add(row)
                await session.flush()
                {then}
                return amount
        """
        return self.define(source, **names)

    def run(self, journal, run_id, function, *args, **kwargs):
        async def attempt():
            async with journal.run(run_id):
                return await function(*args, **kwargs)

        if self.mode.is_async:
            return self.runner.run(attempt())
        with journal.run(run_id):
            return function(*args, **kwargs)

    def sql(self, statement):
        with self.outside.begin() as connection:
            found = connection.exec_driver_sql(statement)
            return [tuple(row) for row in found] if found.returns_rows else None

    @property
    def rows(self):
        return self.sql('SELECT "order", amount FROM credits ORDER BY id')

    def close(self):
        for engine in self._engines:
            if inspect.iscoroutine(disposing := engine.dispose()):
                self.runner.run(disposing)


@pytest.fixture(params=["sqlite", "postgresql"])
def dialect(request):
    return request.param


@pytest.fixture
def bank(request, dialect, mode, tmp_path):
    url = f"sqlite:///{tmp_path}/bank.db"
    if dialect == "postgresql":
        url = request.getfixturevalue("postgres_url").replace("postgresql:", "postgresql+psycopg:")
    with asyncio.Runner() as runner:
        made = Bank(url, mode, runner)
        yield made
        made.close()


@pytest.fixture
def new_journal(tmp_path):
    """One that knows nothing of what `journal` holds, as after a loss."""
    with Journal(f"sqlite:///{tmp_path}/new.db") as made:
        yield made
