import os
import subprocess
import sys
from pathlib import Path

import pytest

from durable import Journal
from tests.adapters.praisonai_adapter import left_waiting, shapes
from tests.support.model_server import Reply

# isort: split
from durable_praisonai import durable_agent

pytestmark = [pytest.mark.xdist_group("praisonai"), pytest.mark.usefixtures("scripted")]


def test_runs_that_the_released_adapter_left_waiting_finish_and_repeat_nothing(released_code, server, tmp_path):
    server.script = lambda it: Reply("Down.", status=401) if "You are down" in str(it.body) else shapes.script(it)
    store = f"sqlite:///{tmp_path}/journal.db"
    path = os.pathsep.join(map(str, [released_code, released_code / "adapters", Path(__file__).parents[3]]))
    command = [sys.executable, "-BP", left_waiting.__file__, str(released_code), server.openai_url, store]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, check=True)
    server.requests.clear()

    with Journal(store) as journal:
        assert {run.id: run.status for run in journal.runs()} == dict.fromkeys(left_waiting.PROGRAMS, "suspended")
        for name, program in [*left_waiting.PROGRAMS.items()] * 2:
            with journal.run(name):
                assert program(durable_agent).startswith("Done"), name
    assert all(request.messages[-1]["role"] == "tool" for request in server.requests)
    done = sorted((tmp_path / "did.log").read_text().splitlines())
    assert done == sorted(f"{name} {what}" for name in left_waiting.PROGRAMS for what in ("email", "refund"))
