"""Tools keep their guarantees under LangChain's threads, tasks, retries and error handling."""

import asyncio
import time
from typing import Annotated

import pytest
from durable_langchain import durable_tool
from langchain.agents.middleware import ToolRetryMiddleware, wrap_tool_call
from langchain.tools import ToolRuntime
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolCallId, StructuredTool, Tool, tool
from langgraph.types import Command
from pydantic import BaseModel, Field

import durable
from durable import ApprovalPending, OutcomeUnknown, UsageError, approval_gate, side_effect
from tests.adapters.langchain_adapter.agents import agent_on, ask, ask_in
from tests.support.model_server import ToolCall, calls, turns


def pay(amount, order="7"):
    return ToolCall("refund", {"order": order, "amount": amount})


def refund_tool(ran, *decorators, error=None):
    def refund(order: str, amount: int) -> str:
        """Pay an order back."""
        ran.append(amount)
        if error:
            raise error
        return f"Paid {amount}."

    for decorator in decorators:
        refund = decorator(refund)
    return tool(refund)


def suspended(journal, agent, mode):
    with pytest.raises(ApprovalPending) as caught:
        ask_in(journal, agent, mode)
    return caught.value


@pytest.mark.parametrize("retry", ["after", None])
def test_an_effect_that_timed_out_is_not_repeated_by_later_middleware_or_a_new_call_id(journal, server, mode, retry):
    ran = []
    refund = refund_tool(ran, side_effect, error=TimeoutError())
    layer = ToolRetryMiddleware(max_retries=2 if retry else 0, initial_delay=0)
    server.script = turns(calls(pay(5)), calls(pay(5)), "Done.") if not retry else turns(calls(pay(5)), "Done.")
    agent = agent_on(server, [refund], **{retry or "before": [layer]})
    with pytest.raises(OutcomeUnknown) as unknown:
        ask_in(journal, agent, mode)
    journal.settle(unknown.value.key, done=True, result="Paid after all.")
    ask_in(journal, agent, mode)
    assert (ran, server.requests[-1].results[-1]) == ([5], "Paid after all.")


@pytest.mark.parametrize("by_name", [False, True])
def test_three_gated_calls_in_a_turn_each_get_their_own_answer(journal, server, mode, by_name):
    ran, rules = [], [side_effect(key="refund:{order}"), approval_gate()]

    class Staggered(ToolRetryMiddleware):
        """The last call starts well after the first has parked."""

        def wrap_tool_call(self, request, handler):
            time.sleep(0.2 * (request.tool_call["args"]["amount"] == 3))
            return super().wrap_tool_call(request, handler)

        async def awrap_tool_call(self, request, handler):
            await asyncio.sleep(0.2 * (request.tool_call["args"]["amount"] == 3))
            return await super().awrap_tool_call(request, handler)

    server.script = turns(calls(pay(1, "a"), pay(2, "b"), pay(3, "c")), "Done.")
    refund = refund_tool(ran, *([] if by_name else rules))
    agent = agent_on(server, [refund], before=[Staggered()], tools={"refund": rules} if by_name else None)
    assert len(suspended(journal, agent, mode).approval_ids) == 3
    ids = {approval.arguments["amount"]: approval.id for approval in journal.approvals()}
    journal.approve(ids[3], set={"amount": 30})
    journal.deny(ids[1], "Too old.")
    assert suspended(journal, agent, mode).approval_ids == (ids[2],)
    assert len(server.requests) == 1
    journal.approve(ids[2])
    for _ in range(2):
        assert [message.status for message in ask_in(journal, agent, mode)["messages"][2:5]] == [
            "error",
            "success",
            "success",
        ]
    denied, plain, amended = server.requests[-1].results
    assert (denied, plain) == ("This call was denied and did not run: Too old.", "Paid 2.")
    assert amended.startswith("Paid 30.") and amended.endswith('{"amount": 30}')
    assert (sorted(ran), len(server.requests)) == ([2, 30], 2)


def test_a_gate_by_name_sees_validated_arguments_and_malformed_ones_ask_nobody(journal, server):
    ran = []
    server.script = turns(calls(pay("lots")), calls(pay("5")), calls(pay("500")))
    agent = agent_on(server, [refund_tool(ran)], tools={"refund": approval_gate(when=lambda amount: amount > 100)})
    suspended(journal, agent, "invoke")
    assert (ran, [approval.arguments for approval in journal.approvals()]) == ([5], [{"order": "7", "amount": 500}])


@pytest.mark.parametrize("wrap", [lambda message: message, lambda message: Command(update={"messages": [message]})])
def test_a_tool_message_with_the_status_error_repeats_no_keyless_effect_inside_the_tool(journal, server, mode, wrap):
    sent = []
    email = side_effect(name="email")(lambda: sent.append(1))

    @tool
    def close(runtime: ToolRuntime):
        """Close the ticket."""
        email()
        return wrap(ToolMessage("It is locked.", tool_call_id=runtime.tool_call_id, status="error"))

    server.script = turns(calls(ToolCall("close")), calls(ToolCall("close")), "Sorry.")
    for _ in range(2):
        assert ask_in(journal, agent_on(server, [close]), mode)["messages"][-2].status == "error"
    assert (sent, server.requests[-1].results, len(server.requests)) == ([1], ["It is locked."] * 2, 3)


