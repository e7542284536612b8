"""The contract in docs/tools.md. Each test here runs for every rig, in each of its ways."""

import json
import os
import socket
import ssl
from importlib import import_module
from importlib.util import find_spec

import pytest

from tests.adapters.contract.scenario import PROMPT
from tests.adapters.rigs import RIGS
from tests.support.model_server import ModelServer


def ways():
    for name, rig in RIGS.items():
        missing = [package for package in rig.needs if not find_spec(package)]
        marks = [pytest.mark.skipif(bool(missing), reason=f"needs {missing}"), pytest.mark.xdist_group(name)]
        for way in (*rig.ways, *rig.long_ways):
            long = [pytest.mark.long] * (way in rig.long_ways)
            yield pytest.param((name, way), id=f"{name} {way}", marks=marks + long)


class Agent:
    """Each call builds the agent anew, as another process would."""

    def __init__(self, rig, way, server, journal):
        self.rig, self.way, self._server, self._journal = rig, way, server, journal
        self._ask = import_module(f"tests.adapters.rigs.{rig}").ask

    @property
    def is_async(self):
        return self.way == RIGS[self.rig].ways[1]

    @property
    def turns(self):
        """Those for which the model was asked. A framework may ask twice in a row about the results of its tools."""
        asked = [request.turn for request in self._server.requests]
        return [turn for place, turn in enumerate(asked) if not (turn and asked[place - 1] == turn)]

    @property
    def told(self):
        """The results that the model last saw. A framework may send text as JSON."""
        results = self._server.requests[-1].results
        return [json.loads(each) if each.startswith('"') else each for each in results]

    def ask(self, functions, prompt=PROMPT, way=None, **options):
        return self._ask(self._server.openai_url, way or self.way, functions, prompt, **options)

    def attempt(self, functions, prompt=PROMPT, run_id="r", **options):
        with self._journal.run(run_id):
            return self.ask(functions, prompt, **options)


@pytest.fixture(params=list(ways()))
def agent(request, server, journal):
    return Agent(*request.param, server, journal)


@pytest.fixture
def server():
    with ModelServer() as made:
        yield made


@pytest.fixture(autouse=True)
def _nothing_leaves_the_machine(monkeypatch, tmp_path):
    def getaddrinfo(host, *args, resolve=socket.getaddrinfo, **options):
        if host not in ("127.0.0.1", b"127.0.0.1"):
            refused.append(host)
            raise socket.gaierror(f"A test tried to reach {host!r}.")
        return resolve(host, *args, **options)

    refused = []
    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    # Each new client would spend 0.1 s loading certificates, and nothing here speaks TLS.
    monkeypatch.setattr(ssl.SSLContext, "load_verify_locations", lambda *args, **options: None)
    monkeypatch.chdir(tmp_path)
    yield
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL"):
        os.environ.pop(name, None)
    assert refused == []
