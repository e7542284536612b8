"""Workers that are killed by SIGKILL at random moments, inside store calls too, while they race over one journal."""

import asyncio
import logging
import multiprocessing
import os
import random
import signal
import time
import traceback
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest

import durable
from durable import Done, Journal, NotDone, approval_gate, durable_step, side_effect, workflow

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
FORK = multiprocessing.get_context("fork")


def note(*words):
    """One write to a file outside the journal, which a kill leaves whole or absent."""
    descriptor = os.open("world.log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(descriptor, f"{' '.join(map(str, words))}\n".encode())
    os.close(descriptor)


def notes(kind):
    return [line.split()[1:] for line in Path("world.log").read_text().splitlines() if line.startswith(f"{kind} ")]


def land(action, detail="-"):
    time.sleep(0.001)
    note("landed", action, durable.current().effect_key, detail)
    durable.Clock().time()  # A beat, so that kills also come between an action and its record, however slow the store.
    time.sleep(0.002)
    return f"{action}={detail}"


def ask_provider(effect_key):
    found = [f"{action}={detail}" for action, key, detail in notes("landed") if key == effect_key]
    return Done(found[0]) if found else NotDone(final=True)


@durable_step(kind="model")
def think(order):
    return os.urandom(4).hex()


@side_effect(key="charge:{thought}", reconcile=ask_provider)
def charge(order, thought):
    return land(f"charge:{order}", thought)


@approval_gate
@side_effect
def refund(order, amount):
    return land(f"refund:{order}", amount)


@side_effect(key="book:{order}", undo=lambda order: land(f"undo:{order}"))
def book(order):
    return land(f"book:{order}")


@side_effect(key="mail:{order}:{to}")
async def mail(order, to):
    await asyncio.sleep(0.001)
    return land(f"mail:{order}:{to}")


@workflow(id="mails:{order}")
async def mails(order):
    return await asyncio.gather(mail(order, "a"), mail(order, "b"))


@workflow(id="order:{order}")
def handle(order):
    thought = think(order)
    note("saw", order, thought)
    results = [charge(order, thought)]
    with suppress(durable.ApprovalDenied):
        results.append(refund(order, 100))
    with suppress(LookupError), durable.compensating():
        book(order)
        raise LookupError
    return [*results, durable.wait_for_signal("shipped"), *asyncio.run(mails(order))]


def operate(journal, order):
    """One round of all that an application and its operator do for an order. True once it has ended."""
    with suppress(durable.RunBusy):
        try:
            return handle(order)
        except durable.ApprovalPending as pending:
            if order % 3:
                journal.approve(pending.approval_id, set={"amount": 40})
            else:
                journal.deny(pending.approval_id)
        except durable.OutcomeUnknown as unknown:
            settle(journal, unknown.key)
        except durable.Waiting:
            journal.signal(f"order:{order}", "shipped", "shipped", id="once")
        journal.recover(f"order:{order}")
    return False


def settle(journal, key):
    """Bound to the claim that was looked at, since another worker may settle the key and claim it anew."""
    effect = journal.effect(key)
    if effect.state == "unknown":
        answer = ask_provider(key)
        with suppress(durable.AlreadyDecided):
            result = getattr(answer, "result", None)
            journal.settle(key, done=result is not None, result=result, started_at=effect.started_at)


def work(order, beats):
    """It beats whenever the kit looks at the clock, so that the killer can keep pace with it on a loaded machine."""
    logging.disable()
    durable.Clock.time = lambda clock: os.write(beats, b".") and time.time()
    try:
        journal = Journal()
        while True:
            while not operate(journal, order):
                os.write(beats, b".")
                time.sleep(0.002)
            order += 1
    except BaseException:
        Path("error").write_text(traceback.format_exc())
    finally:
        os._exit(1)


def start(order):
    read, write = os.pipe()
    worker = FORK.Process(target=work, args=(order, write))
    worker.start()
    os.close(write)
    return worker, os.fdopen(read, "rb")


def trial(kills, seed):
    chance, order, killed, reach = random.Random(seed), 0, 0, 40
    note("begin")
    with Journal() as journal:
        while killed < kills:
            workers = [start(order) for _ in range(min(chance.choice((1, 1, 2)), kills - killed))]
            for worker, beats in workers:
                beats.read(chance.randint(1, reach))
                time.sleep(chance.uniform(0, 0.003))
                worker.kill()
            for worker, beats in workers:
                worker.join()
                assert worker.exitcode == -signal.SIGKILL, Path("error").read_text()
                worker.close()
                beats.close()
            killed += len(workers)
            reach += 5  # A replay grows with its run, and must be able to get past its end.
            while journal.runs("succeeded", search=f"order:{order}", limit=1):
                order, reach = order + 1, 40
        orders = range(order + 2)
        for order in orders:
            assert any(operate(journal, order) for _ in range(50))
        return verified(journal, orders) | {"kills": killed}


def verified(journal, orders):
    landed, expected = Counter((action, detail) for action, _, detail in notes("landed")), Counter()
    thoughts = {}
    for order, thought in notes("saw"):
        assert thoughts.setdefault(int(order), thought) == thought, "a replay saw another value"
    for order in orders:
        actions = [(f"charge:{order}", thoughts[order]), *[(f"refund:{order}", "40")] * bool(order % 3)]
        mailed = [(f"mail:{order}:{to}", "-") for to in "ab"]
        expected.update([*actions, *mailed, (f"book:{order}", "-"), (f"undo:{order}", "-")])
        assert journal.result(f"order:{order}") == [*map("=".join, actions), "shipped", *map("=".join, mailed)]
    assert landed == expected
    assert [damage for damage in journal.verify() if not damage.torn] == []
    assert (journal.approvals(), journal.effects(unknown=True), journal.ready()) == ([], [], [])
    events = [event for run in journal.runs() for event in journal.show(run.id).events]
    return {
        "orders": len(orders),
        "effects": landed.total(),
        "interrupted attempts": sum(event.kind == "attempt" and event.status == "interrupted" for event in events),
        "settled keys": sum(effect.detail.startswith("Settled") for effect in journal.effects()),
    }


@pytest.fixture(autouse=True)
def on_each_store(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DURABLE_URL", url)


def test_every_effect_happens_once_through_kills_at_random_moments():
    assert trial(25, seed=1)["interrupted attempts"]


@pytest.mark.long
@pytest.mark.timeout(3600)
def test_every_effect_happens_once_through_a_thousand_kills_at_random_moments(url):
    figures = trial(1000, seed=2)
    print(url.partition(":")[0], figures)
    assert figures["interrupted attempts"] > 200 and figures["settled keys"] > 10