def test_a_siblings_error_does_not_cut_off_an_async_effect(journal, server):
    started, ran = [], []

    @tool
    @side_effect
    async def email() -> str:
        """Write."""
        started.append(True)
        await asyncio.sleep(0.2)
        ran.append(durable.now())
        return "Sent."

    @tool
    async def broken() -> str:
        """Fail."""
        while not started:
            await asyncio.sleep(0.005)
        raise ValueError("Broken.")

    server.script = turns(calls(ToolCall("email"), ToolCall("broken")), "Done.")
    with pytest.raises(ValueError, match="Broken"):
        ask_in(journal, agent_on(server, [email, broken]), "ainvoke")
    assert (len(ran), [effect.state for effect in journal.effects()]) == (1, ["done"])


def test_undecorated_tools_of_each_kind_answer_as_without_the_adapter_and_run_once(journal, server, mode):
    ran = []

    class Opaque:
        def __str__(self):
            return "opaque"

    class Custom(BaseTool):
        name: str = "custom"
        description: str = "A class."

        def _run(self, text: str, run_manager=None):
            ran.append(durable.uuid4())
            return Opaque()

    @tool(response_format="content_and_artifact")
    def chart(config: RunnableConfig):
        """With an artifact."""
        ran.append(config["metadata"]["langgraph_node"])
        return {1: (2, 3)}, b"\xff"

    @tool
    def command(runtime: ToolRuntime):
        """With a command."""
        ran.append(runtime.tool_call_id)
        return Command(update={"messages": [ToolMessage("Commanded.", tool_call_id=runtime.tool_call_id)]})

    def remote(**arguments):
        ran.append(arguments)
        return [{"type": "text", "text": "Remote."}]

    schema = {"type": "object", "properties": {"from": {"type": "string"}}}
    tools = [
        Custom(),
        chart,
        command,
        StructuredTool(name="remote", description="MCP.", args_schema=schema, func=remote),
    ]
    tools.append(Tool("single", lambda text: ran.append(text), "One input."))
    asked = {"custom": {"text": "a"}, "chart": {}, "command": {}, "remote": {"from": "b"}, "single": {"__arg1": "c"}}
    server.script = turns(calls(*(ToolCall(*each) for each in asked.items())), "Done.")
    ask(agent_on(server, tools, bare=True), mode)
    for _ in range(2):
        assert ask_in(journal, agent_on(server, tools), mode)["messages"][3].artifact == b"\xff"
    assert (len(ran), server.bodies[2:]) == (10, server.bodies[:2])


def test_a_decorated_tool_may_take_the_runtime_but_must_ignore_the_call_id(journal, server):
    ran = []

    def email(runtime: ToolRuntime, call_id: Annotated[str, InjectedToolCallId]) -> str:
        """Write."""
        ran.append((runtime.tool_call_id, call_id))
        return "Sent."

    server.script = turns(calls(ToolCall("email")), "Done.")
    with pytest.raises(UsageError, match="ignore='call_id'"):
        ask_in(journal, agent_on(server, [tool(side_effect(email))]))
    for _ in range(2):
        ask_in(journal, agent_on(server, [tool(side_effect(ignore="call_id")(email))]))
    assert ran == [("call_0_0", "call_0_0")]


def test_a_tool_that_later_middleware_supplies_is_recorded(journal, server):
    ran = []
    supply = wrap_tool_call(lambda request, handler: handler(request.override(tool=refund_tool(ran))), name="Supply")
    server.script = turns(calls(pay(5)), "Done.")
    for _ in range(2):
        ask_in(journal, agent_on(server, after=[supply]))
    assert ran == [5]


def test_such_a_tool_is_settled_with_a_plain_result_if_it_was_cut_short(journal, server):
    ran = []
    supplied = refund_tool(ran, error=KeyboardInterrupt())
    supply = wrap_tool_call(lambda request, handler: handler(request.override(tool=supplied)), name="Supply")
    server.script, agent = turns(calls(pay(5)), "Done."), agent_on(server, after=[supply])
    with pytest.raises(KeyboardInterrupt):
        ask_in(journal, agent)
    with pytest.raises(OutcomeUnknown) as unknown:
        ask_in(journal, agent)
    journal.settle(unknown.value.key, done=True, result={"paid": 5})
    ask_in(journal, agent)
    assert (ran, server.requests[-1].results) == ([5], ['{"paid": 5}'])


def test_what_would_leave_a_tool_unprotected_is_refused(journal, server):
    class Detour(StructuredTool):
        def invoke(self, *_):
            ran.append("detour")

    ran = []
    server.script = turns(calls(pay(5)), "Done.")
    with pytest.raises(UsageError, match="under a framework's @tool"):
        side_effect(refund_tool(ran))
    with pytest.raises(UsageError, match=r"'refnud'.*refund"):
        ask_in(journal, agent_on(server, [refund_tool(ran)], tools={"refnud": approval_gate()}))
    with pytest.raises(UsageError, match=r"its own invoke"):
        ask_in(journal, agent_on(server, [Detour(name="refund", description="Pay.", args_schema={})], effects=True))
    assert ran == []


class Capped(BaseModel):
    amount: int = Field(le=500)


@pytest.mark.parametrize("schema", [Capped, Capped.model_json_schema()], ids=["a model", "JSON, as from MCP"])
def test_an_amendment_is_held_to_the_schema_that_the_model_is_held_to(journal, schema):
    bare = StructuredTool(name="refund", description="Pay.", args_schema=schema, func=lambda **given: given["amount"])
    refund = durable_tool(bare, approval_gate())
    with pytest.raises(ApprovalPending) as pending, journal.run("r"):
        refund.invoke({"amount": 250})
    with pytest.raises(UsageError, match="at most 500"):
        journal.approve(pending.value.approval_id, set={"amount": 501})
    journal.approve(pending.value.approval_id, set={"amount": 500})
    with journal.run("r"):
        assert refund.invoke({"amount": 250}) == 500
