"""What `durable_graph` promises of a node. Each attempt here ends in a suspension or an error, and not in a kill."""

import asyncio
import operator
import random
import time
import uuid
from contextlib import nullcontext
from typing import Annotated, TypedDict

import pytest
from durable_langchain import DurableMiddleware, durable_graph, durable_model, durable_tool
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.tools import tool
from langgraph.cache.memory import InMemoryCache
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState, StateGraph, add_messages
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, RetryPolicy, interrupt
from pydantic import BaseModel

import durable
from durable import ApprovalPending, Diverged, OutcomeUnknown, UsageError, Waiting, approval_gate, side_effect
from durable._scheduler import timekeeper
from tests.adapters.langchain_adapter.agents import MODES, agent_on, ask, ask_in, chat, said
from tests.support.model_server import Reply, ToolCall, calls, turns


class State(MessagesState):
    items: list
    total: Annotated[list, operator.add]


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    monkeypatch.setattr(timekeeper, "QUIET", 0.1)
    monkeypatch.setattr(timekeeper, "STALL", 1.0)


def line(*nodes, state=State, **compiled):
    named = [(f"n{place}", node) for place, node in enumerate(nodes)]
    return StateGraph(state).add_sequence(named).add_edge(START, "n0").compile(**compiled)


def wait(state):
    durable.wait_for_signal("go")


def across_a_wait(journal, call):
    """Suspend once, at `wait`, and then finish."""
    with pytest.raises(Waiting), journal.run("r"):
        call()
    journal.signal("r", "go")
    with journal.run("r"):
        return call()


@pytest.mark.parametrize("mode", MODES)
def test_a_finished_node_and_its_edges_do_not_run_again(journal, mode):
    made, routed = [], []

    def make(state):
        made.append(uuid.uuid4())
        return {"items": made[-1:]}

    def route(state):
        routed.append("wait")
        return "wait" if len(routed) == 1 else END

    graph = StateGraph(State).add_node(make).add_node(wait).add_edge(START, "make").add_conditional_edges("make", route)
    graph = durable_graph(graph.compile())
    assert across_a_wait(journal, lambda: ask(graph, mode))["items"] == made
    assert len(made) == len(routed) == 1


@pytest.mark.parametrize("way", ["invoke", "ainvoke", "sync node", "astream"])
def test_a_suspended_node_gets_its_replies_in_order_though_its_prompts_differ(journal, server, way):
    server.script = lambda request: f"reply {len(server.requests)}"
    chain = ChatPromptTemplate(["It is {now}."]) | chat(server.openai_url) | StrOutputParser()

    def node(state):
        replies = [chain.invoke({"now": time.time()}) for _ in range(2)]
        durable.now()
        durable.wait_for_signal("go")
        return {"items": replies}

    async def reply():
        if way == "ainvoke":
            return await chain.ainvoke({"now": time.time()})
        return "".join([chunk async for chunk in chain.astream({"now": time.time()})])

    async def anode(state):
        replies = [await reply(), await reply()]
        await durable.wait_for_signal("go")
        return {"items": replies}

    graph = durable_graph(line(node if way in ("invoke", "sync node") else anode))
    state = across_a_wait(journal, lambda: ask(graph, "invoke" if way == "invoke" else "ainvoke"))
    assert (state["items"], len(server.requests)) == (["reply 1", "reply 2"], 2)


def test_parallel_calls_in_a_node_never_swap_their_replies(journal, server):
    server.script = lambda request: request.messages[0]["content"].upper()
    model, prompts = chat(server.openai_url), ["a", "b", "c"]

    async def node(state):
        replies = await asyncio.gather(*map(model.ainvoke, prompts))
        pairs = sorted(zip(prompts, [reply.text for reply in replies], strict=True))
        prompts.reverse()
        await durable.wait_for_signal("go")
        return {"items": pairs}

    graph = durable_graph(line(node))
    assert across_a_wait(journal, lambda: ask(graph, "ainvoke"))["items"] == [("a", "A"), ("b", "B"), ("c", "C")]
    assert len(server.requests) == 3


