"""Structured output, and a tool's arguments, which LangChain parses again on each replay."""

import asyncio
import json
import uuid

import pytest
from durable_langchain import durable_graph, durable_model
from langchain.agents.structured_output import ProviderStrategy
from langchain_core.output_parsers import PydanticOutputParser
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from pydantic import BaseModel, Field, ValidationError

from durable import ApprovalPending, approval_gate, side_effect
from durable._scheduler import timekeeper
from tests.adapters.langchain_adapter.agents import agent_on, ask, ask_in, chat
from tests.support.model_server import ToolCall, calls, turns


class Line(BaseModel):
    id: uuid.UUID = Field(default_factory=uuid.uuid4)


class Ticket(BaseModel):
    stars: int
    lines: list[Line]


CHAINS = {
    "function_calling": lambda model: model.with_structured_output(Ticket, method="function_calling"),
    "json_mode": lambda model: model.with_structured_output(Ticket, method="json_mode"),
    "json_schema": lambda model: model.with_structured_output(Ticket),
    "parser": lambda model: model | PydanticOutputParser(pydantic_object=Ticket),
}


async def _last(stream):
    return [each async for each in stream][-1]


WAYS = {
    "invoke": lambda runnable: runnable.invoke("Go."),
    "ainvoke": lambda runnable: asyncio.run(runnable.ainvoke("Go.")),
    "stream": lambda runnable: list(runnable.stream("Go."))[-1],
    "astream": lambda runnable: asyncio.run(_last(runnable.astream("Go."))),
    "node": lambda runnable: runnable.invoke("Go."),
    "node stream": lambda runnable: list(runnable.stream("Go."))[-1],
}


@pytest.fixture(autouse=True)
def _short_wait(monkeypatch):
    monkeypatch.setattr(timekeeper, "QUIET", 0.1)


def answering(*stars):
    remaining = iter(stars)

    def script(request):
        ticket = {"stars": next(remaining), "lines": [{}]}
        return calls(ToolCall("Ticket", ticket)) if request.body.get("tools") else json.dumps(ticket)

    return script


def extracting(server, chain, way, then=lambda ticket: None):
    """A function that gets a ticket and passes it to `then`."""
    model = chat(server.openai_url)
    runnable = CHAINS[chain](model if "node" in way else durable_model(model))

    def extract(state=None):
        then(WAYS[way](runnable))

    graph = durable_graph(StateGraph(MessagesState).add_node(extract).add_edge(START, "extract").compile())
    return (lambda: ask(graph)) if "node" in way else extract


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("chain", CHAINS)
def test_structured_output_replays_the_defaults_that_it_first_had(journal, server, chain, way):
    server.script, filed = answering(4), []
    file = approval_gate()(side_effect(name="file")(lambda ticket: filed.append(ticket)))
    extract = extracting(server, chain, way, file)
    with pytest.raises(ApprovalPending) as pending, journal.run("r"):
        extract()
    [approval] = journal.approvals()
    journal.approve(pending.value.approval_id)
    with journal.run("r"):
        extract()
    assert len(filed) == 1 and str(filed[0].lines[0].id) in str(approval.arguments)


@pytest.mark.parametrize("way", ["invoke", "ainvoke", "node"])
@pytest.mark.parametrize("chain", CHAINS)
def test_a_reply_that_cannot_be_parsed_is_asked_for_again_by_the_next_attempt(journal, server, chain, way):
    server.script, got = answering("many", 4), []
    extract = extracting(server, chain, way, got.append)
    with pytest.raises(ValueError, match="stars"), journal.run("r"):
        extract()
    for _ in range(2):
        with journal.run("r"):
            extract()
    assert (got[0].stars, len(server.requests)) == (4, 2)


def test_that_holds_for_an_agents_own_structured_output(journal, server, mode):
    server.script = answering("many", 4)
    agent = durable_graph(agent_on(server, bare=True, agent={"response_format": ProviderStrategy(Ticket)}))
    with pytest.raises(Exception, match="stars"):
        ask_in(journal, agent, mode)
    assert ask_in(journal, agent, mode)["structured_response"].stars == 4


def test_a_reply_that_an_effect_has_followed_is_not_asked_for_again(journal, server):
    server.script, sent = answering("many", 4), []
    model, send = chat(server.openai_url), side_effect(name="send")(lambda text: sent.append(text))

    def node(state):
        reply = model.invoke("Go.")
        send(reply.text)
        Ticket.model_validate_json(reply.text)

    graph = durable_graph(StateGraph(MessagesState).add_node(node).add_edge(START, "node").compile())
    for _ in range(2):
        with pytest.raises(ValidationError):
            ask_in(journal, graph)
    assert len(sent) == len(server.requests) == 1


@pytest.mark.parametrize("wrap", [lambda agent: agent, durable_graph])
def test_a_tools_arguments_replay_the_defaults_that_they_first_had(journal, server, mode, wrap):
    filed = []

    @tool(args_schema=Line, description="File it.")
    def file(id):
        filed.append(id)

    server.script = turns(calls(ToolCall("file")), "Done.")
    agent = wrap(agent_on(server, [file], tools={"file": [approval_gate(), side_effect(key="file:{id}")]}))
    with pytest.raises(ApprovalPending) as pending:
        ask_in(journal, agent, mode)
    [approval] = journal.approvals()
    journal.approve(pending.value.approval_id)
    ask_in(journal, agent, mode)
    assert [str(each) for each in filed] == [str(approval.arguments["id"])]
