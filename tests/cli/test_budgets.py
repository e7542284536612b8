"""What an operator sees of a budget."""

from durable import Budget
from tests.budgets.rig import Model, attempt, parked


def test_runs_show_and_approvals_say_what_a_run_has_spent(cli, journal):
    approval = parked(attempt, journal, Budget(tokens=15), Model().loop)
    for command in (["runs"], ["show", "r"], ["approvals"]):
        assert "20 of 15 tokens in 2 calls" in " ".join(cli(*command).out.split())
    assert cli("approve", approval, "--by", "ann").code == 0
    assert f"approval {approval} approved by ann" in cli("show", "r").out
    spend = {"tokens": 20, "calls": 2, "unknown_replies": 0, "tokens_allowed": 15, "calls_allowed": None}
    assert cli("runs", "--json").json[0]["spend"] == cli("show", "r", "--json").json["spend"] == spend
