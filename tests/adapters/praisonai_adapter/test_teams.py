"""What a team's or a flow's options cover, what is refused, and how an outage gets out."""

import asyncio
import sys

import openai
import pytest

from durable import (
    ApprovalDenied,
    ApprovalPending,
    Budget,
    KeyConflict,
    UsageError,
    approval_gate,
    durable_step,
    side_effect,
)
from durable._cli import main
from tests.adapters.praisonai_adapter import shapes
from tests.adapters.praisonai_adapter.shapes import MODEL, agent, pay, task, team
from tests.adapters.praisonai_adapter.test_shapes import see_through
from tests.support.model_server import Reply, ToolCall, calls, turns

# isort: split
from durable_praisonai import durable_agent
from praisonaiagents import Agent, AgentFlow, ImageAgent, Task, handoff, parallel_handoffs
from praisonaiagents.config.feature_configs import MultiAgentHooksConfig, ToolConfig
from praisonaiagents.tools.retry import RetryPolicy
from praisonaiagents.tools.subagent_tool import create_subagent_tool
from praisonaiagents.workflows import loop, parallel

pytestmark = [pytest.mark.xdist_group("praisonai"), pytest.mark.usefixtures("scripted")]


def gated():
    return {"refund": [approval_gate(), side_effect(key="refund:{order}")]}


def down_for(who):
    return lambda request: Reply("Down.", status=401) if who in str(request.body) else shapes.script(request)


def asking_for(name, **arguments):
    """Triage calls this tool once, and the others play their usual parts."""
    own = turns(calls(ToolCall(name, arguments)), "All done.")
    return lambda request: (own if "You are triage" in str(request.messages[0]) else shapes.script)(request)


@pytest.mark.parametrize(
    "route", ["function step", "tool", "sub-agent tool", "inner flow", "own options", "handoff_to"]
)
@pytest.mark.parametrize("effects", [None, False])
def test_a_gate_by_name_covers_every_route_to_its_tool(journal, server, shop, route, effects):
    tools = [shop.send_email, shop.refund]

    def delegate() -> str:
        """Hand over."""
        return agent("payer", tools).chat("Refund A1.")

    spawn = create_subagent_tool(agent_factory=lambda **_: agent("payer", tools))["function"]
    step = {
        "function step": lambda: lambda context: delegate(),
        "tool": lambda: agent("triage", [delegate]),
        "sub-agent tool": lambda: agent("triage", [spawn]),
        "inner flow": lambda: lambda context: AgentFlow(steps=[parallel([pay(tools)])]).run()["output"],
        "own options": lambda: Task(action="Refund A1.", agent=durable_agent(agent("payer", tools), on_drift="replay")),
        "handoff_to": lambda: lambda context: agent("a", tools).handoff_to(agent("b", tools), "Refund A1.").response,
    }[route]
    server.script = asking_for("delegate") if route == "tool" else asking_for("spawn_subagent", task="Refund A1.")

    def attempt():
        never = Task(action="Idle.", agent=agent("idle", tools), should_run=lambda context: False)
        return durable_agent(AgentFlow(steps=[step(), never]), tools=gated(), effects=effects).run("Go.")["status"]

    assert see_through(journal, attempt) == ("completed", 1)
    assert shop.done == ["email A1@example.com", "refund A1"]
    assert len(set(map(str, server.bodies))) == len(server.requests)


def test_a_member_is_as_it_was_outside_its_team(journal, shop):
    payer = agent("payer", [shop.send_email, shop.refund])
    with pytest.raises(ApprovalPending), journal.run("team"):
        durable_agent(team([task("Refund A1.", payer)]), tools=gated()).start()
    with journal.run("alone"):
        payer.chat("Refund A2.")
    assert "refund A2" in shop.done
    assert [event.kind for event in journal.show("alone").events] == ["attempt"]


def test_a_members_rule_may_not_hide_the_gate_of_its_team_or_of_an_agent_that_hands_off(shop):
    def payer():
        return durable_agent(agent("payer", [shop.refund]), tools={"refund": side_effect(key="refund:{order}")})

    for whole in (team([task("Refund A1.", payer())]), agent("triage", handoffs=[payer()])):
        with pytest.raises(UsageError, match="Name it in one place"):
            durable_agent(whole, tools=gated())
    durable_agent(
        agent("triage", handoffs=[durable_agent(agent("payer", [shop.refund]), tools=gated())]), tools=gated()
    )


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda: AgentFlow(steps=[parallel([agent("a"), agent("b")], timeout=5)]), "timeout="),
        (lambda: AgentFlow(steps=[agent("a")], cache=True), "cache="),
        (lambda: AgentFlow(steps=[loop(ImageAgent(llm=MODEL), over="items")]), "ImageAgent cannot be recorded"),
        (lambda: team([task("Read.", agent("a"), human_input=True)]), "human_input"),
        (lambda: agent("a", handoffs=[agent("b", execution={"durable": True})]), "own durable mode"),
    ],
)
def test_what_cannot_be_recorded_is_refused_before_it_runs(build, reason):
    with pytest.raises(UsageError, match=reason):
        durable_agent(build())