def test_a_gate_in_a_node_never_drifts(journal, mode):
    paid = []
    pay = approval_gate()(side_effect(name="pay")(lambda amount: paid.append(amount)))
    graph = durable_graph(line(lambda state: pay(random.random())))
    with pytest.raises(ApprovalPending) as pending:
        ask_in(journal, graph, mode)
    journal.approve(pending.value.approval_id)
    with pytest.raises(Diverged, match="amount"):
        ask_in(journal, graph, mode)
    assert paid == []


@pytest.mark.parametrize("mode", MODES)
def test_another_input_diverges_unless_drift_is_accepted(journal, mode):
    with pytest.raises(Waiting):
        ask_in(journal, durable_graph(line(wait)), mode, "first")
    journal.signal("r", "go")
    with pytest.raises(Diverged, match="same input"):
        ask_in(journal, durable_graph(line(wait)), mode, "second")
    state = ask_in(journal, durable_graph(line(wait), on_drift="replay"), mode, "second")
    assert state["messages"][0].text == "first"


def test_a_node_that_calls_a_subgraph_in_another_order_repeats_no_effect(journal, mode):
    mailed, people = [], ["ann", "bob"]
    mail = side_effect(name="mail")(mailed.append)
    inner = line(lambda state: mail(state["items"][0]), wait)

    def everyone(state):
        for who in people:
            inner.invoke({"items": [who]})

    graph = durable_graph(line(everyone))
    with pytest.raises(Waiting):
        ask_in(journal, graph, mode)
    for _ in people:
        journal.signal("r", "go")
    people.reverse()
    with pytest.raises(Diverged, match="another order"):
        ask_in(journal, graph, mode)
    assert mailed == ["ann"]
    people.reverse()
    ask_in(journal, graph, mode)
    assert mailed == ["ann", "bob"]


def test_a_run_from_before_the_line_diverges_before_any_effect_and_a_patch_carries_it_over(journal, server, mode):
    sent = []

    @tool
    @approval_gate()
    @side_effect
    def email(to: str) -> str:
        """Write."""
        sent.append(to)
        return "sent"

    server.script = turns(calls(ToolCall("email", {"to": "a"})), calls(ToolCall("email", {"to": "b"})), "Done.")
    agent = agent_on(server, [email])
    for _ in range(2):
        with pytest.raises(ApprovalPending) as pending:
            ask_in(journal, agent, mode)
        journal.approve(pending.value.approval_id)
    with pytest.raises(Diverged, match=r"durable\.patched"):
        ask_in(journal, durable_graph(agent), mode)
    assert (sent, len(server.requests)) == (["a"], 2)

    with journal.run("r"):
        ask(durable_graph(agent) if durable.patched("durable_graph") else agent, mode)
    assert (sent, len(server.requests)) == (["a", "b"], 3)


def test_without_the_line_a_changed_prompt_diverges_and_says_what_to_add(journal, server, mode):
    model, worked = durable_model(chat(server.openai_url)), []
    work = durable_tool(tool("work", description="Work.")(lambda note: worked.append(note)))

    def node(state):
        work.invoke({"note": model.invoke(f"It is {time.time()}.").id})
        with durable.scope("wait"):
            durable.wait_for_signal("go")

    with pytest.raises(Diverged, match=r"durable_graph\("):
        across_a_wait(journal, lambda: ask(line(node), mode))
    assert len(worked) == len(server.requests) == 1


def append_and_return(state):
    state["items"].append("new")
    state["messages"].append(AIMessage("new"))
    return {"items": state["items"], "messages": state["messages"]}


def edit_and_return(state):
    state["messages"][0].content = "edited"
    state["items"][0]["n"] = 9
    return {"messages": state["messages"][:1], "items": list(state["items"])}


def append_to_a_sum(state):
    state["total"].append(1)
    return {"total": state["total"]}


def pop_and_return(state):
    state["messages"].pop()
    return {"messages": state["messages"]}


def seed(state):
    return {"items": [{"n": n} for n in range(9)], "total": [0], "messages": [AIMessage(str(n)) for n in range(9)]}


