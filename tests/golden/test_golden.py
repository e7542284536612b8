"""Journals that a release wrote open, whole, in this one. The saved files are never written again."""

import json
import subprocess
import sys

from durable import Journal
from durable._format.records import kinds
from tests.golden.journals import HERE, NAMESPACE, play, restore, stored_fields

WAITING = ["everything", "pending", "amended", "denied", "standing", "unknown", "settled", "quiet", "parent", "child"]
# Each run of format 2: its status and what it waits for, and then what it gives once it has been answered.
RUNS = {
    "abandoned": ("suspended signal", 2),
    "amended": ("suspended approval", 100),
    "amended and paid": ("suspended signal", [100, 2]),
    "ask again": ("suspended key", "listed"),
    "behind": ("suspended signal", ["a", "b", 2]),
    "block": ("suspended approval", 1),
    "blocked": ("suspended signal", ["first", 2]),
    "branches": ("suspended approval approval signal", ["slow", "quick", "left", "right", 2]),
    "budget": ("suspended child", ["hello", ["hello", "hello"]]),
    "budget child": ("suspended approval", ["hello", "hello"]),
    "cancelled": ("cancelled", "RunCancelled"),
    "child": ("suspended signal", 2),
    "closed": ("suspended signal", [1, [2, 3], 2]),
    "corrected": ("suspended signal", ["mended", 2]),
    "cut child": ("interrupted", "RunCancelled"),
    "denied": ("suspended approval", "too much"),
    "disowned": ("suspended timer", ["east", "west"]),
    "drained": ("suspended timer", [None, "after the drain"]),
    "everything": ("suspended signal", [1, 2]),
    "failed": ("failed", 2),
    "fork": ("suspended timer", "Waiting"),  # It starts its hour's sleep afresh.
    "half amended": ("suspended approval", 4000),
    "half approved": ("suspended approval", 5000),
    "identical": ("suspended signal", ["same", "same", 2]),
    "impatient": ("suspended signal", 2),
    "input": ("suspended signal", [65, "provided", True, 2]),
    "killed": ("interrupted", "found"),
    "killed stream": ("interrupted", 4),
    "killed tool": ("interrupted", "found"),
    "limited 1": ("succeeded", "limited 1"),
    "limited 2": ("suspended limit", "limited 2"),
    "not yet": ("suspended approval", ["later", 1]),
    "parent": ("suspended child", 2),
    "pending": ("suspended approval", 1),
    "quiet": ("suspended key", None),
    "raised": ("suspended approval", 2000),
    "retried": ("suspended timer", 2),
    "retrying": ("suspended retry", "served"),
    "revoked": ("succeeded", 1),
    "second sender": ("suspended sender", "found"),
    "settled": ("suspended key", "by hand"),
    "standing": ("suspended timer", 3),
    "submitted": ("suspended timer", "started"),
    "tick 2027-01-15 09:00:00+01:00": ("suspended signal", ["2027-01-15T09:00:00+01:00", 2]),
    "tightened": ("suspended approval", 250),
    "timeouts": ("suspended signal timer", 2),
    "unanswered": ("suspended signal", "timed out"),
    "unknown": ("suspended key", "found"),
    "values": ("suspended approval", [65, "2.50"]),
}


def require_whole(url, namespace):
    """Its one damaged line was put there, and accepted, before it was saved."""
    with Journal(url, namespace=namespace, create=False) as journal:
        assert [(damage.stream, damage.accepted) for damage in journal.verify()] == [("run/pending", True)]
        assert all(journal.show(run.id).id for run in journal.runs())


def resumed(version, url):
    played = play(version, "resume", url)
    assert played.returncode == 0, played.stderr
    return json.loads(played.stdout)


