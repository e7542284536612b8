"""How the audit and the list of approvals scale, on SQLite: each query in a large journal over the same in a small one.

Run it with `python -m benchmarks.audit [ENTRIES APPROVALS]`. Both journals have the same real day, amid the others.
"""

import statistics
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import suppress

from msgspec import structs

import durable
from benchmarks.console import attempt, refund
from benchmarks.report import duration, figure, table
from durable._format.lines import decode
from durable._journal.audit import format_1, logs

SMALL, LARGE = (2000, 100), (1_000_000, 10_000)
IN_A_DAY, IN_THE_REAL_DAY, ROUNDS = 1000, 200, 21
QUERIES = {
    "A day's 200 entries": lambda journal: journal.audit(since="today", until="today"),
    "The same, by their person": lambda journal: journal.audit(by="maria"),
    "A run's entries": lambda journal: journal.audit(run_id="decided-7"),
    "The newest 50 entries": lambda journal: journal.audit(limit=50),
    "The first 50 pending approvals": lambda journal: journal.approvals(limit=50),
}


class Noon(durable.Clock):
    """It stays within one day, however long the filling takes."""

    ticks = 0

    def time(self):
        self.ticks += 1
        return 1_800_014_400 + self.ticks / 1000


def build(path, entries, approvals):
    journal = durable.Journal(f"sqlite:///{path}", clock=Noon())
    for number in range(IN_THE_REAL_DAY):
        attempt(journal, f"decided-{number}", refund, 250)
        journal.approve(journal.approvals()[0].id, by="maria")
    store = journal._backend.store
    real = decode(store.read(logs.of_run("decided-0"))[0])
    with store.bulk():
        for day in range(entries // IN_A_DAY):
            add_day(store, real, real.at + (day // 2 + 1) * (86400 if day % 2 else -86400))
        for number in range(approvals):
            with suppress(durable.Suspended), journal.run(f"waiting-{number}"):
                refund(f"waiting-{number}", 250)
    return journal


def add_day(store, real, at):
    """Copies of a real entry, by ten people. They share its proof, so that each is checked as it is."""
    by_log = defaultdict(list)
    for number in range(IN_A_DAY):
        entry = structs.replace(real, at=at + number, by=f"person {number % 10}", run=f"{at}-{number // 4}")
        for name in logs.logs_of(entry):
            by_log[name].append(entry)
    format_1._add(store, by_log)


def seconds_for(query, journal):
    began = time.perf_counter()
    assert query(journal)
    return time.perf_counter() - began


def main():
    sizes = tuple(map(int, sys.argv[1:])) or LARGE
    with (
        tempfile.TemporaryDirectory() as folder,
        build(f"{folder}/small.db", *SMALL) as small,
        build(f"{folder}/large.db", *sizes) as large,
    ):
        lines = []
        for name, query in QUERIES.items():
            rounds = [[seconds_for(query, journal) for journal in (small, large)] for _ in range(ROUNDS)]
            few, many = (statistics.median(times) for times in zip(*rounds, strict=True))
            lines.append([name, duration(few), duration(many), figure(many / few)])
    heads = [f"{entries:,} entries, {approvals:,} pending" for entries, approvals in (SMALL, sizes)]
    print(table(["Query", *heads, "Ratio"], lines))


if __name__ == "__main__":
    main()
