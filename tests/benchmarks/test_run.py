import json
import subprocess
import sys
from pathlib import Path

from benchmarks import report
from benchmarks.contenders import INSERT, SQLITE
from benchmarks.rounds import Entry, compare
from benchmarks.sections import PROGRAMS, SECTIONS

ROOT = Path(__file__).resolve().parents[2]


def test_the_command_measures_the_kit_and_its_figures_fit_the_page(tmp_path):
    saved, names = tmp_path / "results.json", ["steps", "effects", "replay", "waiting"]
    command = [sys.executable, "-m", "benchmarks", *names, "--quick", "--only", "sqlite", "--json", saved]
    printed = subprocess.check_output(command, cwd=ROOT, text=True)

    results = json.loads(saved.read_text())
    assert list(results) == names
    assert all(row["rounds"] and row["peak"] for result in results.values() for row in result["rows"])
    verdicts = {line.split(" | ")[0][2:]: line.split(" | ")[-1][:-2] for line in printed.splitlines()}
    assert verdicts["A step, over a raw insert"] in ("met", "**missed**")
    assert verdicts["The fastest peer's step, over a step"] == "not measured"

    manual, page = (ROOT / "docs" / "performance.md").read_text(), (ROOT / "benchmarks" / "README.md").read_text()
    assert all(f"<!-- figures: {name} -->" in manual for name in ["headlines", "machine"])
    assert all(f"<!-- figures: {name} -->" in page for name in [*SECTIONS, *PROGRAMS, "targets"])
    written = report.rewritten(page, results, "chart.png")
    assert all(report.section(name, results[name]) in written for name in names)
    assert report.rewritten(written, results, "chart.png") == written


def test_an_entry_that_fails_costs_the_others_nothing():
    never_recorded, sound = compare([Entry(SQLITE, "replay", 4), Entry(INSERT, "steps", 4)], rounds=1)

    assert "should have been replayed" in never_recorded["error"]
    assert sound["rounds"] == 1
