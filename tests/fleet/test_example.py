import subprocess
import sys
from pathlib import Path

import pytest

from examples.fleet.processes import ROOT, until

pytestmark = pytest.mark.xdist_group("fleet")

OWNER = """
import sys, time
from pathlib import Path
from examples.fleet.processes import Process, until
log = Path(sys.argv[1])
process = Process(["sh", "-c", "sleep 600 & echo $$ $!; wait"], log)
pids = until(log.read_text, "it began")
process.freeze()
print(pids, flush=True)
time.sleep(600)
"""


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_even_a_frozen_process_and_its_children_die_when_their_owner_is_killed(tmp_path):
    with subprocess.Popen([sys.executable, "-c", OWNER, tmp_path / "log"], cwd=ROOT, stdout=subprocess.PIPE) as owner:
        try:
            pids = owner.stdout.readline().decode().split()
            assert [is_running(pid) for pid in pids] == [True, True]
        finally:
            owner.kill()
    until(lambda: not any(map(is_running, pids)), "they had died")


@pytest.mark.usefixtures("only_in_full", "servers_installed")
def test_the_example_runs_a_batch_through_a_kill_and_shuts_down():
    command = [sys.executable, "-m", "examples.fleet.batch", "--runs=12", "--workers=2"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    assert "counted 24 refunds and emails, and 0 repeats.\nThe fleet is shut down." in done.stdout