@pytest.mark.parametrize("node", [append_and_return, edit_and_return])
def test_a_change_in_place_that_the_node_returns_is_replayed(journal, mode, node):
    expected = ask(line(seed, node), mode)
    state = across_a_wait(journal, lambda: ask(durable_graph(line(seed, node, wait)), mode))
    assert (said(state), state["items"]) == (said(expected), expected["items"])


@pytest.mark.parametrize(
    ("node", "field"),
    [
        (lambda state: state["items"].append(1), "items"),
        (lambda state: state["items"][3].update(n=1), "items"),
        (lambda state: setattr(state["messages"][4], "content", "edited"), "messages"),
        (append_to_a_sum, "total"),
        (pop_and_return, "messages"),
    ],
)
def test_any_other_change_in_place_is_refused_by_name(journal, mode, node, field):
    with pytest.raises(UsageError, match=f"'n1' changed the state's '{field}' in place"):
        ask_in(journal, durable_graph(line(seed, node)), mode)
    assert ask_in(journal, durable_graph(line(seed, lambda state: {"items": []})), mode)["items"] == []


class OwnReducer(TypedDict):
    messages: Annotated[list, lambda old, new: add_messages(old, new)]


class AsModel(BaseModel):
    messages: Annotated[list, add_messages] = []


@pytest.mark.parametrize("schema", [State, OwnReducer, AsModel])
def test_a_message_keeps_the_id_by_which_a_later_node_removed_it(journal, mode, schema):
    def remove(state: schema):
        return {"messages": [RemoveMessage(each.id) for each in dict(state)["messages"][:2]]}

    def speak(state: schema):
        return {"messages": [AIMessage("a", id=None), AIMessage("b")]}

    graph = durable_graph(line(speak, remove, wait, state=schema))
    assert [each.text for each in across_a_wait(journal, lambda: ask(graph, mode))["messages"]] == ["b"]


@task
def subtask():
    return 1


UNSUPPORTED = {
    "checkpointer": lambda: line(seed, checkpointer=InMemorySaver()),
    "interrupt_before": lambda: line(seed, interrupt_before=["n0"]),
    "cache": lambda: line(seed, cache=InMemoryCache()),
    r"interrupt\(\)": lambda: line(line(lambda state: interrupt("May I?"))),
    "InMemoryStore": lambda: line(lambda state, *, store: store.put(("a",), "b", {}), store=InMemoryStore()),
    "@task": lambda: entrypoint()(lambda state: subtask().result()),
    "compile": lambda: StateGraph(State),
    "durable already": lambda: durable_graph(line(seed)),
}


@pytest.mark.parametrize("name", UNSUPPORTED)
def test_what_a_run_cannot_replay_is_refused_by_name(journal, mode, name):
    with pytest.raises(UsageError, match=name):
        ask_in(journal, durable_graph(UNSUPPORTED[name]()), mode)
    assert [run.status for run in journal.runs()] != ["succeeded"]


def test_a_command_is_refused_as_input(journal):
    with pytest.raises(UsageError, match="Command"), journal.run("r"):
        durable_graph(line(seed)).invoke(Command(resume=1))


def test_a_persistent_store_is_written_once_and_read_after_a_resume(journal, tmp_path):
    sqlite = pytest.importorskip("langgraph.store.sqlite")

    def remember(state, *, store):
        store.put(("notes",), str(uuid.uuid4()), {"text": "tea"})

    def recall(state, *, store):
        return {"items": [item.value for item in store.search(("notes",))]}

    def call():
        with sqlite.SqliteStore.from_conn_string(str(tmp_path / "store.db")) as store:
            store.setup()
            return ask(durable_graph(line(remember, wait, recall, store=store)))

    assert across_a_wait(journal, call)["items"] == [{"text": "tea"}]


