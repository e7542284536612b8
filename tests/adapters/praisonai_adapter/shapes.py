"""Teams, flows and handoffs as PraisonAI's docs build them, and one scripted model that plays every part.

Each shape takes the tools that pay and gives an unwrapped whole, with a function that starts it.
"""

import asyncio
import json
import os
import re

from tests.adapters.praisonai_adapter.agents import API_KEY
from tests.support.model_server import ToolCall, calls

# isort: split
from praisonaiagents import Agent, AgentFlow, AgentTeam, MultiAgentPlanningConfig, Task, handoff
from praisonaiagents.workflows import StepResult, loop, parallel, repeat, route, when

MODEL = "openai/scripted"
SHAPES = {}
RACING = ("parallel loop", "parallel handoffs", "async tasks of one agent")
"""Without the adapter their requests depend on timing, since the branches share one history."""


def point_at(url):
    os.environ.update(OPENAI_API_KEY=API_KEY, OPENAI_BASE_URL=url, OPENAI_API_BASE=url)


def script(request):
    """Plain answers quote the request's mark, so any change in a request shows in all that follows from it."""
    messages = request.messages or request.body["input"]
    everything, last = json.dumps(request.body), str(messages[-1].get("content"))
    tools = [tool.get("function", tool)["name"] for tool in request.body.get("tools", ())]
    if messages[-1].get("role") != "user":
        return f"Done, {request.mark}."
    if "current status of all tasks" in last:
        waiting = re.search(r"'task_id': (\d+),[^}]*'status': 'not started', 'agent': '(\w+)'", last)
        return json.dumps({"task_id": int(waiting[1]), "agent_name": waiting[2], "action": "execute"})
    if "workflow quality manager" in everything:
        return json.dumps({"approved": True, "reason": "Fine."})
    if "quality assurance validator" in last or "content validator" in last:
        return "FAIL: It is a draft." if "A draft" in last else "PASS"
    if '"steps"' in last:
        steps = [{"description": "Read.", "agent": "reader"}, {"description": "Refund A1.", "agent": "payer"}]
        return json.dumps({"name": "Plan", "steps": steps})
    if delegating := [name for name in tools if name.startswith(("transfer_to_", "invoke_"))]:
        return calls(ToolCall(delegating[0], {"task": last} if delegating[0].startswith("invoke_") else {}))
    if "refund" in tools and "compiling" not in last and (order := re.search(r"Refund (A\d)", last)):
        email = ToolCall("send_email", {"to": f"{order[1]}@example.com"})
        return calls(email, ToolCall("refund", {"order": order[1], "amount": 250}))
    if "You are judge" in everything:
        return "pay"
    if "Write" in last and "draft" not in everything:
        return "A draft."
    return f"Noted, {request.mark}."


def shape(name, start=lambda whole: whole.start(), **others):
    """`others` are more ways to start it, each of which makes a shape with that word before its name."""

    def register(build):
        for prefix, how in {"": start, **others}.items():
            SHAPES[f"{prefix} {name}".strip()] = lambda tools, how=how: (build(tools), how)
        return build

    return register


def astart(team):
    return asyncio.run(team.astart())


def run(flow):
    return flow.run("Refund A1.")["output"]


def arun(flow):
    return asyncio.run(flow.astart("Refund A1."))["output"]


def agent(name, tools=(), **options):
    return Agent(name=name, instructions=f"You are {name}.", llm=MODEL, tools=list(tools), **options)


def task(description, by=None, **options):
    return Task(name=description, description=description, expected_output="A line.", agent=by, **options)


def team(tasks, **options):
    return AgentTeam(agents=list(dict.fromkeys(each.agent for each in tasks if each.agent)), tasks=tasks, **options)


def read_and_refund(tools):
    read = task("Read.", agent("reader"))
    return [read, task("Refund A1.", agent("payer", tools), context=[read])]


@shape("sequential team", awaited=astart)
def _(tools):
    return team(read_and_refund(tools))


@shape("hierarchical team", awaited=astart)
def _(tools):
    return team(read_and_refund(tools), process="hierarchical", manager_llm=MODEL)


@shape("team with the default manager")
def _(tools):
    return team(read_and_refund(tools), process="hierarchical")


@shape("team with the default planner")
def _(tools):
    return team(read_and_refund(tools), planning=True)


