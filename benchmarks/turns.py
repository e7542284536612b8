"""Compares what recorders add to a turn of an agent, each over its own bare framework."""

import argparse
import statistics
import tempfile
from pathlib import Path

from benchmarks.report import duration, figure, size, table

YARDSTICK = "LangGraph's checkpointer"


def measure(contender, turns):
    """Seconds a turn, and the bytes left on disk."""
    with tempfile.TemporaryDirectory() as folder:
        seconds = contender(turns, Path(folder) / "store.db")
        return seconds / turns, sum(path.stat().st_size for path in Path(folder).iterdir() if path.is_file())


def compare(pairs, turns, rounds, yardstick):
    """A table's line for each recorder. `pairs` gives its name, then a contender without it and one with it."""
    contenders = list(dict.fromkeys(each for pair in pairs.values() for each in pair))
    times, sizes = {each: [] for each in contenders}, {}
    for number in range(rounds):
        start = number % len(contenders)
        for each in contenders[start:] + contenders[:start]:
            took, sizes[each] = measure(each, turns)
            times[each].append(took)
    added = {
        name: statistics.median(took - without for took, without in zip(times[recorded], times[bare], strict=True))
        for name, (bare, recorded) in pairs.items()
    }
    for name, (bare, recorded) in pairs.items():
        costs = [duration(statistics.median(times[bare])), duration(added[name])]
        yield [name, str(turns), *costs, figure(added[name] / added[yardstick]), size(sizes[recorded])]


def report(pairs, turns=200, rounds=5, yardstick=YARDSTICK):
    """Print the figures for a short run, and for half of `turns` and all of them."""
    list(compare(pairs, 3, 1, yardstick))  # Loads what is imported lazily.
    lengths = (10, 8 * rounds), (turns // 2, rounds), (turns, rounds)
    lines = [line for length, repeats in lengths for line in compare(pairs, length, repeats, yardstick)]
    whose = "the checkpointer's" if yardstick == YARDSTICK else f"{yardstick}'s"
    print(table(["Recorder", "Turns", "A bare turn", "Added", f"Added, over {whose}", "Stored"], lines))


def sizes_asked(about):
    parser = argparse.ArgumentParser(description=about.splitlines()[0])
    parser.add_argument("--turns", type=int, default=argparse.SUPPRESS)
    parser.add_argument("--rounds", type=int, default=argparse.SUPPRESS)
    return vars(parser.parse_args())
