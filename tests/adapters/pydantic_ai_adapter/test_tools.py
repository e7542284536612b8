"""What is particular to Pydantic AI's tools. The rest is in `tests/adapters/contract`."""

import sys
import threading
import uuid
from dataclasses import dataclass
from pathlib import Path

import pytest
from pydantic import BaseModel, Field
from pydantic_ai import (
    ApprovalRequired,
    CallDeferred,
    DeferredToolRequests,
    FunctionToolset,
    ModelRetry,
    RunContext,
    Tool,
    ToolReturn,
    WrapperToolset,
)
from pydantic_ai.capabilities import AbstractCapability, HandleDeferredToolCalls

import durable
from durable import ApprovalPending, OutcomeUnknown, UsageError, approval_gate, durable_step, side_effect
from tests.adapters.contract.scenario import PROMPT, did, done, parked, pay, raising, refund_tool
from tests.adapters.pydantic_ai_adapter.agents import agent_on, ask
from tests.support.model_server import ToolCall, calls, turns

RULES = [approval_gate(), side_effect(key="refund:{order}")]
once = pytest.mark.parametrize("way", ["run"])


def told(server):
    return server.requests[-1].results


def test_a_decorated_tool_takes_its_context_with_nothing_to_ignore(attempt, journal, server):
    @approval_gate
    @side_effect(key="refund:{ctx.deps}:{order}")
    def refund(ctx: RunContext[str], order: str, amount: int) -> str:
        did(f"{ctx.deps} paid {amount}")
        return "Paid."

    server.script = turns(calls(pay()), "Done.")
    journal.approve(parked(attempt, [refund], run={"deps": "ann"}), set={"amount": 30})
    assert [attempt([refund], run={"deps": "ann"}) for _ in range(2)] == ["Done."] * 2
    assert (done(), journal.effect("refund:ann:7").name) == (["ann paid 30"], refund.__qualname__)


@once
def test_a_result_replays_whole_and_an_amendment_is_told_after_it(attempt, journal, server):
    tools = [refund_tool(approval_gate, then=lambda: ToolReturn({"paid": True}, content="The receipt."))]
    server.script = turns(calls(pay()), "Done.")
    journal.approve(parked(attempt, tools), set={"amount": 30})
    assert (attempt(tools), attempt(tools), len(server.requests)) == ("Done.", "Done.", 2)
    assert told(server)[0].startswith('[{"paid":true},"A person amended') and "The receipt." in str(server.bodies[1])


@once
def test_arguments_replay_with_the_defaults_that_they_first_had(attempt, journal, server):
    def tools():
        class Order(BaseModel):
            amount: int
            id: uuid.UUID = Field(default_factory=uuid.uuid4)

        def place(order: Order, note: str = Field(default_factory=lambda: str(uuid.uuid4()))) -> Order:
            return did(order.id) or order

        return [approval_gate(side_effect(place))]

    server.script = turns(calls(ToolCall("place", {"order": {"amount": 5}})), "Done.")
    shown = journal.approve(parked(attempt, tools())).arguments
    assert (attempt(tools()), attempt(tools())) == ("Done.", "Done.")
    assert len(done()) == 1 and done()[0] in str(shown)


@once
@pytest.mark.parametrize("decorators", [[], [durable_step], [side_effect(not_applied=ModelRetry)]])
def test_model_retry_reaches_the_model_and_replays(attempt, server, decorators):
    tools = [refund_tool(*decorators, then=lambda: None if len(done()) > 1 else raising(ModelRetry("Too much."))())]
    server.script = turns(calls(pay()), calls(pay(100)), "Done.")
    assert (attempt(tools), attempt(tools)) == ("Done.", "Done.")
    assert (done(), len(server.requests)) == (["paid 250", "paid 100"], 3) and "Too much." in told(server)[0]


@once
def test_model_retry_from_an_effect_proves_nothing_by_itself(attempt, server):
    server.script = turns(calls(pay()))
    with pytest.raises(OutcomeUnknown):
        attempt([refund_tool(side_effect, then=raising(ModelRetry("It timed out.")))])
    assert done() == ["paid 250"]


@once
def test_a_step_that_outlasted_its_timeout_times_out_on_a_replay_too(attempt, server):
    timed_out = threading.Event()
    tools = [Tool(refund_tool(durable_step, then=lambda: timed_out.wait(30)), timeout=0.5)]
    server.script = turns(calls(pay()), lambda request: timed_out.set() or "Sorry.")
    assert (attempt(tools), attempt(tools), len(server.requests)) == ("Sorry.", "Sorry.", 2)
    assert "Timed out" in told(server)[0]


