"""Whatever the model gets wrong, the agent does as it would without the adapter, and a replay does so unasked."""

import asyncio
import itertools
import re
import time
from types import SimpleNamespace

import pytest

from tests.adapters.praisonai_adapter.agents import API_KEY, MODES, make_agent
from tests.support.model_server import Reply, ToolCall, calls, turns

# isort: split
from durable_praisonai import durable_agent
from praisonaiagents.agent import chat_mixin, retry_utils
from praisonaiagents.llm import llm

pytestmark = pytest.mark.xdist_group("praisonai")

GOOD = ToolCall("look_up", {"order": "A1"})


def first(times, reply, then):
    def script(request):
        script.seen += 1
        return reply if script.seen <= times else then(request)

    script.seen = 0
    return script


SCRIPTS = {
    "malformed arguments": lambda: turns(calls(ToolCall("look_up", '{"order": "A')), "Done."),
    "wrong arguments": lambda: turns(calls(ToolCall("look_up", {"oder": "A1"})), "Done."),
    "unknown tool": lambda: turns(calls(ToolCall("teleport", {})), "Done."),
    "reused id": lambda: turns(
        calls(*(ToolCall("look_up", {"order": order}, id="same") for order in "AB")),
        lambda request: calls(ToolCall("look_up", {"order": "A"}, id="same")) if "tools" in request.body else "Done.",
        "Done.",
    ),
    "missing id": lambda: turns(calls(ToolCall("look_up", {"order": "A1"}, id=None)), "Done."),
    "429 for a while": lambda: first(3, Reply("Slow down.", status=429), turns(calls(GOOD), "Done.")),
    "429 for good": lambda: turns(Reply("Slow down.", status=429)),
    "cut short": lambda: first(1, Reply("One two three four.", cut_after=3), turns(calls(GOOD), "Done.")),
}


@pytest.fixture(autouse=True)
def _no_backoff(monkeypatch):
    """PraisonAI waits a minute after a 429, in places by watching the clock."""
    skipped, apause = [], asyncio.sleep
    clocks = {"time": lambda: time.time() + sum(skipped), "monotonic": lambda: time.monotonic() + sum(skipped)}
    for module in (chat_mixin, llm, retry_utils):
        monkeypatch.setattr(module, "time", SimpleNamespace(**vars(time) | clocks | {"sleep": skipped.append}), False)
    monkeypatch.setattr(asyncio, "sleep", lambda seconds, result=None: skipped.append(seconds) or apause(0, result))
    monkeypatch.setattr(time, "sleep", lambda seconds, pause=time.sleep: pause(min(seconds, 0.001)))


def ending(mode, agent):
    try:
        return MODES[mode](agent, "Look A1 up.")
    except Exception as error:
        return type(error)


def without_made_up_ids(bodies):
    return re.sub(r"[0-9a-f]{8}-[0-9a-f-]{27}|tool_\d+", "ID", str(bodies))


CASES = list(itertools.product(SCRIPTS, ["chat", "achat", "stream"], ["openai", "litellm"]))
CASES.remove(("429 for good", "achat", "openai"))  # The bare agent's retries start their count afresh, and go on.


@pytest.mark.parametrize(("case", "mode", "path"), CASES)
def test_it_goes_as_without_the_adapter_and_replays_alike(journal, server, case, mode, path):
    looked_up = []

    def look_up(order: str) -> str:
        """Look an order up."""
        looked_up.append(order)
        return f"{order} was delivered"

    def seen(agent):
        server.script = SCRIPTS[case]()
        server.requests.clear()
        looked_up.clear()
        return ending(mode, agent), without_made_up_ids(server.bodies), sorted(looked_up)

    bare = seen(make_agent(path, server.openai_url, [look_up]))
    for expected in (bare, (bare[0], "[]", [])):
        with journal.run("r"):
            now = seen(durable_agent(make_agent(path, server.openai_url, [look_up]), raise_errors=False))
        assert now == expected


@pytest.mark.parametrize("path", ["openai", "litellm", "openai-responses", "litellm-responses"])
@pytest.mark.parametrize("mode", ["chat", "astream"])
def test_no_api_key_reaches_the_store_even_if_the_server_quotes_it(journal, server, path, mode):
    for run_id, reply in {"answered": "Hello.", "refused": Reply(f"Bad key {API_KEY}.", status=401)}.items():
        server.script = lambda request, reply=reply: reply
        with journal.run(run_id):
            ending(mode, durable_agent(make_agent(path, server.openai_url)))
    assert API_KEY in server.requests[0].headers["authorization"]
    store = journal._backend.store
    stored = b"".join(line for listed in store.streams() for line in store.read(listed.stream))
    assert b"Bad key" in stored
    assert API_KEY.encode() not in stored
