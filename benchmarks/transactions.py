"""A transaction that inserts one row: bare, with `durable_sqlalchemy`, and on DBOS's `SQLAlchemyDatasource`.

    python -m benchmarks.transactions [--quick] [--journal sqlite]

One PostgreSQL server, which flushes its commits, holds the user's table, our journal and DBOS's own tables. The systems
take turns in each round, at each isolation level.
"""

from __future__ import annotations

import argparse
import tempfile
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack
from statistics import median

import sqlalchemy
from dbos import DBOS, SQLAlchemyDatasource
from durable_sqlalchemy import transaction
from sqlalchemy.orm import Session, sessionmaker

from benchmarks.places import Places
from benchmarks.report import duration, figure, table
from durable import Journal
from tests.support.postgres import Postgres

INSERT = sqlalchemy.text("INSERT INTO credits VALUES (:order_id)")
LEVELS = ("READ COMMITTED", "SERIALIZABLE")
OURS, THEIRS = "`durable_sqlalchemy.transaction`", "DBOS's `SQLAlchemyDatasource`"
Trial = Callable[[int], float]
"""Makes this many transactions in one run, and gives the seconds that each took."""


def timed(credit: Callable[[str], object], count: int) -> float:
    orders = [uuid.uuid4().hex for _ in range(count)]
    began = time.perf_counter()
    for order in orders:
        credit(order)
    return (time.perf_counter() - began) / count


def bare(sessions: sessionmaker[Session]) -> Trial:
    def credit(order: str) -> None:
        with sessions.begin() as session:
            session.execute(INSERT, {"order_id": order})

    return lambda count: timed(credit, count)


def kit(sessions: sessionmaker[Session], journal: Journal) -> Trial:
    @transaction(sessions, key="credit:{order}")
    def credit(session: Session, order: str) -> str:
        session.execute(INSERT, {"order_id": order})
        return order

    def trial(count: int) -> float:
        with journal.run(uuid.uuid4().hex):
            return timed(credit, count)

    return trial


def dbos(source: SQLAlchemyDatasource, level: str) -> Trial:
    @source.transaction(name=f"credit, {level}", isolation_level=level)
    def credit(order: str) -> str:
        source.sql_session().execute(INSERT, {"order_id": order})
        return order

    @DBOS.workflow(name=f"trial, {level}")
    def trial(count: int) -> float:
        return timed(credit, count)

    return trial


def main(quick: bool = False, journal: str = "postgresql") -> None:
    count, rounds = (3, 1) if quick else (200, 11)
    with Places() as places, ExitStack() as stack:
        folder = places.folder()
        folder.chmod(0o755)  # The server may run as another user.
        tempfile.tempdir, before = str(folder), tempfile.tempdir
        try:
            server = stack.enter_context(Postgres(fsync="on"))
        finally:
            tempfile.tempdir = before
        url = server.url()
        server.sql("CREATE TABLE credits (order_id text)", url)
        ours = stack.enter_context(Journal(url if journal == "postgresql" else f"sqlite:///{folder}/j.db", create=True))
        DBOS(config={"name": "benchmark", "system_database_url": url, "log_level": "ERROR"})
        source = SQLAlchemyDatasource.create(url)
        trials: dict[tuple[str, str], Trial] = {}
        for level in LEVELS:
            engine = sqlalchemy.create_engine(url.replace(":", "+psycopg:", 1), isolation_level=level)
            stack.callback(engine.dispose)
            trials[level, "A bare transaction"] = bare(sessionmaker(engine))
            trials[level, OURS] = kit(sessionmaker(engine), ours)
            trials[level, THEIRS] = dbos(source, level)
        DBOS.launch()
        stack.callback(DBOS.destroy)

        times: dict[tuple[str, str], list[float]] = {name: [] for name in trials}
        for _ in range(1 + rounds):
            for name, trial in trials.items():
                times[name].append(trial(count))
        assert server.sql("SELECT count(*) FROM credits", url) == [((1 + rounds) * count * len(trials),)]

    usual = {name: median(each[1:]) for name, each in times.items()}  # The first round warms up.
    lines = [
        [name, level, duration(each), figure(each / usual[level, THEIRS])] for (level, name), each in usual.items()
    ]
    print(table(["System", "Isolation", "A transaction", "Over DBOS's"], lines))
    is_met = all(usual[level, OURS] <= usual[level, THEIRS] for level in LEVELS)
    print(f"\nThe target, no slower than DBOS, is {'met' if is_met else '**missed**'} with the journal on {journal}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="tiny sizes, which show only that it works")
    parser.add_argument("--journal", choices=["postgresql", "sqlite"], default="postgresql")
    main(**vars(parser.parse_args()))
