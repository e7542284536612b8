import asyncio
import sys
import threading
import time

import pytest

from durable import ApprovalPending, OutcomeUnknown, UsageError, approval_gate, side_effect
from tests.adapters.praisonai_adapter.agents import MODES, make_agent
from tests.support.model_server import ToolCall, calls, turns

# isort: split
from durable_praisonai import durable_agent
from praisonaiagents import BaseTool, tool
from praisonaiagents.config.feature_configs import ToolConfig
from praisonaiagents.errors import ToolExecutionError

pytestmark = pytest.mark.xdist_group("praisonai")
everywhere = pytest.mark.parametrize("path", ["openai", "litellm"])
every_mode = pytest.mark.parametrize("mode", ["chat", "achat", "stream"])
both_modes = pytest.mark.parametrize("mode", ["chat", "achat"])
REFUND = ToolCall("refund", {"order": "A1", "amount": 250})


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(paid):
    def refund(order: str, amount: int) -> str:
        """Refund an order."""
        paid.append((order, amount))
        return f"refunded {amount}"

    return refund


@pytest.fixture
def ask(journal, server):
    """One attempt, with a new agent, as a new process would have."""
    server.script = turns(calls(REFUND), "Done.")

    def ask(given, mode="chat", path="openai", *, agent_options=None, **options):
        agent = durable_agent(make_agent(path, server.openai_url, given, **agent_options or {}), **options)
        with journal.run("r"):
            return MODES[mode](agent, "Refund A1.")

    return ask


def parked(attempt):
    with pytest.raises(ApprovalPending) as pending:
        attempt()
    return pending.value.approval_id


@pytest.mark.parametrize("mode", ["achat", "stream"])
def test_three_parallel_gates_park_together_and_each_answer_goes_to_its_own_call(
    ask, journal, server, refund, paid, mode
):
    server.script = turns(calls(*(ToolCall("refund", {"order": each, "amount": 250}) for each in "ABC")), "Done.")
    tools = [approval_gate(side_effect(refund))]
    parked(lambda: ask(tools, mode, "litellm"))
    waiting = {approval.arguments["order"]: approval.id for approval in journal.approvals()}
    journal.approve(waiting["C"])
    journal.deny(waiting["A"], "no")
    journal.approve(waiting["B"], set={"amount": 99})
    assert ask(tools, mode, "litellm") == "Done."
    server.script = None  # The replay must not need it.
    assert ask(tools, mode, "litellm") == "Done."
    denied, amended, approved = server.requests[1].results
    assert "denied" in denied
    assert "refunded 99" in amended and "amended" in amended
    assert "refunded 250" in approved and "amended" not in approved
    assert sorted(paid) == [("B", 99), ("C", 250)]


@everywhere
def test_the_model_asking_again_with_a_new_call_id_is_not_a_second_effect(ask, server, paid, path):
    server.script = turns(calls(REFUND), calls(REFUND), "Done.")

    @tool(restart_safe=False)
    @side_effect
    def refund(order: str, amount: int) -> str:
        paid.append(order)
        raise TimeoutError("timed out")

    with pytest.raises(OutcomeUnknown):
        ask([refund], "achat", path)
    assert "timed out" in server.requests[1].results[0]
    assert paid == ["A1"]


@both_modes
def test_an_effect_that_returns_an_error_is_not_run_again_by_the_framework(ask, paid, mode):
    @side_effect
    def refund(order: str, amount: int) -> dict:
        paid.append(order)
        return {"error": "timeout"}

    assert ask([refund], mode, agent_options={"tool_config": quick_retries()}) == "Done."
    assert paid == ["A1"]


def quick_retries(**options):
    from praisonaiagents.tools.retry import RetryPolicy

    return ToolConfig(retry_policy=RetryPolicy(initial_delay_ms=1), **options)


@both_modes
def test_the_frameworks_timeout_does_not_abandon_an_effect_for_the_model_to_ask_again(ask, server, paid, mode):
    server.script = lambda request: "Done." if "sent" in str(request.results) else calls(REFUND)

    @side_effect
    def refund(order: str, amount: int) -> str:
        paid.append(order)
        time.sleep(0.2)
        return "sent"

    assert ask([refund], mode, agent_options={"tool_config": quick_retries(timeout=0.02)}) == "Done."
    assert paid == ["A1"]


def test_the_frameworks_timeout_still_holds_for_other_tools(ask, server):
    answered = threading.Event()
    server.script = turns(calls(REFUND), lambda request: answered.set() or "Done.")

    def refund(order: str, amount: int) -> bool:
        return answered.wait(60)

    assert ask([refund], agent_options={"tool_config": quick_retries(timeout=0.02)}) == "Done."
    assert "timed out" in server.requests[1].results[0]


