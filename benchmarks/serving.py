"""Serving from a web app, on SQLite and beside DBOS: wake-ups, an idle worker, the loop's lag and followers.

    python -m benchmarks.serving [--quick]

Each trial has a process and a journal of its own. Times cross processes on the monotonic clock, which they share.
"""

from __future__ import annotations

import asyncio
import importlib
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median, quantiles
from typing import Any

from benchmarks.report import duration, figure, table

ROOT = Path(__file__).resolve().parents[1]
FEW = 10
"""The runs that get the signals, in turn. They are among the idle ones."""
TICK = 0.01


@dataclass(frozen=True)
class Sizes:
    idle: int = 100_000
    idle_in_dbos: int = 1000
    signals: int = 80
    quiet_seconds: float = 10
    crowd: int = 1000
    model_calls: int = 3
    followers: int = 100
    chunks: int = 20


QUICK = Sizes(idle=30, idle_in_dbos=12, signals=3, quiet_seconds=0.3, crowd=5, model_calls=1, followers=3, chunks=2)


# Trials


async def send(system: Any, count: int) -> None:
    """At random moments, so that the signals do not fall in step with anyone's polling."""
    for number in range(count):
        await asyncio.sleep(random.uniform(0.05, 0.25))
        await system.signal(f"chat-{number % FEW}", time.monotonic())


async def waiting(system: Any, idle: int, signals: int, quiet_seconds: float) -> dict[str, float]:
    async def median_wake(count: int) -> float:
        return median([await system.wakes.get() for _ in range(count)])

    found = {}
    async with system.serving(waiting=[f"chat-{number}" for number in range(FEW)], idle=idle - FEW):
        if signals:
            sender = await asyncio.create_subprocess_exec(*command(system.name, system.place, send, signals), cwd=ROOT)
            assert await sender.wait() == 0
            found["across"] = await median_wake(signals)
            await send(system, signals // 2)
            found["inside"] = await median_wake(signals // 2)
        if quiet_seconds:
            await asyncio.sleep(quiet_seconds / 5)
            cpu, began = time.process_time(), time.monotonic()
            await asyncio.sleep(quiet_seconds)
            found["cpu"] = (time.process_time() - cpu) / (time.monotonic() - began)
    return found


async def crowd(system: Any, runs: int, calls: int) -> dict[str, float]:
    async def run_all() -> None:
        await asyncio.gather(*(system.start_agent(f"agent-{number}", calls) for number in range(runs)))
        for _ in range(runs):
            await system.finished.get()

    async with system.serving():
        began, lags, running = time.monotonic(), [], asyncio.create_task(run_all())
        while not running.done():
            due = time.monotonic() + TICK
            await asyncio.sleep(TICK)
            lags.append(time.monotonic() - due)
        await running
        return {"lag": quantiles(lags, n=100, method="inclusive")[-1], "all": time.monotonic() - began}


async def following(system: Any, followers: int, chunks: int) -> dict[str, float]:
    async def reads_of(count: int) -> int:
        name, before = f"speech-{count}", system.reads
        await system.start_speech(name, chunks)
        heard = await asyncio.gather(*(system.follow(name) for _ in range(count)))
        assert heard == [list(range(chunks))] * count
        return system.reads - before

    async with system.serving():
        return {"one": await reads_of(1), "many": await reads_of(followers)}


def command(system: str, place: str, trial: Any, *sizes: float) -> list[str]:
    program = "import sys; from benchmarks.serving import in_child; in_child(*sys.argv[1:])"
    return [sys.executable, "-c", program, system, place, trial.__name__, json.dumps(sizes)]


def in_child(name: str, place: str, trial: str, sizes: str) -> None:
    async def run() -> None:
        system = importlib.import_module(f"benchmarks.systems.{name}_serving").System(place)
        if found := await globals()[trial](system, *json.loads(sizes)):
            print(json.dumps(found), flush=True)
        os._exit(0)  # DBOS would wait for its waiting workflows.

    asyncio.run(run())


def measure(system: str, trial: Any, *sizes: float) -> dict[str, float]:
    (ROOT / ".durable").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=ROOT / ".durable") as place:
        printed = subprocess.check_output(command(system, place, trial, *sizes), cwd=ROOT, text=True, timeout=150)
    return json.loads(printed.splitlines()[-1])


# The report


def main(sizes: Sizes = Sizes()) -> None:
    few = measure("kit", waiting, FEW, sizes.signals, 0)
    many = measure("kit", waiting, sizes.idle, sizes.signals, sizes.quiet_seconds)
    dbos = measure("dbos", waiting, FEW, sizes.signals, 0)
    dbos_idle = measure("dbos", waiting, sizes.idle_in_dbos, 0, sizes.quiet_seconds)
    crowds = [measure(system, crowd, sizes.crowd, sizes.model_calls) for system in ("kit", "dbos")]
    reads = [measure(system, following, sizes.followers, sizes.chunks) for system in ("kit", "dbos")]

    idle, dbos_cpu = f"{sizes.idle:,} idle runs", f"{dbos_idle['cpu']:.1%} with {sizes.idle_in_dbos:,}"
    figures = [
        [f"Signal to next step, across processes, {FEW} idle runs", duration(few["across"]), duration(dbos["across"])],
        [f"The same with {idle}", duration(many["across"]), ""],
        [f"Signal to next step, in one process, {FEW} idle runs", duration(few["inside"]), duration(dbos["inside"])],
        [f"The same with {idle}", duration(many["inside"]), ""],
        [f"An idle worker's share of a core, {idle}", f"{many['cpu']:.1%}", dbos_cpu],
        [f"{sizes.crowd:,} runs at once: the loop's p99 lag", *(duration(each["lag"]) for each in crowds)],
        [f"{sizes.crowd:,} runs at once: until all have ended", *(duration(each["all"]) for each in crowds)],
        [f"Store reads for {sizes.chunks} chunks, 1 follower", *(f"{each['one']:,}" for each in reads)],
        [f"The same with {sizes.followers} followers", *(f"{each['many']:,}" for each in reads)],
    ]
    targets = [
        (f"A wake-up across processes with {idle}, over that with {FEW}", many["across"] / few["across"], 1.5),
        (f"The same, over DBOS's with {FEW}", many["across"] / dbos["across"], 0.25),
        ("A wake-up in one process, over one across processes, which polls", many["inside"] / many["across"], 0.5),
        ("An idle worker's CPU, in percent of a core", 100 * many["cpu"], 2),
        ("The loop's p99 lag, over that under DBOS", crowds[0]["lag"] / crowds[1]["lag"], 1),
        (f"The reads of {sizes.followers} followers, over those of one", reads[0]["many"] / reads[0]["one"], 2),
    ]
    verdicts = [
        [what, figure(got), f"at most {limit}", "met" if got <= limit else "**missed**"] for what, got, limit in targets
    ]
    print(table(["Measure", "durable", "DBOS"], figures), end="\n\n")
    print(table(["Measure", "Figure", "Target", "Result"], verdicts))


if __name__ == "__main__":
    main(QUICK if "--quick" in sys.argv else Sizes())
