"""The shapes of graph that people publish, each with the script of its model.

A shape takes a chat model and `did`, which notes an action that must not repeat. It gives the compiled graph and the
options for `durable_graph`. Every script answers from the request alone.
"""

import operator
import time
import uuid
from collections.abc import Callable
from typing import Annotated, NamedTuple

from durable_langchain import DurableMiddleware
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, SystemMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.tools import tool
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, Send

from durable import approval_gate, current, side_effect
from tests.support.model_server import ToolCall, calls

RULES = {"tools": {"refund": [approval_gate(), side_effect(key="refund:{order}")]}}
REFUND, EMAIL = ToolCall("refund", {"order": "7"}), ToolCall("email", {"to": "buyer"})


class Shape(NamedTuple):
    build: Callable
    script: Callable
    actions: list[str]
    needs: str = "langgraph"


def tools(did):
    @tool
    def email(to: str) -> str:
        """Write to the customer."""
        return did("email")

    @tool
    def refund(order: str) -> str:
        """Pay an order back."""
        return did("refund")

    return [email, refund]


def role(request):
    content = request.messages[0]["content"]
    return (content if isinstance(content, str) else content[0]["text"]).split()[0]


def has_called(request, name):
    return any(call["function"]["name"] == name for each in request.messages for call in each.get("tool_calls", ()))


def act_once(request):
    return "It is refunded." if has_called(request, "refund") else calls(EMAIL, REFUND)


def react(model, did, is_async):
    """The react-agent template: the time is in the prompt, and one node runs all of a turn's tools."""
    offered = tools(did)
    chain = ChatPromptTemplate([("system", "Agent at <{now}>"), ("placeholder", "{messages}")])
    chain |= model.bind_tools(offered)

    def ask(state):
        return {"messages": [chain.invoke(state | {"now": time.time()})]}

    async def aask(state):
        return {"messages": [await chain.ainvoke(state | {"now": time.time()})]}

    graph = StateGraph(MessagesState).add_node("ask", aask if is_async else ask).add_node("tools", ToolNode(offered))
    graph.add_edge(START, "ask").add_conditional_edges("ask", tools_condition).add_edge("tools", "ask")
    return graph.compile(), RULES


class Research(MessagesState):
    topics: list[str]
    notes: Annotated[list[str], operator.add]


def map_reduce(model, did, is_async):
    """`Send` to a subgraph, a reducer, a model in an edge, `Command` to the parent, and removal by a fresh id."""

    def plan(state):
        draft = AIMessage("A draft.", id=str(uuid.uuid4()))
        return {"topics": model.invoke([SystemMessage("Planner")]).text.split(), "messages": [draft]}

    def write(state):
        return {"notes": [model.invoke([SystemMessage(f"Writer {state['topics'][0]}")]).text]}

    def send_off(topic):
        return did(topic)

    def file(state):
        (side_effect(send_off) if current() else send_off)(state["topics"][0])
        return Command(graph=Command.PARENT, goto="gather", update={"notes": state["notes"]})

    def gather(state):
        return {"messages": [*(RemoveMessage(each.id) for each in state["messages"]), ("ai", str(state["notes"]))]}

    def judge(state):
        return model.invoke([SystemMessage("Judge"), *state["messages"]]).text

    def publish(state):
        return Command(goto=END, update={"messages": [HumanMessage("Published.")]})

    worker = StateGraph(Research).add_sequence([write, file]).add_edge(START, "write").compile()
    graph = StateGraph(Research).add_node(plan).add_node("worker", worker).add_node(gather).add_node(publish)
    graph.add_conditional_edges("plan", lambda state: [Send("worker", {"topics": [each]}) for each in state["topics"]])
    return graph.add_edge(START, "plan").add_conditional_edges("gather", judge).compile(), {}


def map_reduce_script(request):
    return {"Planner": "tides winds", "Judge": "publish"}.get(role(request)) or f"By {request.messages[0]['content']}"


def supervisor(model, did, is_async):
    from langgraph_supervisor import create_supervisor

    clerk = create_agent(model, tools(did), name="clerk", system_prompt="Clerk")
    return create_supervisor([clerk], model=model, prompt="Boss", output_mode="full_history").compile(), RULES


def swarm(model, did, is_async):
    from langgraph_swarm import create_handoff_tool, create_swarm

    boss = create_agent(model, [create_handoff_tool(agent_name="clerk")], name="boss", system_prompt="Boss")
    clerk = create_agent(model, tools(did), name="clerk", system_prompt="Clerk")
    return create_swarm([boss, clerk], default_active_agent="boss").compile(), RULES | {"effects": True}


def team_script(request):
    if role(request) == "Clerk":
        return act_once(request)
    return "All done." if has_called(request, "refund") else calls(ToolCall("transfer_to_clerk"))


def deep(model, did, is_async):
    """The rules are the middleware's, and the built-in sub-agent has none of its own."""
    from deepagents import create_deep_agent

    middleware = [DurableMiddleware(**RULES)] if current() else []
    return create_deep_agent(model, tools(did), system_prompt="Boss", middleware=middleware), {}


def deep_script(request):
    if role(request) != "Boss":
        return act_once(request)
    return [
        calls(ToolCall("write_file", {"file_path": "/notes.md", "content": "findings"})),
        calls(ToolCall("task", {"description": "Refund it.", "subagent_type": "general-purpose"})),
        calls(ToolCall("read_file", {"file_path": "/notes.md"})),
        f"It says: {request.messages[-1]['content']}",
    ][request.turn]


SHAPES = {
    "react": Shape(react, act_once, ["email", "refund"]),
    "map-reduce": Shape(map_reduce, map_reduce_script, ["tides", "winds"]),
    "supervisor": Shape(supervisor, team_script, ["email", "refund"], "langgraph_supervisor"),
    "swarm": Shape(swarm, team_script, ["email", "refund"], "langgraph_swarm"),
    "deep": Shape(deep, deep_script, ["email", "refund"], "deepagents"),
}
