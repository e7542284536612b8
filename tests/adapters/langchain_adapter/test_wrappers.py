"""Chat models and tools in hand-written loops, chains and graphs."""

import asyncio

import pytest
from durable_langchain import durable_model, durable_tool
from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.fake_chat_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.messages.content import create_text_block
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableParallel
from langchain_core.tools import BaseTool, tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from pydantic import BaseModel

from durable import ApprovalDenied, ApprovalPending, Diverged, UsageError, approval_gate, durable_step, side_effect
from tests.adapters.langchain_adapter.agents import ask_in, chat
from tests.support.model_server import Reply, ToolCall, calls, turns


class Verdict(BaseModel):
    refunded: bool


async def collected(chunks):
    return [chunk async for chunk in chunks]


WAYS = {
    "invoke": lambda runnable, given: runnable.invoke(given),
    "ainvoke": lambda runnable, given: asyncio.run(runnable.ainvoke(given)),
    "stream": lambda runnable, given: list(runnable.stream(given)),
    "astream": lambda runnable, given: asyncio.run(collected(runnable.astream(given))),
    "batch": lambda runnable, given: runnable.batch([given, given + "!"]),
}
USES = {
    "chain": (lambda model: ChatPromptTemplate(["{topic}"]) | model | StrOutputParser(), "One two."),
    "tools": (lambda model: model.bind_tools([Verdict]) | (lambda reply: reply.tool_calls), calls(ToolCall("Verdict"))),
    "schema": (lambda model: model.with_structured_output(Verdict), '{"refunded": true}'),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("use", USES)
def test_a_wrapped_model_sends_and_gives_what_the_model_does_and_replays_it(journal, server, way, use):
    (build, reply), model = USES[use], chat(server.openai_url)
    server.script = turns(reply)
    expected = WAYS[way](build(model), "Hi")
    sent = sorted(map(str, server.bodies))
    for _ in range(2):
        with journal.run("r"):
            assert WAYS[way](build(durable_model(model)), "Hi") == expected
    assert sorted(map(str, server.bodies[len(sent) :])) == sent
    assert sum(event.output_tokens for event in journal.show("r").events if event.kind == "model") == 7 * len(sent)


def test_the_wrappers_keep_their_classes_and_leave_the_originals_alone(journal, server):
    @tool
    def look_up(order: str) -> str:
        """Find an order."""
        return order

    model = chat(server.openai_url)
    wrapped, wrapped_tool = durable_model(model), durable_tool(look_up)
    assert isinstance(wrapped, ChatOpenAI) and isinstance(wrapped, BaseChatModel) and isinstance(wrapped_tool, BaseTool)
    assert convert_to_openai_tool(wrapped_tool) == convert_to_openai_tool(look_up)
    with journal.run("r"):
        model.invoke("Hi")
        look_up.invoke("7")
        wrapped.model_copy(update={"temperature": 0.5}).invoke("Hi")
    assert [event.kind for event in journal.show("r").events] == ["attempt", "model"]
    assert server.bodies[-1]["temperature"] == 0.5
    with pytest.raises(UsageError, match="Wrap the model itself"):
        durable_model(model.bind_tools([look_up]))
    with pytest.raises(UsageError, match="v3"), journal.run("events"):
        wrapped.stream_events("Hi", version="v3")


def test_a_model_that_cannot_stream_is_recorded_once(journal):
    model = durable_model(FakeMessagesListChatModel(responses=[AIMessage("first"), AIMessage("second")]))
    for _ in range(2):
        with journal.run("r"):
            assert [chunk.content for chunk in model.stream("Hi")] == ["first"]
    assert [event.kind for event in journal.show("r").events].count("model") == 1


def test_a_stream_that_was_cut_replays_its_chunks_and_its_error(journal, server):
    server.script, endings = turns(Reply("One two three.", cut_after=3)), []
    for _ in range(2):
        texts = []
        with journal.run("r"), pytest.raises(Exception) as caught:
            for chunk in durable_model(chat(server.openai_url)).stream("Hi"):
                texts.append(chunk.text)
        endings.append(("".join(texts), caught.type, str(caught.value)))
    assert endings[0] == endings[1]
    assert (endings[0][0], len(server.requests)) == ("One two ", 1)


def test_parallel_branches_with_one_prompt_keep_their_own_models_replies(journal, server):
    server.script = lambda request: request.body["model"]
    models = {name: durable_model(chat(server.openai_url, model=name)) | StrOutputParser() for name in "ab"}
    for order in ("ab", "ba"):
        with journal.run("r"):
            branches = RunnableParallel({name: models[name] for name in order})
            assert branches.invoke("Hi", {"max_concurrency": 1}) == {"a": "a", "b": "b"}
    assert len(server.requests) == 2


@pytest.mark.parametrize("way", ["invoke", "ainvoke", "stream", "astream"])
def test_a_changed_prompt_diverges(journal, server, way):
    model = durable_model(chat(server.openai_url))
    with pytest.raises(KeyError), journal.run("r"):
        WAYS[way](model, "Hi")
        raise KeyError
    with pytest.raises(Diverged, match="messages"), journal.run("r"):
        WAYS[way](model, "Bye")


def test_made_up_ids_are_no_part_of_a_steps_identity(journal):
    echo = durable_step(name="echo")(lambda message: message)
    with journal.run("r"):
        first = echo(HumanMessage([create_text_block("Hi")], id="one"))
    with journal.run("r"):
        assert echo(HumanMessage([create_text_block("Hi")], id="two")) == first


def test_a_graph_that_swallows_tool_errors_still_suspends_and_pays_once(journal, server, mode):
    ran = []

    @tool
    def refund(amount: int) -> str:
        """Pay."""
        ran.append(amount)
        return "Paid."

    model, guarded = durable_model(chat(server.openai_url)), durable_tool(refund, approval_gate(), side_effect())
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": model.bind_tools([guarded]).invoke(state["messages"])})
    graph.add_node("tools", ToolNode([guarded], handle_tool_errors=True))
    graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    server.script = turns(calls(ToolCall("refund", {"amount": 5})), "Done.")
    with pytest.raises(ApprovalPending) as pending:
        ask_in(journal, graph.compile(), mode)
    journal.approve(pending.value.approval_id)
    for _ in range(2):
        assert ask_in(journal, graph.compile(), mode)["messages"][-1].content == "Done."
    assert (ran, len(server.requests)) == ([5], 2)


def test_a_caller_with_no_call_id_gets_the_denial_itself(journal):
    guarded = durable_tool(tool("refund", description="Pay.")(lambda amount: amount), approval_gate())
    with pytest.raises(ApprovalPending) as pending, journal.run("r"):
        guarded.invoke({"amount": 5})
    journal.deny(pending.value.approval_id, "No.")
    with pytest.raises(ApprovalDenied, match="No"), journal.run("r"):
        guarded.invoke({"amount": 5})
