"""An update is stored without what the state already holds, so storage is linear in the turns."""

import random

import pytest
from durable_langchain import durable_graph
from durable_langchain._updates import Sources
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command, Send

from durable import Journal
from durable._format import codec

TEXT = "word " * 200


class Scripted(BaseChatModel):
    """It calls its first tool until it has spoken `turns` times. It is in the process, since only sizes count here."""

    turns: int
    tool: str = ""
    _llm_type = property(lambda self: "scripted")

    def bind_tools(self, tools, **options):
        return self.model_copy(update={"tool": tools[0].name})

    def _generate(self, messages, stop=None, **options):
        turn = sum(message.type == "ai" for message in messages)
        calls = [{"name": self.tool, "args": {}, "id": f"call_{turn}"}] if self.tool and turn < self.turns else []
        return ChatResult(generations=[ChatGeneration(message=AIMessage(TEXT, tool_calls=calls))])


def run(graph):
    return durable_graph(graph).invoke({"messages": ["Go."]}, {"recursion_limit": 1000})["messages"]


def swarm(turns):
    library = pytest.importorskip("langgraph_swarm")
    agents = [
        create_agent(Scripted(turns=turns), [library.create_handoff_tool(agent_name=other)], name=name)
        for name, other in ("ab", "ba")
    ]
    return run(library.create_swarm(agents, default_active_agent="a").compile())


def supervisor(turns):
    library = pytest.importorskip("langgraph_supervisor")
    clerk = create_agent(Scripted(turns=0), name="clerk")
    return run(library.create_supervisor([clerk], model=Scripted(turns=turns), output_mode="full_history").compile())


class Notes(MessagesState):
    files: dict
    log: str


def whole_state(turns):
    def turn(state):
        files = state.get("files", {})
        more = {"files": files | {str(len(files)): f"{len(files)}{TEXT}"}, "log": state.get("log", "") + TEXT}
        return more | {"messages": [*state["messages"], AIMessage(TEXT)]}

    def again(state):
        return Send("inner", state) if len(state["messages"]) < turns else END

    inner = StateGraph(Notes).add_node(turn).add_edge(START, "turn").compile()
    graph = StateGraph(Notes).add_node("inner", inner).add_edge(START, "inner")
    return run(graph.add_conditional_edges("inner", again).compile())


def chat(turns):
    agent, messages = durable_graph(create_agent(Scripted(turns=0))), []
    for _ in range(turns):
        messages = agent.invoke({"messages": [*messages, HumanMessage(TEXT)]})["messages"]
    return messages


@pytest.mark.filterwarnings("ignore:create_react_agent")
@pytest.mark.parametrize("program", [swarm, supervisor, whole_state, chat])
def test_three_times_the_turns_store_about_three_times_as_much_and_replay_the_same(tmp_path, program):
    sizes = []
    for turns in (12, 36):
        with Journal(f"file://{tmp_path}/{turns}") as journal:
            results = []
            for _ in range(2):
                with journal.run("r"):
                    results.append([(each.id, each.text) for each in program(turns)])
        assert results[0] == results[1] and len(results[0]) >= turns
        sizes.append(sum(path.stat().st_size for path in (tmp_path / str(turns)).rglob("*") if path.is_file()))
    assert sizes[1] < 3.4 * sizes[0]


def test_any_update_comes_back_equal_from_an_equal_state():
    chance = random.Random(1)

    def value(fields, depth=0):
        items, files, text = fields.values()
        start = chance.randrange(len(items))
        forms = [
            lambda: chance.choice([items, files, text, 1, None, [], "short"]),
            lambda: text + chance.choice(["", "more"]),
            lambda: chance.sample(items, chance.randrange(len(items))),
            lambda: dict(chance.sample(list(files.items()), chance.randrange(len(files)))),
            lambda: [*items[start:], text, value(fields, depth + 1), *items[:start]],
            lambda: (
                {key: item for key, item in files.items() if chance.random() < 0.8} | {"k2": value(fields, depth + 1)}
            ),
            lambda: Send("node", {"part": value(fields, depth + 1)}),
            lambda: Command(update={"part": value(fields, depth + 1)}, goto=[Send("node", items)]),
        ]
        return chance.choice(forms[: 4 if depth > 2 else None])()

    for _ in range(300):
        items = [chance.choice([n % 2, AIMessage(str(n), id=str(n)), {"n": n}]) for n in range(8)]
        fields = {"items": items, "files": {f"k{n}": [n] for n in range(6)}, "text": TEXT}
        writes = [("channel", value(fields)) for _ in range(3)]
        writes.append(("channel", Send("node", writes[0][1])))
        stored, rebuilt = codec.encode(Sources(fields).pack(writes)), codec.decode(codec.encode(fields))
        assert bytes(codec.encode(Sources(rebuilt).unpack(codec.decode(stored)))) == bytes(codec.encode(writes))
