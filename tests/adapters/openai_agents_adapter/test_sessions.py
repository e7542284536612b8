"""A resumed run sees the history that it first saw, and each item reaches the session once."""

import asyncio

import pytest

from durable import Journal, approval_gate, side_effect
from tests.adapters.contract.scenario import parked, pay, refund_tool
from tests.adapters.openai_agents_adapter.agents import agent_on, ask
from tests.support.model_server import calls

# isort: split
from agents import SessionSettings, SQLiteSession, function_tool
from durable_openai_agents import durable_agent


def items(session):
    return asyncio.run(session.get_items(limit=1000))


@pytest.mark.parametrize("mode", ["run", "run_streamed"])
@pytest.mark.parametrize("kind", ["on disk", "in memory", "limited"])
def test_a_chat_that_waited_has_the_requests_and_the_history_of_one_that_did_not(journal, server, kind, mode):
    def chat(name, wrap, *decorators):
        settings = SessionSettings(limit=2 if kind == "limited" else None)
        session = SQLiteSession(name, ":memory:" if kind == "in memory" else "chat.db", session_settings=settings)
        for prompt in ("Hello.", "Hello.", "Refund it.", "Thanks."):
            agent = agent_on(server.openai_url, tools=[function_tool(refund_tool(*decorators))])
            ask(wrap(agent), mode, prompt, session=session)
        return items(session)

    def recorded():
        with journal.run("r"):
            return chat("ann", durable_agent, approval_gate, side_effect)

    server.script = lambda request: calls(pay()) if request.messages[-1]["content"] == "Refund it." else "Right."
    history, requests = chat("bare", lambda agent: agent), server.bodies
    journal.approve(parked(recorded))
    assert recorded() == recorded() == history
    assert server.bodies == requests * 2


def test_a_run_resumes_though_its_session_has_moved_on(attempt, journal, server):
    def run():
        agent = agent_on(server.openai_url, tools=[function_tool(refund_tool(approval_gate))])
        return attempt(durable_agent(agent), session=session)

    session = SQLiteSession("ann", "chat.db")
    server.script = lambda request: "Done." if request.results else calls(pay())
    journal.approve(parked(run))
    asyncio.run(session.add_items([{"role": "user", "content": "Any news?"}]))
    assert run().final_output == "Done."
    assert [item.get("type", item.get("content")) for item in items(session)] == [
        "Refund order 7.",
        "Any news?",
        "function_call",
        "function_call_output",
        "message",
    ]


def test_a_write_that_landed_and_then_failed_is_not_made_again(attempt, server):
    class Unlucky(SQLiteSession):
        async def add_items(self, items):
            await super().add_items(items)
            if failures and items[0].get("role") == "assistant":
                raise failures.pop()

    session, failures = Unlucky("ann", "chat.db"), [OSError("The connection dropped.")]
    with pytest.raises(OSError, match="dropped"):
        attempt(durable_agent(agent_on(server.openai_url)), session=session)
    attempt(durable_agent(agent_on(server.openai_url)), session=session)
    assert [item["role"] for item in items(session)] == ["user", "assistant"]


def test_a_long_chat_in_one_run_is_stored_in_linear_space(server, tmp_path):
    def stored(length):
        for _ in range(2):
            with Journal(f"file://{tmp_path}/{length}") as journal, journal.run("r"):
                session = SQLiteSession(str(length), "chat.db")
                for _ in range(length):
                    ask(durable_agent(agent_on(server.openai_url)), "run", "x" * 2000, session=session)
        return sum(path.stat().st_size for path in (tmp_path / str(length)).rglob("*") if path.is_file())

    assert stored(9) < 3.4 * stored(3)
