from pathlib import Path

import pytest

from tests.support.world import World

EXAMPLE = Path(__file__).parents[2] / "examples" / "langgraph_team.py"


def test_the_team_pays_once_approved_and_asks_the_model_only_for_the_turn_that_is_left(tmp_path):
    pytest.importorskip("langchain")
    with World(f"sqlite:///{tmp_path}/journal.db", tmp_path) as world:

        def run():
            return world.python(EXAMPLE, "42", MODEL="", LANGSMITH_TRACING="false").communicate(timeout=120)

        output, errors = run()
        [approval] = world.journal.approvals()
        assert output.splitlines() == [f"Asking the model for turn {turn}" for turn in (1, 2, 3)]
        assert f"durable approve {approval.id}" in errors
        world.journal.approve(approval.id)
        assert run() == ("Refunding $250 for order 'A-7'\nAsking the model for turn 4\nYour $250 is on its way.\n", "")
