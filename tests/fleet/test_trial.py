"""Hundreds of runs under every fault at once, with their effects counted outside the journal."""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from durable import AlreadyDecided, Journal, StoreError
from tests.fleet import workflows
from tests.fleet.faults import Faults, submit

pytestmark = pytest.mark.xdist_group("fleet")

SEED = 8
SLICE = [
    [Faults.restart_the_broker_empty, Faults.kill_the_primary],
    [Faults.kill_a_pool_process, Faults.kill_a_worker_inside_an_effect, Faults.freeze_a_worker_before_an_effect],
]
FULL = 2 * [
    [Faults.kill_a_worker, Faults.kill_a_pool_process, Faults.kill_a_worker_inside_an_effect],
    [Faults.kill_a_pool_process, Faults.freeze_a_worker_before_an_effect],
    [Faults.kill_the_primary, Faults.kill_a_worker],
    [Faults.restart_the_broker_empty, Faults.kill_a_worker, Faults.kill_a_pool_process],
    [Faults.kill_a_worker, Faults.freeze_a_worker_in_a_step],
]


class Operator:
    """Decides all through the faults, half of the time from a process that cannot tell the workers."""

    def __init__(self, local, elsewhere):
        self.journals = (local.journal, elsewhere)
        self.to_signal = []
        self.decided = {}
        """Only what the journal acknowledged. None of it is ever sent again, so a lost one strands its run."""
        self.signalled = set()
        self.stop = threading.Event()

    def work(self):
        while not self.stop.wait(0.5):
            with suppress(StoreError):
                self._decide()

    def _decide(self):
        while self.to_signal:
            number = self.to_signal[-1]
            self.journals[number % 2].signal(f"case:{number}", "reply", " Thanks.", id="once")
            self.to_signal.remove(number)
            self.signalled.add(number)
        for approval in self.journals[0].approvals():
            if approval.name == "refund" and approval.id not in self.decided:
                number = approval.arguments["order"]
                journal = self.journals[number // 2 % 2]
                with suppress(AlreadyDecided):
                    self.decided[approval.id] = (journal.deny if is_denied(number) else journal.approve)(approval.id)


def is_denied(number):
    return number % 6 == 1


def expected_answer(number):
    refund = "The refund was denied." if is_denied(number) else f"Refunded ${250 if number % 2 else 20}."
    return refund + " Thanks." * (number % 5 == 0)


def unknown_keys(journal, run_id):
    """The keys that the run, or its child, is suspended on."""
    keys = []
    for wait in journal.info(run_id).waiting_for:
        if wait.on == "child":
            keys += unknown_keys(journal, wait.ref)
        elif wait.on == "key" and wait.until is None and journal.effect(wait.ref).state == "unknown":
            keys.append(wait.ref)
    return keys


def wait_until_at_rest(journal, runs, at_most=0):
    """Until no more than `at_most` runs have neither ended nor stopped at an unknown outcome."""
    moving, deadline = list(runs), time.monotonic() + 240
    while True:
        with suppress(StoreError):
            moving = [
                run for run in moving if run.status not in ("succeeded", "failed") and not unknown_keys(journal, run.id)
            ]
        if len(moving) <= at_most:
            return moving
        assert time.monotonic() < deadline, [journal.info(run.id) for run in moving[:5]]
        time.sleep(1)


@pytest.mark.timeout(1200)
def test_no_effect_repeats_no_decision_is_lost_and_every_run_ends_or_shows_an_unknown_outcome(local, full, request):
    trial(local, *((FULL, 50) if full else (SLICE, 20)), request)


def trial(local, waves, size, request):
    journal, faults, runs, moving = local.journal, Faults(local, SEED), {}, []
    began = time.monotonic()
    with Journal(local.database.url, create=False) as elsewhere, ThreadPoolExecutor(1) as thread:
        operator = Operator(local, elsewhere)
        working = thread.submit(operator.work)
        try:
            for wave in waves:
                numbers = range(len(runs) + 1, len(runs) + size + 1)
                with ThreadPoolExecutor(8) as submitters:  # Quicker than the workers, so that the broker holds some.
                    sent = submitters.map(lambda number: submit(local, workflows.case, number), numbers)
                    runs |= zip(numbers, sent, strict=True)
                operator.to_signal += [number for number in numbers if number % 5 == 0]
                faults.duplicate_and_drop_messages()
                for fault in wave:
                    fault(faults)
                moving = wait_until_at_rest(journal, moving + [runs[number] for number in numbers], at_most=size)
            wait_until_at_rest(journal, moving + faults.cut_off)

            assert [key for key, times in local.provider.effects.items() if times > 1] == []
            everything = [*runs.values(), *faults.cut_off]
            unknown = {key for run in everything for key in unknown_keys(journal, run.id)}
            assert {run.id for run in faults.cut_off} <= unknown <= {key.key for key in journal.effects(unknown=True)}
            settled = settle_until_all_end(local, elsewhere, everything)
        finally:
            operator.stop.set()
        working.result()

    assert {number: run.result(0) for number, run in runs.items()} == {n: expected_answer(n) for n in runs}
    wanted = Counter(f"email:{sign * number}" for number in runs for sign in (1, -1))
    wanted += Counter(f"refund:{number}" for number in runs if not is_denied(number))
    assert {key: n for key, n in local.provider.effects.items() if key.startswith(("email:", "refund:"))} == wanted
    assert {(run.status, local.provider.effects[run.id]) for run in faults.cut_off} == {("succeeded", 1)}
    for approval_id, decision in operator.decided.items():
        assert journal.approval(approval_id) == decision
    for key, done in settled.items():
        assert journal.effect(key).state == "done"
        assert not done or journal.effect(key).detail.startswith("Settled by")
    assert len(operator.decided) > len(runs) / 3
    assert len(faults.done) == 8 and all(faults.done.values()), faults.done

    counts = {"runs": len(runs), "effects": wanted.total(), "decisions": len(operator.decided)}
    counts |= {"signals": len(operator.signalled), "unknown outcomes settled": len(settled), **faults.done}
    summary = ", ".join(f"{what}: {count}" for what, count in counts.items())
    request.node.user_properties.append(("trial", f"{summary}, in {time.monotonic() - began:.0f} s"))


def settle_until_all_end(local, elsewhere, runs):
    """Nothing is frozen any more, so the provider's ledger is the truth about each unknown key."""
    settled = {}
    while runs := [run for run in runs if run.status not in ("succeeded", "failed")]:
        wait_until_at_rest(local.journal, runs)
        for key in {key for run in runs for key in unknown_keys(local.journal, run.id)}:
            sent = local.provider.effects[key] > 0
            amount = local.journal.effect(key).arguments.get("amount")
            result = (f"Refunded ${amount}." if amount else "Sent.") if sent else None
            (local.journal, elsewhere)[len(settled) % 2].settle(key, done=sent, result=result)
            settled[key] = sent
    return settled
