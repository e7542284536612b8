"""Run a batch of support agents through a local fleet, and kill a worker on the way."""

import argparse
import sys
import time
from collections import Counter

from examples.fleet.agents import handle
from examples.fleet.local import LocalFleet
from examples.fleet.processes import until


def main() -> int:
    parser = argparse.ArgumentParser(prog="examples/fleet/run", description=__doc__)
    parser.add_argument("--runs", type=positive, default=40, help="how many tickets (default: 40)")
    parser.add_argument("--workers", type=positive, default=3, help="how many workers (default: 3)")
    options = parser.parse_args()

    print(f"Starting a broker, three mongod, beat and {options.workers} workers on 127.0.0.1.", flush=True)
    with LocalFleet("examples.fleet.agents", workers=options.workers) as local:
        runs = [local.fleet.submit(handle, ticket) for ticket in range(options.runs)]
        print(f"Submitted {len(runs)} tickets. Refunds over $100 wait for an approval.", flush=True)
        until(lambda: local.provider.effects, "the first refund")
        local.kill(local.workers[0])
        local.fill(wait=False)
        print("Killed a worker with SIGKILL, and started another.", flush=True)

        unfinished = runs
        while unfinished := [run for run in unfinished if run.status not in ("succeeded", "failed")]:
            act_as_operator(local)
            time.sleep(0.5)
        for answer, times in Counter(run.result() for run in runs).items():
            print(f"{times} runs answered: {answer}")
        effects = local.provider.effects
        repeats = effects.total() - len(effects)
        print(f"The provider counted {len(effects)} refunds and emails, and {repeats} repeats.")
    print("The fleet is shut down.")
    return 1 if repeats else 0


def act_as_operator(local: LocalFleet) -> None:
    for approval in local.journal.approvals():
        local.journal.approve(approval.id, by="example")
    for effect in local.journal.effects(unknown=True):
        sent = local.provider.effects[effect.key] > 0
        if effect.name == "refund" and sent:
            continue  # Its reconcile finds it.
        local.journal.settle(effect.key, done=sent, result="Sent." if sent else None, by="example")
        print(f"The kill left {effect.key} unknown. The provider {'has' if sent else 'lacks'} it: settled.", flush=True)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be 1 or more")
    return int(text)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except FileNotFoundError as missing:
        sys.exit(str(missing))
