"""A program that imports LangChain once, and forks a child for each job on its input. A child may kill itself."""

import gc
import json
import os
import signal
import sys
import traceback
from itertools import count
from pathlib import Path

from durable_langchain import DurableMiddleware, durable_model, durable_tool
from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from pydantic import BaseModel

from durable import ApprovalPending, Journal, OutcomeUnknown, approval_gate, side_effect
from durable._stores.sqlite import SqliteStore
from tests.adapters.langchain_adapter.agents import MODES, QUESTION, ask, chat

boundaries, kill_at = count(1), 0


def boundary():
    if next(boundaries) == kill_at:
        os.kill(os.getpid(), signal.SIGKILL)


class Store(SqliteStore):
    """Each write is a boundary."""

    def append(self, append):
        written = super().append(append)
        boundary()
        return written

    def append_at_once(self, append):
        if written := super().append_at_once(append):
            boundary()
        return written

    def append_many(self, appends):
        written = super().append_many(appends)
        boundary()
        return written


def did(what):
    with open("did.log", "a") as log:
        log.write(f"{what}\n")
    boundary()
    return f"{what}: done"


class Verdict(BaseModel):
    """How the ticket ended."""

    refunded: bool


def tools(guard):
    @tool
    def look_up(order: str) -> str:
        """Find an order."""
        return f"Order {order} was never delivered."

    @tool
    @guard(side_effect)
    def email(to: str) -> str:
        """Write to the customer."""
        return did("email")

    @tool
    def refund(order: str, amount: int) -> str:
        """Pay an order back."""
        return did("refund")

    return [look_up, email, refund]


def by_hand(model, tools):
    by_name, messages = {each.name: each for each in tools}, [HumanMessage(QUESTION)]
    while True:
        first, *rest = model.bind_tools(tools).stream(messages)
        messages.append(reply := sum(rest, first))
        if not reply.tool_calls:
            return reply.content
        messages += [by_name[call["name"]].invoke(call) for call in reply.tool_calls]


def program(model, *, bare):
    """A function for each mode, which gives the final answer."""
    rules = [approval_gate(), side_effect(key="refund:{order}")]
    plain = tools((lambda decorator: lambda function: function) if bare else (lambda decorator: decorator))
    middleware = [] if bare else [DurableMiddleware(tools={"refund": rules})]
    agent = create_agent(model, plain, middleware=middleware, system_prompt="Be brief.")
    judge = create_agent(model, plain, middleware=middleware, response_format=ToolStrategy(Verdict))
    wrapped = [durable_tool(plain[0]), durable_tool(plain[1]), durable_tool(plain[2], *rules)]
    parts = (model, plain) if bare else (durable_model(model), wrapped)
    return {mode: lambda mode=mode: ask(agent, mode)["messages"][-1].content for mode in MODES} | {
        "structured": lambda: repr(ask(judge)["structured_response"]),
        "by hand": lambda: by_hand(*parts),
    }


def to_the_end(journal, call):
    """Run it, and stand in for the person who approves and the operator who settles."""
    for _ in range(6):
        try:
            with journal.run("r"):
                return call()
        except ApprovalPending as pending:
            journal.approve(pending.approval_id)
        except OutcomeUnknown as unknown:
            name = journal.effect(unknown.key).name.rpartition(".")[2]
            landed = name in Path("did.log").read_text().split()
            journal.settle(unknown.key, done=landed, result=f"{name}: done" if landed else None)
    raise AssertionError("The run does not end.")


def child(job, call):
    global boundaries, kill_at
    os.chdir(job["folder"])
    boundaries, kill_at = count(1), job["kill_at"]
    try:
        journal = Journal(Store(f"sqlite:///{os.getcwd()}/journal.db", namespace="default", create=True))
        return {"answer": to_the_end(journal, call)}
    except BaseException:
        return {"error": traceback.format_exc()}


def main():
    model = chat(sys.argv[1])
    bare, ours = program(model, bare=True), program(model, bare=False)
    for line in sys.stdin:
        job = json.loads(line)
        if job.get("bare"):  # This also loads whatever the mode imports lazily.
            os.chdir(job["folder"])
            print(json.dumps({"answer": bare[job["mode"]]()}), flush=True)
            gc.freeze()
        elif (pid := os.fork()) == 0:
            print(json.dumps(child(job, ours[job["mode"]])), flush=True)
            os._exit(0)
        elif status := os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]):
            print(json.dumps({"status": status}), flush=True)


if __name__ == "__main__":
    main()
