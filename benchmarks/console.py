"""How the console's first pages scale: the time at 100,000 runs over the time at 100, on SQLite.

Run it with `python -m benchmarks.console`. Both journals have the same work waiting in the inbox. A second table has
the inbox with 10,000 approvals waiting, over that with 100.
"""

import asyncio
import statistics
import tempfile
import time
from contextlib import suppress

from msgspec import structs

import durable
from benchmarks.report import duration, figure, table
from durable._format.lines import decode, to_line
from durable._journal import names
from durable.store import Append
from durable.web import create_app

SIZES = (100, 100_000)
PAGES = {"inbox": "/", "runs": "/runs"}
QUEUES = (100, 10_000)
ROUNDS = 50
APPROVALS, UNKNOWN = 10, 2


@durable.approval_gate(summary="Refund {amount} for {order}")
@durable.side_effect(key="refund:{order}")
def refund(order, amount):
    return "refunded"


@durable.side_effect(key="email:{order}")
def email(order):
    raise TimeoutError


def attempt(journal, run_id, function, *arguments):
    with suppress(durable.Suspended, TimeoutError), journal.run(run_id):
        function(run_id, *arguments)


def build(path, size):
    """One real run is approved and finished, and the others are copies of its streams: run, approval and key."""
    journal = durable.Journal(f"sqlite:///{path}")
    attempt(journal, "first", refund, 250)
    journal.approve(journal.approvals()[0].id)
    attempt(journal, "first", refund, 250)
    store = journal._backend.store
    streams = {
        listed.stream: store.read(listed.stream)
        for prefix in (names.RUN, names.APPROVAL, names.KEY)
        for listed in store.streams(prefix)
    }
    opened = decode(streams[names.RUN + "first"][0])
    copies = size - 1 - APPROVALS - UNKNOWN
    with store.bulk():
        for number in range(copies):
            at, appends = opened.at - copies + number, []
            for stream, lines in streams.items():
                name, first = f"{stream}-{number:06}", lines[0]
                tag = names.run_tag("succeeded", at) if stream.startswith(names.RUN) else None
                appends.append(Append(name, 0, to_line(structs.replace(opened, at=at)) if tag else first, tag=tag))
                appends += [Append(name, position, line) for position, line in enumerate(lines[1:], 1)]
            assert all(store.append_many(appends))
    for number in range(APPROVALS):
        attempt(journal, f"waiting-{number}", refund, 250)
    for number in range(UNKNOWN):
        attempt(journal, f"unknown-{number}", email)
    assert len(store.tagged(names.RUN)) == size
    return journal


def build_queue(url, size):
    """One real approval is parked, and the others are older copies of it."""
    journal = durable.Journal(url)
    attempt(journal, "waiting-9", refund, 250)
    store = journal._backend.store
    parked = decode(store.read(names.APPROVAL + journal.approvals()[0].id)[0])
    with store.bulk():
        for number in range(1, size):
            copy = structs.replace(parked, at=parked.at - number)
            tag = names.approval_tag(copy.at, copy.at + copy.lifetime)
            assert store.append(Append(f"{names.APPROVAL}{number:016x}", 0, to_line(copy), tag=tag))
    return journal


async def seconds_for(app, path):
    sent = []

    async def send(message):
        sent.append(message)

    scope = {"type": "http", "method": "GET", "path": path, "query_string": b"", "headers": [(b"host", b"localhost")]}
    began = time.perf_counter()
    await app(scope, asyncio.Future, send)
    took = time.perf_counter() - began
    assert sent[0]["status"] == 200 and b"waiting-9" in sent[1]["body"]
    return took


async def medians(apps, path):
    """The sizes take turns, so that other load on the machine falls on both alike."""
    rounds = [[await seconds_for(app, path) for app in apps] for _ in range(ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        build(f"{folder}/small.db", SIZES[0]) as small,
        build(f"{folder}/large.db", SIZES[1]) as large,
    ):
        apps = [create_app(journal, decider=lambda request: "benchmark") for journal in (small, large)]
        lines = []
        for page, path in PAGES.items():
            few, many = asyncio.run(medians(apps, path))
            lines.append([page, duration(few), duration(many), figure(many / few)])
        print(table(["Page", *(f"{count:,} runs" for count in SIZES), "Ratio"], lines))
    with (
        tempfile.TemporaryDirectory() as folder,
        build_queue(f"sqlite:///{folder}/small.db", QUEUES[0]) as small,
        build_queue(f"sqlite:///{folder}/large.db", QUEUES[1]) as large,
    ):
        apps = [create_app(journal, decider=lambda request: "benchmark") for journal in (small, large)]
        few, many = asyncio.run(medians(apps, "/"))
        heads = ["Page", *(f"{count:,} approvals" for count in QUEUES), "Ratio"]
        print("\n" + table(heads, [["inbox", duration(few), duration(many), figure(many / few)]]))


if __name__ == "__main__":
    main()
