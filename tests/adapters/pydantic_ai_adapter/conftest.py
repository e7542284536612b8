import ssl

import pytest

from tests.support.model_server import ModelServer


@pytest.fixture
def server():
    with ModelServer() as made:
        yield made


@pytest.fixture(params=["run", "run_stream"])
def way(request):
    return request.param


@pytest.fixture
def attempt(server, journal, way):
    """One attempt at the run `r`. It builds the agent anew, as another process would."""
    from tests.adapters.pydantic_ai_adapter.agents import agent_on, ask

    def attempted(functions=(), prompt="Refund order 7.", run=None, **options):
        with journal.run("r"):
            return ask(agent_on(server.openai_url, functions, **options), way, prompt, **run or {})

    return attempted


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(monkeypatch, tmp_path):
    # Each new client would spend 0.1 s loading certificates, and nothing here speaks TLS.
    monkeypatch.setattr(ssl.SSLContext, "load_verify_locations", lambda *args, **options: None)
    monkeypatch.chdir(tmp_path)