@shape("workflow team", awaited=astart)
def _(tools):
    routes = {"task_type": "decision", "condition": {"pay": ["Refund A1."], "drop": ["Drop it."]}}
    decide = task(
        "Decide.",
        agent("judge"),
        is_start=True,
        next_tasks=["Refund A1.", "Drop it."],
        **routes,
    )
    decide.output_pydantic = None  # PraisonAI 1.7.17 fails on the object that this would give.
    return team(
        [decide, task("Drop it.", agent("idle")), task("Refund A1.", agent("payer", tools))], process="workflow"
    )


@shape("async tasks", astart)
def _(tools):
    both = [task(f"Refund A{n}.", agent(f"payer{n}", tools), async_execution=True) for n in (1, 2)]
    return team([*both, task("Sum up.", agent("reader"), context=both)])


@shape("async tasks of one agent", astart)
def _(tools):
    payer = agent("payer", tools)
    return team([*(task(f"Refund A{n}.", payer, async_execution=True) for n in (1, 2)), task("Sum up.", payer)])


@shape("team with a guardrail", awaited=astart)
def _(tools):
    return team([task("Write.", agent("writer"), guardrails="Be final."), task("Refund A1.", agent("payer", tools))])


@shape("team with a plan", awaited=astart)
def _(tools):
    return team(read_and_refund(tools), planning=MultiAgentPlanningConfig(llm=MODEL, auto_approve=True))


@shape("team with a handoff", awaited=astart)
def _(tools):
    payer = agent("payer", tools)
    return team([task("Read.", agent("triage", handoffs=[payer])), task("Refund A1.", payer)])


@shape("handoff", lambda triage: triage.chat("Refund A1."), awaited=lambda it: asyncio.run(it.achat("Refund A1.")))
def _(tools):
    return agent("triage", handoffs=[handoff(agent("payer", tools), tool_policy_mode="passthrough")])


@shape("agent as a tool", lambda triage: [triage.chat(prompt) for prompt in ("Read.", "Read on.", "Refund A1.")])
def _(tools):
    return agent("triage", [agent("payer", tools).as_tool(), *tools])


@shape("agent with a guardrail", lambda payer: [payer.chat("Write."), payer.chat("Refund A1.")])
def _(tools):
    return agent("payer", tools, guardrails="Be final.")


@shape("agent with a plan", lambda payer: payer.start("Settle it."))
def _(tools):
    return agent("payer", tools, planning=True)


def pay(tools, action="Refund A1.", **options):
    return Task(name=action, action=action, agent=agent("payer", tools), **options)


@shape("flow with branches", run, awaited=arun)
def _(tools):
    def classify(context):
        return StepResult(output="urgent", variables={"score": 9})

    urgent = [when(condition="{{score}} > 5", then_steps=[pay(tools)], else_steps=[agent("idle")])]
    return AgentFlow(steps=[agent("reader"), classify, route({"urgent": urgent, "default": [agent("slow")]})])


@shape("flow with a loop", run)
def _(tools):
    steps = [repeat(agent("writer"), until=lambda context: False, max_iterations=2)]
    steps.append(loop(pay(tools, "Refund {{item}}."), over="orders"))
    return AgentFlow(steps=steps, variables={"orders": ["A1", "A2"]})


@shape("parallel flow", run, awaited=arun)
def _(tools):
    return AgentFlow(steps=[parallel([pay(tools), pay(tools, "Refund A2.")]), agent("reader")])


@shape("parallel loop", run)
def _(tools):
    each = pay(tools, "Refund {{item}}.")
    steps = [loop(each, over="orders", parallel=True, max_workers=2), Task(action="Sum up.", agent=each.agent)]
    return AgentFlow(steps=steps, variables={"orders": ["A1", "A2", "A3"]})


@shape("parallel handoffs", run)
def _(tools):
    triage = agent("triage", handoffs=[handoff(agent("payer", tools), tool_policy_mode="passthrough")])
    each = loop(Task(action="Refund {{item}}.", agent=triage), over="orders", parallel=True)
    return AgentFlow(steps=[each], variables={"orders": ["A1", "A2"]})


@shape("flow with a plan and an agent_config", run)
def _(tools):
    step = Task(name="pay", action="Refund A1.", agent_config={"name": "payer", "llm": MODEL, "tools": tools})
    return AgentFlow(steps=[step], planning=True, llm=MODEL)


@shape("hierarchical flow", run)
def _(tools):
    return AgentFlow(steps=[agent("reader"), pay(tools)], process="hierarchical", manager_llm=MODEL)