def require_format_1_to_finish(url, *, killed):
    report = resumed("v1", url)
    assert report.pop("before") == dict.fromkeys([*WAITING, "submitted", "fork"], "suspended") | {
        "revoked": "succeeded",
        "failed": "failed",
        "cancelled": "cancelled",
        "killed": killed,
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


def test_format_1_opens_and_every_waiting_run_finishes_with_nothing_repeated(url, request):
    restore("v1", url, lambda: request.getfixturevalue("mongod"))
    require_whole(url, "default")
    if url.startswith("mongodb:"):
        subprocess.run([sys.executable, "-m", "durable", "init", "--url", url], check=True, capture_output=True)
    require_format_1_to_finish(url, killed="interrupted")


def test_a_namespace_that_was_upgraded_to_format_2_opens_and_its_runs_finish(url, request):
    restore("v2", url, lambda: request.getfixturevalue("mongod"))
    require_whole(url, "default")
    with Journal(url, create=False) as journal:
        assert [entry.action for entry in journal.audit(run_id="amended")] == ["amend"]
    require_format_1_to_finish(url, killed="suspended")


def test_format_2_opens_and_every_waiting_run_finishes_with_nothing_repeated(url, request):
    restore("v2", url, lambda: request.getfixturevalue("mongod"))
    require_whole(url, NAMESPACE)
    report = resumed("v2", url)
    assert report.pop("before") == {run: before for run, (before, _) in RUNS.items()} | {"by hand": "running"}
    assert report.pop("results") == {run: result for run, (_, result) in RUNS.items()} | {"same keys": 65}
    assert report.pop("did") == [
        "act after the drain",
        "act limited 2",
        "ask third",
        "confirm left",
        "confirm right",
        "echo",  # The last step of `failed`, and that of `retried`.
        "echo",
        "overloaded",
        "pay amended 100",
        "pay block 1",
        "pay not yet 1",
        "pay pending 1",
        "pay standing 3",
        "refund half amended Decimal('4000')",
        "refund half approved Decimal('5000')",
        "refund raised Decimal('2000')",
        "refund tightened Decimal('250')",
        "send quiet",
        "ship",
        "stock east",  # It was disowned.
        "stock west",
        "talk",  # It was killed.
        "undo abandoned",
    ]
    assert report.pop("pending") == [
        "block: 0 of 1",
        "branches: 0 of 1",
        "branches: 0 of 1",
        "budget: 0 of 1",
        "half amended: 1 of 2",
        "half approved: 1 of 2",
        "not yet: 0 of 1",
        "pending: 0 of 1",
        "raised: 0 of 2",
        "tightened: 1 of 2",
    ]
    assert report.pop("audit") == [
        "amended and paid: amend by operator",
        "amended: amend by operator",
        "budget: approve by operator",
        "cancelled: cancel by operator",
        "denied: deny by operator",
        "everything: signal by operator",
        "fork: fork by operator",
        "half amended: amend by finance-lead",
        "half approved: approve by finance-lead",
        "imported: prune by operator",
        "not yet: deny by operator",
        "pending: accept by operator",
        "pending: extend by operator",
        "pruned: prune by operator",
        "pruned: signal by operator",
        "raised: amend by finance-lead",
        "retried: retry by operator",
        "revoked: approve by operator",
        "revoked: grant by operator",
        "revoked: revoke by operator",
        "settled: settle by operator",
        "standing: approve by operator",
        "standing: grant by operator",
        "tightened: approve by finance-lead",
        "values: approve by operator",
    ]
    assert report == {
        "check": ["block"],  # Only its caller can replay it.
        "unknown": ["ask again", "killed", "quiet", "unknown"],
        "refused": ["NotAllowed", "NotAllowed", "UsageError", "AlreadyDecided", "RunPruned"],
        "left by recovery": {
            "block": "suspended",
            "by hand": "running",
            "cancelled": "cancelled",
            "cut child": "cancelled",
            "failed": "failed",
            "fork": "suspended",
        },
        "followed": True,
        "iteration": 3,
        "tokens": 9,
    }


def test_every_kind_of_record_is_in_a_golden_journal():
    paths = HERE.glob("v*/journal/**/*.jsonl")
    lines = [line for path in paths for line in path.read_text(encoding="utf-8").splitlines()]
    found = {json.loads(line)["t"] for line in lines if line not in ("", "damage")}
    assert found == {kind.__struct_config__.tag for kind in kinds()}


def test_every_field_of_format_2_keeps_its_name_and_its_default():
    """A reader passes over a field that it does not know, and some are too rare for the journals to hold."""
    assert set((HERE / "v2" / "fields.txt").read_text().splitlines()) - set(stored_fields()) == set()
