"""Kills the agent, resumes it, approves its refund, and counts what was billed and sent. Run it as `examples/demo`."""

import os
import shlex
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from durable import Journal

from . import ledger

RUN = "ticket:42"
RESUME = ("durable", "resume", RUN, "--app", "support_agent.agent")
SUSPENDED = 5


def run(*command: str, kill_after: str = "") -> None:
    print(f"$ {'' if command[0] == 'durable' else 'python -m '}{shlex.join(command)}", flush=True)
    environment = os.environ | {"SUPPORT_KILL_AFTER": kill_after}
    code = subprocess.run([sys.executable, "-m", *command], env=environment, stderr=subprocess.STDOUT).returncode
    if code == -signal.SIGKILL:
        print("Killed by SIGKILL.")
    elif code not in (0, SUSPENDED):
        sys.exit(f"The demo stopped, since that command exited with {code}.")


def play(journal: Journal) -> None:
    print(f"The model is {'the one at OPENAI_BASE_URL' if os.environ.get('OPENAI_BASE_URL') else 'scripted'}.")
    print("\n1. A customer's $250 order arrived broken. The agent starts, and is killed as it looks the order up.")
    run("support_agent.agent", "42", "Order A-1001 arrived broken.", kill_after="lookup")
    run("durable", "runs")

    print("\n2. It resumes, without paying for the model's first reply again. A refund above $100 needs a person.")
    run(*RESUME)
    while approvals := journal.approvals():
        run("durable", "approvals")
        print("\n3. The run waits, and holds no process. The demo approves, as a person would.")
        for approval in approvals:
            run("durable", "approve", approval.id, "--by", "demo", "--reason", "It arrived broken")
        print("\n4. It resumes, and is killed at the worst moment: the money has left, and the journal has not heard.")
        run(*RESUME, kill_after="refund")
        run("durable", "effects")
        print("\n5. It resumes, asks the provider about that key, and finishes.")
        run(*RESUME)
    print()
    run("durable", "show", RUN)

    replies = sum(event.kind == "model" for event in journal.show(RUN).events)
    refunds = ledger.entries("refund")
    print("\nCounted outside the journal:")
    print(f"  model requests billed  {len(ledger.entries('model request'))}, for a conversation of {replies} replies")
    print(f"  refunds sent           {len(refunds)}, for ${sum(refund['amount'] for refund in refunds)}")
    print(f"  emails sent            {len(ledger.entries('email'))}")


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="durable-demo-") as folder:
        os.environ |= {
            "DURABLE_URL": f"sqlite:///{folder}/journal.db",
            "SUPPORT_LEDGER": f"{folder}/ledger.jsonl",
            "PYTHONPATH": str(Path(__file__).resolve().parent.parent),
        }
        with Journal() as journal:
            play(journal)


if __name__ == "__main__":
    main()