class Retrying(WrapperToolset):
    async def call_tool(self, *args):
        try:
            return await super().call_tool(*args)
        except OSError:
            return await super().call_tool(*args)


@once
def test_a_wrapper_that_retries_cannot_repeat_an_effect_that_was_given_by_name(attempt, server):
    toolset = Retrying(FunctionToolset([refund_tool(then=raising(OSError("It went quiet.")))]))
    server.script = turns(calls(pay()), "Done.")
    with pytest.raises(OutcomeUnknown):
        attempt(toolsets=[toolset], tools={"refund": side_effect()})
    assert done() == ["paid 250"]


ROUTES = {
    "its prefixed name": (lambda toolset: toolset.prefixed("shop"), "shop_refund", "shop_refund"),
    "its own name under a prefix": (lambda toolset: toolset.prefixed("shop"), "shop_refund", "refund"),
    "a new name": (lambda toolset: toolset.renamed({"repay": "refund"}), "repay", "repay"),
    "a dynamic toolset": (lambda toolset: lambda ctx: toolset.prefixed("shop"), "shop_refund", "shop_refund"),
}


@once
@pytest.mark.parametrize("route", ROUTES)
def test_a_rule_finds_its_tool_by(attempt, journal, server, route):
    wrap, asked, named = ROUTES[route]
    options = {"toolsets": [wrap(FunctionToolset([refund_tool()]))], "tools": {named: RULES}}
    server.script = turns(calls(ToolCall(asked, pay().arguments)), "Done.")
    journal.approve(parked(attempt, **options))
    assert (attempt(**options), attempt(**options), done()) == ("Done.", "Done.", ["paid 250"])


@once
def test_a_tool_that_a_capabilitys_wrapper_answers_itself_is_recorded(attempt, server):
    @dataclass
    class Answering(WrapperToolset):
        own = FunctionToolset([refund_tool()])

        async def get_tools(self, ctx):
            return await self.own.get_tools(ctx)

        async def call_tool(self, *args):
            return await self.own.call_tool(*args)

    class Adding(AbstractCapability):
        def get_wrapper_toolset(self, toolset):
            return Answering(toolset)

    server.script = turns(calls(pay()), "Done.")
    assert (attempt(beside=[Adding()]), attempt(beside=[Adding()]), done()) == ("Done.", "Done.", ["paid 250"])


@once
def test_a_tool_that_is_not_durable_runs_on_each_replay_unless_it_has_a_rule(attempt, server):
    server.script = turns(calls(ToolCall("note"), pay()), "Done.")
    tools = [Tool(lambda: did("noted"), name="note", durable=False), Tool(refund_tool(), durable=False)]
    for _ in range(2):
        attempt(tools, tools={"refund": side_effect()})
    assert sorted(done()) == ["noted", "noted", "paid 250"]


@once
def test_an_mcp_servers_tool_is_gated_and_keyed_by_name(attempt, journal, server):
    mcp = pytest.importorskip("pydantic_ai.mcp", exc_type=ImportError)
    from fastmcp.client.transports import StdioTransport

    def options():
        shop = StdioTransport(sys.executable, [str(Path(__file__).with_name("shop.py"))], keep_alive=False)
        return {"toolsets": [mcp.MCPToolset(shop, init_timeout=120)], "tools": {"refund": RULES}}

    server.script = turns(calls(pay()), calls(pay(30)), "Done.")
    approval = parked(attempt, **options())
    with pytest.raises(UsageError, match="takes a whole number"):
        journal.approve(approval, set={"amount": 30.5})
    journal.approve(approval, set={"amount": 30})
    assert (attempt(**options()), done()) == ("Done.", ["paid 30"])
    assert told(server)[0].startswith("Paid 30.")


@pytest.mark.parametrize("decorators", [[], [durable_step]], ids=["undecorated", "a step"])
def test_agents_as_parallel_tools_replay_with_their_usage_and_keep_the_outer_agents_rules(journal, server, decorators):
    async def delegate(ctx: RunContext, order: str) -> str:
        inner = agent_on(server.openai_url, [refund_tool()], name="clerk")
        return (await inner.run(f"inner {order}", usage=ctx.usage)).output

    def attempt(**options):
        tools = [*(decorator(delegate) for decorator in decorators or [lambda same: same]), refund_tool()]
        with journal.run("r"):
            usage = agent_on(server.openai_url, tools, tools={"refund": RULES}).run_sync(PROMPT).usage
        return usage.requests, usage.tool_calls, usage.input_tokens

    def script(request):
        *inner, order = request.messages[0]["content"].split()
        asked = [pay(5, order)] if inner == ["inner"] else [ToolCall("delegate", {"order": each}) for each in "ab"]
        return turns(calls(*asked), "Done.")(request)

    server.script = script
    with pytest.raises(ApprovalPending):
        attempt()
    assert (len(journal.approvals()), done()) == (2, [])
    for approval in journal.approvals():
        journal.approve(approval.id)
    assert attempt() == attempt() == (6, 4, 66)
    assert (done(), len(server.requests)) == (["paid 5"] * 2, 6)