def test_so_is_a_misspelt_tool_a_late_addition_and_a_spawned_agent(journal, server, shop):
    with pytest.raises(UsageError, match="'refnud'"):
        durable_agent(AgentFlow(steps=[pay([shop.refund])]), tools={"refnud": approval_gate()})
    crew = durable_agent(team([task("Read.", agent("a"))]))
    crew.add_task(task("Check.", agent("b"), human_input=True))
    with pytest.raises(UsageError, match="human_input"), journal.run("late"):
        crew.start()
    with pytest.raises(UsageError, match="spawned"), journal.run("spawned"):
        crew.spawn_sub_agent(agent("c"), "Read.")
    assert server.requests == []


def test_a_refusal_in_a_function_step_stops_the_flow(journal):
    charge, after = side_effect(name="charge", key="charge")(lambda amount: None), []
    steps = [lambda context: charge(1), Task(name="b", handler=lambda context: charge(2), on_error="continue")]
    with pytest.raises(KeyConflict), journal.run("r"):
        durable_agent(AgentFlow(steps=[*steps, after.append])).run()
    assert after == []


@pytest.mark.parametrize(
    "caller",
    ["function step", "recorded function step", "tool", "lenient step", "batch", "unwrapped flow", "gated handoff"],
)
def test_an_outage_ends_the_run_before_any_later_step_whoever_calls_the_agent(journal, server, caller):
    after, script = [], asking_for("delegate")

    def delegate() -> str:
        """Hand over."""
        return agent("reader").chat("Read.")

    def attempt():
        if caller == "batch":
            return after.append(durable_agent(team([task("Read.", agent("reader"))])).start_for_each([{"n": 1}]))
        if caller == "unwrapped flow":
            return AgentFlow(steps=[durable_agent(agent("reader")), after.append]).run("Go.")
        if caller == "gated handoff":
            triage = agent("front", handoffs=[agent("reader")])
            rules = {"transfer_to_reader": approval_gate()}
            return after.append(durable_agent(triage, tools=rules, effects=True).chat("Go."))
        step = {
            "function step": lambda context: delegate(),
            "recorded function step": durable_step(name="read")(lambda context: delegate()),
            "tool": agent("triage", [delegate]),
            "lenient step": Task(action="Read.", agent=agent("reader"), on_error="continue"),
        }[caller]
        return durable_agent(AgentFlow(steps=[step, after.append])).run("Go.")

    server.script = lambda request: (
        Reply("Down.", status=401) if "You are reader" in str(request.messages[0]) else script(request)
    )
    with pytest.raises(openai.AuthenticationError):
        see_through(journal, attempt)
    assert after == []
    server.script = script
    see_through(journal, attempt)
    assert len(after) == 1


def test_a_function_step_may_catch_an_outage_and_a_replay_does_too(journal, server):
    def careful(context):
        try:
            return agent("reader").chat("Read.")
        except openai.AuthenticationError:
            return agent("standby").chat("Read.")

    server.script = down_for("You are reader")
    first, again = (
        see_through(journal, lambda: durable_agent(AgentFlow(steps=[careful])).run()["output"]) for _ in "12"
    )
    assert first == again == (f"Noted, {server.requests[-1].mark}.", 0)
    assert len(server.requests) == 2


def test_with_raise_errors_off_a_flow_reports_its_status_as_without_the_adapter(journal, server):
    server.script = down_for("You are reader")
    with journal.run("r"):
        assert durable_agent(AgentFlow(steps=[agent("reader")]), raise_errors=False).run("Go.")["status"] == "failed"


@pytest.mark.parametrize("raise_errors", [None, False])
def test_a_denied_budget_ends_a_flow_whatever_it_does_with_errors(journal, server, raise_errors):
    journal.on_approval(lambda approval: journal.deny(approval.id))
    flow = durable_agent(AgentFlow(steps=[agent("reader"), agent("writer")]), raise_errors=raise_errors)
    with pytest.raises(ApprovalDenied), journal.run("r", budget=Budget(calls=1)):
        flow.run("Go.")


def test_a_manager_whose_model_lacks_structured_output_falls_back_as_usual(journal, server):
    def script(request):
        is_first_try = "current status" in str(request.body) and "valid JSON only, using" not in str(request.body)
        return Reply("Unsupported.", status=400) if is_first_try else shapes.script(request)

    def attempt():
        return durable_agent(team([task("Read.", agent("reader"))], process="hierarchical", manager_llm=MODEL)).start()

    server.script = script
    answer, asked = see_through(journal, attempt), len(server.requests)
    assert answer[0].startswith("Noted")
    assert (see_through(journal, attempt), len(server.requests)) == (answer, asked)


@pytest.mark.parametrize("start", [lambda flow: flow.run(), lambda flow: asyncio.run(flow.astart())])
def test_function_steps_have_lanes_for_their_keyless_effects_on_any_thread(journal, start):
    sent = []
    send = side_effect(name="send")(lambda text: sent.append(text))
    for _ in range(2):
        with journal.run("r"):
            steps = [lambda context: send("same")]
            steps += [parallel(steps * 2), loop(steps[0], over="items", parallel=True)]
            assert start(durable_agent(AgentFlow(steps=steps, variables={"items": [1, 1]})))["status"] == "completed"
    assert sent == ["same"] * 5


