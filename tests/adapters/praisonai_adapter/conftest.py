import os
import socket
import ssl

import pytest

from tests.adapters.praisonai_adapter import offline
from tests.adapters.praisonai_adapter.responses_server import ResponsesServer


@pytest.fixture(autouse=True)
def _nothing_leaves_the_machine(monkeypatch, tmp_path):
    refused = []
    monkeypatch.setattr(socket, "getaddrinfo", offline.loopback_only(refused))
    # Each new client would spend 0.1 s loading certificates, and nothing here speaks TLS.
    monkeypatch.setattr(ssl.SSLContext, "load_verify_locations", lambda *args, **options: None)
    monkeypatch.chdir(tmp_path)
    yield
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL"):
        os.environ.pop(name, None)
    assert refused == []


@pytest.fixture
def server():
    with ResponsesServer() as made:
        yield made
