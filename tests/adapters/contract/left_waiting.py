"""Runs that stop in each way that matters to an upgrade. As a program, this starts them all under the release."""

import os
import sys
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import durable
from durable import approval_gate, side_effect
from tests.adapters.contract.scenario import PROMPT, did, done
from tests.support.model_server import ModelServer, ToolCall, calls


@side_effect
def email() -> str:
    """Write to the customer."""
    did("email")
    return "Sent."


@approval_gate
@side_effect
def refund() -> str:
    """Pay the order back."""
    did("refund")
    return "Paid."


def notify() -> str:
    """Tell the shop."""
    did("notify")
    return "Told."


def book() -> str:
    """Write, and then pay."""
    return email() + refund()


@side_effect
def wire() -> str:
    """Send money to a bank that goes quiet."""
    did("wire")
    raise OSError("The bank went quiet.")


def flaky() -> dict:
    """Write, and report a failure."""
    return {"error": "No such order.", "email": email()}


def misused() -> str:
    """Meet a refusal by the kit."""
    return side_effect(key=lambda: "")(notify)()


def interrupted() -> str:
    """Be left open, the first time."""
    did("interrupted")
    if done().count("interrupted") == 1:
        raise KeyboardInterrupt
    return "Finished."


class Case(NamedTuple):
    turns: list[list]
    """The tools that the model asks for, turn by turn."""
    done: list[str]
    options: dict = {}  # noqa: RUF012

    @property
    def tools(self):
        return list(dict.fromkeys(tool for turn in self.turns for tool in turn))

    def script(self, request):
        if "tools" not in request.body or request.turn >= len(self.turns):
            return "Done."
        return calls(*(ToolCall(tool.__name__) for tool in self.turns[request.turn]))


CASES = {
    "keyless effects and a gate in one turn": Case([[email, notify, refund]], ["email", "notify", "refund"]),
    "a gate in a later turn": Case([[email, notify], [email, refund]], ["email", "email", "notify", "refund"]),
    "a gate inside an undecorated tool": Case([[book]], ["email", "refund"]),
    "effects=True": Case([[notify, refund]], ["notify", "refund"], {"effects": True}),
    "rules by name": Case([[email, notify]], ["email", "notify"], {"tools": {"notify": [approval_gate, side_effect]}}),
    "an unknown effect": Case([[wire]], ["wire"]),
    "a failure that was returned": Case([[flaky], [refund]], ["email", "refund"]),
    "a refusal that the model was given": Case([[misused], [refund]], ["refund"]),
    "a tool that was left open": Case([[email, interrupted]], ["email", "interrupted", "interrupted"]),
}


def leave_waiting(ask, way, case):
    with ModelServer(case.script) as server, durable.Journal(f"sqlite:///{os.getcwd()}/journal.db") as journal:
        try:
            with journal.run("r"):
                ask(server.openai_url, way, case.tools, PROMPT, **case.options)
        except BaseException as error:
            Path("stopped by").write_text(type(error).__name__)


def main(release, rig, *ways):
    ask, root = import_module(f"tests.adapters.rigs.{rig}").ask, Path.cwd()
    assert all(sys.modules[name].__file__.startswith(release) for name in ("durable", f"durable_{rig}"))
    for way in ways:
        for name, case in CASES.items():
            (root / way / name).mkdir(parents=True)
            os.chdir(root / way / name)
            leave_waiting(ask, way, case)
    os._exit(0)  # Tearing a framework down takes seconds.
