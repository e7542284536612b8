"""The middleware's model calls: what is recorded, what diverges, and bad input from the model."""

import asyncio
import subprocess
import sys

import pytest
from durable_langchain import DurableMiddleware, durable_graph, durable_model
from langchain.agents import create_agent
from langchain.agents.middleware import ModelRetryMiddleware
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_core.tools import tool
from pydantic import BaseModel

import durable
from durable import ApprovalDenied, Budget, Diverged, UsageError
from tests.adapters.langchain_adapter.agents import MODES, agent_on, ask, ask_in, chat, said
from tests.support.model_server import Reply, ToolCall, calls, turns


@tool
def look_up(order: int) -> str:
    """Find an order."""
    return f"Order {order} is late."


LOOK = calls(ToolCall("look_up", {"order": 7}))
BAD_REPLIES = {
    "arguments that are not JSON": calls(ToolCall("look_up", '{"order": ]'), ToolCall("look_up", {"order": 1})),
    "an argument of the wrong type": calls(ToolCall("look_up", {"order": "seven"})),
    "an unknown tool": calls(ToolCall("no\nsuch", {"order": 7}), ToolCall("no\nsuch", {"order": 7})),
    "a reused id": calls(*[ToolCall("look_up", {"order": order}, "same") for order in (1, 2, 2)]),
    "a missing id": calls(ToolCall("look_up", {"order": 7}, None)),
    "an empty id": calls(ToolCall("look_up", {"order": 7}, "")),
    "a 429": Reply("Slow down.", status=429),
    "a reply cut in the middle": Reply("One two three four.", cut_after=3),
}


def outcome(call):
    try:
        return said(call())
    except Exception as error:
        return type(error), str(error)


@pytest.mark.parametrize("mode", ["invoke", "astream"])
@pytest.mark.parametrize("bad", BAD_REPLIES)
def test_a_bad_reply_does_what_it_does_without_the_adapter_and_replays_alike(journal, server, mode, bad):
    server.script = turns(BAD_REPLIES[bad], BAD_REPLIES[bad], "Done.")
    expected = outcome(lambda: ask(agent_on(server, [look_up], bare=True), mode))
    sent, agent = server.bodies, agent_on(server, [look_up])
    for _ in range(2):
        with journal.run("r"):
            assert outcome(lambda: ask(agent, mode)) == expected
        assert server.bodies == sent * 2


def test_a_429_that_the_framework_retried_replays_with_no_request(journal, server, mode):
    server.script = lambda request: Reply("Slow down.", status=429) if len(server.requests) == 1 else "Done."
    agent = agent_on(server, before=[ModelRetryMiddleware(initial_delay=0, retry_on=(Exception,))])
    assert [ask_in(journal, agent, mode)["messages"][-1].content for _ in range(2)] == ["Done.", "Done."]
    assert len(server.requests) == 2


@pytest.mark.parametrize("mode", ["invoke", "ainvoke", "stream"])
@pytest.mark.parametrize("bare", [False, True])
def test_an_outage_that_outlasts_the_frameworks_retries_fails_the_run(journal, server, mode, bare):
    server.script = lambda request: Reply("Down.", status=503)
    agent = agent_on(server, before=[ModelRetryMiddleware(initial_delay=0)], bare=bare)
    agent = durable_graph(agent) if bare else agent
    with pytest.raises(Exception, match="503"):
        ask_in(journal, agent, mode)
    server.script = turns("Done.")
    assert ask_in(journal, agent, mode)["messages"][-1].content == "Done."


def test_a_replay_meets_that_outage_again_where_the_program_caught_it(journal, server, mode):
    server.script = lambda request: Reply("Down.", status=503)
    agent = agent_on(server, before=[ModelRetryMiddleware(initial_delay=0)])
    for _ in range(2):
        with journal.run("r"), pytest.raises(Exception, match="503"):
            ask(agent, mode)
    assert len(server.requests) == 3


def test_a_denied_budget_outlasts_the_frameworks_retries_too(journal, server, mode):
    server.script = turns(LOOK, "Done.")
    journal.on_approval(lambda approval: journal.deny(approval.id))
    agent = agent_on(server, [look_up], before=[ModelRetryMiddleware(initial_delay=0)])
    with pytest.raises(ApprovalDenied), journal.run("r", budget=Budget(calls=1)):
        ask(agent, mode)


