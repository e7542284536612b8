"""A rule that is given by name holds on every route to its tool, or the run stops before the tool does anything."""

import subprocess
import sys
from functools import wraps
from typing import Annotated

import pytest
from durable_langchain import durable_graph, durable_tool
from langchain.agents.middleware import AgentMiddleware, HumanInTheLoopMiddleware
from langchain_core.tools import StructuredTool, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from durable import ApprovalPending, Diverged, UsageError, approval_gate, durable_step, side_effect
from durable._scheduler import timekeeper
from tests.adapters.langchain_adapter.agents import agent_on, ask_in, chat, said
from tests.support.model_server import ToolCall, calls, turns

RULES = {"pay": [approval_gate(), side_effect(key="pay:{order}")]}
PAY = calls(ToolCall("pay", {"order": "7"}))


@pytest.fixture
def paid(monkeypatch):
    monkeypatch.setattr(timekeeper, "QUIET", 0.1)
    return []


def paying(paid, name="pay"):
    def pay(order: str) -> str:
        paid.append(order)
        return "paid"

    return StructuredTool.from_function(pay, name=name, description="Pay.")


class Swap(AgentMiddleware):
    def __init__(self, other):
        self.other = other

    def wrap_tool_call(self, request, handler):
        return handler(request.override(tool=self.other))

    async def awrap_tool_call(self, request, handler):
        return await handler(request.override(tool=self.other))


def through_a_tool(server, pay):
    server.script = turns(calls(ToolCall("checkout")), "Done.")
    return agent_on(
        server, [pay, tool("checkout", description="Buy.")(lambda: pay.invoke({"order": "7"}))], tools=RULES
    )


def in_a_node(server, pay):
    def node(state):
        pay.invoke({"order": "7"})

    return durable_graph(StateGraph(MessagesState).add_node(node).add_edge(START, "node").compile(), tools=RULES)


def in_an_inner_agent(server, pay):
    inner = agent_on(server, [pay], bare=True)
    delegate = tool("delegate", description="Ask.")(lambda: inner.invoke({"messages": ["Inner."]})["messages"][-1].text)
    outer = turns(calls(ToolCall("delegate")), "Done.")
    server.script = lambda request: (turns(PAY, "Done.") if request.messages[0]["content"] == "Inner." else outer)(
        request
    )
    return delegate


ROUTES = {
    "swapped": lambda server, paid: agent_on(server, [paying([])], tools=RULES, after=[Swap(paying(paid))]),
    "renamed": lambda server, paid: agent_on(server, [paying([])], tools=RULES, after=[Swap(paying(paid, "pay2"))]),
    "swapped for a wrapped one": lambda server, paid: agent_on(
        server, [paying([])], tools=RULES, after=[Swap(durable_tool(paying(paid, "pay2")))]
    ),
    "another tool": lambda server, paid: through_a_tool(server, paying(paid)),
    "a node": lambda server, paid: in_a_node(server, paying(paid)),
    "a middleware with no rule": lambda server, paid: durable_graph(agent_on(server, [paying(paid)]), tools=RULES),
    "an inner agent": lambda server, paid: durable_graph(
        agent_on(server, [in_an_inner_agent(server, paying(paid))], bare=True), tools=RULES
    ),
}


@pytest.mark.parametrize("route", ROUTES)
def test_a_gate_by_name_holds_and_then_pays_once(journal, server, mode, paid, route):
    server.script = turns(PAY, "Done.")
    agent = ROUTES[route](server, paid)
    with pytest.raises(ApprovalPending) as pending:
        ask_in(journal, agent, mode)
    assert paid == []
    journal.approve(pending.value.approval_id)
    for _ in range(2):
        ask_in(journal, agent, mode)
    assert (paid, [effect.key for effect in journal.effects()]) == (["7"], ["pay:7"])


def test_without_the_line_an_unrecorded_inner_agent_is_refused_the_tool(journal, server, mode, paid):
    pay = paying(paid)
    with pytest.raises(UsageError, match=r"'pay' was not run.*durable_graph"):
        ask_in(journal, agent_on(server, [pay, in_an_inner_agent(server, pay)], tools=RULES), mode)
    assert paid == []


def test_without_the_line_a_deep_agents_sub_agent_runs_no_tool(journal, server, mode, paid):
    from durable_langchain import DurableMiddleware

    deepagents = pytest.importorskip("deepagents")
    task = calls(ToolCall("task", {"description": "Inner.", "subagent_type": "general-purpose"}))
    server.script = lambda request: PAY if request.messages[1]["content"] == "Inner." else task
    agent = deepagents.create_deep_agent(
        chat(server.openai_url), [paying(paid)], system_prompt="Boss", middleware=[DurableMiddleware(effects=True)]
    )
    with pytest.raises(UsageError, match="durable_graph"):
        ask_in(journal, agent, mode)
    assert paid == []


def test_without_the_line_a_replay_keeps_a_deep_agents_files(journal, server, mode):
    from durable_langchain import DurableMiddleware

    deepagents = pytest.importorskip("deepagents")
    server.script = turns(calls(ToolCall("write_file", {"file_path": "/a.md", "content": "found"})), "Done.")
    agent = deepagents.create_deep_agent(chat(server.openai_url), middleware=[DurableMiddleware()])
    first, second = (ask_in(journal, agent, mode)["files"] for _ in range(2))
    assert first == second and list(first) == ["/a.md"]


