from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support.world import World

EXAMPLE = Path(__file__).parents[2] / "examples" / "pydantic_ai_agent.py"


@pytest.mark.skipif(not find_spec("pydantic_ai"), reason="needs Pydantic AI")
def test_the_same_command_finishes_the_ticket_offline_once_the_refund_is_approved(tmp_path):
    with World(f"sqlite:///{tmp_path}/journal.db", tmp_path) as world:

        def run():
            return world.python(EXAMPLE, "42", "Where is A-7?", MODEL="").communicate(timeout=120)

        output, errors = run()
        [approval] = world.journal.approvals()
        assert output == "Asking the model, turn 1\nAsking the model, turn 2\n"
        assert f"durable approve {approval.id}" in errors
        world.journal.approve(approval.id)
        assert run()[0] == "Refunding $250 for ticket 42\nAsking the model, turn 3\nRefunded $250.\n"
