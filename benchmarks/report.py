"""Results as Markdown, for the terminal and for the places that docs/performance.md and README.md mark."""

from __future__ import annotations

import os
import platform
import re
import sqlite3
import subprocess
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import date
from importlib import metadata
from pathlib import Path
from typing import Any

from benchmarks.places import require
from benchmarks.rounds import Row
from benchmarks.sections import SECTIONS
from benchmarks.targets import TARGETS, Absent, Rows, Target

Result = dict[str, Any]
"""Of one section: its `machine`, the `seconds` it took, and its `rows`, its `text` or its `error`."""
_PACKAGES = ("durable-kit", "pymongo", "dbos", "langgraph", "langgraph-checkpoint-sqlite", "temporalio", "openai")


def figure(amount: float) -> str:
    return f"{amount:,.0f}" if abs(amount) >= 99.95 else f"{amount:#.3g}" if abs(amount) >= 1 else f"{amount:.2f}"


def duration(seconds: float) -> str:
    return _scaled(seconds * 1e9, ("ns", "µs", "ms", "s"))


def size(count: float) -> str:
    return _scaled(count, ("B", "kB", "MB", "GB")) if count else "0"


def _scaled(amount: float, units: Sequence[str]) -> str:
    power = sum(abs(amount) >= 1000**power for power in range(1, len(units)))
    return f"{figure(amount / 1000**power)} {units[power]}"


_COLUMNS: dict[str, tuple[str, Callable[[float], str]]] = {
    "each": ("Each", duration),
    "median": ("Median", duration),
    "p99": ("p99", duration),
    "stored": ("Stored", size),
    "overhead": ("Stored / results", figure),
    "held": ("Journal", size),
    "peak": ("Peak memory", size),
    "growth": ("Over idle", size),
    "trips": ("Round trips for each", figure),
    "flushes": ("Flushes for each", figure),
    "connections": ("Connections", figure),
}


def section(name: str, result: Result) -> str:
    if "rows" not in result:
        return result.get("text") or f"Failed: {result['error']}"
    about = SECTIONS[name]
    lines = [_cells(row, about.columns) for row in result["rows"]]
    shown = table(["System", about.unit, "Rounds", *(_COLUMNS[one][0] for one in about.columns)], lines)
    failures = [f"Failed: {row['system']}: {row['error'][:300]}" for row in result["rows"] if "error" in row]
    return "\n\n".join(filter(None, [shown, about.note, *failures]))


def _cells(row: Row, columns: Sequence[str]) -> list[str]:
    if "results" in row:
        row = row | {"overhead": row["stored"] / row["results"]}
    figures = ["" if row.get(column) is None else _COLUMNS[column][1](row[column]) for column in columns]
    label = ": ".join(filter(None, [row["system"], row["variant"]]))
    return [label, f"{row['size']:,}", str(row.get("rounds", "failed")), *figures]


def targets(results: dict[str, Result], among: Iterable[Target] = TARGETS) -> str:
    lines = []
    for target in among:
        if target.section in results:
            try:
                ratio = target.ratio(Rows(results[target.section].get("rows", [])))
                measured, verdict = figure(ratio), "met" if target.is_met_by(ratio) else "**missed**"
            except Absent:
                measured, verdict = "", "not measured"
            limit = f"at {'least' if target.at_least else 'most'} {target.limit:.3g}"
            lines.append([target.measure, measured, limit, verdict])
    return table(["Measure", "Ratio", "Target", "Result"], lines) if lines else ""


def table(head: list[str], lines: Iterable[list[str]]) -> str:
    rule = ["---", *["--:"] * (len(head) - 1)]
    return "\n".join(f"| {' | '.join(line)} |" for line in [head, rule, *lines])


def machine() -> str:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    disk = subprocess.check_output(["df", "--output=fstype", Path(__file__).parent], text=True).split()[-1]
    versions = [f"Python {platform.python_version()}", f"SQLite {sqlite3.sqlite_version}"]
    for label, name, before in [
        ("MongoDB", "mongod", "db version v"),
        ("PostgreSQL", "postgres", r"\) "),
        ("Temporal server", "temporal", "Server "),
    ]:
        with suppress(FileNotFoundError):
            said = subprocess.check_output([require(name), "--version"], text=True)
            versions += [f"{label} {version}" for version in re.findall(before + r"([\d.]+)", said)]
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions.append(f"{package} {metadata.version(package)}")
    return (
        f"Measured on {date.today()}, on {len(os.sched_getaffinity(0))} cores of "
        f"{processor[1] if processor else platform.machine()} with {memory / 2**30:.0f} GiB, Linux and {disk}. "
        f"{', '.join(versions)}."
    )


def rewritten(page: str, results: dict[str, Result], chart: str) -> str:
    """The page with these results between its markers. The targets and the chart need every usual section."""
    blocks = {name: section(name, result) for name, result in results.items()}
    if SECTIONS.keys() <= results.keys():
        headlines = targets(results, [target for target in TARGETS if target.is_headline])
        blocks["headlines"] = f"![A step, an effect and an agent's turn in each system]({chart})\n\n{headlines}"
        blocks["targets"] = targets(results, [target for target in TARGETS if not target.is_headline])
        blocks["machine"] = results["steps"]["machine"]
    for name, result in results.items():
        if result["machine"] != blocks.get("machine"):
            blocks[name] += f"\n\n{result['machine']}"

    def fill(found: re.Match[str]) -> str:
        return f"{found[1]}\n\n{blocks[found[2]]}\n\n{found[3]}" if found[2] in blocks else found[0]

    return re.sub(r"(<!-- figures: ([\w-]+) -->).*?(<!-- end -->)", fill, page, flags=re.DOTALL)
