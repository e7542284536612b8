"""The process in which one system does one workload at one size, a round whenever it is told to."""

from __future__ import annotations

import gc
import multiprocessing
import os
import pkgutil
import sys
import traceback
from array import array
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import count
from multiprocessing.connection import Connection
from typing import Any

from benchmarks import work
from benchmarks.contenders import Contender
from benchmarks.watch import forget_peak, memory, watch

WARM_UP = 3


@dataclass
class Round:
    seconds: float
    samples: array[float]
    facts: dict[str, float]


def serve(pipe: Connection, contender: Contender, place: str, workload: str, size: int, warm: bool) -> None:
    """Send `None` when ready, then a `Round` for each request. A failure is sent as its text."""
    os.setsid()  # So that it can be ended with its children.
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    try:
        make = partial(pkgutil.resolve_name(f"benchmarks.systems.{contender.system}"), place, **contender.options)
        play = partial(_crowd, make) if workload == "processes" else _ready(make, workload, warm)
        pipe.send(None)
        for number in count():
            pipe.recv()
            pipe.send(play(f"{os.getpid()}-{number}", size))
    except Exception as error:
        traceback.print_exc()
        pipe.send(f"{type(error).__name__}: {error}")
    finally:
        os._exit(1)  # Some systems leave threads that would keep an orphan alive.


def _ready(make: Callable[[], Any], workload: str, warm: bool) -> Callable[[str, int], Round]:
    system = make()
    perform = getattr(system, workload)
    if warm:
        if workload == "replay":
            system.record("", WARM_UP)
            watch.reset()
        perform(f"{os.getpid()}-warm", WARM_UP)
    gc.collect()
    idle, _ = memory()

    def play(name: str, size: int) -> Round:
        watch.reset()
        gc.collect()
        forget_peak()
        perform(name, size)
        _, peak = memory()
        facts = {"peak": peak, "growth": max(0, peak - idle)}
        if "peak" in watch.facts:
            facts.clear()
        return Round(watch.seconds, watch.samples(), facts | watch.facts)

    return play


def _crowd(make: Callable[[], Any], name: str, size: int) -> Round:
    """Several processes share the steps. They open the journal one by one, and start together."""
    context = multiprocessing.get_context("fork")
    start, pipes = context.Event(), []

    def member(pipe: Connection) -> None:
        play = _ready(make, "steps", warm=True)
        gc.freeze()  # Or the collection before the round would scatter the starts.
        pipe.send(None)
        start.wait()
        done = play(f"{os.getpid()}-{name}", size // work.PROCESSES)
        pipe.send((watch.began, watch.began + watch.seconds, done))
        os._exit(0)

    for _ in range(work.PROCESSES):
        ours, theirs = context.Pipe()
        context.Process(target=member, args=[theirs]).start()
        theirs.close()
        ours.recv()
        pipes.append(ours)
    start.set()
    began, ended, rounds = zip(*(pipe.recv() for pipe in pipes), strict=True)
    samples = sum((one.samples for one in rounds), array("d"))
    return Round(max(ended) - min(began), samples, max((one.facts for one in rounds), key=lambda facts: facts["peak"]))
