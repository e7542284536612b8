from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support.world import World

EXAMPLE = Path(__file__).parents[2] / "examples" / "openai_agents_team.py"


@pytest.mark.skipif(not find_spec("agents"), reason="needs openai-agents")
def test_the_same_command_finishes_the_ticket_once_the_refund_is_approved(tmp_path):
    with World(f"sqlite:///{tmp_path}/journal.db", tmp_path) as world:

        def run():
            return world.python(EXAMPLE, "42", "Where is A-7?", MODEL="").communicate(timeout=120)

        output, errors = run()
        [approval] = world.journal.approvals()
        assert output.count("Asking") == 3 and f"durable approve {approval.id}" in errors
        world.journal.approve(approval.id)
        assert run() == ("Refunding $250 for order 'A-7'\nAsking the model, turn 4\nRefunded $250.\n", "")
