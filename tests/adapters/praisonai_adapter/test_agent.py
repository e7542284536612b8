import asyncio
import importlib
import subprocess
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from pydantic import BaseModel

import durable
from durable import ApprovalPending, Diverged, UsageError, approval_gate, side_effect
from tests.adapters.praisonai_adapter import agents
from tests.adapters.praisonai_adapter.agents import MODELS, MODES, make_agent
from tests.support.model_server import Reply, ToolCall, calls, turns

# isort: split
from durable_praisonai import durable_agent
from praisonaiagents import Agent, AgentFlow, AgentTeam, Task
from praisonaiagents.agent.tool_execution import ToolExecutionMixin
from praisonaiagents.hooks import wrap_model_call
from praisonaiagents.llm.openai_client import OpenAIClient

pytestmark = pytest.mark.xdist_group("praisonai")
everywhere = pytest.mark.parametrize("path", ["openai", "litellm"])


@pytest.fixture
def new(server):
    def new(path="openai", tools=(), on_drift="raise", raise_errors=None, **options):
        agent = make_agent(path, server.openai_url, tools, **options)
        return durable_agent(agent, on_drift=on_drift, raise_errors=raise_errors)

    server.script = lambda request: f"Answer {len(server.requests)}."
    return new


@pytest.fixture
def paying(server, new):
    """A gated tool, which the model asks for when it is told to pay."""

    @approval_gate
    @side_effect
    def pay(amount: int) -> str:
        """Pay."""
        return "paid"

    server.script = lambda request: (
        calls(ToolCall("pay", {"amount": 5})) if request.messages[-1]["content"].startswith("Pay") else "Done."
    )
    return [pay]


def approve(journal, attempt):
    with pytest.raises(ApprovalPending) as pending:
        attempt()
    journal.approve(pending.value.approval_id)


@pytest.mark.parametrize("path", MODELS)
@pytest.mark.parametrize("mode", ["chat", "achat"])
def test_iterations_and_tokens_are_recorded_and_a_rotated_key_still_replays(journal, new, monkeypatch, path, mode):
    for key in ("sk-the-first-key", "sk-the-second-key"):
        monkeypatch.setattr(agents, "API_KEY", key)
        with journal.run("r"):
            assert MODES[mode](new(path), "Hello.") == "Answer 1."
    events = journal.show("r").events
    assert [event.result for event in events if event.kind == "iteration"] == [0]
    assert [(event.input_tokens, event.output_tokens) for event in events if event.kind == "model"] == [(11, 7)]


@everywhere
def test_an_agent_that_was_not_wrapped_is_untouched(journal, server, new, path):
    wrapped, plain = new(path), make_agent(path, server.openai_url)
    with journal.run("r"):
        wrapped.chat("Hello.")
        plain.chat("Hello.")
    assert type(plain) is Agent
    assert [event.result is not None for event in journal.show("r").events if event.kind == "model"] == [True]


@everywhere
@pytest.mark.parametrize("mode", ["chat", "achat", "stream"])
def test_changed_instructions_diverge_unless_drift_is_allowed(journal, server, new, paying, path, mode):
    def attempt(prompt="Pay.", **options):
        with journal.run("r"):
            return MODES[mode](new(path, paying, **options), prompt)

    approve(journal, attempt)
    with pytest.raises(Diverged, match="'messages'"):
        attempt(instructions="Be brief.")
    with pytest.raises(Diverged, match="'prompt'"):
        attempt("Pay now.")
    assert len(server.requests) == 1
    assert attempt("Pay now.", instructions="Be brief.", on_drift="replay") == "Done."
    assert all(request.results for request in server.requests[1:])


@pytest.mark.parametrize("same_object", [True, False])
def test_a_resume_starts_from_the_history_that_the_run_started_from(journal, server, new, paying, same_object):
    def attempt(agent):
        with journal.run("r"):
            agent.chat("Hello.")
            return agent.chat("Pay.")

    agent = new(tools=paying)
    with journal.run("earlier"):
        agent.chat("Remember me.")
    approve(journal, lambda: attempt(agent))
    assert [message["content"] for message in agent.chat_history] == ["Remember me.", "Done.", "Hello.", "Done."]
    assert attempt(agent if same_object else new(tools=paying)) == "Done."
    said = [message["content"] for message in server.requests[-1].messages if message["role"] == "user"]
    assert (said, len(server.requests)) == (["Remember me.", "Hello.", "Pay."], 4)


