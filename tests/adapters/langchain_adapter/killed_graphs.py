"""As `killed`, for the shapes of graph. A child may kill itself after any write to the journal, or any action."""

import gc
import json
import os
import sys
import traceback
from itertools import count
from pathlib import Path

from durable_langchain import durable_graph
from langchain_core.callbacks import manager

from durable import ApprovalPending, Journal, OutcomeUnknown
from durable._scheduler import timekeeper
from tests.adapters.langchain_adapter import killed
from tests.adapters.langchain_adapter.agents import ask, chat, said
from tests.adapters.langchain_adapter.shapes import SHAPES


def answer(model, job):
    graph, options = SHAPES[job["shape"]].build(model, killed.did, job["mode"].startswith("a"))
    state = ask(graph if job.get("bare") else durable_graph(graph, **options), job["mode"])
    return [said(state), sorted(state.get("files", ()))]


def to_the_end(journal, call):
    """Run it, and stand in for the person who approves and the operator who settles."""
    for _ in range(8):
        try:
            with journal.run("r"):
                return call()
        except ApprovalPending as pending:
            journal.approve(pending.approval_id)
        except OutcomeUnknown as unknown:
            effect = journal.effect(unknown.key)
            action = effect.arguments.get("topic", effect.name)
            has_landed = action in Path("did.log").read_text().split()
            journal.settle(unknown.key, done=has_landed, result=f"{action}: done" if has_landed else None)
    raise AssertionError("The run does not end.")


def child(model, job):
    manager._executor.cache_clear()  # The threads of LangChain's pool for callbacks do not survive a fork.
    killed.boundaries, killed.kill_at = count(1), job["kill_at"]
    try:
        journal = Journal(killed.Store(f"sqlite:///{os.getcwd()}/journal.db", namespace="default", create=True))
        return {"answer": to_the_end(journal, lambda: answer(model, job)), "boundaries": next(killed.boundaries) - 1}
    except BaseException:
        return {"error": traceback.format_exc()}


def main():
    model = chat(sys.argv[1])
    timekeeper.QUIET = 0.1
    for line in sys.stdin:
        job = json.loads(line)
        os.chdir(job["folder"])
        if job.get("bare"):  # This also loads whatever the shape imports.
            print(json.dumps({"answer": answer(model, job)}), flush=True)
            gc.freeze()
        elif (pid := os.fork()) == 0:
            print(json.dumps(child(model, job)), flush=True)
            os._exit(0)
        elif status := os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]):
            print(json.dumps({"status": status}), flush=True)


if __name__ == "__main__":
    main()
