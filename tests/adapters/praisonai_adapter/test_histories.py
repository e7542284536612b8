"""What agents remember across branches, handoffs and resumes, and the space that it takes."""

import asyncio
import threading

import pytest

from durable import ApprovalPending
from tests.adapters.praisonai_adapter import shapes
from tests.adapters.praisonai_adapter.shapes import MODEL, agent, pay, task, team
from tests.adapters.praisonai_adapter.test_shapes import see_through
from tests.adapters.praisonai_adapter.test_teams import asking_for, gated
from tests.support.model_server import ToolCall, calls, turns

# isort: split
from durable_praisonai import durable_agent
from praisonaiagents import AgentFlow, ContextPolicy, Task, handoff
from praisonaiagents.memory.memory import Memory
from praisonaiagents.workflows import loop, parallel

pytestmark = [pytest.mark.xdist_group("praisonai"), pytest.mark.usefixtures("scripted")]


def test_branches_that_share_an_agent_are_joined_in_their_order_whichever_ends_first(journal, server):
    reader, second_is_done = agent("reader"), threading.Event()

    def script(request):
        assert "Read 1" not in request.messages[-1]["content"] or second_is_done.wait(30)
        return "Read."

    def note(context):
        if context.variables["item"] == 2:
            second_is_done.set()

    server.script = script
    each = loop(steps=[Task(action="Read {{item}}.", agent=reader), note], over="items", parallel=True)
    with journal.run("r"):
        durable_agent(AgentFlow(steps=[each], variables={"items": [1, 2]})).run()
    assert [message["content"] for message in reader.chat_history] == ["Read 1.", "Read.", "Read 2.", "Read."]
    assert [("Read 1" in str(body)) != ("Read 2" in str(body)) for body in server.bodies] == [True, True]


def test_an_agent_that_a_finished_tool_has_called_keeps_that_exchange_on_a_resume(journal, server, shop):
    def attempt():
        payer = durable_agent(agent("payer", [shop.send_email, shop.refund]), tools=gated())

        def delegate() -> str:
            """Hand over."""
            return payer.chat("Read.")

        durable_agent(agent("triage", [delegate])).chat("Go.")
        return payer.chat("Refund A1.")

    server.script = asking_for("delegate")
    see_through(journal, attempt)
    assert [message["content"] for message in server.requests[-1].messages][1] == "Read."


@pytest.mark.parametrize("mode", ["chat", "achat"])
def test_two_calls_at_once_of_one_agent_as_a_tool_resume_whichever_was_first(journal, server, shop, mode):
    both = turns(calls(*(ToolCall("invoke_payer", {"task": text}) for text in ("Refund A1.", "Read."))), "All done.")
    server.script = lambda request: (both if "You are triage" in str(request.messages[0]) else shapes.script)(request)

    def attempt():
        tools = [shop.send_email, shop.refund]
        payer = agent("payer", tools)
        triage = agent("triage", [payer.as_tool(), *tools], execution={"parallel_tool_calls": True})
        durable_agent(triage, tools=gated())
        triage.chat("Go.") if mode == "chat" else asyncio.run(triage.achat("Go."))
        return [message["content"] for message in payer.chat_history]

    history, suspensions = see_through(journal, attempt)
    assert (see_through(journal, attempt)[0], len(history), suspensions) == (history, 4, 1)
    assert sum("You are payer" in str(request.messages[0]) for request in server.requests) == 3


class Notebook:
    """A task's memory, which outlives each attempt."""

    def __init__(self):
        self.notes = []

    def store_long_term(self, text, metadata):
        self.notes.append(text)

    def build_context_for_task(self, task_descr, **options):
        return " ".join(self.notes)


@pytest.mark.parametrize("start", [lambda crew: crew.start(), shapes.astart])
def test_a_resume_reads_the_memory_as_it_was_and_writes_nothing_to_it_again(journal, server, shop, start):
    def notes(wrapped):
        memory = Notebook()

        def attempt():
            tasks = shapes.read_and_refund([shop.send_email, shop.refund])
            for each in tasks:
                each.memory, each.quality_check = memory, False
            return start(durable_agent(team(tasks), tools=gated()) if wrapped else team(tasks))

        server.requests.clear()
        return see_through(journal, attempt)[0] if wrapped else attempt(), memory.notes, server.bodies

    bare = notes(wrapped=False)
    assert notes(wrapped=True) == bare
    assert bare[1]


def test_nested_branches_resume_from_a_history_that_an_earlier_run_left(journal, server, shop):
    def attempt(reader):
        read = Task(action="Read.", agent=reader)
        steps = [parallel([parallel([read, read])] * 2), read, pay([shop.send_email, shop.refund])]
        return durable_agent(AgentFlow(steps=steps), tools=gated()).run()["status"]

    reader = agent("reader")
    reader.chat("Remember me.")
    with pytest.raises(ApprovalPending), journal.run("r"):
        attempt(reader)
    for resumed in (agent("reader"), reader):
        assert see_through(journal, lambda resumed=resumed: attempt(resumed))[0] == "completed"
        assert len(resumed.chat_history) == 12
    assert len(server.requests) == 8


def handing_off(turns, **options):
    payer = agent("payer")
    triage = agent("triage", handoffs=[handoff(payer, **options)])
    return team([task(f"Read {n}. " * 30, each) for n in range(turns) for each in (triage, payer)])


GROWING = {
    "handoffs": handing_off,
    "handoffs with the whole history": lambda turns: handing_off(turns, context_policy=ContextPolicy.FULL),
    "an agent as a tool": lambda turns: AgentFlow(
        steps=[loop(Task(action="Read. " * 50, agent=agent("triage", [agent("payer").as_tool()])), over="items")],
        variables={"items": range(turns)},
    ),
    "forks": lambda turns: AgentFlow(steps=[parallel([Task(action="Read. " * 50, agent=agent("a"))] * 2)] * turns),
}


@pytest.mark.parametrize("shape", GROWING)
def test_storage_is_linear_in_the_turns(journal, shape):
    def size(turns):
        with journal.run(str(turns)):
            durable_agent(GROWING[shape](turns)).start()
        return len(str(journal.export(str(turns))))

    assert size(6) < 2.1 * size(3)


def test_the_model_that_scores_a_memory_is_not_asked_again(journal, server, tmp_path):
    def attempt():
        read = task("Read.", agent("reader"))
        read.memory = Memory({"provider": "sqlite", "short_db": "short.db", "long_db": "long.db"})
        return durable_agent(team([read])).start()

    server.script = lambda request: '{"completeness": 1, "relevance": 1, "clarity": 1, "accuracy": 1}'
    assert see_through(journal, attempt) == see_through(journal, attempt)
    assert [event.agent for event in journal.show("r").events if event.kind == "model"] == ["reader", "Memory"]
    assert len(server.requests) == 2


def test_nor_is_the_one_that_sums_up_for_parallel_branches(journal, server):
    def attempt():
        branches = parallel([agent(name) for name in "abc"], context="summarize")
        return durable_agent(AgentFlow(steps=[lambda context: "Long. " * 2000, branches], llm=MODEL)).run()["output"]

    assert see_through(journal, attempt) == see_through(journal, attempt)
    assert "Summarizer" in [event.agent for event in journal.show("r").events]
    assert len(server.requests) == 4