def test_a_long_conversation_takes_linear_space(journal, server, new):
    def size(chats):
        agent = new()
        with journal.run(str(chats)):
            for number in range(chats):
                agent.chat(f"Question {number}. " * 20)
        return len(str(journal.export(str(chats))))

    assert size(8) < 2.1 * size(4)


@pytest.mark.parametrize("together", ["tasks", "threads"])
def test_agents_that_run_at_once_each_replay_their_own_replies(journal, server, new, together):
    async def in_tasks(team):
        return await asyncio.gather(*(agent.achat("Hello.") for agent in team))

    def attempt(order):
        team = [new(path, name=None, instructions=f"Be {path}.") for path in ("openai", "litellm")][::order]
        with journal.run("r"), ThreadPoolExecutor() as pool:
            if together == "tasks":
                return asyncio.run(in_tasks(team))[::order]
            return list(pool.map(durable.bind(lambda agent: agent.chat("Hello.")), team))[::order]

    server.script = lambda request: request.body["model"]
    assert attempt(1) == attempt(-1) == ["gpt-4o-mini", "scripted"]
    assert len(server.requests) == 2


def test_a_team_suspends_and_resumes(journal, server, new, paying):
    server.script = lambda request: (
        calls(ToolCall("pay", {"amount": 5})) if request.body.get("tools") and not request.results else "Done."
    )

    def attempt():
        reader, payer = new(name="reader"), new("litellm", paying, name="payer")
        tasks = [Task(description="Read.", agent=reader), Task(description="Pay.", agent=payer)]
        with journal.run("r"):
            return AgentTeam(agents=[reader, payer], tasks=tasks).start()

    approve(journal, attempt)
    assert attempt() == "Done."
    assert len(server.requests) == 3


def test_a_gate_in_an_agent_that_is_another_agents_tool_suspends_the_run(journal, server, new, paying):
    inner_script = server.script
    outer_script = turns(calls(ToolCall("delegate")), "All done.")
    server.script = lambda request: (outer_script if "delegate" in str(request.body) else inner_script)(request)

    def delegate() -> str:
        """Hand over."""
        return new(tools=paying, name="payer").chat("Pay.")

    def attempt():
        with journal.run("r"):
            return new(tools=[delegate]).chat("Go.")

    approve(journal, attempt)
    assert (attempt(), len(server.requests)) == ("All done.", 4)


class Verdict(BaseModel):
    refund: bool


@everywhere
def test_structured_output_replays(journal, server, new, path):
    server.script = lambda request: '{"refund": true}'
    bare = make_agent(path, server.openai_url).chat("Decide.", output_pydantic=Verdict)
    for _ in range(2):
        with journal.run("r"):
            assert new(path).chat("Decide.", output_pydantic=Verdict) == bare
    assert server.bodies == [server.bodies[0]] * 2


def test_reflection_replays(journal, server, new):
    server.script = turns("A draft.", '{"reflection": "Fine.", "satisfactory": "yes"}')
    bare = make_agent("openai", server.openai_url, reflection=True).chat("Write.")
    asked = server.bodies
    for _ in range(2):
        with journal.run("r"):
            assert new("openai", reflection=True).chat("Write.") == bare
    assert len(asked) > 1
    assert server.bodies == asked * 2


