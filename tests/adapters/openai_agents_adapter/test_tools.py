"""What is particular to the SDK's tools. The rules that all adapters share are in tests/adapters/contract."""

import asyncio
import json
import sys
import uuid
from pathlib import Path

import pytest
from pydantic import BaseModel, Field

from durable import ApprovalPending, OutcomeUnknown, UsageError, approval_gate, side_effect
from tests.adapters.contract.scenario import did, done, parked, pay, raising, refund_tool
from tests.adapters.openai_agents_adapter.agents import agent_on, answer, ask, client_on
from tests.support.model_server import ToolCall, calls, turns

# isort: split
import agents
from agents import FunctionTool, RunContextWrapper, function_tool
from agents.mcp import MCPServerStdio
from agents.sandbox import SandboxAgent
from agents.tool_context import ToolContext
from durable_openai_agents import durable_agent

KEYED = side_effect(key="refund:{order}")


class Receipt(BaseModel):
    paid: int


class Till:
    def __call__(self, order: str, amount: int) -> str:
        """Pay an order back."""
        return did("paid") or "Paid."


def by_hand():
    async def invoke(context, text):
        did(f"paid {json.loads(text)['amount']}")
        return "Paid."

    return FunctionTool("refund", "Pays.", function_tool(refund_tool()).params_json_schema, invoke)


def every_kind_of_parameter(context: RunContextWrapper, order: str, /, *more: int, amount: int = 1) -> str:
    return did("paid") or f"{context.context} {order} {more} {amount}"


