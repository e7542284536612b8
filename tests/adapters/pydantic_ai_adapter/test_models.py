"""A reply is paid for once, however the agent is called, and the model cannot tell that it is recorded."""

import asyncio
import json
import uuid

import pytest
from anthropic import AsyncAnthropic
from durable_pydantic_ai import DurableCapability
from pydantic import BaseModel, Field
from pydantic_ai import ModelRetry, NativeOutput, PromptedOutput, UnexpectedModelBehavior, UsageLimitExceeded
from pydantic_ai.capabilities import AbstractCapability, CompactionResult, ModelFallback
from pydantic_ai.messages import CompactionPart, ModelRequest, ModelResponse
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.usage import UsageLimits

import durable
from durable import Diverged, UsageError, approval_gate, durable_step, side_effect
from tests.adapters.contract.scenario import PROMPT, did, done, parked, pay, refund_tool
from tests.adapters.pydantic_ai_adapter.agents import WAYS, agent_on, ask, asked, model_at
from tests.support.model_server import Reply, ToolCall, calls, turns


def model_steps(journal, run_id="r"):
    return [event for event in journal.show(run_id).events if event.kind == "model"]


@pytest.mark.parametrize("way", WAYS)
def test_the_model_gets_the_same_requests_as_without_the_adapter_and_a_replay_sends_none(attempt, journal, server, way):
    server.script = turns(Reply("Let me see.", calls=(pay(1), pay(2, "8"))), "Done.")
    options = {"instructions": "Be brief.", "system_prompt": "You refund."}
    bare = ask(agent_on(server.openai_url, [refund_tool()], bare=True, **options), way, PROMPT)
    sent, ran = server.bodies, len(done())
    assert [attempt([refund_tool()], **options) for _ in range(2)] == [bare] * 2
    assert (server.bodies, len(done())) == (sent * 2, ran * 2)
    assert [(each.model, each.input_tokens, each.output_tokens) for each in model_steps(journal)] == [
        ("gpt-test", 11, 7)
    ] * len(sent)


def test_so_does_anthropics(attempt, server, way):
    def model():
        client = AsyncAnthropic(base_url=server.url, api_key="test", max_retries=0)
        return AnthropicModel("claude-test", provider=AnthropicProvider(anthropic_client=client))

    server.script = turns(calls(pay()), "Done.")
    ask(agent_on(server.url, [refund_tool()], bare=True, model=model()), way, PROMPT)
    sent = server.bodies
    assert [attempt([refund_tool()], model=model()) for _ in range(2)] == ["Done."] * 2
    assert server.bodies == sent * 2


def test_a_streams_events_are_the_same_bare_recorded_and_replayed(journal, server):
    async def events(**options):
        async with agent_on(server.openai_url, [refund_tool()], **options).run_stream_events(PROMPT) as stream:
            return [event async for event in stream if event.event_kind.startswith(("part", "final"))]

    async def recorded():
        async with journal.run("r"):
            return await events()

    server.script = turns(Reply("Let me see.", calls=(pay(),)), "It is done.")
    assert asyncio.run(events(bare=True)) == asyncio.run(recorded()) == asyncio.run(recorded()) != []


def test_streamed_text_reaches_a_follower_before_the_reply_has_ended(journal, server):
    def followed():
        updates = journal.follow("r", timeout=0)
        return "".join(each.value.get("text", "") for each in updates if each.kind == "value")

    async def main():
        async with journal.run("r"), agent_on(server.openai_url).run_stream(PROMPT) as stream:
            return [await asyncio.to_thread(followed) async for _ in stream.stream_text(debounce_by=None)]

    server.script = turns("It ships today.")
    assert asyncio.run(main()) == ["It ", "It ships ", "It ships today."]


@pytest.mark.parametrize("way", ["run_stream", "iter"])
def test_a_stream_that_breaks_fails_the_run_and_is_asked_for_again(attempt, journal, server):
    server.script = turns(Reply("It will never end.", cut_after=3))
    with pytest.raises(Exception, match=r"(?i)connection"):
        attempt()
    assert [each.input_tokens for each in model_steps(journal)] == [None]
    server.script = turns("It ships.")
    assert [attempt(), attempt(), len(server.requests)] == ["It ships.", "It ships.", 2]