def test_an_outage_fails_the_run_and_the_retry_pays_only_for_what_failed(journal, server, mode):
    def slow_or_down(request):
        if request.messages[0]["content"] == "down":
            return Reply("Down.", status=503)
        time.sleep(0.2)
        return "slow"

    server.script, model, graph = slow_or_down, chat(server.openai_url), StateGraph(State)
    for name in ("down", "slow"):

        async def anode(state, name=name):
            return {"total": [(await model.ainvoke(name)).text]}

        node = anode if mode == "ainvoke" else lambda state, name=name: {"total": [model.invoke(name).text]}
        graph.add_node(name, node).add_edge(START, name)
    graph = durable_graph(graph.compile())
    with pytest.raises(Exception, match="Down"):
        ask_in(journal, graph, mode)
    server.script = lambda request: "up"
    assert ask_in(journal, graph, mode)["total"] == ["up", "slow"]
    assert len(server.requests) == 3


@pytest.mark.parametrize("times_out", [False, True])
def test_a_retry_policy_repeats_no_keyless_effect_of_its_node(journal, mode, times_out):
    sent, errors = [], [ConnectionError()]

    @side_effect
    def send():
        sent.append(1)
        if times_out:
            raise ConnectionError

    def node(state):
        send()
        if errors:
            raise errors.pop()

    graph = StateGraph(State).add_node(node, retry_policy=RetryPolicy(initial_interval=0, jitter=False))
    with pytest.raises(OutcomeUnknown) if times_out else nullcontext():
        ask_in(journal, durable_graph(graph.add_edge(START, "node").compile()), mode)
    assert sent == [1]


def test_a_child_workflow_of_a_node_can_be_resumed_on_its_own(journal):
    @durable.workflow(id="child", journal=journal)
    def child(messages: list):
        return len(durable_graph(line(wait)).invoke({"total": messages})["total"])

    graph = durable_graph(line(seed, lambda state: {"items": [child(state["messages"])]}))
    with pytest.raises(Waiting):
        ask_in(journal, graph)
    [child_id] = {run.id for run in journal.runs()} - {"r"}
    journal.signal(child_id, "go")
    assert journal.resume(child_id) == 10
    assert ask_in(journal, graph)["items"] == [10]


def test_a_node_may_bind_another_model_name(journal, server, mode):
    model = chat(server.openai_url).bind(model="other")
    graph = line(lambda state: {"items": [model.invoke("Hi."), *model.stream("Hi.")]})
    ask_in(journal, durable_graph(graph), mode)
    assert [body["model"] for body in server.bodies] == ["other", "other"]


def test_a_batch_needs_no_scopes(journal):
    graph = durable_graph(line(lambda state: {"items": [state["messages"][0].text, uuid.uuid4()]}))
    results = []
    for _ in range(2):
        with journal.run("r"):
            results.append([each["items"] for each in graph.batch([{"messages": [name]} for name in "abc"])])
    assert results[0] == results[1]
    assert [items[0] for items in results[0]] == list("abc")


def test_a_stream_gives_the_same_updates_and_messages_on_a_replay(journal, server):
    server.script = lambda request: "Two words."
    agent = agent_on(server, bare=True)

    def streamed(graph):
        parts = list(graph.stream({"messages": ["Hi."]}, stream_mode=["updates", "messages"]))
        updates = [(name, said(update)) for mode, part in parts if mode == "updates" for name, update in part.items()]
        return updates, [part[0].text for mode, part in parts if mode == "messages"]

    expected = streamed(agent)
    with journal.run("r"):
        assert streamed(durable_graph(agent)) == expected
    with journal.run("r"):
        assert streamed(durable_graph(agent)) == (expected[0], ["Two words."])
    assert len(server.requests) == 2


def test_a_plain_graph_beside_a_durable_one_is_left_alone(journal, server):
    durable_graph(line(seed)), DurableMiddleware()
    model = chat(server.openai_url)
    graph = line(lambda state: {"messages": [model.invoke("Hi.")]}, lambda state: interrupt("May I?"))
    with journal.run("r"):
        assert graph.invoke({"messages": [HumanMessage("Hi.")]})["__interrupt__"]
    assert [event.kind for event in journal.show("r").events] == ["attempt"]