def test_a_handoffs_callback_runs_once(journal, shop):
    told = []

    def attempt():
        payer = agent("payer", [shop.send_email, shop.refund])
        to_payer = handoff(payer, tool_policy_mode="passthrough", on_handoff=lambda: told.append(1))
        return durable_agent(agent("triage", handoffs=[to_payer]), tools=gated(), effects=True).chat("Refund A1.")

    assert (see_through(journal, attempt)[1], told) == (1, [1])


@pytest.mark.parametrize("mode", ["chat", "achat"])
@pytest.mark.parametrize("form", ["plain", "step", "step by name", "gated"])
def test_a_tool_that_returns_an_error_repeats_no_keyless_effect_inside_it(journal, server, mode, form):
    sent, tries = [], []
    send = side_effect(name="send")(lambda: sent.append(1))

    def notify() -> dict:
        """Notify."""
        tries.append(send())
        return {"error": "timeout"} if len(tries) == 1 else {"sent": True}

    tool = {"step": durable_step(notify), "gated": approval_gate(when=lambda: False)(notify)}.get(form, notify)
    quick = ToolConfig(retry_policy=RetryPolicy(initial_delay_ms=1))
    rules = {"notify": durable_step()} if form == "step by name" else None
    with journal.run("r"):
        made = durable_agent(agent("a", [tool], tool_config=quick), tools=rules)
        server.script = lambda request: "Done." if len(tries) > 1 else calls(ToolCall("notify"))
        assert (made.chat("Go.") if mode == "chat" else asyncio.run(made.achat("Go."))) == "Done."
    assert (len(sent), len(tries)) == (1, 2)


@pytest.mark.parametrize("start", [lambda crew: crew.start(), shapes.astart])
def test_a_callbacks_keyless_effect_happens_once_on_whichever_thread_it_is_called(journal, start):
    told = []
    tell = side_effect(name="tell")(lambda text: told.append(text))

    async def awaited(output):
        tell("awaited")

    def attempt():
        tasks = [
            task("Read.", agent("a"), async_execution=True, on_task_complete=lambda output: tell("task")),
            task("Read on.", agent("b"), on_task_complete=awaited),
        ]
        return start(durable_agent(team(tasks, hooks=MultiAgentHooksConfig(on_task_complete=lambda *_: tell("team")))))

    assert see_through(journal, attempt) == see_through(journal, attempt)
    assert sorted(told) == ["awaited", "task", "team", "team"]


def test_show_names_the_agent_behind_each_call(journal, tmp_path, shop, capsys, monkeypatch):
    by_role = Agent(role="Clerk", goal="Read.", llm=MODEL)
    tasks = [task("Refund A1.", agent("payer", [shop.send_email, shop.refund])), task("Read.", by_role)]
    with journal.run("r"):
        durable_agent(team(tasks, process="hierarchical", manager_llm=MODEL)).start()
    calls = [(event.agent, event.name) for event in journal.show("r").events if event.kind in ("model", "tool")]
    assert set(calls) == {(name, "model") for name in ("Manager", "payer", "Clerk")} | {
        ("payer", "send_email"),
        ("payer", "refund"),
    }
    capsys.readouterr()
    monkeypatch.setattr(sys, "argv", ["durable", "show", "r", "--url", f"sqlite:///{tmp_path}/journal.db"])
    with pytest.raises(SystemExit):
        main()
    assert any(" refund " in line and "agent payer" in line for line in capsys.readouterr().out.splitlines())


@pytest.mark.parametrize("wrapped", ["source", "targets"])
@pytest.mark.parametrize("down", ["You are first", "You are"])
def test_an_outage_under_parallel_handoffs_ends_the_run_and_only_it_is_asked_again(journal, server, wrapped, down):
    def attempt():
        source, targets = agent("source"), [agent("first"), agent("second")]
        for each in [source] if wrapped == "source" else targets:
            durable_agent(each)
        return asyncio.run(parallel_handoffs(source, targets=[(target, "Read.") for target in targets]))

    server.script = down_for(down)
    with pytest.raises(openai.AuthenticationError), journal.run("r"):
        attempt()
    server.script = shapes.script
    server.requests.clear()
    with journal.run("r"):
        assert [result.success for result in attempt()] == [True, True]
    assert len(server.requests) == (2 if down == "You are" else 1)


def test_parallel_handoffs_gives_no_results_while_a_target_waits_for_approval(journal, shop):
    seen = []

    def attempt():
        tools = [shop.send_email, shop.refund]
        source = durable_agent(agent("source", tools), tools=gated())
        targets = [(agent("payer", tools), "Refund A1."), (agent("reader"), "Read.")]
        seen.extend(result.success for result in asyncio.run(parallel_handoffs(source, targets)))

    see_through(journal, attempt)
    assert (seen, shop.done) == ([True, True], ["email A1@example.com", "refund A1"])