@pytest.mark.parametrize("cancels", [False, True])
def test_a_stream_that_was_left_early_replays_as_far_as_it_was_read(journal, server, cancels):
    async def main():
        async with journal.run("r"):
            async with agent_on(server.openai_url).run_stream(PROMPT) as stream:
                async for text in stream.stream_text(debounce_by=None):
                    if "ships" in text:
                        break
                if cancels:
                    await stream.cancel()
            return text, durable.uuid4()

    server.script = turns("It ships today or tomorrow.")
    first = asyncio.run(main())
    assert (asyncio.run(main()), first[0], len(server.requests)) == (first, "It ships ", 1)


@pytest.mark.parametrize(
    ("how", "back"), [("FallbackModel", "second"), ("ModelFallback", "first"), ("ModelFallback", "second")]
)
def test_a_fallback_replays_unasked_and_a_total_outage_can_be_tried_again(attempt, journal, server, how, back):
    def options():
        first, second = (model_at(server.openai_url, name) for name in ("first", "second"))
        if how == "FallbackModel":
            return {"model": FallbackModel(first, second)}
        return {"model": first, "beside": [ModelFallback(second)]}

    server.script = turns(Reply("Down.", status=500))
    with pytest.raises(ExceptionGroup):
        attempt(**options())
    working = turns(calls(pay()), "Done.")
    server.script = lambda request: working(request) if request.body["model"] == back else Reply("Down.", status=500)
    assert attempt([refund_tool(side_effect)], **options()) == "Done."
    sent = server.bodies
    assert (attempt([refund_tool(side_effect)], **options()), server.bodies, len(done())) == ("Done.", sent, 1)
    assert model_steps(journal)[-1].model == back


def test_a_history_from_an_earlier_call_replays_and_another_history_diverges(journal, server):
    @durable_step
    def save(messages):
        return did("saved") or messages

    async def main(start=0):
        async with journal.run("r"):
            agent = agent_on(server.openai_url, [refund_tool(approval_gate)])
            first = await agent.run("Hello.")
            history = save(first.all_messages())
            second = await agent.run(PROMPT, message_history=history[start:])
            return second.output, second.usage.input_tokens, len(second.all_messages())

    server.script = turns("Hi.", calls(pay()), "Done.")
    journal.approve(parked(lambda: asyncio.run(main())))
    with pytest.raises(Diverged, match="messages"):
        asyncio.run(main(start=2))
    assert asyncio.run(main()) == asyncio.run(main()) == ("Done.", 22, 6)
    assert (done(), len(server.requests)) == (["saved", "paid 250"], 3)


def test_a_usage_limit_counts_replayed_replies_too(attempt, journal, server):
    server.script, tools = turns(calls(pay()), calls(pay(1, "8")), "Done."), [refund_tool(approval_gate)]
    limits = {"usage_limits": UsageLimits(input_tokens_limit=20)}
    journal.approve(parked(attempt, tools, run=limits))
    with pytest.raises(UsageLimitExceeded, match="22"):
        attempt(tools, run=limits)


def test_a_summary_that_compacts_the_history_is_asked_for_once(attempt, server):
    class Summarising(AbstractCapability):
        async def before_run(self, ctx):
            ctx.request_compaction()

        async def compact_history(self, ctx, request):
            asked = request.conversation_request
            summary = await asked.model.request([ModelRequest.user_text_prompt("Sum up.")], None, asked.parameters)
            part = CompactionPart(summary.text)
            return CompactionResult(messages=[ModelResponse([part]), request.messages[-1]], part=part, handler="test")

    server.script = lambda request: str(uuid.uuid4())
    history = [ModelRequest.user_text_prompt("Hello."), ModelResponse([])]
    first, again = (attempt(beside=[Summarising()], run={"message_history": history}) for _ in range(2))
    assert (first, len(server.requests)) == (again, 2)


def test_agents_that_run_at_once_keep_their_own_replies_in_any_order(journal, server):
    async def main(*prompts):
        async with journal.run("r"):
            agent = agent_on(server.openai_url, [refund_tool(side_effect)])
            return await asyncio.gather(*(asked(agent, "run", prompt) for prompt in prompts))

    server.script = turns(calls(pay()), lambda request: request.messages[0]["content"].upper())
    assert (asyncio.run(main("a", "b")), asyncio.run(main("b", "a"))) == (["A", "B"], ["B", "A"])
    assert (len(done()), len(server.requests)) == (2, 4)