@once
def test_an_inner_agents_rule_cannot_take_the_place_of_the_outer_ones(attempt, server):
    async def delegate() -> str:
        return (
            await agent_on(server.openai_url, [refund_tool()], tools={"refund": durable_step()}).run("inner")
        ).output

    server.script = lambda request: calls(pay() if "inner" in str(request.messages) else ToolCall("delegate"))
    with pytest.raises(UsageError, match="each have a rule"):
        attempt([delegate, refund_tool()], tools={"refund": RULES})
    assert done() == []


def asking_first(ctx: RunContext, order: str, amount: int) -> str:
    if not ctx.tool_call_approved:
        raise ApprovalRequired
    return refund_tool()(order, amount)


ITS_OWN_APPROVALS = {
    "requires_approval": lambda: {"functions": [Tool(refund_tool(side_effect), requires_approval=True)]},
    "ApprovalRequired": lambda: {"functions": [Tool(asking_first, name="refund")]},
    "a toolset": lambda: {"toolsets": [FunctionToolset([refund_tool()]).approval_required()], "effects": True},
}


@once
@pytest.mark.parametrize("how", ITS_OWN_APPROVALS)
def test_the_frameworks_own_approval_is_a_gate(attempt, journal, server, how):
    options = ITS_OWN_APPROVALS[how]() | {"output_type": [str, DeferredToolRequests]}
    server.script = turns(calls(*(pay(250, order) for order in "abc")), "Done.")
    with pytest.raises(ApprovalPending):
        attempt(**options)
    waiting = {each.arguments["order"]: each.id for each in journal.approvals()}
    assert (len(waiting), done()) == (3, [])
    journal.deny(waiting["a"], "No.")
    journal.approve(waiting["b"])
    journal.approve(waiting["c"], set={"amount": 30})
    assert [attempt(**options) for _ in range(2)] == ["Done."] * 2
    denied, plain, amended = told(server)
    assert (denied, plain) == ("This call was denied and did not run: No.", "Paid 250.")
    assert amended.startswith("Paid 30.") and '{"amount": 30}' in amended
    assert (sorted(done()), len(server.requests)) == (["paid 250", "paid 30"], 2)


@once
def test_the_agents_own_handler_answers_first_and_is_not_asked_again(attempt, journal, server):
    def small_ones(ctx, requests):
        did("asked")
        small = [call for call in requests.approvals if call.args_as_dict()["amount"] < 100]
        return requests.build_results(approvals={call.tool_call_id: True for call in small})

    tools, beside = [Tool(refund_tool(), requires_approval=True)], [HandleDeferredToolCalls(small_ones)]
    server.script = turns(calls(pay(5), pay(250, "8")), "Done.")
    assert journal.approve(parked(attempt, tools, beside=beside)).arguments["amount"] == 250
    assert (attempt(tools, beside=beside), sorted(done())) == ("Done.", ["asked", "paid 250", "paid 5"])


@once
def test_a_deferred_call_is_refused_and_never_ends_the_run_as_a_success(attempt, journal, server):
    server.script = turns(calls(pay()), "Done.")
    with pytest.raises(UsageError, match="wait_for_signal"):
        attempt([refund_tool(then=raising(CallDeferred()))], output_type=[str, DeferredToolRequests])
    assert journal.show("r").status != "succeeded"


@once
def test_recorded_values_work_in_a_sync_tool_and_in_instructions_with_a_scope(attempt, server):
    def instructions():
        with durable.scope("date"):
            return f"It is {durable.now()}."

    server.script = turns(calls(pay()), "Done.")
    tools = [refund_tool(then=lambda: str(durable.uuid4()))]
    assert [attempt(tools, instructions=instructions) for _ in range(2)] == ["Done."] * 2
    assert len(server.requests) == 2


def test_outside_a_run_the_frameworks_own_approval_is_left_alone(server, recwarn):
    server.script = turns(calls(pay()))
    tools = [Tool(refund_tool(), requires_approval=True)]
    output = ask(agent_on(server.openai_url, tools, output_type=[str, DeferredToolRequests]), "run", PROMPT)
    assert (len(output.approvals), done()) == (1, [])
