import re
from pathlib import Path

TESTS = Path(__file__).parent


def test_every_test_that_the_guarantees_page_names_exists():
    page = (TESTS.parent / "docs" / "guarantees.md").read_text()
    rows = page.partition("## What holds")[2].partition("\n## ")[0].splitlines()
    named = [name for row in rows if row.startswith("|") for name in re.findall(r"`(\w+)`", row.split("|")[-2])]
    defined = " ".join(
        name for path in TESTS.rglob("test_*.py") for name in re.findall(r"def (test_\w+)", path.read_text())
    )
    assert len(named) > 10 and [name for name in named if name not in defined] == []