def test_two_with_one_prompt_may_talk_but_need_names_to_have_effects(journal, server):
    async def main(run_id, *names):
        async with journal.run(run_id):
            agents = [agent_on(server.openai_url, [refund_tool(side_effect)], name=name) for name in names]
            return sorted(await asyncio.gather(*(asked(agent, "run", PROMPT) for agent in agents)))

    server.script = lambda request: str(uuid.uuid4())
    first = asyncio.run(main("talk", None, None))
    assert (asyncio.run(main("talk", None, None)), len(set(first))) == (first, 2)
    server.script = turns(calls(pay()), "Done.")
    with pytest.raises(UsageError, match="scope"):
        asyncio.run(main("act", None, None))
    assert len(done()) <= 1 and asyncio.run(main("r", "ann", "bob")) == ["Done."] * 2
    assert {each.agent for each in model_steps(journal)} == {"ann", "bob"}


def test_two_with_one_prompt_may_have_effects_one_after_the_other(journal, server):
    server.script = turns(calls(pay()), "Done.")
    with journal.run("r"):
        assert [ask(agent_on(server.openai_url, [refund_tool(side_effect)]), "run", PROMPT) for _ in "ab"] == [
            "Done."
        ] * 2
    assert len(done()) == 2


def test_the_capability_is_refused_twice_on_one_agent(attempt, server):
    with pytest.raises(UsageError, match="twice"):
        attempt(run={"capabilities": [DurableCapability()]})
    assert server.requests == []


def test_storage_is_linear_in_the_turns(journal, server, way):
    def stored(count):
        server.script = lambda request: calls(pay(request.turn)) if request.turn < count else "Done."
        with journal.run(f"r{count}"):
            ask(agent_on(server.openai_url, [refund_tool()]), way, PROMPT * 200)
        return len(json.dumps(journal.export(f"r{count}")))

    few, some, many = stored(2), stored(7), stored(12)
    assert many - some < 1.05 * (some - few)


def ticket_class():
    class Ticket(BaseModel):
        stars: int
        id: uuid.UUID = Field(default_factory=uuid.uuid4)

    return Ticket


@pytest.mark.parametrize("mode", [lambda cls: cls, NativeOutput, PromptedOutput], ids=["tool", "native", "prompted"])
def test_structured_output_replays_with_the_defaults_that_it_first_had(attempt, server, mode):
    server.script = lambda request: (
        calls(ToolCall("final_result", {"stars": 4})) if request.body.get("tools") else '{"stars": 4}'
    )
    first, again = (attempt(output_type=mode(ticket_class())) for _ in range(2))
    assert (first.stars, first.id, len(server.requests)) == (4, again.id, 1)


@pytest.mark.parametrize("structured", [False, True])
def test_a_validators_verdict_is_replayed_and_its_retry_reaches_the_model(journal, server, structured):
    def attempt():
        agent = agent_on(server.openai_url, output_type=int if structured else str)

        @agent.output_validator
        def check(output):
            did("checked")
            if len(done()) == 1:
                raise ModelRetry("Try again.")
            return output

        with journal.run("r"):
            return ask(agent, "run", PROMPT)

    answer = (lambda turn: calls(ToolCall("final_result", {"response": turn}))) if structured else str
    server.script = lambda request: answer(request.turn)
    assert attempt() == attempt() == (1 if structured else "1")
    assert (len(done()), len(server.requests)) == (2, 2) and "Try again." in str(server.bodies[1])


def test_an_output_function_acts_once_and_may_wait_for_a_person(attempt, journal, server):
    @approval_gate
    @side_effect
    async def send(text):
        did(text)

    async def reply(text: str) -> str:
        await send(text)
        return f"Sent {text}"

    server.script = turns(calls(ToolCall("final_result", {"text": "hi"})))
    options = {"output_type": reply, "effects": True}

    def whole():
        with journal.run("r"):
            return ask(agent_on(server.openai_url, **options), "run", PROMPT)

    journal.approve(parked(whole))
    assert (whole(), whole(), done(), len(server.requests)) == ("Sent hi", "Sent hi", ["hi"], 1)


@pytest.mark.parametrize("way", ["run", "iter", "run_stream"])
def test_a_reply_that_fails_the_run_is_asked_for_again_and_the_tools_before_it_are_not(attempt, server):
    options = {"output_type": ticket_class(), "retries": 0}
    server.script = turns(calls(pay()), calls(ToolCall("final_result", {"stars": "many"})))
    with pytest.raises(UnexpectedModelBehavior):
        attempt([refund_tool()], **options)
    server.script = turns(calls(pay()), calls(ToolCall("final_result", {"stars": 4})))
    assert [attempt([refund_tool()], **options).stars for _ in range(2)] == [4, 4]
    assert (done(), len(server.requests)) == (["paid 250"], 3)
