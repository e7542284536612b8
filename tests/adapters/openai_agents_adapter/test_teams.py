"""Handoffs, agents as tools and guardrails are recorded, and a rule by name covers every route to its tool."""

import asyncio
import threading
from contextlib import suppress

import pytest

from durable import ApprovalPending, UsageError, approval_gate, side_effect
from tests.adapters.contract.scenario import did, done, parked, pay, refund_tool
from tests.adapters.openai_agents_adapter.agents import agent_on, ask, by_agent
from tests.support.model_server import Reply, ToolCall, calls, turns

# isort: split
from agents import (
    GuardrailFunctionOutput,
    InputGuardrail,
    InputGuardrailTripwireTriggered,
    ModelSettings,
    OutputGuardrail,
    RunConfig,
    Runner,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    ToolOutputGuardrail,
    UserError,
    function_tool,
    handoff,
)
from durable_openai_agents import durable_agent

RULES = {"refund": [approval_gate(), side_effect(key="refund:{order}")]}
DELEGATE = ToolCall("delegate", {"input": "Pay."})
each_mode = pytest.mark.parametrize("mode", ["run", "run_streamed"])


def in_a_function(clerk):
    async def delegate(input: str) -> str:
        """Ask the clerk."""
        return (await Runner.run(clerk, input)).final_output

    return {"tools": [function_tool(delegate), function_tool(refund_tool())]}


ROUTES = {
    "a handoff": lambda clerk: {"handoffs": [handoff(clerk, tool_name_override="delegate")]},
    "a tool": lambda clerk: {"tools": [clerk.as_tool("delegate", "Pays.")]},
    "a streamed tool": lambda clerk: {"tools": [clerk.as_tool("delegate", "Pays.", on_stream=lambda event: None)]},
    "a durable tool": lambda clerk: {"tools": [durable_agent(clerk, effects=False).as_tool("delegate", "Pays.")]},
    "a function": in_a_function,
}


@each_mode
@pytest.mark.parametrize("route", ROUTES)
def test_a_rule_by_name_covers_the_agents_that_work_for_this_one(attempt, journal, server, route, mode):
    def team():
        clerk = agent_on(server.openai_url, name="clerk", tools=[function_tool(refund_tool())])
        return agent_on(server.openai_url, **ROUTES[route](clerk))

    server.script = by_agent(
        support=turns(calls(DELEGATE), "Done."),
        clerk=lambda request: "Done." if "Paid 250." in request.results else calls(pay()),
    )
    ask(team(), mode)
    expected, options = server.bodies, {"tools": RULES, "effects": None if route == "a function" else True}
    journal.approve(parked(attempt, durable_agent(team(), **options), mode))
    assert len(done()) == 1
    assert [attempt(durable_agent(team(), **options), mode).final_output for _ in range(2)] == ["Done."] * 2
    assert (len(done()), server.bodies, len(journal.effects())) == (2, expected * 2, 1)
    assert {event.agent for event in journal.show("r").events if event.name == "refund"} == {"clerk"}


@each_mode
def test_handoffs_in_a_cycle_replay_and_the_last_agent_is_still_durable(attempt, journal, server, mode):
    def team(wrap=durable_agent, note=side_effect(name="note")(did)):  # noqa: B008
        first = wrap(agent_on(server.openai_url, model_settings=ModelSettings(tool_choice="required")))
        second = agent_on(server.openai_url, name="billing", handoffs=[first])
        first.handoffs.append(handoff(second, on_handoff=lambda context: note("handed over")))
        return first, second

    there, back = calls(ToolCall("transfer_to_billing")), calls(ToolCall("transfer_to_support"))
    server.script = turns(there, back, there, "Done.")
    ask(team(lambda agent: agent, did)[0], mode)
    expected = server.bodies
    for _ in range(2):
        first, second = team()
        last = attempt(first, mode).last_agent
    assert (server.bodies, len(done())) == (expected * 2, 4)
    assert last == second and second == last and last != first
    server.script = turns("Again.")
    for _ in range(2):
        assert attempt(last.clone(handoffs=[]), mode, run_id="next").final_output == "Again."
    assert len(server.requests) == 9


def in_a_function_that_wraps_errors(clerk):
    async def delegate(input: str) -> str:
        """Ask the clerk."""
        try:
            async with asyncio.TaskGroup() as group:
                asked = group.create_task(Runner.run(clerk, input))
        except Exception as error:
            raise RuntimeError("Down.") from error
        return asked.result().final_output

    return {"tools": [function_tool(delegate)]}


@each_mode
@pytest.mark.parametrize(
    "route", [ROUTES["a tool"], ROUTES["a streamed tool"], in_a_function, in_a_function_that_wraps_errors]
)
def test_an_outage_inside_a_tool_fails_the_run_and_a_retry_carries_on(attempt, server, route, mode):
    def team():
        clerk = agent_on(server.openai_url, name="clerk", tools=[function_tool(refund_tool(side_effect))])
        return durable_agent(agent_on(server.openai_url, **route(clerk)))

    support = turns(calls(DELEGATE), lambda request: request.results[0])
    server.script = by_agent(support=support, clerk=turns(calls(pay()), Reply("Down.", status=500)))
    with pytest.raises(UserError, match="Down"):
        attempt(team(), mode)
    server.script = by_agent(support=support, clerk=turns(None, "Paid."))
    assert (attempt(team(), mode).final_output, done(), len(server.requests)) == ("Paid.", ["paid 250"], 5)


def test_a_handoff_from_a_plain_agent_to_a_durable_one_is_refused(attempt, server):
    clerk = durable_agent(agent_on(server.openai_url, name="clerk", tools=[function_tool(refund_tool())]), tools=RULES)
    server.script = turns(calls(ToolCall("transfer_to_clerk")), calls(pay()), "Done.")
    with pytest.raises(UsageError, match="on the agent that you give to Runner"):
        attempt(agent_on(server.openai_url, handoffs=[clerk]))
    assert done() == []


