"""Runs that a released adapter left waiting are finished by today's."""

import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from durable import Journal
from tests.adapters.contract.left_waiting import CASES
from tests.adapters.contract.scenario import done
from tests.adapters.rigs import RIGS

START = "import sys; from tests.adapters.contract.left_waiting import main; main(*sys.argv[1:])"


@pytest.fixture(scope="module")
def left_by_the_release(request, released_code, tmp_path_factory):
    @cache
    def folder_of(name):
        folder, rig = tmp_path_factory.mktemp(name), RIGS[name]
        ways = rig.ways + rig.long_ways * request.config.getoption("--long")
        path = os.pathsep.join(map(str, [released_code, released_code / "adapters", Path(__file__).parents[3]]))
        command = [sys.executable, "-B", "-P", "-c", START, released_code, name, *ways]
        ran = subprocess.run(command, cwd=folder, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stderr
        return folder

    return folder_of


@pytest.mark.parametrize("name", CASES)
def test_it_finishes_with_no_effect_or_request_repeated(agent, server, left_by_the_release, monkeypatch, name):
    if not RIGS[agent.rig].is_released:
        pytest.skip("The release did not have this adapter.")
    case, folder = CASES[name], left_by_the_release(agent.rig) / agent.way / name
    if agent.way == "openai stream" and len(case.turns) > 1 and not (folder / "stopped by").exists():
        pytest.skip("Called this way, the framework offers its tools only once, so no run was left waiting.")
    monkeypatch.chdir(folder)
    stopped_by = Path("stopped by").read_text()
    if stopped_by == "ToolExecutionError" and "refusal" in name:
        pytest.skip("Called this way, the framework gave up at the refusal, so no run was left waiting.")
    assert stopped_by in ("ApprovalPending", "OutcomeUnknown", "KeyboardInterrupt")
    server.script = case.script
    with Journal(f"sqlite:///{folder}/journal.db") as journal:
        for approval in journal.approvals():
            journal.approve(approval.id)
        for effect in journal.effects(unknown=True):
            journal.settle(effect.key, done=True, result="It went through.")
        for _ in range(2):
            with journal.run("r"):
                assert agent.ask(case.tools, **case.options) == "Done."
    assert sorted(done()) == case.done
    assert {request.turn for request in server.requests} == {len(case.turns)}
