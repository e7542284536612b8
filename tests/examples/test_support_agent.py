import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from durable import ApprovalPending
from examples.support_agent import agent, ledger
from examples.support_agent.model import ScriptedModel

ROOT = Path(__file__).parents[2]
TOTALS = """
  model requests billed  4, for a conversation of 4 replies
  refunds sent           1, for $250
  emails sent            1
"""


@pytest.fixture
def shop(journal, tmp_path, monkeypatch):
    monkeypatch.setenv("DURABLE_URL", journal.url)
    monkeypatch.setenv("SUPPORT_LEDGER", str(tmp_path / "ledger.jsonl"))


def test_the_demo_survives_two_kills_and_the_server_agrees_with_its_bill(tmp_path):
    with ScriptedModel() as server:
        settings = {"OPENAI_BASE_URL": server.url, "PYTHONPATH": str(ROOT), "TMPDIR": str(tmp_path), "no_proxy": "*"}
        command = [sys.executable, "-m", "examples.support_agent.demo"]
        shown = subprocess.check_output(command, cwd=tmp_path, env=os.environ | settings, text=True)
    assert shown.count("Killed by SIGKILL.") == 2
    assert "approved by demo" in shown
    assert shown.endswith(TOTALS)
    assert server.replies == 4
    assert not list(tmp_path.iterdir())


def test_a_small_refund_asks_nobody_and_a_second_ticket_does_not_repeat_it(shop):
    for ticket in ("1", "2"):
        assert "refunded the milk jug" in agent.handle(ticket, "A-1002 is cracked.")
    assert [refund["amount"] for refund in ledger.entries("refund")] == [20]
    assert len(ledger.entries("email")) == 2


def test_a_denial_is_told_to_the_model_and_refunds_nothing(shop, journal):
    with pytest.raises(ApprovalPending) as pending:
        agent.handle("1")
    journal.deny(pending.value.approval_id)
    assert "could not refund" in agent.handle("1")
    assert ledger.entries("refund") == []


@pytest.mark.long
@pytest.mark.timeout(900)
def test_the_demo_installs_what_it_needs_and_leaves_only_that(tmp_path):
    for name in ("durable", "adapters", "examples", "scripts"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    before = set(tmp_path.rglob("*"))
    assert subprocess.check_output([tmp_path / "examples/demo"], cwd="/", text=True).endswith(TOTALS)
    assert {path.relative_to(tmp_path).parts[0] for path in set(tmp_path.rglob("*")) - before} == {".venv"}
