"""Benchmarks this kit beside the raw write under each store, DBOS, LangGraph and Temporal."""

from __future__ import annotations

import argparse
import json
import os
import resource
import signal
import subprocess
import sys
import time
import traceback
from pathlib import Path

from benchmarks import report
from benchmarks.contenders import GROUPS
from benchmarks.rounds import compare
from benchmarks.sections import PROGRAMS, SECTIONS, shrunk

ROUNDS, QUICK_ROUNDS = 11, 2
TABLES = Path(__file__).resolve().with_name("README.md")
PAGE = TABLES.parents[1] / "docs" / "performance.md"
CHART = "images/performance.png"


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("benchmarks/run", description=__doc__)
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help=f"{', '.join(SECTIONS)}; if named, {', '.join(PROGRAMS)}")
    add("--quick", action="store_true", help="tiny sizes, which show only that it works")
    add("--only", action="append", choices=GROUPS, help="only these systems; may be repeated")
    add("--json", type=Path, metavar="FILE", help="save the results, after each section")
    add("--load", type=Path, metavar="FILE", help="start from saved results, and run only the sections that are named")
    add("--write", action="store_true", help="rewrite the figures of benchmarks/README.md and docs/performance.md")
    options = parser.parse_intermixed_args()
    if unknown := [name for name in options.sections if name not in SECTIONS | PROGRAMS]:
        parser.error(f"there is no section {unknown[0]!r}. Choose from {', '.join(SECTIONS | PROGRAMS)}.")
    if options.write and (options.quick or options.only):
        parser.error("--write takes whole sections at full size, so it cannot go with --quick or --only.")
    return options


def measure(name: str, options: argparse.Namespace) -> report.Result:
    if name in PROGRAMS:
        program = f"from benchmarks.{PROGRAMS[name]} import main; main()"
        return {"text": subprocess.check_output([sys.executable, "-c", program], text=True).strip()}
    entries = [entry for entry in SECTIONS[name].entries if entry.contender.group in (options.only or GROUPS)]
    rows = compare([*map(shrunk, entries)], QUICK_ROUNDS) if options.quick else compare(entries, ROUNDS)
    return {"rows": rows, "partial": bool(options.quick or options.only)}


def has_failed(result: report.Result) -> bool:
    return any("error" in part for part in [result, *result.get("rows", ())])


def write(results: dict[str, report.Result]) -> None:
    sound = {name: result for name, result in results.items() if not (has_failed(result) or result.get("partial"))}
    if SECTIONS.keys() <= sound.keys():
        from benchmarks.chart import draw

        (PAGE.parent / CHART).parent.mkdir(exist_ok=True)
        draw(sound, PAGE.parent / CHART)
    else:
        missing = ", ".join(name for name in SECTIONS if name not in sound)
        print(f"The targets and the chart are left as they were, for want of: {missing}.", file=sys.stderr)
    for page in (PAGE, TABLES):
        page.write_text(report.rewritten(page.read_text(), sound, CHART))


def main() -> int:
    options = parse()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers are stopped.
    _, files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (files, files))
    for name in list(os.environ):  # A developer's own settings could send traces or work elsewhere.
        if name.startswith(("DURABLE_", "DBOS", "LANGCHAIN_", "LANGSMITH_", "TEMPORAL_", "OTEL_", "OPENAI_")):
            del os.environ[name]
    results = json.loads(options.load.read_text()) if options.load else {}
    machine = report.machine()
    print(machine, "The sizes are tiny, so the figures mean nothing." * options.quick, flush=True)
    for name in options.sections or ([] if options.load else SECTIONS):
        began, load = time.monotonic(), os.getloadavg()[0]
        try:
            result = measure(name, options)
        except Exception as error:
            traceback.print_exc()
            result = {"error": f"{type(error).__name__}: {error}"}
        seconds = time.monotonic() - began
        results[name] = result | {"machine": machine, "seconds": seconds, "load": load}
        print(f"\n## {name} ({seconds:.0f} s, from a load of {load:.1f})\n\n{report.section(name, result)}", flush=True)
        if options.json:
            options.json.write_text(json.dumps(results, indent=1))
    if targets := report.targets(results):
        print(f"\n## targets\n\n{targets}")
    if options.write:
        write(results)
    return any(map(has_failed, results.values()))


if __name__ == "__main__":
    sys.exit(main())
