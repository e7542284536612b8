"""Measuring entries side by side: each in a process of its own, and one at a time, in alternating rounds."""

from __future__ import annotations

import multiprocessing
import os
import re
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from statistics import mean, median
from typing import Any

from benchmarks import worker
from benchmarks.contenders import Contender
from benchmarks.places import Place, Places, require

Row = dict[str, Any]
_PATIENCE = 300


@dataclass(frozen=True)
class Entry:
    contender: Contender
    workload: str
    size: int
    """How many calls a round makes."""
    variant: str = ""
    """What tells it from the contender's other entries, besides its size."""
    allowance: float = 1.5
    """It gets as many rounds as fit in these seconds, and at least one."""
    before: tuple[str, int] | None = None
    """A workload and its size, done first and in another process. A contender's entries with the same share it."""
    whole: bool = False
    """A round is one call, whatever its size."""
    traced: bool = False
    """Count flushes. That slows it, so its times mean nothing."""


class Player:
    def __init__(self, entry: Entry) -> None:
        self.entry = entry
        self.rounds: list[worker.Round] = []
        self.error = ""
        self.spent = 0.0

    def start(self, place: Place, warm: bool) -> None:
        self.place, entry = place, self.entry
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        arguments = (theirs, entry.contender, place.address, entry.workload, entry.size, warm)
        self._process = context.Process(target=worker.serve, args=arguments)
        self._process.start()
        theirs.close()

    def close(self) -> None:
        if self._process.exitcode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.kill()
        self._process.join()

    def receive(self) -> worker.Round | None:
        if self.error:
            return None
        try:
            answer = self._pipe.recv() if self._pipe.poll(_PATIENCE) else f"No answer in {_PATIENCE} seconds."
        except (EOFError, ConnectionError):
            answer = "Its process died."
        if isinstance(answer, str):
            self.error = answer
            self.close()
            return None
        return answer

    def play(self, places: Places) -> None:
        began, before = time.monotonic(), self.place.stored()
        with _flushes(places, self._process.pid, self.place.server) if self.entry.traced else nullcontext({}) as traced:
            with suppress(ConnectionError):
                self._pipe.send(None)
            done = self.receive()
        if done:
            done.facts |= {"held": before, "stored": self.place.stored() - before}
            done.facts |= {fact: amount / self.entry.size for fact, amount in traced.items()}
            self.rounds.append(done)
        self.spent += time.monotonic() - began

    def is_due(self, number: int, rounds: int) -> bool:
        """One that cannot afford every round has its own spread over them."""
        if self.error or not self.rounds:
            return not self.error
        affordable = int(self.entry.allowance * len(self.rounds) / self.spent)
        return len(self.rounds) * rounds <= number * affordable

    def row(self) -> Row:
        entry, rounds = self.entry, self.rounds
        row = {"system": entry.contender.label, "variant": entry.variant, "size": entry.size}
        if self.error:
            return row | {"error": self.error}
        each = [one.seconds / (1 if entry.whole else entry.size) for one in rounds]
        samples = sorted(sample for one in rounds for sample in one.samples)
        facts = {fact: [one.facts[fact] for one in rounds] for fact in rounds[0].facts}
        return row | {
            "rounds": len(rounds),
            "each": median(each),
            "each_by_round": each,
            "median": median(samples) if samples else None,
            "p99": samples[len(samples) * 99 // 100] if len(samples) >= 90 else None,
            **{fact: (max if fact in ("peak", "growth") else mean)(amounts) for fact, amounts in facts.items()},
        }


def compare(entries: Sequence[Entry], rounds: int) -> list[Row]:
    with Places() as places, ExitStack() as processes:

        def start(entry: Entry, source: Player | None = None, *, warm: bool = True) -> Player:
            player = Player(entry)
            if source and source.error:
                player.error = source.error
                return player
            try:
                place = source.place if source else places.new(entry.contender)
            except (OSError, RuntimeError) as error:  # A missing server costs only the entries that need it.
                player.error = str(error)
                return player
            player.start(place, warm)
            processes.callback(player.close)
            return player

        prepared: dict[object, Player] = {}
        for entry in entries:
            if entry.before and (key := (entry.contender.label, entry.before)) not in prepared:
                prepared[key] = start(Entry(entry.contender, *entry.before), warm=False)
        for player in prepared.values():
            player.receive()
            if not player.error:
                player.play(places)
                player.close()

        players = [start(entry, prepared.get((entry.contender.label, entry.before))) for entry in entries]
        for player in players:
            player.receive()
        for number in range(rounds):
            for player in players[:: -1 if number % 2 else 1]:
                if player.is_due(number, rounds):
                    player.play(places)
        return [player.row() for player in players]


@contextmanager
def _flushes(places: Places, *processes: int | None) -> Iterator[dict[str, int]]:
    log, counted = places.folder() / "trace", {}
    # PostgreSQL flushes in children that it already has.
    children = [Path(f"/proc/{pid}/task/{pid}/children").read_text().split() for pid in processes if pid]
    attach = [f"--attach={pid}" for pid in chain(processes, *children) if pid]
    command = [require("strace"), "--follow-forks", "--trace=fsync,fdatasync", f"--output={log}", *attach]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as strace:
        try:
            for _ in attach:
                if "attached" not in (said := strace.stderr.readline()):
                    raise PermissionError(f"strace cannot attach, which may need root: {said}")
            yield counted
        finally:
            strace.terminate()
            strace.communicate()
    counted["flushes"] = len(re.findall(r"sync\(", log.read_text()))