def on_a_terminal(agent, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    return agent.start("Pay.", stream=False)


@pytest.mark.parametrize(
    "ask",
    [
        on_a_terminal,
        lambda agent, _: agent.run("Pay.", return_outcome=True).output,
        lambda agent, _: asyncio.run(agent.astart("Pay.")),
        lambda agent, _: "".join(agent.iter_stream("Pay.")),
    ],
    ids=["start on a terminal", "run with an outcome", "astart", "iter_stream"],
)
def test_a_suspension_stops_the_caller_however_the_agent_is_asked(journal, server, new, paying, monkeypatch, ask):
    answers = []

    def attempt():
        with journal.run("r"):
            answers.append(ask(new(tools=paying), monkeypatch))

    approve(journal, attempt)
    attempt()
    assert (answers, len(server.requests)) == (["Done."], 2)


def test_a_model_hook_does_not_take_achat_out_of_the_run(journal, server, new, paying):
    hooked = []

    @wrap_model_call
    def hook(request, call):
        hooked.append(request)
        return call(request)

    def attempt():
        with journal.run("r"):
            return asyncio.run(new(tools=paying, hooks=[hook]).achat("Pay."))

    approve(journal, attempt)
    assert (attempt(), len(server.requests), len(hooked)) == ("Done.", 2, 2)


@everywhere
def test_a_stream_is_live_and_one_left_early_replays_alike(journal, server, new, path):
    server.script = lambda request: "One two three."
    for _ in range(2):
        with journal.run("r"):
            agent = new(path)
            chunks = agent.start("Count.", stream=True)
            assert next(filter(None, chunks)) == "One "
            chunks.close()
            assert agent.chat("Again.") == "One two three."
    assert [event.status for event in journal.show("r").events if event.kind == "model"] == ["closed", "done"]
    assert len(server.requests) == 2


def test_a_stream_that_is_read_after_its_run_is_refused(journal, server, new):
    with journal.run("r"):
        chunks = new().start("Hello.", stream=True)
    with pytest.raises(UsageError, match="outside run 'r'"):
        next(chunks)
    assert server.requests == []


@everywhere
@pytest.mark.parametrize("mode", ["chat", "achat", "stream"])
def test_a_run_that_got_no_reply_asks_again(journal, server, new, path, mode):
    def attempt():
        with journal.run("r"):
            return MODES[mode](new(path), "Hello.")

    server.script = lambda request: Reply("Bad key.", status=401)
    with pytest.raises(openai.AuthenticationError):
        attempt()
    server.script = lambda request: "Hello."
    assert attempt() == "Hello."


def test_outside_a_run_it_warns_once_and_an_effect_refuses(server, monkeypatch):
    monkeypatch.setattr(durable.tools, "_warned", set())
    server.script, paid = turns(calls(ToolCall("pay")), "Done."), []

    def pay() -> None:
        """Pay."""
        paid.append(1)

    agent = durable_agent(make_agent("openai", server.openai_url, [pay]), tools={"pay": side_effect(key="pay")})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [asyncio.run(agent.achat("Pay.")) for _ in range(2)] == ["Done.", "Done."]
    assert len([each for each in caught if "nothing is recorded" in str(each.message)]) == 1
    assert "needs a run" in server.requests[1].results[0]
    assert paid == []


def test_a_clone_is_durable_too(journal, server, new):
    for _ in range(2):
        with journal.run("r"):
            assert new().clone_for_channel().chat("Hello.") == "Answer 1."


@pytest.mark.parametrize(
    ("owner", "hook"),
    [(ToolExecutionMixin, "_execute_tool_impl"), (OpenAIClient, "async_client"), (AgentFlow, "_execute_parallel")],
)
def test_a_missing_hook_is_refused_at_import_with_the_versions_that_work(monkeypatch, owner, hook):
    monkeypatch.delattr(owner, hook)
    with pytest.raises(ImportError, match=rf"lacks \w+\.{hook}, .* from 1\.7\.17, below 1\.8"):
        importlib.reload(sys.modules["durable_praisonai"])


def test_what_cannot_be_made_durable_is_refused(new):
    with pytest.raises(UsageError, match="own durable mode"):
        new(execution={"durable": True})
    with pytest.raises(UsageError, match="already durable"):
        durable_agent(new())
    with pytest.raises(UsageError, match="AgentTeam or AgentFlow"):
        durable_agent([new()])
    with pytest.raises(UsageError, match="on_drift"):
        new(on_drift="ignore")


def test_a_missing_extra_names_the_install_command():
    program = "import sys; sys.modules['praisonaiagents'] = None; import durable_praisonai"
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert 'pip install ".[praisonai]"' in ended.stderr


@pytest.mark.parametrize("mode", ["chat", "achat", "stream"])
@pytest.mark.parametrize("path", MODELS)
def test_an_outage_after_a_tool_does_not_start_over_and_repeat_it(journal, server, shop, monkeypatch, path, mode):
    sleep, asleep = time.sleep, asyncio.sleep  # PraisonAI pauses for many seconds between its retries.
    monkeypatch.setattr(time, "sleep", lambda seconds: sleep(min(seconds, 0.01)))
    monkeypatch.setattr(asyncio, "sleep", lambda seconds, *rest: asleep(min(seconds, 0.01), *rest))

    def attempt(after_the_tool):
        email = calls(ToolCall("send_email", {"to": "ann"}))
        server.script = lambda request: after_the_tool if "call_id" in str(request.body) else email
        agent = durable_agent(make_agent(path, server.openai_url, [side_effect(shop.send_email)]))
        with journal.run("r"):
            return MODES[mode](agent, "Write to Ann.")

    with pytest.raises(Exception, match="Down"):
        attempt(Reply("Down.", status=503))
    assert (attempt("Sent."), shop.done) == ("Sent.", ["email ann"])
