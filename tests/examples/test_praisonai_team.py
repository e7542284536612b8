import re
from pathlib import Path

from tests.adapters.praisonai_adapter import offline  # noqa: F401
from tests.support.world import World

EXAMPLE = Path(__file__).parents[2] / "examples" / "praisonai_team" / "team.py"


def test_once_the_refund_is_approved_only_the_payer_asks_the_model_again(tmp_path, monkeypatch):
    monkeypatch.delenv("MODEL", raising=False)
    with World(f"sqlite:///{tmp_path}/journal.db", tmp_path) as world:
        output, errors = world.python(EXAMPLE).communicate(timeout=120)
        [approval] = world.journal.approvals()
        assert f"durable approve {approval.id}" in errors
        assert set(re.findall(r"answers the (\w+)", output)) == {"manager", "clerk", "judge", "payer"}
        assert "Refunding" not in output

        world.journal.approve(approval.id)
        output, _ = world.python(EXAMPLE).communicate(timeout=120)
        assert re.findall(r"answers the (\w+)", output) == ["payer"]
        assert output.count("Refunding $250 for order A-7") == 1
        assert output.endswith("Your $250 is on its way.\n")