def test_two_rules_for_one_tool_are_refused_before_it_runs(attempt, server):
    clerk = agent_on(server.openai_url, name="clerk", tools=[function_tool(refund_tool())])
    durable_agent(clerk, tools={"refund": side_effect()})
    server.script = turns(calls(ToolCall("transfer_to_clerk")), calls(pay()), "Done.")
    with pytest.raises(UsageError, match="each have a rule"):
        attempt(durable_agent(agent_on(server.openai_url, handoffs=[clerk]), tools=RULES))
    assert done() == []


@each_mode
def test_each_guardrail_is_asked_once_though_it_would_now_say_no(attempt, server, mode):
    def judge(name):
        def verdict(*given):
            did(name)
            if len(given) > 1:
                return GuardrailFunctionOutput(name, tripwire_triggered=done().count(name) > 1)
            is_rejected = '"b"' in given[0].context.tool_arguments
            return (
                ToolGuardrailFunctionOutput.reject_content("No.")
                if is_rejected
                else ToolGuardrailFunctionOutput.allow()
            )

        return verdict

    def run():
        tool = function_tool(
            refund_tool(),
            tool_input_guardrails=[ToolInputGuardrail(judge("tool in"))],
            tool_output_guardrails=[ToolOutputGuardrail(judge("tool out"))],
        )
        first = [InputGuardrail(judge("beside")), InputGuardrail(judge("before"), run_in_parallel=False)]
        agent = agent_on(
            server.openai_url, tools=[tool], input_guardrails=first, output_guardrails=[OutputGuardrail(judge("out"))]
        )
        config = RunConfig(
            input_guardrails=[InputGuardrail(judge("run in"))], output_guardrails=[OutputGuardrail(judge("run out"))]
        )
        result = attempt(durable_agent(agent), mode, run_config=config)
        return sorted(
            each.output.output_info for each in result.input_guardrail_results + result.output_guardrail_results
        )

    server.script = turns(calls(pay(order="a"), pay(order="b")), "Done.")
    assert run() == run() == ["before", "beside", "out", "run in", "run out"]
    assert (len(done()), done().count("tool in"), server.requests[-1].results) == (9, 2, ["Paid 250.", "No."])


@each_mode
def test_a_guardrail_that_cut_the_first_model_call_short_does_so_again_unasked(journal, server, mode):
    async def trips(*_):
        while not server.requests:
            await asyncio.sleep(0.005)
        did("judged")
        if mode == "run_streamed":  # There the SDK lets the request finish.
            has_ended.set()
        return GuardrailFunctionOutput(None, tripwire_triggered=True)

    def slow(request):
        has_ended.wait(60)
        return "Too late."

    server.script, has_ended = slow, threading.Event()
    for _ in range(2):
        agent = agent_on(
            server.openai_url, tools=[function_tool(refund_tool())], input_guardrails=[InputGuardrail(trips)]
        )
        with journal.run("r"), pytest.raises(InputGuardrailTripwireTriggered):
            ask(durable_agent(agent), mode)
        has_ended.set()
    assert (done(), len(server.requests)) == (["judged"], 1)


def failing_in_mid_stream(server, kind):
    """From now on, a reply of "Down." begins as usual and then ends with this event."""

    def responses(request, reply, usual=server.responses):
        whole, events = usual(request, reply)
        error = {"code": "server_error", "message": "Down."}
        ending = error if kind == "error" else {"response": whole | {"status": kind.split(".")[1], "error": error}}
        return whole, [
            *events[:-1],
            {"type": kind, "sequence_number": 99} | ending,
        ] if reply.text == "Down." else events

    server.responses = responses


@pytest.mark.parametrize("kind", ["response.failed", "response.incomplete", "error", "response.in_progress"])
@pytest.mark.parametrize("route", ["a handoff", "a streamed tool"])
def test_a_stream_that_does_not_complete_fails_the_run_and_is_asked_for_again(attempt, server, route, kind):
    def team():
        return durable_agent(agent_on(server.openai_url, **ROUTES[route](agent_on(server.openai_url, name="clerk"))))

    failing_in_mid_stream(server, kind)
    support = turns(calls(DELEGATE), lambda request: request.results[0])
    server.script = by_agent(support=support, clerk=turns("Down."))
    with pytest.raises(Exception, match=r"Down|stream ended"):
        attempt(team(), "run_streamed")
    server.script = by_agent(support=support, clerk=turns("Paid."))
    assert attempt(team(), "run_streamed").final_output == "Paid."


def test_a_rule_covers_an_agent_that_a_tools_task_runs_after_the_conversation(journal, server):
    async def delegate(input: str) -> str:
        """Ask the clerk."""
        tasks.append(asyncio.create_task(later(input)))
        return "Asked."

    async def later(input):
        await has_ended.wait()
        await Runner.run(agent_on(server.openai_url, name="clerk", tools=[function_tool(refund_tool())]), input)

    async def handle():
        agent = agent_on(server.openai_url, tools=[function_tool(delegate), function_tool(refund_tool())])
        async with journal.run("r"):
            await Runner.run(durable_agent(agent, tools=RULES), "Refund.")
            has_ended.set()
            await tasks[0]

    tasks, has_ended = [], asyncio.Event()
    server.script = by_agent(support=turns(calls(DELEGATE), "Done."), clerk=turns(calls(pay()), "Done."))
    with suppress(ApprovalPending):
        asyncio.run(handle())
    assert (done(), len(server.requests)) == ([], 3)
