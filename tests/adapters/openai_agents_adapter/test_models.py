"""However a model is chosen, its replies are recorded, and it gets the requests that it would without the adapter."""

import asyncio
import json
import uuid
from datetime import datetime

import pytest
from pydantic import BaseModel, Field

import durable
from durable import Diverged, Journal, UsageError, approval_gate, side_effect
from tests.adapters.contract.scenario import done, parked, pay, refund_tool
from tests.adapters.openai_agents_adapter.agents import APIS, MODES, agent_on, answer, ask, client_on
from tests.support.model_server import ModelServer, Reply, calls, turns

# isort: split
from agents import (
    ModelBehaviorError,
    ModelRetrySettings,
    ModelSettings,
    OpenAIProvider,
    RunConfig,
    Runner,
    function_tool,
    retry_policies,
)
from agents.run import AgentRunner, get_default_agent_runner, set_default_agent_runner
from durable_openai_agents import durable_agent

STREAMED_OR_NOT = ("run", "run_streamed")
CHOICES = {
    "a name and the default provider": lambda url: ("gpt-5", {}),
    "no name": lambda url: (None, {}),
    "a provider": lambda url: (
        "x",
        {"run_config": RunConfig(model_provider=OpenAIProvider(openai_client=client_on(url)))},
    ),
    "an override": lambda url: ("unused", {"run_config": RunConfig(model=APIS["chat"]("other", client_on(url)))}),
    "an override by name, in a dict": lambda url: ("unused", {"run_config": {"model": "gpt-5"}}),
}


@pytest.mark.parametrize("mode", STREAMED_OR_NOT)
@pytest.mark.parametrize("choice", CHOICES)
def test_each_way_to_choose_a_model_is_recorded_and_changes_no_request(attempt, server, monkeypatch, choice, mode):
    def run(way, wrap):
        monkeypatch.setattr("agents.models.openai_provider._http_client", None)  # It would outlive its loop.
        model, options = CHOICES[choice](server.openai_url)
        agent = agent_on(server.openai_url, model=model, tools=[function_tool(refund_tool())])
        return way(wrap(agent), mode, **options).final_output

    monkeypatch.setenv("OPENAI_BASE_URL", server.openai_url)
    monkeypatch.setenv("OPENAI_API_KEY", "test")
    server.script = turns(calls(pay()), "Done.")
    run(ask, lambda agent: agent)
    expected = server.bodies
    assert [run(attempt, durable_agent) for _ in range(2)] == ["Done."] * 2
    assert (server.bodies, len(done())) == (expected * 2, 2)


@pytest.mark.parametrize("mode", STREAMED_OR_NOT)
@pytest.mark.parametrize("api", APIS)
def test_each_model_step_has_its_tokens_and_a_replay_reports_the_same(attempt, journal, server, api, mode):
    server.script = turns(Reply(calls=(pay(),), usage=(20, 5)), Reply("Done.", usage=(30, 2)))
    for _ in range(2):
        settings, tools = ModelSettings(include_usage=True), [function_tool(refund_tool())]
        result = attempt(durable_agent(agent_on(server.openai_url, api, tools=tools, model_settings=settings)), mode)
        assert result.context_wrapper.usage.total_tokens == 57
    steps = [event for event in journal.show("r").events if event.kind == "model"]
    assert [(each.agent, each.model, each.input_tokens, each.output_tokens) for each in steps] == [
        ("support", "scripted", 20, 5),
        ("support", "scripted", 30, 2),
    ]


@pytest.mark.parametrize("api", APIS)
def test_a_replay_streams_the_events_that_the_sdk_alone_would(journal, server, api):
    async def events(agent):
        stream = Runner.run_streamed(agent, "Hello.").stream_events()
        found = [event.data async for event in stream if event.type == "raw_response_event"]
        return [(type(each), sorted(vars(each)), getattr(each, "delta", None)) for each in found]

    async def recorded():
        async with journal.run("r"):
            return await events(durable_agent(agent_on(server.openai_url, api)))

    server.script = turns("It ships today.")
    assert asyncio.run(events(agent_on(server.openai_url, api))) == asyncio.run(recorded()) == asyncio.run(recorded())
    assert len(server.requests) == 2


@pytest.mark.parametrize("mode", STREAMED_OR_NOT)
def test_structured_output_keeps_the_defaults_that_it_first_got(attempt, server, mode):
    def run():
        class Verdict(BaseModel):
            refunded: bool
            id: uuid.UUID = Field(default_factory=uuid.uuid4)

        output = attempt(durable_agent(agent_on(server.openai_url, output_type=Verdict)), mode).final_output
        assert type(output) is Verdict
        return output.model_dump()

    server.script = turns('{"refunded": true}')
    assert (run(), len(server.requests)) == (run(), 1)