def test_a_function_for_on_failure_still_answers_in_the_models_place(journal, server, mode):
    server.script = lambda request: Reply("Down.", status=503)
    agent = agent_on(server, before=[ModelRetryMiddleware(initial_delay=0, on_failure=lambda error: "Sorry.")])
    assert ask_in(journal, agent, mode)["messages"][-1].content == "Sorry."


def test_a_run_replays_in_any_other_mode(journal, server):
    server.script = turns(LOOK, "Done.")
    agent = agent_on(server, [look_up])
    first = ask_in(journal, agent)
    for mode in MODES:
        again = ask_in(journal, agent, mode)
        assert said(again) == said(first)
        assert again["messages"][1] == first["messages"][1]
    assert len(server.requests) == 2


def test_tokens_stream_live_and_a_replay_streams_the_whole_reply(journal, server):
    server.script, agent = turns("One two three."), agent_on(server)

    def texts():
        with journal.run("r"):
            return [
                part.text for part, _ in agent.stream({"messages": ["Count."]}, stream_mode="messages") if part.text
            ]

    assert (texts(), texts()) == (["One ", "two ", "three."], ["One two three."])


@pytest.mark.parametrize("wrapped", [False, True])
def test_iterations_and_token_usage_are_recorded_once(journal, server, mode, wrapped):
    server.script, model = turns(LOOK, "Done."), chat(server.openai_url)
    ask_in(
        journal,
        create_agent(durable_model(model) if wrapped else model, [look_up], middleware=[DurableMiddleware()]),
        mode,
    )
    events = journal.show("r").events
    usage = [(event.model, event.input_tokens, event.output_tokens) for event in events if event.kind == "model"]
    assert usage == [("scripted", 11, 7)] * 2
    assert [event.kind for event in events if event.kind in ("iteration", "tool")] == ["iteration", "tool", "iteration"]


@pytest.mark.parametrize("strategy", [ToolStrategy, ProviderStrategy])
def test_structured_output_replays_as_its_own_class(journal, server, mode, strategy):
    class Line(BaseModel):
        amount: int

    class Bill(BaseModel):
        lines: list[Line]

    text = '{"lines": [{"amount": 5}]}'
    server.script = turns(calls(ToolCall("Bill", text)) if strategy is ToolStrategy else text)
    agent = agent_on(server, agent={"response_format": strategy(Bill)})
    for _ in range(2):
        assert ask_in(journal, agent, mode)["structured_response"] == Bill(lines=[Line(amount=5)])
    assert len(server.requests) == 1


def test_a_changed_prompt_diverges_before_any_request_unless_drift_is_allowed(journal, server, mode):
    server.script = turns(LOOK, Reply("Down.", status=500))
    with pytest.raises(Exception, match="Down"):
        ask_in(journal, agent_on(server, [look_up]), mode)
    server.script, edited = turns(LOOK, "Done."), {"system_prompt": "Be kind."}
    with pytest.raises(Diverged, match="messages"):
        ask_in(journal, agent_on(server, [look_up]), mode, "Another question.")
    with pytest.raises(Diverged, match="messages"):
        ask_in(journal, agent_on(server, [look_up], agent=edited), mode)
    assert len(server.requests) == 2
    ask_in(journal, agent_on(server, [look_up], agent=edited, on_drift="replay"), mode)
    assert [request.turn for request in server.requests] == [0, 1, 1]


def test_agents_that_run_at_once_need_a_scope_each(journal, server):
    server.script = lambda request: f"About {request.messages[0]['content']}."
    agent = agent_on(server)

    async def one(topic, scoped):
        if not scoped:
            return await agent.ainvoke({"messages": [topic]})
        with durable.scope(topic):
            return (await agent.ainvoke({"messages": [topic]}))["messages"][-1].content

    async def both(run_id, topics, scoped=True):
        async with journal.run(run_id):
            return await asyncio.gather(*(one(topic, scoped) for topic in topics))

    assert asyncio.run(both("r", "ab")) == ["About a.", "About b."]
    assert asyncio.run(both("r", "ba")) == ["About b.", "About a."]
    assert len(server.requests) == 2
    with pytest.raises(UsageError, match=r"Two agents.*durable\.scope"):
        asyncio.run(both("unscoped", "ab", scoped=False))


def test_a_missing_extra_names_the_install_command():
    code = "import sys; sys.modules['langchain'] = None; import durable_langchain"
    assert (
        'pip install ".[langchain]"'
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )
