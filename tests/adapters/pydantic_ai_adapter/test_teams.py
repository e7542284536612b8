"""An agent that works for a durable one is recorded and keeps its rules, with no capability of its own."""

import asyncio

import pytest
from pydantic_ai import RunContext, TextOutput
from pydantic_ai.capabilities import Hooks, ProcessHistory

from durable import UsageError, approval_gate, side_effect
from tests.adapters.contract.scenario import PROMPT, done, parked, pay, refund_tool
from tests.adapters.pydantic_ai_adapter.agents import WAYS, agent_on, ask, asked
from tests.support.model_server import ToolCall, calls, turns

RULES = {"refund": [approval_gate(), side_effect(key="refund:{order}")]}


@pytest.fixture
def clerk(server):
    def script(request):
        is_the_clerk = request.messages[0]["content"] == "Pay."
        return turns(calls(pay() if is_the_clerk else ToolCall("delegate")), "Done.")(request)

    server.script = script
    return lambda: agent_on(server.openai_url, [refund_tool()], bare=True, name="clerk")


def ways_in(ask_the_clerk):
    async def delegate() -> str:
        return await ask_the_clerk()

    async def process(messages):
        if len(messages) == 1:
            await ask_the_clerk()
        return messages

    async def judge(ctx, *, call, tool_def, args):
        await ask_the_clerk()
        return args

    async def finish(text: str) -> str:
        return await ask_the_clerk()

    def in_a_thread() -> str:
        return asyncio.run(ask_the_clerk())

    in_a_thread.__name__ = "delegate"
    return {
        "a tool": ([delegate], {}),
        "a sync tool": ([in_a_thread], {}),
        "a history processor": ([idle()], {"beside": [ProcessHistory(process)]}),
        "a hook": ([idle()], {"beside": [Hooks(before_tool_execute=judge)]}),
        "an output function": ([idle()], {"output_type": TextOutput(finish)}),
    }


def idle():
    def delegate() -> str:
        return "Nothing."

    return delegate


@pytest.mark.parametrize(
    ("route", "inner"),
    [(route, "run") for route in ways_in(None)] + [("a tool", way) for way in WAYS[2:] if "sync" not in way],
)
@pytest.mark.parametrize("way", ["run"])
def test_a_rule_by_name_covers_a_plain_agent_in(attempt, journal, server, clerk, route, inner):
    def go():
        functions, options = ways_in(lambda: asked(clerk(), inner, "Pay."))[route]
        return attempt([*functions, refund_tool()], tools=RULES, **options)

    approval = parked(go)
    assert done() == []
    journal.approve(approval)
    assert (go(), go(), done(), len(server.requests)) == ("Done.", "Done.", ["paid 250"], 4)
    assert {event.agent for event in journal.show("r").events if event.name == "refund"} == {"clerk"}


def test_a_rule_for_a_tool_that_only_an_inner_agent_has_is_refused_with_advice(attempt, clerk):
    functions, _ = ways_in(lambda: asked(clerk(), "run", "Pay."))["a tool"]
    with pytest.raises(UsageError, match="give the rule to that agent"):
        attempt(functions, tools=RULES)
    assert done() == []


def test_a_plain_agent_that_borrows_the_model_is_recorded_once(attempt, journal, server, clerk):
    async def delegate(ctx: RunContext) -> str:
        return (await clerk().run("Pay.", model=ctx.model)).output

    assert attempt([delegate]) == attempt([delegate]) == "Done."
    assert sum(event.kind == "model" for event in journal.show("r").events) == len(server.requests) == 4


def test_a_plain_agent_that_the_caller_runs_afterwards_is_left_alone(journal, server, clerk):
    async def handle():
        agent = agent_on(server.openai_url, [idle(), refund_tool()], tools=RULES)
        async with journal.run("r"):
            async with agent.run_stream(PROMPT) as stream:
                await stream.get_output()
            await clerk().run("Pay.")

    asyncio.run(handle())
    assert done() == ["paid 250"]


@pytest.mark.parametrize("bare", [True, False])
def test_an_agent_still_takes_its_name_from_its_callers_variable(journal, server, bare):
    for way in ("run_stream_sync", "run_stream_events", "iter"):
        made = agent_on(server.openai_url, bare=bare)
        with journal.run(way):
            ask(made, way, PROMPT)
        assert made.name == "agent"