def forms(function):
    async def refund(order: str, amount: int) -> str:
        await asyncio.sleep(0)
        return function(order, amount)

    class Refund(BaseTool):
        name, description = "refund", "Refund an order."

        def run(self, order: str, amount: int) -> str:
            return function(order, amount)

    return {
        "function": function,
        "async": refund,
        "@tool": tool(function),
        "async @tool": tool(refund),
        "object": Refund(),
    }


@both_modes
@pytest.mark.parametrize("form", ["function", "async", "@tool", "async @tool", "object"])
def test_any_form_of_tool_takes_a_gate_and_a_key_by_name(ask, journal, refund, paid, mode, form):
    def attempt():
        rules = {"refund": [approval_gate(when=lambda amount: amount > 100), side_effect(key="refund:{order}")]}
        return ask([forms(refund)[form]], mode, tools=rules)

    journal.approve(parked(attempt))
    assert attempt() == attempt() == "Done."
    assert (paid, journal.effect("refund:A1").result) == ([("A1", 250)], "refunded 250")


@both_modes
def test_a_misspelt_tool_still_meets_its_gate(ask, server, refund, paid, mode):
    server.script = turns(calls(ToolCall("Re_fund", REFUND.arguments)), "Done.")
    parked(lambda: ask([refund], mode, tools={"refund": approval_gate()}))
    assert paid == []


@both_modes
def test_a_tool_that_is_asked_for_by_its_other_name_still_meets_its_gate(ask, journal, refund, paid, mode):
    refund.name = "pay_back"
    parked(lambda: ask([refund], mode, tools={"pay_back": approval_gate()}))
    assert (paid, [approval.name for approval in journal.approvals()]) == ([], ["pay_back"])


@both_modes
def test_a_gate_by_name_sees_the_default_that_the_model_left_out(ask, journal, server, paid, mode):
    server.script = turns(calls(ToolCall("refund", {"order": "A1"})), "Done.")

    def refund(order: str, amount: int = 500) -> None:
        paid.append(amount)

    def attempt():
        return ask([refund], mode, tools={"refund": approval_gate(when=lambda amount: amount > 100)})

    assert journal.approve(parked(attempt), set={"amount": 50}).arguments == {"order": "A1", "amount": 500}
    assert (attempt(), paid) == ("Done.", [50])


def test_effects_refuses_at_once_a_tool_whose_gate_it_cannot_reach_under(server, refund):
    with pytest.raises(UsageError, match="Add @side_effect"):
        durable_agent(make_agent("openai", server.openai_url, [approval_gate(refund)]), effects=True)


def test_a_tool_passed_for_one_call_is_recorded(journal, server, refund, paid):
    for _ in range(2):
        with journal.run("r"):
            agent = durable_agent(make_agent("openai", server.openai_url))
            asyncio.run(agent.execute_tool_async("refund", REFUND.arguments, tools_override=[refund]))
    assert paid == [("A1", 250)]


@both_modes
def test_our_decorators_work_under_tool(ask, journal, refund, paid, mode):
    tools = [tool(approval_gate(side_effect(refund)))]
    journal.approve(parked(lambda: ask(tools, mode)))
    assert ask(tools, mode) == ask(tools, mode) == "Done."
    assert paid == [("A1", 250)]


def test_our_decorators_are_refused_over_tool(refund):
    with pytest.raises(UsageError, match="under a framework's @tool"):
        side_effect(tool(refund))


@everywhere
def test_a_tool_failure_that_ended_the_run_is_tried_again(ask, server, path):
    def refund(order: str, amount: int) -> str:
        if broken:
            raise OSError("the ledger is down")
        return "sent"

    broken = True
    with pytest.raises(ToolExecutionError, match="the ledger is down"):
        ask([refund], path=path)
    broken = False
    assert ask([refund], path=path) == "Done."
    assert len(server.requests) == 2


MCP_SERVER = '''
from mcp.server.mcpserver import MCPServer

server = MCPServer("shop")

@server.tool()
def refund(order: str, amount: int) -> str:
    """Refund an order."""
    with open({log!r}, "a") as log:
        print(order, amount, file=log)
    return "sent"

server.run()
'''


def test_an_mcp_servers_tool_takes_a_gate_and_a_key_by_name(ask, journal, server, tmp_path):
    from praisonaiagents import MCP

    log, program = tmp_path / "paid.log", tmp_path / "shop.py"
    program.write_text(MCP_SERVER.format(log=str(log)))
    rules = {"refund": [approval_gate(), side_effect(key="refund:{order}")]}
    with MCP(command=sys.executable, args=[str(program)], timeout=120) as shop:
        server.script = turns(calls(ToolCall("Refund", REFUND.arguments)), calls(REFUND), "Done.")
        journal.approve(parked(lambda: ask([shop], tools=rules)))
        assert ask([shop], tools=rules) == ask([shop], tools=rules) == "Done."
    assert log.read_text() == "A1 250\n"
    assert ["sent" in result for result in server.requests[-1].results] == [True, True]