class Failing(ModelServer):
    def responses(self, request, reply):
        whole, events = super().responses(request, reply)
        failed = {"type": "response.failed", "response": whole | {"status": "failed"}, "sequence_number": 9}
        return whole, {"failed": [*events[:-1], failed], "short": events[:-1], "empty": []}.get(reply.text, events)


@pytest.mark.parametrize(
    ("mode", "reply"),
    [(mode, reply) for mode in STREAMED_OR_NOT for reply in ("not a list", calls(pay()))]
    + [("run_streamed", reply) for reply in ("failed", "short", "empty")],
    ids=lambda value: value if isinstance(value, str) else "an unknown tool",
)
def test_a_reply_that_ends_the_run_is_asked_for_again(attempt, mode, reply):
    with Failing(turns(reply)) as server:
        with pytest.raises(ModelBehaviorError):
            attempt(durable_agent(agent_on(server.openai_url, output_type=list[int])), mode)
        server.script = turns(json.dumps({"response": [1]}))
        assert attempt(durable_agent(agent_on(server.openai_url, output_type=list[int])), mode).final_output == [1]


@pytest.mark.parametrize("mode", STREAMED_OR_NOT)
def test_a_try_that_the_sdk_repeated_replays_unasked(attempt, server, mode):
    retry = ModelRetrySettings(max_retries=1, backoff={"initial_delay": 0}, policy=retry_policies.http_status([500]))
    server.script = lambda request: Reply("Down.", status=500) if len(server.requests) == 1 else "Done."
    for _ in range(2):
        agent = agent_on(server.openai_url, model_settings=ModelSettings(retry=retry, timeout=60))
        assert (attempt(durable_agent(agent), mode).final_output, len(server.requests)) == ("Done.", 2)


@pytest.mark.parametrize("mode", MODES)
def test_instructions_may_use_the_recorded_time_and_diverge_on_the_real_one(attempt, journal, server, mode):
    def agent(now):
        tools = [function_tool(refund_tool(approval_gate, side_effect))]
        return durable_agent(agent_on(server.openai_url, tools=tools, instructions=lambda _, __: f"It is {now()}."))

    server.script = turns(calls(pay()), "Done.")
    journal.approve(parked(attempt, agent(durable.now), mode))
    with pytest.raises(Diverged, match="instructions"):
        attempt(agent(lambda: durable.now() and datetime.now()), mode)
    assert (attempt(agent(durable.now), mode).final_output, len(server.requests)) == ("Done.", 2)


@pytest.mark.parametrize("mode", STREAMED_OR_NOT)
def test_one_agent_holds_conversations_at_once_and_each_gets_its_own_replies_back(journal, server, mode):
    async def flow(prompts):
        agent = durable_agent(agent_on(server.openai_url))
        async with journal.run("r"):
            results = await asyncio.gather(*(answer(agent, mode, prompt) for prompt in prompts))
        return [result.final_output for result in results]

    server.script = lambda request: f"{request.messages[-1]['content']} {uuid.uuid4()}"
    first = asyncio.run(flow("aab"))
    assert (asyncio.run(flow("aab")), len(server.requests), len(set(first))) == (first, 3, 3)


@pytest.mark.parametrize("mode", STREAMED_OR_NOT)
def test_storage_is_linear_in_the_turns(server, tmp_path, mode):
    def stored(length):
        server.script = lambda request: calls(pay(order="x" * 500)) if request.turn < length else "Done."
        with Journal(f"file://{tmp_path}/{length}") as journal, journal.run("r"):
            agent = agent_on(server.openai_url, tools=[function_tool(refund_tool())])
            ask(durable_agent(agent), mode, max_turns=None)
        return sum(path.stat().st_size for path in (tmp_path / str(length)).rglob("*") if path.is_file())

    assert stored(12) < 3.1 * stored(4)


def test_a_runner_that_was_there_still_gets_every_call_and_a_later_one_is_refused(attempt, server):
    class Counting(AgentRunner):
        def run(self, agent, *args, **options):
            seen.append(agent)
            return super().run(agent, *args, **options)

    before, seen, plain = get_default_agent_runner(), [], agent_on(server.openai_url)
    try:
        set_default_agent_runner(Counting())
        agent = durable_agent(agent_on(server.openai_url))
        attempt(agent), ask(plain, "run")
        assert len(seen) == 2 and seen[1] is plain
        set_default_agent_runner(AgentRunner())
        with pytest.raises(UsageError, match="set_default_agent_runner"):
            attempt(agent, run_id="other")
    finally:
        set_default_agent_runner(before)
    assert len(server.requests) == 2
