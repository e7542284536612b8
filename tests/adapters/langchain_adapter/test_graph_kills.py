"""Each shape of graph, with a SIGKILL after a write to the journal or after an action has landed."""

import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from durable import Journal
from tests.adapters.langchain_adapter.agents import MODES
from tests.adapters.langchain_adapter.shapes import SHAPES
from tests.adapters.langchain_adapter.test_kills import Program
from tests.support.model_server import ModelServer

pytestmark = pytest.mark.xdist_group("graph kills")
# The time that a node puts in its prompt, and the id that the supervisor makes up for its hand-back.
FRESH = re.compile(r"<[\d.]+>|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


@pytest.fixture(scope="module")
def program():
    with ModelServer() as server:
        command = [sys.executable, "-m", "tests.adapters.langchain_adapter.killed_graphs", server.openai_url]
        root = Path(__file__).parents[3]
        with subprocess.Popen(command, cwd=root, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
            yield Program(server, process)


def sent(requests):
    return sorted(FRESH.sub("", json.dumps(request.body)) for request in requests)


def recorded_replies(folder):
    with Journal(f"sqlite:///{folder}/journal.db") as journal:
        events = journal.show("r").events if journal.runs() else ()
    return sum(event.kind == "model" and event.status == "done" for event in events)


def check_kills(program, root, name, mode, every):
    shape = SHAPES[name]
    pytest.importorskip(shape.needs)
    program.server.script = shape.script
    bare, expected = program.run(root / "bare", mode, shape=name, bare=True)
    whole, requests = program.run(root / "whole", mode, shape=name)
    assert (whole["answer"], sent(requests)) == (bare["answer"], sent(expected))
    assert recorded_replies(root / "whole") == len(expected)

    kills = 0
    for kill_at in range(every, whole["boundaries"] + 1, every):
        folder = root / str(kill_at)
        ending, before = program.run(folder, mode, shape=name, kill_at=kill_at)
        kills += ending == {"status": -signal.SIGKILL}  # Parallel nodes may share a write, and so need fewer.
        recorded = recorded_replies(folder)
        ending, after = program.run(folder, mode, shape=name)
        assert ending["answer"] == bare["answer"], kill_at
        assert len(after) == len(expected) - recorded, kill_at
        assert set(sent(before + after)) == set(sent(expected)), kill_at
        assert sorted((folder / "did.log").read_text().split()) == shape.actions, kill_at
    assert kills >= 12 // every


@pytest.mark.parametrize(
    ("shape", "mode"),
    [
        ("react", "ainvoke"),
        ("map-reduce", "invoke"),
        ("supervisor", "astream"),
        ("swarm", "stream"),
        ("deep", "invoke"),
    ],
)
def test_a_killed_graph_pays_for_no_recorded_reply_and_repeats_nothing(program, tmp_path, shape, mode):
    check_kills(program, tmp_path, shape, mode, every=5)


@pytest.mark.long
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("mode", MODES)
def test_that_holds_for_a_kill_at_every_boundary_in_every_mode(program, tmp_path, shape, mode):
    check_kills(program, tmp_path, shape, mode, every=1)
