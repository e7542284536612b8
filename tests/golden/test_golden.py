"""Journals that a release wrote open, whole, in this one. The saved files are never written again."""

import json
import subprocess
import sys

from durable import Journal
from durable._format.records import kinds
from tests.golden.journals import HERE, play, restore

WAITING = ["everything", "pending", "amended", "denied", "standing", "unknown", "settled", "quiet", "parent", "child"]
NEW_IN_FORMAT_2 = {"abandoned", "disowned", "upgrading", "upgraded", "pointer", "closed"}
NEW_IN_FORMAT_2 |= {"audited", "witnessed"}
NEW_IN_FORMAT_2 |= {"consented", "tightened"}
NEW_IN_FORMAT_2 |= {"balance"}
NEW_IN_FORMAT_2 |= {"counted", "behind"}


def test_format_1_opens_and_every_waiting_run_finishes_with_nothing_repeated(url, request):
    restore("v1", url, lambda: request.getfixturevalue("mongod"))
    with Journal(url, create=False) as journal:
        assert [(damage.stream, damage.accepted) for damage in journal.verify()] == [("run/pending", True)]
        assert all(journal.show(run.id).id for run in journal.runs())
    if url.startswith("mongodb:"):
        subprocess.run([sys.executable, "-m", "durable", "init", "--url", url], check=True, capture_output=True)
    resumed = play("v1", "resume", url)
    assert resumed.returncode == 0, resumed.stderr
    report = json.loads(resumed.stdout)
    assert report.pop("before") == dict.fromkeys([*WAITING, "submitted", "fork"], "suspended") | {
        "revoked": "succeeded",
        "failed": "failed",
        "cancelled": "cancelled",
        "killed": "interrupted",
        "by hand": "running",
    }
    assert report.pop("results") == {
        "everything": [1, 2],
        "pending": 1,
        "amended": 100,
        "denied": "too much",
        "standing": 2,
        "revoked": 1,
        "unknown": "found",
        "settled": "by hand",
        "quiet": None,
        "killed": "found",
        "parent": 3,
        "failed": 2,
        "cancelled": "RunCancelled",
        "submitted": "started",
    }
    assert report == {
        "check": [],
        "unknown": ["killed", "quiet", "unknown"],
        "fork": "suspended",
        "iteration": 3,
        "did": ["echo", "pay amended 100", "pay pending 1", "pay standing 2", "quiet"],
    }


def test_every_kind_of_record_is_in_a_golden_journal():
    """Format 2 has none until it is released. Its own kinds are those that the golden journals cannot hold yet."""
    lines = [line for path in HERE.glob("v*/journal/**/*.jsonl") for line in path.read_text().splitlines()]
    found = {json.loads(line)["t"] for line in lines if line != "damage"}
    assert found == {kind.__struct_config__.tag for kind in kinds()} - NEW_IN_FORMAT_2
