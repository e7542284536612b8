"""A limit reaches the model calls and the tools of every adapter."""

import pytest

from durable import Limit, UsageError, durable_step
from tests.support.model_server import ToolCall, calls, turns


def test_model_calls_and_tools_are_each_made_under_their_limit(agent, journal, server):
    store, held = journal._backend.store, []

    def look() -> str:
        """Look."""
        held.append(("tool", store.is_held("limit/0/models"), store.is_held("limit/0/tools")))
        return "seen"

    def script(request):
        held.append(("model", store.is_held("limit/0/models"), store.is_held("limit/0/tools")))
        return answer(request)

    answer = turns(calls(ToolCall("look")), "Done.")
    server.script = script
    rules = {"look": durable_step(limit=Limit("tools", concurrency=1))}
    agent.attempt([look], limit=Limit("models", concurrency=1), tools=rules)
    assert set(held) == {("model", True, False), ("tool", False, True)}


def test_a_bad_limit_is_refused_before_the_model_is_asked(agent, server):
    with pytest.raises(UsageError, match="Pass Limit"):
        agent.attempt([], limit=8)
    assert not server.requests