BROKEN = refund_tool(then=raising(ValueError("No such order.")))
FORMS = {
    "an object": lambda: function_tool(Till(), name_override="refund"),
    "made by hand": by_hand,
    "every kind of parameter": lambda: function_tool(every_kind_of_parameter, name_override="refund"),
    "a typed output": lambda: function_tool(refund_tool(then=lambda: {"paid": "250"}), output_type=Receipt),
    "its own handler": lambda: function_tool(BROKEN, failure_error_function=lambda _, error: f"Oh: {error}"),
    "no handler": lambda: function_tool(BROKEN, failure_error_function=None),
    "disabled": lambda: function_tool(refund_tool(), is_enabled=lambda *_: False),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_tool_goes_as_without_the_adapter_and_runs_once(journal, server, form):
    def ending(wrap):
        try:
            return ask(wrap(agent_on(server.openai_url, tools=[FORMS[form]()])), "run", context="ann").final_output
        except agents.AgentsException as error:
            return str(error)

    server.script = turns(calls(pay()), "Done.")
    expected, sent, ran = ending(lambda agent: agent), server.bodies, done()
    for _ in range(2):
        with journal.run("r"):
            assert ending(durable_agent) == expected
    assert (server.bodies, done()) == (sent * 2, ran * 2)


@pytest.mark.parametrize("kind", [RunContextWrapper, ToolContext])
def test_a_decorated_tool_gets_its_context_and_its_first_defaults(attempt, journal, server, kind):
    def run():
        class Note(BaseModel):
            id: uuid.UUID = Field(default_factory=uuid.uuid4)

        @function_tool
        @approval_gate
        @side_effect
        def refund(context: kind, note: Note) -> str:
            did(f"{note.id} for {context.context['user']}")
            return "Paid."

        return attempt(
            durable_agent(agent_on(server.openai_url, tools=[refund])), context={"user": "ann", "db": object()}
        )

    server.script = turns(calls(ToolCall("refund", {"note": {}})), "Done.")
    shown = journal.approve(parked(run)).arguments
    assert run().final_output == run().final_output == "Done."
    assert done() == [f"{shown['note']['id']} for ann"]


@pytest.mark.parametrize("how", ["plain", "decorated", "by name", "by hand"])
def test_needs_approval_becomes_a_gate(attempt, journal, server, how):
    def run():
        tool = by_hand() if how == "by hand" else function_tool(refund_tool(*[KEYED] * (how == "decorated")))
        tool.needs_approval = True
        rules = {"refund": KEYED} if how == "by name" else {}
        return attempt(durable_agent(agent_on(server.openai_url, tools=[tool]), tools=rules))

    server.script = turns(calls(pay()), "Done.")
    journal.approve(parked(run), set={"amount": 30})
    assert (run().final_output, run().interruptions, done()) == ("Done.", [], ["paid 30"])


def test_a_timeout_does_not_tell_the_model_to_try_an_effect_again(attempt, server):
    @function_tool(timeout=0.01)
    @side_effect
    async def refund(order: str, amount: int) -> str:
        await asyncio.sleep(0.1)
        return did("paid") or "Paid."

    server.script = lambda request: "Done." if "Paid." in request.results or request.turn > 2 else calls(pay())
    attempt(durable_agent(agent_on(server.openai_url, tools=[refund])))
    assert done() == ["paid"]


def test_a_tool_that_a_hook_adds_is_recorded(attempt, server):
    class Adding(agents.AgentHooks):
        async def on_llm_end(self, context, agent, response):
            agent.tools = [*agent.tools[:1], function_tool(refund_tool())]

    server.script = turns(calls(ToolCall("till", pay().arguments)), calls(pay()), "Done.")
    for _ in range(2):
        till = function_tool(Till(), name_override="till")
        attempt(durable_agent(agent_on(server.openai_url, tools=[till], hooks=Adding())))
    assert done() == ["paid", "paid 250"]


SHOP = '''
from mcp.server.mcpserver import MCPServer

server = MCPServer("shop")

@server.tool()
def refund(order: str, amount: int) -> str:
    """Refund an order."""
    with open("did.log", "a") as log:
        print("paid", order, amount, file=log)
    if order == "slow":
        raise TimeoutError("The bank went quiet.")
    return "Paid."

server.run()
'''


def test_an_mcp_servers_tool_takes_a_gate_and_a_key_by_name(journal, server):
    async def run(shop, run_id, rules):
        clerk = agent_on(server.openai_url, name="clerk", mcp_servers=[shop])
        agent = durable_agent(agent_on(server.openai_url, handoffs=[clerk]), tools=rules)
        async with journal.run(run_id):
            return (await answer(agent, "run", "Refund it.")).final_output

    async def main():
        async with MCPServerStdio(
            {"command": sys.executable, "args": ["shop.py"]}, client_session_timeout_seconds=120, require_approval=True
        ) as shop:
            with pytest.raises(UsageError, match=r"'refnud'.*: refund"):
                await run(shop, "misspelt", {"refnud": KEYED})

            server.script = turns(transfer, calls(ToolCall("refund", {"amount": 1})), calls(pay()), "Done.")
            with pytest.raises(ApprovalPending) as pending:
                await run(shop, "r", {"refund": KEYED})
            with pytest.raises(UsageError, match="takes a whole number"):
                journal.approve(pending.value.approval_id, set={"amount": 30.5})
            journal.approve(pending.value.approval_id, set={"amount": 30})
            assert [await run(shop, "r", {"refund": KEYED}) for _ in range(2)] == ["Done."] * 2
            assert (done(), len(server.requests)) == (["paid 7 30"], 4)

            server.script = turns(transfer, calls(pay(order="slow")))
            with pytest.raises(OutcomeUnknown):
                for _ in range(3):
                    with pytest.raises(ApprovalPending) as pending:
                        await run(shop, "failing", {"refund": KEYED})
                    journal.approve(pending.value.approval_id)
            assert done() == ["paid 7 30", "paid slow 250"]

    transfer = calls(ToolCall("transfer_to_clerk"))
    Path("shop.py").write_text(SHOP)
    asyncio.run(main())


def hosted_mcp(approval):
    return agents.HostedMCPTool({"type": "mcp", "server_label": "shop", "require_approval": approval})


@pytest.mark.parametrize(
    ("tool", "effects", "message"),
    [
        (lambda: agents.LocalShellTool(executor=print), False, "LocalShellTool"),
        (lambda: agents.ShellTool(executor=print), False, "ShellTool"),
        (lambda: agents.ApplyPatchTool(editor=object()), False, "ApplyPatchTool"),
        (lambda: agents.ComputerTool(computer=print), False, "ComputerTool"),
        (lambda: agents.CustomTool("raw", "Text.", print), False, "CustomTool"),
        (lambda: hosted_mcp("never"), None, "HostedMCPTool 'shop'"),
        (lambda: hosted_mcp("always"), False, "HostedMCPTool 'shop'"),
        (lambda: function_tool(refund_tool(), needs_approval=lambda *_: True), None, r"approval_gate\(when="),
    ],
)
def test_a_tool_that_cannot_be_recorded_is_refused_by_name_even_behind_a_handoff(server, tool, effects, message):
    with pytest.raises(UsageError, match=message):
        durable_agent(
            agent_on(server.openai_url, handoffs=[agent_on(server.openai_url, tools=[tool()])]), effects=effects
        )


def test_tools_that_the_provider_runs_are_part_of_the_reply(attempt, server):
    for _ in range(2):
        agent = agent_on(server.openai_url, tools=[agents.WebSearchTool(), hosted_mcp("never")])
        attempt(durable_agent(agent, effects=False))
    assert [[tool["type"] for tool in body["tools"]] for body in server.bodies] == [["web_search", "mcp"]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda url: {"conversation_id": "conv_1"}, "conversation_id"),
        (lambda url: {"session": agents.OpenAIConversationsSession(openai_client=client_on(url))}, "OpenAI keeps"),
        (lambda url: {"run_config": {"input_queue": agents.RunInputQueue()}}, "input_queue"),
        (lambda url: {"prompt": ask(agent_on(url), "run").to_state()}, "RunState"),
    ],
)
def test_a_start_that_cannot_be_replayed_is_refused_before_any_request(attempt, server, options, message):
    given = options(server.openai_url)
    server.requests.clear()
    with pytest.raises(UsageError, match=message):
        attempt(durable_agent(agent_on(server.openai_url)), **given)
    assert server.requests == []


@pytest.mark.parametrize(
    ("wrap", "message"),
    [
        (lambda agent: durable_agent("agent"), "takes an agents.Agent"),
        (lambda agent: durable_agent(agent, on_drift="ignore"), "on_drift="),
        (lambda agent: durable_agent(agent, tools=[print]), "tools="),
        (lambda agent: durable_agent(durable_agent(agent), effects=True), "already durable"),
        (lambda agent: durable_agent(SandboxAgent(name="coder")), "SandboxAgent 'coder'"),
    ],
)
def test_a_wrong_call_of_durable_agent_is_refused(server, wrap, message):
    with pytest.raises(UsageError, match=message):
        wrap(agent_on(server.openai_url))
