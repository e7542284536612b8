"""A local fleet's rate, its cost over a bare Celery task, and the time from a kill to the resume.

python -m benchmarks.fleet
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from functools import cache, partial
from statistics import median
from typing import Any

import pymongo
import redis
from celery import shared_task, signals

from durable import Journal, durable_step, side_effect, wait_for_signal, workflow
from examples.fleet.local import LocalFleet

CONCURRENCY, LEASE, RECOVER_EVERY = 2, 5, 2
WAITS, WAIT = 5, 0.1
RUNS_PER_PROCESS = 12
STEPS, EFFECTS, OPEN_RUNS = 200, 20, 100


@durable_step
def step(number: int, wait: float) -> str:
    time.sleep(wait)
    return "x" * 200


@side_effect(key="{name}:{number}")
def effect(name: str, number: int, wait: float) -> None:
    time.sleep(wait)


@workflow(id="{name}")
def agent(name: str, steps: int, effects: int, wait: float = 0) -> None:
    for number in range(steps):
        step(number, wait)
    for number in range(effects):
        effect(name, number, wait)


@workflow(id="{name}")
def victim(name: str) -> None:
    broker().rpush(name, os.getpgrp())
    broker().blpop([f"{name}:go"], 60)


@workflow(id="{name}")
def waiter(name: str) -> None:
    wait_for_signal("never")


@shared_task(name="bare", acks_late=True, ignore_result=True)
def bare(name: str) -> str:
    return "succeeded"


WORKFLOWS = [agent, victim, waiter]


@cache
def broker() -> redis.Redis:
    return redis.Redis.from_url(os.environ["FLEET_BROKER_URL"], socket_timeout=None)


@signals.task_postrun.connect
def say_done(args: list[str], retval: object, **_: object) -> None:
    """Both kinds of task are timed to this point, and nothing polls the journal meanwhile."""
    if retval in ("succeeded", "suspended") and "FLEET_HOST" in os.environ:
        broker().rpush(f"done:{args[0]}", 1)


def take(key: str) -> bytes:
    found: Any = broker().blpop([key], 60)
    if found is None:
        raise TimeoutError(f"No worker wrote to {key}.")
    return bytes(found[1])


def rate(local: LocalFleet) -> float:
    """Runs a second, from the first submit to the last end."""
    workers = len(local.workers)
    names = [f"rate-{workers}-{number}" for number in range(workers * CONCURRENCY * RUNS_PER_PROCESS)]
    began = time.perf_counter()
    for name in names:
        local.fleet.submit(agent, name, WAITS - 1, 1, WAIT)
    for name in names:
        take(f"done:{name}")
    return len(names) / (time.perf_counter() - began)


def kill_to_resume(local: LocalFleet) -> float:
    """It leaves the fleet one worker short."""
    name = f"victim-{len(local.workers)}"
    local.fleet.submit(victim, name)
    group = int(take(name))
    began = time.perf_counter()
    local.kill(next(worker for worker in local.workers if worker.pid == group))
    take(name)
    took = time.perf_counter() - began
    broker().rpush(f"{name}:go", 1)
    take(f"done:{name}")
    return took


def latency(send: Callable[[str], object], label: str, times: int) -> float:
    """The median milliseconds from sending one task to its end."""
    taken = []
    for number in range(times):
        began = time.perf_counter()
        send(f"{label}-{number}")
        take(f"done:{label}-{number}")
        taken.append(time.perf_counter() - began)
    return 1000 * median(taken)


def costs(local: LocalFleet, label: str, times: int, steps: int, effects: int) -> dict[str, float]:
    """Of one run: its latency, and what it takes of the primary."""

    def used() -> dict[str, float]:
        process = database.command("serverStatus")["extra_info"]
        stored = database.command("collStats", "durable_lines")
        cpu = (process["user_time_us"] + process["system_time_us"]) / 1000
        return {"cpu": cpu, "documents": stored["count"], "bytes": stored["size"]}

    with pymongo.MongoClient[Any](local.database.url) as client:
        database = client.get_default_database()
        before = used()
        ms = latency(partial(local.fleet.submit, agent, steps=steps, effects=effects), label, times)
        return {"ms": ms} | {what: (amount - before[what]) / times for what, amount in used().items()}


def look(local: LocalFleet) -> float:
    """The milliseconds that the periodic task spends on each waiting run."""
    for number in range(OPEN_RUNS):
        local.fleet.submit(waiter, f"waiter-{number}")
    for number in range(OPEN_RUNS):
        take(f"done:waiter-{number}")
    with Journal(local.database.url, create=False) as journal:
        began = time.perf_counter()
        journal.ready()
        return 1000 * (time.perf_counter() - began) / OPEN_RUNS


def main() -> None:
    with LocalFleet(
        "benchmarks.fleet", workers=4, concurrency=CONCURRENCY, lease=LEASE, recover_every=RECOVER_EVERY
    ) as local:
        os.environ["FLEET_BROKER_URL"] = local.broker.url
        broker.cache_clear()
        latency(partial(local.fleet.submit, agent, steps=1, effects=1), "warm", 24)
        rates, resumes = {}, []
        for workers in (4, 2, 1):
            while len(local.workers) > workers:
                resumes.append(kill_to_resume(local))
            rates[workers] = rate(local)
        plain = latency(lambda name: local.fleet.app.send_task("bare", [name]), "bare", 100)
        empty = costs(local, "empty", 60, 0, 0)
        longer = {
            "A step": (STEPS, costs(local, "steps", 5, STEPS, 0)),
            "An effect": (EFFECTS, costs(local, "effects", 5, 0, EFFECTS)),
        }
        looking = look(local)

    def described(cost: dict[str, float]) -> str:
        return (
            f"{cost['ms']:.2f} ms; on the primary {cost['cpu']:.2f} ms of CPU, "
            f"{cost['documents']:.0f} documents, {cost['bytes']:.0f} bytes"
        ).replace(" 1 documents", " 1 document")

    rows = {
        f"Runs a second, {n} worker{'s' * (n > 1)}": f"{rates[n]:.1f} ({rates[n] / rates[1]:.2f}x)" for n in (1, 2, 4)
    }
    rows["A bare Celery task"] = f"{plain:.2f} ms"
    rows["An empty run"] = described(empty)
    rows["An empty run, over a bare task"] = f"+{empty['ms'] - plain:.1f} ms ({empty['ms'] / plain:.1f}x)"
    for what, (count, cost) in longer.items():
        rows[what] = described({part: (amount - empty[part]) / count for part, amount in cost.items()})
    rows["The periodic task, for each open run"] = f"{looking:.2f} ms"
    rows["From a kill to the resume"] = f"{median(resumes):.1f} s ({min(resumes):.1f} to {max(resumes):.1f})"
    print("| Measure | Result |\n|---|---|")
    for measure, result in rows.items():
        print(f"| {measure} | {result} |")


if __name__ == "__main__":
    main()
