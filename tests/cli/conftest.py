import io
import json
import logging
import subprocess
import sys
import warnings
from dataclasses import dataclass

import pytest

from durable import ApprovalPending, approval_gate, side_effect
from durable._cli import main
from tests.support.world import World


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(journal, monkeypatch, capsys):
    """The command on `journal`, in this process. Commands that import an app need `shell`."""
    monkeypatch.setenv("DURABLE_URL", journal.url)
    log = logging.getLogger("durable")
    level = log.level

    def run(*arguments, typed=""):
        capsys.readouterr()
        with monkeypatch.context() as patch, warnings.catch_warnings(), pytest.raises(SystemExit) as ended:
            for holder, name in [(log, "handlers"), (log, "propagate"), (logging, "lastResort")]:
                patch.setattr(holder, name, getattr(holder, name))
            patch.setattr(sys, "argv", ["durable", *arguments])
            patch.setattr(sys, "stdin", io.StringIO(typed))
            main()
        log.setLevel(level)
        return Ran(ended.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def app(tmp_path):
    """A program in child processes. The command is the same on every store, so one is enough."""
    with World(f"sqlite:///{tmp_path}/app.db", tmp_path) as made:
        yield made


@pytest.fixture
def shell(tmp_path):
    """The installed command, in a child process. Unlike `python -m`, it does not get the current folder for free."""

    def run(*arguments):
        command = [sys.executable, "-P", "-m", "durable", *arguments]
        ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
        assert "Traceback" not in ran.stderr or "-v" in arguments, ran.stderr
        return Ran(ran.returncode, ran.stdout, ran.stderr)

    return run


@approval_gate(summary="Refund {order}", standing="{order}")
@side_effect(key="refund:{order}")
def refund(order: str, amount: int, fails: bool = False):
    if fails:
        raise TimeoutError(order)
    return amount


@pytest.fixture
def attempt(journal):
    """One attempt at a run that refunds. Gives the approval's id if it parks, and otherwise the amount refunded."""

    def run(run_id="ticket:1", order="A-1", fails=False):
        try:
            with journal.run(run_id, task=order):
                return refund(order, 250, fails)
        except ApprovalPending as pending:
            return pending.approval_id

    return run


@pytest.fixture
def unknown(journal, attempt):
    """Leaves the key of a refund unknown."""

    def make(run_id="ticket:1", order="A-1"):
        journal.approve(attempt(run_id, order, fails=True))
        with pytest.raises(TimeoutError):
            attempt(run_id, order, fails=True)
        return f"refund:{order}"

    return make
