import pytest

from tests.adapters.contract.conftest import _nothing_leaves_the_machine, server  # noqa: F401


@pytest.fixture
def attempt(journal):
    from tests.adapters.openai_agents_adapter.agents import ask

    def run(agent, mode="run", *args, run_id="r", **options):
        with journal.run(run_id):
            return ask(agent, mode, *args, **options)

    return run