def test_without_the_line_a_replayed_handoff_does_not_double_the_history(journal, server, mode):
    swarm = pytest.importorskip("langgraph_swarm")
    server.script = turns(calls(ToolCall("transfer_to_b")), "Done.")
    first = agent_on(server, [swarm.create_handoff_tool(agent_name="b")], agent={"name": "a"}, effects=True)
    team = swarm.create_swarm([first, agent_on(server, agent={"name": "b"})], default_active_agent="a").compile()
    assert said(ask_in(journal, team, mode)) == said(ask_in(journal, team, mode))
    assert (len(server.requests), journal.effects()) == (2, [])


def test_a_tool_keeps_the_command_that_its_own_graph_sent_to_the_parent(journal, server, mode):
    leave = StateGraph(MessagesState).add_node("leave", lambda state: Command(graph=Command.PARENT, goto=[]))
    inner = leave.add_edge(START, "leave").compile()
    server.script = turns(calls(ToolCall("go")), "Done.")
    go = tool("go", description="Go.")(lambda: inner.invoke({"messages": []}))
    agent = agent_on(server, [go], bare=True)
    assert said(ask_in(journal, durable_graph(agent), mode))[-1][1] == "Done."


def test_a_graph_refuses_a_rule_under_a_misspelt_name(server):
    with pytest.raises(UsageError, match="'Pay', but the agent's tools are: pay"):
        durable_graph(agent_on(server, [paying([])], bare=True), tools={"Pay": approval_gate()})


def test_langchains_own_pause_is_refused_and_does_not_seal_the_run(journal, server, mode, paid):
    server.script = turns(PAY, "Done.")
    pause = HumanInTheLoopMiddleware({"pay": True})
    agent = agent_on(server, [paying(paid)], before=[pause], agent={"checkpointer": InMemorySaver()})
    with pytest.raises(UsageError, match="HumanInTheLoopMiddleware"):
        ask_in(journal, agent.with_config(configurable={"thread_id": "1"}), mode)
    assert paid == [] and journal.runs()[0].status != "succeeded"


def test_a_missing_private_hook_fails_the_import_and_names_the_versions_that_work():
    code = "from langchain_core.tools import BaseTool; del BaseTool._filter_injected_args; import durable_langchain"
    errors = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "ImportError: durable_langchain needs langchain_core.tools.BaseTool._filter_injected_args" in errors
    assert '"langchain-core==1.9.*"' in errors


def filing(decorate, mode, saved, result="Saved."):
    """A graph whose one node has a tool write a file to the state, and then waits for an approval."""
    deepagents = pytest.importorskip("deepagents")

    def save() -> str:
        saved.append(deepagents.backends.StateBackend().write("/a.md", "found"))
        return result

    async def asave() -> str:
        return save()

    class Files(MessagesState):
        files: Annotated[list, lambda old, new: [*old, *new]]

    made = tool("save", description="Save.")(decorate(asave if mode == "ainvoke" else save))
    confirm = approval_gate()(side_effect(name="confirm")(lambda answer: None))

    def node(state):
        answer = made.invoke({})
        confirm(answer)
        return {"messages": [str(answer)]}

    async def anode(state):
        answer = await made.ainvoke({})
        confirm(answer)
        return {"messages": [str(answer)]}

    return StateGraph(Files).add_node("node", anode if mode == "ainvoke" else node).add_edge(START, "node").compile()


@pytest.mark.parametrize(
    ("decorate", "rules", "result"),
    [
        (durable_step(name="save"), None, "Saved."),
        (durable_step(name="save"), None, {"error": "Half saved."}),
        (side_effect(name="save", key="save"), None, "Saved."),
        (side_effect(name="save"), {"save": durable_step()}, "Saved."),
    ],
)
def test_a_tool_that_is_decorated_in_its_source_replays_its_direct_writes(journal, paid, mode, decorate, rules, result):
    graph = durable_graph(filing(decorate, mode, paid, result), tools=rules)
    with pytest.raises(ApprovalPending) as pending:
        ask_in(journal, graph, mode)
    journal.approve(pending.value.approval_id)
    state = ask_in(journal, graph, mode)
    assert (state["files"], state["messages"][-1].text, len(paid)) == (["/a.md"], str(result), 1)


def test_those_writes_are_refused_where_another_decorator_would_be_given_their_record(journal, paid):
    def decorate(function):
        step = durable_step(function)
        return wraps(step)(lambda: f"{step()}!")

    for _ in range(2):
        with pytest.raises(UsageError, match="above its other decorators"):
            ask_in(journal, durable_graph(filing(decorate, "invoke", paid)))


def test_a_node_that_gives_a_tool_other_arguments_on_a_resume_is_told_why_it_diverged(journal, paid):
    pay, orders = paying(paid), iter("78")
    confirm = approval_gate()(side_effect(name="confirm")(lambda answer: None))
    nodes = StateGraph(MessagesState).add_node("node", lambda state: confirm(pay.invoke({"order": next(orders)})))
    graph = durable_graph(nodes.add_edge(START, "node").compile())
    with pytest.raises(ApprovalPending):
        ask_in(journal, graph)
    journal.approve(journal.approvals()[0].id)
    with pytest.raises(Diverged, match="the tool 'pay' other arguments"):
        ask_in(journal, graph)
    assert len(paid) == 1
